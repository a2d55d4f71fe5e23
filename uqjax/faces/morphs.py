"""Splicing morphs: a face between two people's, set into the image of one of them."""

import numpy as np
from numpy.typing import ArrayLike

from uqjax.errors import InputError
from uqjax.faces.registration import Registration, register
from uqjax.faces.sketch import find_landmarks
from uqjax.faces.vision import opencv, pixel_grid, sample_at

_MIN_SIDE = 16


def morph(
    accomplice: ArrayLike,
    impostor: ArrayLike,
    factor: ArrayLike,
    *,
    landmarks: tuple[ArrayLike, ArrayLike] | None = None,
) -> np.ndarray:
    """The accomplice's image, with an inner face whose shape and texture are `factor` impostor.

    Images are uint8 `[H, W, C]`, grey or RGB, and may differ in size and channels. The result is
    shaped like the accomplice's. Factors `[F]` give `[F, H, W, C]` from one registration.

    `landmarks` are the accomplice's and the impostor's points `[P, 2]`, x and y in pixels of their
    own images. Without them, both faces must be upright and fill their images.
    """
    factors = np.asarray(factor, float)
    if not ((factors >= 0) & (factors <= 1)).all():
        raise InputError(f"A blending factor must be from 0 to 1, not {factors}.")
    original, other = _read_image(accomplice, "accomplice"), _read_image(impostor, "impostor")
    # OpenCV blends three channels only.
    ours, theirs = (np.repeat(image, 3 // image.shape[2], axis=2) for image in (original, other))
    if landmarks is None:
        points = [find_landmarks(ours), find_landmarks(theirs)]
    else:
        points = _read_points(landmarks, ours, theirs)

    registration = register(ours, theirs, *points)
    depth = _depth(registration.face)
    morphs = np.empty((*factors.shape, *original.shape), np.uint8)
    for index, share in np.ndenumerate(factors):
        spliced = _splice(_blend(ours, registration, depth, share), ours, depth)
        if original.shape[2] == 1:
            spliced = opencv().cvtColor(spliced, opencv().COLOR_RGB2GRAY)[..., None]
        morphs[index] = spliced if share else original
    return morphs


def _depth(face: np.ndarray) -> np.ndarray:
    """How far inside the face each pixel is, `[H, W, 1]`: 0 outside, and 1 at the deepest."""
    cv2 = opencv()
    inside = np.pad(face[1:-1, 1:-1], 1).astype(np.uint8)  # Poisson blending needs a boundary.
    distance = cv2.distanceTransform(inside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return distance[..., None] / distance.max()


def _blend(
    accomplice: np.ndarray, registration: Registration, depth: np.ndarray, share: float
) -> np.ndarray:
    """Both faces, warped to one shape between theirs and mixed."""
    # The shape returns to the accomplice's towards the rim, where it must meet their head.
    freedom = np.sin(np.minimum(depth / 0.7, 1) * np.pi / 2)
    motion = (share * freedom * registration.flow).astype(np.float32)
    origin = grid = pixel_grid(accomplice.shape)
    for _ in range(4):  # Solves origin + motion[origin] = grid.
        origin = grid - sample_at(motion, origin)
    ours = sample_at(accomplice, origin)
    theirs = sample_at(registration.impostor, origin + sample_at(registration.flow, origin))
    return opencv().addWeighted(ours, 1 - share, theirs, share, 0)


def _splice(face: np.ndarray, image: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Poisson blending: the gradients of `face`, in the light and colour of `image`."""
    cv2, mask = opencv(), np.uint8(255) * (depth > 0)
    left, top, width, height = cv2.boundingRect(mask)
    centre = (left + width // 2, top + height // 2)
    cloned = cv2.seamlessClone(face, image, mask, centre, cv2.NORMAL_CLONE)
    # OpenCV changes the whole bounding box, so fade that out towards the rim.
    weight = np.minimum(depth / 0.15, 1)
    return (weight * cloned + (1 - weight) * image).round().astype(np.uint8)


def _read_image(image: ArrayLike, name: str) -> np.ndarray:
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.shape[2:] not in ((1,), (3,)):
        raise InputError(
            f"The {name}'s image must be uint8 [height, width, 1 or 3], "
            f"not {image.dtype} {list(image.shape)}. Convert it to grey or RGB from 0 to 255."
        )
    if min(image.shape[:2]) < _MIN_SIDE:
        raise InputError(
            f"The {name}'s image is {image.shape[1]} x {image.shape[0]} pixels, too small to "
            f"morph. Use one of at least {_MIN_SIDE} x {_MIN_SIDE}."
        )
    return image


def _read_points(landmarks: tuple[ArrayLike, ArrayLike], *images: np.ndarray) -> list[np.ndarray]:
    both = [np.asarray(points, float) for points in landmarks]
    shapes = [points.shape for points in both]
    if len(both) != 2 or shapes[0] != shapes[1] or shapes[0][1:] != (2,) or shapes[0][0] < 3:
        raise InputError(
            "landmarks must be two arrays [points, 2], with the same 3 or more points of the "
            f"accomplice and of the impostor, not of shapes {shapes}."
        )
    for name, points, image in zip(("accomplice", "impostor"), both, images, strict=True):
        size = np.array(image.shape[1::-1])
        # Detectors put a chin or an ear a little outside a tight crop.
        near = (abs(points / size - 0.5) < 0.75).all()
        if not (near and (abs(points.mean(axis=0) - size / 2) < size / 2 - 3).all()):
            raise InputError(
                f"The {name}'s landmarks lie outside the image of {size[0]} x {size[1]} pixels. "
                "Give x and y in pixels of that image, and scale them if it was resized."
            )
        if np.linalg.eigvalsh(np.cov(points.T))[0] < 1:
            raise InputError(
                f"The {name}'s landmarks lie on one line or spot. Give points that span the "
                "face, such as both eyes and the mouth, in pixels."
            )
    ours, theirs = (points - points.mean(axis=0) for points in both)
    if np.linalg.det(ours.T @ theirs) <= 0:  # One is a mirror image of the other.
        raise InputError("The two faces' landmarks do not match. List them in the same order.")
    return both
