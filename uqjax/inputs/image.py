"""Images, as `[N, height, width, channels]`."""

import dataclasses
import math
import warnings
from collections.abc import Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import PIL.Image
from jax import Array

from uqjax.errors import InputError
from uqjax.inputs import corruptions, lazy
from uqjax.inputs.augmentation import CUTOUT_STREAM, Augmentation
from uqjax.inputs.chirality import mirror_changes_class, mirror_swaps_classes
from uqjax.inputs.kind import Kind
from uqjax.inputs.layout import Layout
from uqjax.inputs.lazy import EncodedImages, Inputs, LazyImages
from uqjax.inputs.numbers import bytes_or_floats, read_numbers
from uqjax.inputs.resizing import bilinear
from uqjax.inputs.scaling import Scaling, finite_span

# The 6n+2 ResNets keep the full resolution for long, which is slow from this side on.
_LARGE_SIDE = 96
# How far each view moves an image down and to the right, in 32nds of its sides.
_VIEW_SHIFTS = (
    *((0, 0), (0, 0), (1, 1), (-1, -1), (2, -2), (-2, 2), (3, 1), (-3, -1)),
    *((-1, 1), (1, -1), (-2, -2), (2, 2), (0, -3), (0, 3), (-3, 0), (3, 0)),
)


@dataclasses.dataclass(frozen=True)
class ImageScaling(Scaling):
    """Standardises each channel, and refuses pixels in other units than in training.

    Attributes:
        enlarged: The size at which the network sees an image, if that is not its own. A pretrained
            network's grid of features would otherwise be too coarse for segmentation.
    """

    enlarged: tuple[int, ...] | None = None

    def __call__(self, x: Array) -> Array:
        return bilinear(super().__call__(x), self.enlarged or self.shape[:2])

    @property
    def work_shape(self) -> tuple[int, ...]:
        return *(self.enlarged or self.shape[:2]), self.shape[2]

    @classmethod
    def of(cls, inputs: np.ndarray, layout: Layout, divisor: float = 1.0) -> Self:
        are_bytes = inputs.min() >= 0 and 1 < inputs.max() <= 255
        return super().of(inputs, layout, 255.0 if are_bytes else divisor)

    def accept(self, x: Inputs, name: str) -> Inputs:
        if isinstance(x, np.ndarray):
            return self.check(x, name)
        if self._needs_unit_range(x):
            return dataclasses.replace(x, in_unit_range=True)
        self._check_values(x.source if isinstance(x.source, np.ndarray) else x[:8], name)
        return x

    def _in_own_units(self, x: Any) -> Any:
        return x / np.float32(255) if self._needs_unit_range(x) else x

    def _needs_unit_range(self, x: Any) -> bool:
        """Whether `x` is 8-bit images, for a model that was trained on floats from 0 to 1."""
        if x.dtype != np.uint8 or not self._is_unit_range:
            return False
        if self.byte_masks is None:  # Then only a mask of 0 and 1 can have been uint8.
            return self.span != (0, 1) or not self._is_binary
        return not self.byte_masks

    @property
    def _is_binary(self) -> bool:
        """Whether the training values were all 0 or 1. Only then is the variance m (1 - m)."""
        mean = np.array(self.mean)
        return bool(np.allclose(np.square(self.std), mean * (1 - mean), rtol=1e-4))

    @property
    def _is_unit_range(self) -> bool:
        if self.span:
            return 0 <= self.span[0] <= self.span[1] <= 1
        return self.divisor == 1 and max(self.mean) <= 1 and max(self.std) <= 0.5

    def _check_values(self, x: Any, name: str) -> None:
        low, high = finite_span(x, name)
        is_unit_or_normalised = 0 < high <= 1 or (low < 0 and high <= 16)
        least, most = self.span or (0, 0)
        takes_bytes = self.divisor == 255 or (least >= 0 and 16 < most <= 255)
        if self.divisor == 255 and high > 4 * 255:
            raise InputError(
                f"The model takes pixels from 0 to 255, but those of {name} reach {high:g}."
            )
        if takes_bytes and is_unit_or_normalised and x.dtype != np.uint8:
            raise InputError(
                f"The model takes pixels from 0 to 255, but {name} spans {low:.3g} to {high:.3g}. "
                "Multiply them by 255 if they are shares, and do not normalise them."
            )
        if least < 0 and most <= 16 and low >= 0 and high > max(16, 4 * most):
            raise InputError(
                f"The model was trained on values from {least:.3g} to {most:.3g}, but {name} holds "
                f"pixels up to {high:g}. Give arrays that are normalised as in training."
            )
        if self._is_unit_range and low >= 0 and high > 16:
            raise InputError(
                f"The model takes pixels from 0 to 1, but the values of {name} reach {high:g}. "
                "Divide them by 255."
            )


class Image(Kind):
    """Images, from files or arrays. Every second view is mirrored, and later ones are shifted."""

    name, noun, form = "image", "images", "[N, height, width, channels]"
    scaling = ImageScaling
    max_views = len(_VIEW_SHIFTS)
    suits_warm_heads = True
    caches_features = True

    def recognises(self, inputs: np.ndarray | EncodedImages) -> bool:
        return isinstance(inputs, EncodedImages) or inputs.ndim in (3, 4)

    def read(self, inputs: np.ndarray, name: str) -> np.ndarray:
        inputs = read_numbers(inputs, name)
        if inputs.ndim == 3:  # Grey images.
            inputs = inputs[..., None]
        if inputs.shape[1] <= 4 < inputs.shape[3]:
            inputs = inputs.transpose(0, 2, 3, 1)
        elif inputs.shape[1] in (1, 3):
            warnings.warn(
                f"{name} has shape {inputs.shape}, so its channels could be first or last. "
                "They are taken to be last.",
                stacklevel=2,
            )
        return bytes_or_floats(inputs, name)

    def layout(self, inputs: np.ndarray | EncodedImages, like: Layout | None = None) -> Layout:
        if isinstance(inputs, np.ndarray):
            return super().layout(inputs, like)
        if like is None:
            return lazy.natural_layout(inputs)
        depth = like.bit_depth
        if not depth and lazy.original(inputs, 0).dtype == np.uint16:
            depth = lazy.natural_layout(inputs).bit_depth
        return dataclasses.replace(super().layout(inputs, like), bit_depth=depth)

    def resized(self, layout: Layout, image_size: tuple[int, ...], name: str) -> Layout:
        return dataclasses.replace(layout, shape=(*image_size, layout.shape[2]))

    def conform(self, inputs: np.ndarray | EncodedImages, layout: Layout, name: str) -> Inputs:
        """Gives images the layout's size and channels, lazily. An array that has them stays."""
        channels = layout.shape[2]
        if isinstance(inputs, EncodedImages):
            converts = channels in (1, 3)
        else:
            is_other_image = inputs.ndim == 4 and inputs.shape[1:] != layout.shape
            converts = is_other_image and {inputs.shape[3], channels} in ({channels}, {1, 3})
        return LazyImages(inputs, layout) if converts else super().conform(inputs, layout, name)

    def as_batch(self, data: Any, layout: Layout) -> Any:
        shape: Any = getattr(data, "shape", ())
        is_single = shape == layout.shape
        if shape[1:] != layout.shape[:2]:
            is_single |= len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3))
            if len(shape) == 3 and shape[2] == 4 and data.dtype == np.uint8:
                return [PIL.Image.fromarray(np.asarray(data))]  # It has transparency.
        if not is_single and len(shape) == 3 and shape[0] == layout.shape[2] == 3:
            warnings.warn(
                f"Taking {shape} as three grey images. If it is one image, put its channels last.",
                stacklevel=2,
            )
        return [data] if is_single else data

    def default_model(self, layout: Layout) -> str:
        return "resnet18" if min(layout.shape[:2]) >= _LARGE_SIDE else "resnet20"

    def training_defaults(self, inputs: Inputs) -> dict[str, Any]:
        # Grey images are usually characters.
        if not _has_colour(inputs):
            return {}
        return {"epochs": 100, "shift": min(inputs.shape[1:3]) // 8, "flip": True}

    def suits_flips(self, inputs: Inputs, labels: np.ndarray) -> bool:
        if labels.ndim == 3:
            return not mirror_swaps_classes(labels)
        return not mirror_changes_class(inputs, labels if labels.ndim == 1 else labels.argmax(1))

    def usual_cutout(self, layout: Layout) -> int:
        return max(min(layout.shape[:2]) // 2, 1)

    def check_augmentation(self, augmentation: Augmentation, layout: Layout) -> None:
        sides = layout.shape[:2]
        if augmentation.cutout > max(sides):
            raise InputError(f"cutout must be at most the images' side, {max(sides)} pixels.")
        if augmentation.shift >= min(sides):
            raise InputError(f"shift must be below the images' side, {min(sides)} pixels.")

    def augment(
        self, key: Array, x: Array, augmentation: Augmentation, scaling: Scaling
    ) -> tuple[Array, Array | None]:
        x = shift_and_flip(key, x, shift=augmentation.shift, flip=augmentation.flip)
        x = augmentation.apply_own(key, x, scaling.dtype)
        if side := augmentation.cutout:
            mean_colour = jnp.array(scaling.mean) * scaling.divisor
            x = cut_out(jax.random.fold_in(key, CUTOUT_STREAM), x, side, mean_colour)
        return augmentation.apply_mixup(key, x)

    def moved_masks(self, key: Array, masks: Array, augmentation: Augmentation) -> Array:
        # What moves in from outside is 0, and so ends as -1, which is unlabelled.
        shift, flip = augmentation.shift, augmentation.flip
        moved = shift_and_flip(key, masks[..., None] + 1, shift=shift, flip=flip)
        return moved[..., 0].astype(masks.dtype) - 1

    def view(self, x: Array, number: int) -> Array:
        return _shifted(x[:, :, ::-1] if number % 2 else x, number, 1)

    def view_back(self, maps: Array, number: int) -> Array:
        maps = _shifted(maps, number, -1)
        return jnp.flip(maps, -2) if number % 2 else maps

    def corrupted_sets(self, inputs: Inputs) -> Iterator[tuple[str, int, Any]]:
        return corruptions.corrupted_sets(inputs)

    def metadata(self, scaling: Scaling) -> dict[str, Any]:
        mode = scaling.crop_mode.removesuffix("_floor")
        resize = {
            "mode": {"center": "cover", "squash": "stretch", "border": "fit"}[mode],
            "size": [math.floor(side / scaling.crop) for side in scaling.shape[:2]],
            "interpolation": scaling.interpolation,
            "crop": list(scaling.shape[:2]),
            "crop_offset": "round" if mode == scaling.crop_mode else "floor",
            "border": scaling.border and list(scaling.border),
            "always": scaling.crop_all,
        }
        return super().metadata(scaling) | {
            "range": [0, 255] if scaling.divisor == 255 else scaling.span and list(scaling.span),
            "resize": resize,
            "bit_depth": scaling.bit_depth,
        }


def _shifted(x: Array, view: int, direction: int) -> Array:
    """Moves images or maps as a view does, or with `direction` -1 back. The edge repeats."""
    for axis, share in enumerate(_VIEW_SHIFTS[view], start=x.ndim - 3):
        if share:
            side = x.shape[axis]
            pixels = direction * np.sign(share) * max(round(abs(share) * side / 32), 1)
            x = x.take(np.clip(np.arange(side) - pixels, 0, side - 1), axis=axis, mode="clip")
    return x


def _has_colour(inputs: Inputs) -> bool:
    """Whether there are three channels that differ. Grey images may be repeated over three."""
    if inputs.shape[-1] != 3:
        return False
    some = inputs[lazy.spread_rows(len(inputs), 32)]
    return bool((some != some[..., :1]).any())


def shift_and_flip(key: Array, images: Array, *, shift: int, flip: bool) -> Array:
    """Moves each image by up to `shift` pixels each way, filling with 0, and may mirror it.

    Rows and columns are picked by one-hot matmuls, which suit accelerators better than gathers.
    """
    if not (shift or flip):
        return images
    batch, height, width, _ = images.shape
    side = 2 * shift + 1
    # One draw for all three choices: each draw costs compile time.
    choice = jax.random.randint(key, (batch,), 0, 2 * side * side)[:, None]
    rows = jnp.arange(height) + choice % side - shift
    columns = jnp.arange(width) + choice // side % side - shift
    if flip:
        columns = jnp.where(choice >= side * side, columns[:, ::-1], columns)
    return jnp.einsum(
        "bih,bhwc,bjw->bijc",
        jax.nn.one_hot(rows, height),
        images.astype(jnp.float32),
        jax.nn.one_hot(columns, width),
        precision="highest",
    )


def cut_out(key: Array, images: Array, side: int, fill: Array) -> Array:
    """Sets one square of each image to the colour `fill` (DeVries and Taylor, 2017).

    The square's centre is any pixel, so it may reach over the edge.
    """
    batch, height, width, _ = images.shape
    centre = jax.random.randint(key, (batch,), 0, height * width)[:, None]

    def covered(length: int, centre: Array) -> Array:
        offset = jnp.arange(length) - centre + side // 2
        return (offset >= 0) & (offset < side)

    square = covered(height, centre // width)[:, :, None] & covered(width, centre % width)[:, None]
    return jnp.where(square[..., None], fill, images)
