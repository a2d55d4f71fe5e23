"""From matching landmarks, finds which pixel of one face is which pixel of another."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import RBFInterpolator

from uqjax.faces.vision import local_contrast, opencv, pixel_grid, sample_at

# From this many landmarks on, they trace the brows and the jaw. Fewer mark only eyes and mouth.
_OUTLINE_POINTS = 20
_FLOW_SIZE = (80, 80)


class Registration(NamedTuple):
    """Two aligned faces: the accomplice's pixel `p` matches `p + flow[p]` of `impostor`."""

    impostor: np.ndarray  # [H, W, C], moved as a whole onto the accomplice's face
    flow: np.ndarray  # [H, W, 2], x and y: how the shapes of the faces still differ
    face: np.ndarray  # [H, W], true on the inner face


def register(
    accomplice: np.ndarray, impostor: np.ndarray, points: np.ndarray, impostor_points: np.ndarray
) -> Registration:
    """Aligns the faces, then matches them by a thin-plate spline and optical flow."""
    cv2, grid, sparse = opencv(), pixel_grid(accomplice.shape), len(points) < _OUTLINE_POINTS
    # A similarity transform, since an affine one would also remove the impostor's proportions.
    # With points as complex numbers, it is the linear fit `zoom * p + shift`.
    ours, theirs, pixels = (p @ np.array([1, 1j]) for p in (points, impostor_points, grid))
    zoom, shift = np.polyfit(ours, theirs, 1)
    if abs(zoom) > 1.5:  # Shrinking would alias.
        impostor = cv2.GaussianBlur(impostor, None, abs(zoom) / 3)
    impostor = sample_at(impostor, _xy(zoom * pixels + shift))

    # Smoothed a little, because points may coincide, as those of closed lips do.
    spline = RBFInterpolator(points, _xy((theirs - shift) / zoom - ours), smoothing=1e-3)
    flow = spline(grid.reshape(-1, 2)).reshape(grid.shape).astype(np.float32)
    face = _near_hull(points, ours.std() * (0.85 if sparse else 0.15), accomplice.shape)
    if sparse:  # The spline knows nothing of what lies between the points.
        rest = _optical_flow(accomplice, sample_at(impostor, grid + flow), face)
        flow = rest + sample_at(flow, grid + rest)
    return Registration(impostor, flow, face)


def _xy(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)


def _near_hull(points: np.ndarray, margin: float, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels within `margin` of the points' convex hull."""
    cv2, outside = opencv(), np.ones(shape[:2], np.uint8)
    cv2.fillConvexPoly(outside, cv2.convexHull(points.round().astype(np.int32)), 0)
    return cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) <= margin


def _optical_flow(target: np.ndarray, source: np.ndarray, face: np.ndarray) -> np.ndarray:
    cv2 = opencv()
    left, top, width, height = cv2.boundingRect(face.astype(np.uint8))
    box = np.s_[top : top + height, left : left + width]
    contrasts = (128 + 45 * local_contrast(image[box], _FLOW_SIZE) for image in (target, source))
    search = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    search.setPatchSize(16)
    small = search.calc(*(each.clip(0, 255).astype(np.uint8) for each in contrasts), None)
    # Short and smooth, so that it lines features up and does not redraw one face as the other.
    small = cv2.GaussianBlur(small.clip(-4, 4), None, 4)
    scale = np.divide((width, height), _FLOW_SIZE, dtype=np.float32)
    return sample_at(small * scale, (pixel_grid(face.shape) - (left, top)) / scale)
