"""Five corruptions of images at five severities, made as the images are read.

They are of the kinds in CIFAR-10-C (Hendrycks and Dietterich, 2019), with strengths of our own.
Each takes and gives one image `[height, width, channels]` with pixels from 0 to 1.
"""

import dataclasses
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from uqjax.inputs.lazy import Inputs, spread_rows
from uqjax.machine.threads import in_threads

_IMAGES_FOR_SPAN = 256


def _noise(image: np.ndarray, std: float) -> np.ndarray:
    # Seeded by its pixels, an image meets the same noise in every model, batch and slice.
    random = np.random.default_rng(zlib.crc32(image.tobytes()))
    return image + std * random.standard_normal(image.shape, np.float32)


def _blur(image: np.ndarray, std: float) -> np.ndarray:
    from scipy import ndimage

    return ndimage.gaussian_filter(image, std * _pixel_factor(image), axes=(0, 1))


def _pixelate(image: np.ndarray, growth: float) -> np.ndarray:
    size, block = image.shape[1::-1], 1 + growth * _pixel_factor(image)
    width, height = (max(round(side / block), 1) for side in size)
    channels = (Image.fromarray(channel) for channel in np.moveaxis(image, 2, 0))
    small = (each.resize((width, height), Image.Resampling.BOX) for each in channels)
    return np.dstack([np.asarray(each.resize(size, Image.Resampling.NEAREST)) for each in small])


def _contrast(image: np.ndarray, share: float) -> np.ndarray:
    mean = image.mean(axis=(0, 1))
    return mean + share * (image - mean)


def _brightness(image: np.ndarray, amount: float) -> np.ndarray:
    return image + amount


def _pixel_factor(image: np.ndarray) -> float:
    """Lengths are for a side of 32. In a larger image, the same harm takes more pixels."""
    return math.sqrt(min(image.shape[:2]) / 32)


Corruption = Callable[[np.ndarray, float], np.ndarray]
CORRUPTIONS: dict[str, tuple[Corruption, tuple[float, ...]]] = {
    "noise": (_noise, (0.03, 0.06, 0.1, 0.15, 0.2)),
    "blur": (_blur, (0.6, 0.8, 1.0, 1.25, 1.5)),
    "pixelate": (_pixelate, (0.25, 0.5, 1.0, 1.5, 2.0)),
    "contrast": (_contrast, (0.75, 0.55, 0.4, 0.3, 0.2)),
    "brightness": (_brightness, (0.1, 0.2, 0.3, 0.4, 0.5)),
}


@dataclasses.dataclass(frozen=True)
class CorruptedImages:
    """Stands for an array of corrupted images. `span` has the values of black and of white."""

    clean: Inputs
    corruption: Corruption
    strength: float
    span: tuple[float, float]

    def __len__(self) -> int:
        return len(self.clean)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.clean.shape

    @property
    def dtype(self) -> np.dtype:
        return self.clean.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.stack(list(in_threads(self._corrupted, self.clean[rows])))

    def _corrupted(self, image: np.ndarray) -> np.ndarray:
        black, white = self.span
        unit = (image.astype(np.float32) - black) / ((white - black) or 1)
        found = black + (white - black) * self.corruption(unit, self.strength).clip(0, 1)
        return (found.round() if self.dtype == np.uint8 else found).astype(self.dtype)


def corrupted_sets(images: Inputs) -> Iterator[tuple[str, int, CorruptedImages]]:
    """Yields the name, the severity from 1, and the images of each corruption."""
    some = images[spread_rows(len(images), _IMAGES_FOR_SPAN)]
    span = float(some.min()), float(some.max())
    for name, (corruption, strengths) in CORRUPTIONS.items():
        for severity, strength in enumerate(strengths, start=1):
            yield name, severity, CorruptedImages(images, corruption, strength, span)
