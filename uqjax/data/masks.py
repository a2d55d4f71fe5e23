"""Segmentation masks, from files or arrays, as the class of each pixel."""

import dataclasses
import io
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from uqjax.data.labels import Classes
from uqjax.errors import InputError
from uqjax.inputs.decoding import opened
from uqjax.inputs.layout import Layout
from uqjax.inputs.lazy import EncodedImages, LazyImages, spread_rows
from uqjax.machine.progress import Progress
from uqjax.machine.threads import in_threads
from uqjax.storage.formatting import first_few

UNLABELLED = -1
MAX_CLASSES = 255
# In Pascal VOC and Cityscapes it marks unlabelled pixels. In a binary mask it marks the object.
_WHITE = 255
_NEARLY_WHITE, _MOST_INDEX = set(range(_WHITE - 8, _WHITE)), 64
# By default, larger images are scaled down to the area of a square of this side.
_USUAL_SIDE = 320
_IMAGES_TO_MEASURE = 64

Masks = EncodedImages | np.ndarray


@dataclasses.dataclass(frozen=True)
class LazyMasks(LazyImages):
    """Stands for an array `[N, height, width]` of class numbers, with -1 for unlabelled pixels.

    Attributes:
        numbers: Pairs of a value in the stored masks, and the class number that it means.
    """

    numbers: tuple[tuple[int, int], ...] = ()

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int16)

    def image(self, row: int) -> np.ndarray:
        stored, _ = _decoded(self.source, row)
        sides = zip(stored.shape, self.layout.shape, strict=True)
        nearest = np.ix_(*(((np.arange(new) + 0.5) * old / new).astype(int) for old, new in sides))
        values, numbers = np.array(sorted(self.numbers)).T
        return numbers.astype(self.dtype)[np.searchsorted(values, stored[nearest])]


def are_masks(targets: Any) -> bool:
    """Whether targets are image files, or have two axes of pixels."""
    return isinstance(targets, EncodedImages) or np.ndim(targets) > 2


def values_of(classes: Classes) -> list[int]:
    """Returns each class's value in a mask: its name if all are numbers, or else its position."""
    are_numbers = all(name.isdecimal() for name in classes)
    return list(map(int, classes) if are_numbers else range(len(classes)))


def find_mask_classes(
    masks: Masks, listed: Classes | None, ignore_label: int | None, name: str
) -> Classes:
    """Returns the classes of some training masks, which are named by their values."""
    if listed is not None:
        return listed[:-1] if values_of(listed)[-1] == ignore_label else listed
    found: set[int] = set()
    has_border = False
    for place, values in _values_in_each(_checked(masks, name), name):
        has_border |= _WHITE in values and bool(values - {0, _WHITE})
        is_blurred = _WHITE in values and values & (_NEARLY_WHITE - {ignore_label})
        found |= values
        if is_blurred or len(found) > MAX_CLASSES:
            raise InputError(
                f"{place} has blurred values, such as {max(values - {_WHITE})}. Save masks with "
                f"one value for each of up to {MAX_CLASSES} classes, and resize them only by the "
                "nearest pixel."
            )
    if found == {0, 1, _WHITE} and not has_border and ignore_label is None:
        raise InputError(
            f"Some masks of {name} mark their object with 1, and others with {_WHITE}. Save them "
            f"alike. If {_WHITE} is for unlabelled pixels, give it as ignore_label."
        )
    found = {value for value in found if value >= 0}
    return tuple(map(str, sorted(found - {_unlabelled_value(found - {_WHITE}, ignore_label)})))


def _are_indices(values: Collection[int]) -> bool:
    """Whether values count classes, and are not shades of grey such as 0, 128 and 255."""
    return len(values) > 1 and max(values) < max(2 * len(values), _MOST_INDEX)


def _unlabelled_value(classes: Collection[int], ignore_label: int | None) -> int:
    if ignore_label is not None:
        return ignore_label
    return _WHITE if _are_indices(classes) else UNLABELLED


def read_masks(
    masks: Masks,
    images: Masks,
    classes: Classes,
    ignore_label: int | None,
    layout: Layout,
    name: str,
) -> LazyMasks:
    """Checks every mask against its image and the classes, and gives it the layout's size."""
    masks = _checked(masks, name)
    numbers = {value: number for number, value in enumerate(values_of(classes))}
    numbers |= dict.fromkeys((UNLABELLED, _unlabelled_value(numbers, ignore_label)), UNLABELLED)
    seen: set[int] = set()
    for place, values in _values_in_each(masks, name, images):
        seen |= values
        if unknown := values - numbers.keys():
            raise InputError(
                f"{place} has the value {min(unknown)}, which is none of the classes trained on. "
                "If it marks unlabelled pixels, train with that ignore_label."
            )
    if seen == {0, _WHITE} and numbers[_WHITE] == UNLABELLED and ignore_label != _WHITE:
        raise InputError(
            f"The masks of {name} have only the values 0 and {_WHITE}, but the classes "
            f"are {first_few(classes)}, with the values 0, 1 and so on. Save the masks with those."
        )
    return LazyMasks(masks, Layout(layout.shape[:2], kind="image"), numbers=tuple(numbers.items()))


def uncropped(layout: Layout, images: Masks, name: str, *, keeps_size: bool) -> Layout:
    """Returns a layout that shows the whole of each image, in its usual proportions."""
    if layout.kind != "image":
        raise InputError(f"Segmentation is for images, which {name} does not hold.")
    is_uncropped = (layout.crop_mode, layout.crop) == ("squash", 1)
    size = layout.shape[:2]
    if not (keeps_size or is_uncropped):
        rows = spread_rows(len(images), _IMAGES_TO_MEASURE)
        usual = np.median([size_of(images, row) for row in rows], axis=0)
        size = tuple(map(round, usual * min(_USUAL_SIDE / usual.prod() ** 0.5, 1)))
    shape = (*size, layout.shape[2])
    return dataclasses.replace(layout, shape=shape, crop=1.0, crop_mode="squash", border=None)


def size_of(images: Masks, row: int) -> tuple[int, ...]:
    """Returns an image's height and width, as a viewer shows it."""
    if isinstance(images, np.ndarray):
        return images.shape[1:3]
    with opened(images.read(row), images.names[row]) as image:
        return ImageOps.exif_transpose(image).size[::-1]


def _checked(masks: Masks, name: str) -> Masks:
    if isinstance(masks, EncodedImages):
        return masks
    masks = masks[..., 0] if masks.shape[3:] == (1,) else masks
    is_whole = masks.dtype.kind in "biu" or (masks.dtype.kind == "f" and not (masks % 1).any())
    if masks.ndim != 3 or not is_whole:
        raise InputError(
            f"The masks of {name} are {masks.dtype} of shape {masks.shape}. Use whole numbers "
            "[N, height, width], or a folder with images beside masks."
        )
    return masks


def _values_in_each(
    masks: Masks, name: str, images: Masks | None = None
) -> Iterator[tuple[str, set[int]]]:
    """Yields each mask's name for messages, and its values. It checks sizes and palettes too."""

    def read(row: int) -> tuple[str, dict[int, Any]]:
        place = f"mask {row} of {name}" if isinstance(masks, np.ndarray) else masks.names[row]
        values, palette = _decoded(masks, row)
        if images is not None and (size := size_of(images, row)) != values.shape:
            raise InputError(
                f"The size of {place} is {values.shape[1]} x {values.shape[0]} pixels, but that "
                f"of its image is {size[1]} x {size[0]}. Give each mask its image's size."
            )
        return place, {x: tuple(palette[3 * x : 3 * x + 3]) for x in np.unique(values).tolist()}

    colours: dict[int, Any] = {}
    with Progress("reading masks", len(masks)) as bar:
        for done, (place, own) in enumerate(in_threads(read, range(len(masks))), start=1):
            if any(colour and colours.setdefault(x, colour) != colour for x, colour in own.items()):
                raise InputError(
                    f"{place} has another palette than the masks before it, so its values may "
                    "mean other classes. Save all masks with one palette."
                )
            yield place, set(own)
            bar.update(done)


def _decoded(masks: Masks, row: int) -> tuple[np.ndarray, list[int]]:
    """Returns a mask's values, and any palette as red, green and blue for each value."""
    if isinstance(masks, np.ndarray):
        return masks[row].astype(np.int32), []
    with opened(masks.read(row), name := masks.names[row]) as image:
        if image.format == "JPEG":
            raise InputError(f"{name} is a JPEG, which blurs the classes. Save masks as PNG.")
        values = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
        palette = image.getpalette() or []
    colours = values[..., : 3 if values.shape[2] > 2 else 1]  # Transparency says nothing here.
    if (colours != colours[..., :1]).any():
        raise InputError(
            f"{name} has colours. Save masks as grey or palette PNGs, whose values are the classes."
        )
    return colours[..., 0].astype(np.int32), palette


def as_png(values: np.ndarray, palette: np.ndarray | None = None) -> bytes:
    """Stores values `[H, W]` as a grey PNG, or with a palette `[256, 3]` if they fit into one."""
    image = Image.fromarray(values.astype(np.uint8 if values.max() < 256 else np.uint16))
    if palette is not None and image.mode == "L":
        image.putpalette(palette.astype(np.uint8).tobytes())
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
