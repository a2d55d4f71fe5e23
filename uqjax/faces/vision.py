"""OpenCV, which is optional, and the image operations that morphing builds on it."""

from typing import Any

import numpy as np

from uqjax.errors import InputError


def opencv() -> Any:
    try:
        import cv2
    except ImportError as error:
        raise InputError(
            f"Morphing faces needs OpenCV ({error}). Run: pip install opencv-python-headless"
        ) from error
    return cv2


def pixel_grid(shape: tuple[int, ...]) -> np.ndarray:
    """The x and y of each pixel, `[H, W, 2]`."""
    return np.dstack(np.meshgrid(np.arange(shape[1]), np.arange(shape[0]))).astype(np.float32)


def sample_at(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The image's values at `points` `[H, W, 2]`."""
    cv2, points = opencv(), points.astype(np.float32)
    return cv2.remap(image, points, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def local_contrast(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Returns a grey image of `size`, normalised locally so that skin and light do not matter."""
    cv2 = opencv()
    small = np.atleast_3d(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    grey = small.mean(axis=-1, dtype=np.float32)
    detail = cv2.GaussianBlur(grey, None, 1.5) - cv2.GaussianBlur(grey, None, 7)
    return detail / (np.sqrt(cv2.GaussianBlur(detail**2, None, 10)) + 2)
