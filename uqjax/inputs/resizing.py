"""Resizes images and maps on the device."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def bilinear(x: Array, size: tuple[int, ...]) -> Array:
    """Resizes `[N, H, W, C]`. It uses two matmuls, which suit accelerators and ONNX."""
    if x.shape[1:3] == tuple(size):
        return x
    down, across = (
        jnp.asarray(_weights(*sides), x.dtype) for sides in zip(x.shape[1:3], size, strict=True)
    )
    x = jnp.einsum("nhwc,jw->nhjc", x, across)
    return jnp.einsum("nhjc,ih->nijc", x, down)


def _weights(old: int, new: int) -> np.ndarray:
    """Returns the share `[new, old]` that each old pixel has in each new one."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    weights = np.maximum(1 - abs(np.arange(old) - centres) / max(old / new, 1), 0)
    return weights / weights.sum(axis=1, keepdims=True)
