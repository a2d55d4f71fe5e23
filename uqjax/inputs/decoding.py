"""Decodes and resizes one image."""

import contextlib
import io
import math
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from uqjax.errors import InputError
from uqjax.inputs.layout import Layout
from uqjax.storage.buckets import as_path
from uqjax.storage.files import read_file

MAX_PIXELS = 80_000_000
# Pillow knows more formats, but for EPS it would start Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)


def decode(data: bytes, name: str) -> np.ndarray:
    """Decodes a picture as a viewer shows it on white, to `[H, W, C]` in uint8 or uint16."""
    with opened(data, name) as image:
        return np.atleast_3d(_visible_pixels(ImageOps.exif_transpose(image), name))


@contextlib.contextmanager
def opened(data: bytes, name: str) -> Iterator[Image.Image]:
    """Opens a picture, and names it if it turns out to be damaged or too large."""
    too_large = f"{name} has over {MAX_PIXELS // 10**6} megapixels, the limit. Scale it down."
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            _check_one_page(image, name)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(too_large) from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        cause = "" if isinstance(error, Image.UnidentifiedImageError) else f" ({error})"
        raise InputError(
            f"{name} is damaged or is not an image{cause}. Replace it; or remove it, unless a "
            "run that has begun on it is to resume."
        ) from error


def _check_one_page(image: Image.Image, name: str) -> None:
    """Refuses a TIFF whose second page is as large as its first. A smaller one is a preview."""
    if image.format == "TIFF" and getattr(image, "is_animated", False):
        size = image.size
        image.seek(1)
        if image.size == size:
            raise InputError(
                f"{name} has several pages, and all but the first would be lost. Save the pages as "
                "the channels of an array in an .npz file, or as images of their own."
            )
        image.seek(0)


def encode(image: Any) -> bytes:
    """Returns the bytes of a file, or stores a PIL image or a uint8 array as one without loss."""
    if isinstance(image, str | os.PathLike):
        return read_file(as_path(image))
    try:
        if not isinstance(image, Image.Image):
            image = np.asarray(image).astype(np.uint8, casting="safe")
            image = Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)
        pixels = _visible_pixels(ImageOps.exif_transpose(image), "An image")
    except Exception as error:  # Pillow raises many kinds.
        raise InputError(
            f"An image cannot be read ({error!r}). Give paths, open PIL images, or uint8 arrays "
            "with their channels last."
        ) from error
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


def to_bytes(image: np.ndarray, layout: Layout) -> np.ndarray:
    """Scales a 16-bit image to 8 bits. Any other image stays as it is."""
    if image.dtype != np.uint16:
        return image
    if image.max() > (white := 2 ** (layout.bit_depth or 16) - 1):
        warnings.warn(f"Pixels above {white} are cut off. See --bit_depth.", stacklevel=1)
    return (image * (255 / white)).round().clip(0, 255).astype(np.uint8)


def conform(image: np.ndarray, layout: Layout) -> np.ndarray:
    """Gives an image `[H, W, C]` the layout's size and channels."""
    image, (height, width, channels) = to_bytes(image, layout), layout.shape
    if (image.shape[2], channels) == (3, 1):
        grey = (image @ _LUMINANCE)[..., None]
        image = grey.round().astype(np.uint8) if image.dtype == np.uint8 else grey
    if image.shape[:2] != (height, width) or (layout.crop_all and layout.crop != 1):
        if layout.border:  # The border has a colour, even around a grey image.
            image = np.broadcast_to(image, (*image.shape[:2], channels))
        if image.dtype == np.uint8 and image.shape[2] == 3:
            resized = _resize(image, layout, slice(3))
        else:
            planes = enumerate(image.T.swapaxes(1, 2))
            resized = np.dstack([_resize(plane, layout, slice(i, i + 1)) for i, plane in planes])
        # Bicubic filters overshoot, which would take floats out of their range.
        image = resized if image.dtype == np.uint8 else resized.clip(image.min(), image.max())
    return np.broadcast_to(image, layout.shape)


def _visible_pixels(image: Image.Image, name: str) -> np.ndarray:
    """Returns grey or RGB pixels in uint8 or uint16, with any transparency laid over white."""
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion cuts these off at 255.
        values, top = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= top:
            raise InputError(f"{name} has values outside 0 to {top}. Save it with 8 or 16 bits.")
        return (values * 255.0).round().astype(np.uint8) if top == 1 else values.astype(np.uint16)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image.convert(mode))


def _resize(pixels: np.ndarray, layout: Layout, channels: slice) -> np.ndarray:
    """Scales and crops one plane or an RGB image. `channels` says which of the image's it is.

    It rounds as torchvision and timm do, so that pretrained networks see the pixels they expect.
    """
    image, (height, width) = Image.fromarray(np.ascontiguousarray(pixels)), layout.shape[:2]
    columns, rows = _scaled_size(image.width, image.height, layout)
    place = math.floor if layout.crop_mode.endswith("_floor") else round
    # A side that is too short gets a border, of which the odd pixel comes last.
    left, top = (place(n / 2) if n >= 0 else -(-n // 2) for n in (columns - width, rows - height))
    resample = Image.Resampling[layout.interpolation.upper()]
    if columns * rows > MAX_PIXELS:  # A thin strip, of which only the centre is needed.
        x, y = image.width / columns, image.height / rows
        box = left * x, top * y, (left + width) * x, (top + height) * y
        return np.asarray(image.resize((width, height), resample, box))
    colour: Any = (layout.border or (0,) * layout.shape[2])[channels]
    if layout.border and pixels.dtype != np.uint8:
        raise InputError("This model puts a border around images, so give them as files or uint8.")
    canvas = Image.new(image.mode, (width, height), colour if pixels.ndim == 3 else colour[0])
    canvas.paste(image.resize((columns, rows), resample), (-left, -top))
    return np.asarray(canvas)


def _scaled_size(width: int, height: int, layout: Layout) -> tuple[int, int]:
    """Returns the width and height that an image is scaled to, before it is cropped."""
    rows, columns = (math.floor(side / layout.crop) for side in layout.shape[:2])
    if layout.crop_mode.startswith("squash"):
        return columns, rows
    if layout.crop_mode == "border":
        ratio = max(width / columns, height / rows)
        return max(round(width / ratio), 1), max(round(height / ratio), 1)
    if columns * height >= rows * width:
        return columns, columns * height // width
    return rows * width // height, rows
