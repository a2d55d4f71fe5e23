"""Finds rough landmarks in a tight crop with no trained model, by matching a sketch of a face."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from uqjax.faces.vision import local_contrast, opencv, pixel_grid

# Crops are searched at about this many pixels a side, in which the lengths below are given.
_SIDE, _PADDING = 104, 12
_EYE_DISTANCES, _EYE_TO_MOUTH = (27, 31, 35, 39), (30, 34, 38)
_YAWS, _ROLLS = (-0.25, 0, 0.25), (-0.12, 0, 0.12)
_EXPECTED_CENTRE = (0.5, 0.6)
# An unusual place or pose has to match better by this much, times its square.
_OFF_CENTRE_COST, _POSE_COST = 0.1 / 20**2, 0.4

# x in eye distances, y in eye-to-mouth distances, relief from the face, two radii, and brightness.
_BLOBS = (
    *((x, -0.5, 0, 0.2, 0.09, -1) for x in (-0.5, 0.5)),  # Eyes
    *((x, -0.72, 0.1, 0.27, 0.06, -0.6) for x in (-0.5, 0.5)),  # Brows
    *((x, -0.1, 0, 0.2, 0.14, 0.4) for x in (-0.55, 0.55)),  # Cheeks
    (0, -0.25, 0.7, 0.1, 0.3, 0.6),  # Ridge of the nose
    (0, 0.18, 0.6, 0.22, 0.06, -0.6),  # Nostrils
    (0, 0.58, 0.4, 0.33, 0.07, -0.9),  # Mouth
)
_POINTS = ((-0.5, -0.5, 0), (0.5, -0.5, 0), (0, 0.18, 0.6), (-0.38, 0.58, 0.4), (0.38, 0.58, 0.4))


class _Sketch(NamedTuple):
    picture: np.ndarray
    points: np.ndarray  # From the centre of the picture.
    cost: float


def find_landmarks(image: np.ndarray) -> np.ndarray:
    """The x and y `[5, 2]` of eyes, nose and mouth corners of an upright face that fills `image`.

    It always gives its best guess, and cannot tell that there is no face.
    """
    cv2, size = opencv(), np.array(image.shape[1::-1])
    small = np.clip(size * _SIDE / np.sqrt(size.prod()), 80, 140).round().astype(int)
    contrast = np.pad(local_contrast(image, tuple(small)), _PADDING)
    pixels, guesses = pixel_grid(contrast.shape) - _PADDING, []
    cost = _OFF_CENTRE_COST * ((pixels - small * _EXPECTED_CENTRE) ** 2).sum(axis=-1)
    for sketch, points, pose_cost in _sketches():
        match = cv2.matchTemplate(contrast, sketch, cv2.TM_CCOEFF_NORMED)
        centres = tuple(slice(side // 2, -(side // 2)) for side in sketch.shape)
        _, best, _, (x, y) = cv2.minMaxLoc(match - cost[centres])
        guesses.append((best - pose_cost, points + pixels[centres][y, x]))
    _, points = max(guesses, key=lambda guess: guess[0])
    return (points + 0.5) * size / small - 0.5


@functools.cache
def _sketches() -> list[_Sketch]:
    poses = itertools.product(_EYE_DISTANCES, _EYE_TO_MOUTH, _YAWS, _ROLLS)
    return [_draw(*pose) for pose in poses if 0.8 < pose[1] / pose[0] < 1.3]


def _draw(width: int, height: int, yaw: float, roll: float) -> _Sketch:
    cos, sin = np.cos(roll), np.sin(roll)
    to_pixels = np.diag([width, height]) @ [[cos, sin], [-sin, cos]]
    half = np.array([0.8 * width, 0.85 * height], int)
    grid = (pixel_grid(2 * half[::-1] + 1) - half) @ np.linalg.inv(to_pixels)
    sketch = np.zeros(grid.shape[:2], np.float32)
    for x, y, relief, *radii, brightness in _BLOBS:
        offsets = (grid - (x + yaw * relief, y)) / radii
        sketch += brightness * np.exp(-(offsets**2).sum(axis=-1) / 2)
    points = np.array([(x + yaw * relief, y) for x, y, relief in _POINTS]) @ to_pixels
    return _Sketch(sketch, points, _POSE_COST * (yaw**2 + roll**2))
