"""2-D convolution, in the forms that XLA runs fastest.

XLA's CPU backend has a slow kernel gradient, and both gradients are far slower again inside
`scan` or `cond`, as of jax 0.12.1. Written as a plain convolution and a matmul they stay fast.

That backend is also slow with few channels, so two neighbouring pixels are computed together.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Output positions per matmul of the kernel gradient, so that the shifted copies stay in cache.
_POSITIONS_PER_MATMUL = 2048
# With at most this many output channels, a CPU takes longer to gather patches than to multiply.
_NARROW = 16


def conv(x: Array, kernel: Array, stride: int, padding: int, *, cpu_gradient: bool) -> Array:
    """Convolves NHWC `x` with a square HWIO `kernel`, with `padding` zeros on every side.

    `cpu_gradient` takes effect only in programs lowered for CPU. It supports first
    derivatives in reverse mode alone, and gathers a batch that is sharded over devices.
    """
    forward = functools.partial(_native, stride=stride, padding=padding)
    if not (cpu_gradient or _is_tiny(x, kernel) or _gains_from_pairing(x, kernel, stride, padding)):
        return forward(x, kernel)
    on_cpu = _with_own_gradient if cpu_gradient else _on_cpu
    return lax.platform_dependent(
        x, kernel, default=forward, cpu=lambda x, kernel: on_cpu(x, kernel, stride, padding)
    )


def _native(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    y = lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(stride, stride),
        padding=[(padding, padding)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    if y.dtype != jnp.bfloat16:
        return y
    # On CPU, jax 0.12.1 would fuse it with a later pooling, and get NaN.
    return lax.platform_dependent(y, cpu=lax.optimization_barrier, default=lambda y: y)


def _gains_from_pairing(x: Array, kernel: Array, stride: int, padding: int) -> bool:
    keeps_size = (kernel.shape[0], stride, padding) == (3, 1, 1)
    narrow = kernel.shape[3] <= _NARROW
    return keeps_size and narrow and x.dtype == jnp.float32 and x.shape[2] % 2 == 0


def _is_tiny(x: Array, kernel: Array) -> bool:
    """Whether an image has fewer pixels than the kernel. XLA's convolution is slow there."""
    return x.shape[1] * x.shape[2] < kernel.shape[0] * kernel.shape[1]


def _on_cpu(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    if _is_tiny(x, kernel):
        return _by_patches(x, kernel, stride, padding)
    if _gains_from_pairing(x, kernel, stride, padding):
        return _paired(x, kernel)
    return _native(x, kernel, stride, padding)


def _by_patches(x: Array, kernel: Array, stride: int, padding: int) -> Array:
    """Convolves by writing out every patch, and multiplying them all by the kernel."""
    size, x = kernel.shape[0], jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)))
    rows, columns = x.shape[1] - size + 1, x.shape[2] - size + 1
    taps = [
        x[:, i : i + rows : stride, j : j + columns : stride] for i, j in np.ndindex(size, size)
    ]
    return jnp.concatenate(taps, axis=-1) @ kernel.reshape(-1, kernel.shape[3])


def _paired(x: Array, kernel: Array) -> Array:
    """A padded 3 x 3 convolution, which takes each two pixels of a row from one 3 x 4 patch.

    That is a third more arithmetic, but on fewer patches and with twice as many outputs.
    """
    halves = [jnp.pad(kernel, ((0, 0), (left, 1 - left), (0, 0), (0, 0))) for left in (0, 1)]
    pairs = lax.conv_general_dilated(
        x,
        jnp.concatenate(halves, axis=-1),
        window_strides=(1, 2),
        padding=[(1, 1)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    # JAX can keep a batch's explicit sharding only if a reshape either splits or merges axes.
    return pairs.reshape(*pairs.shape[:3], 2, kernel.shape[3]).reshape(
        *x.shape[:3], kernel.shape[3]
    )


def _forward(
    x: Array, kernel: Array, stride: int, padding: int
) -> tuple[Array, tuple[Array, Array]]:
    return _on_cpu(x, kernel, stride, padding), (x, kernel)


def _backward(
    stride: int, padding: int, saved: tuple[Array, Array], dy: Array
) -> tuple[Array, Array]:
    x, kernel = saved
    return (
        _input_gradient(dy, kernel, x.shape, stride, padding),
        _kernel_gradient(dy, x, kernel.shape[0], stride, padding),
    )


_with_own_gradient = jax.custom_vjp(_on_cpu, nondiff_argnums=(2, 3))
_with_own_gradient.defvjp(_forward, _backward)


def _input_gradient(
    dy: Array, kernel: Array, shape: tuple[int, ...], stride: int, padding: int
) -> Array:
    """A stride-1 convolution of `dy` with the flipped kernel.

    With a stride, each of the stride x stride phases of the input sees its own taps. The
    phases are computed as extra channels and then interleaved, which skips the zeros that
    dilating `dy` would multiply.
    """
    if stride == 1 and padding < kernel.shape[0]:
        return _on_cpu(dy, kernel[::-1, ::-1].swapaxes(2, 3), 1, kernel.shape[0] - 1 - padding)
    batch, height, width, channels = shape
    taps = -(-kernel.shape[0] // stride)
    extra = taps * stride - kernel.shape[0]
    kernel = jnp.pad(kernel, ((0, extra), (0, extra), (0, 0), (0, 0)))
    kernel = kernel.reshape(taps, stride, taps, stride, channels, -1)[::-1, :, ::-1]
    kernel = kernel.transpose(0, 2, 5, 1, 3, 4).reshape(taps, taps, -1, stride**2 * channels)

    skipped, start = divmod(padding, stride)
    rows, columns = (-(-(start + size) // stride) for size in (height, width))
    before = taps - 1 - skipped
    dx = lax.conv_general_dilated(
        dy,
        kernel,
        window_strides=(1, 1),
        padding=[(before, rows + skipped - dy.shape[1]), (before, columns + skipped - dy.shape[2])],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    dx = dx.reshape(batch, rows, columns, stride, stride, channels).transpose(0, 1, 3, 2, 4, 5)
    dx = dx.reshape(batch, rows * stride, columns * stride, channels)
    return dx[:, start : start + height, start : start + width]


def _kernel_gradient(dy: Array, x: Array, size: int, stride: int, padding: int) -> Array:
    """Row-shifted copies of `x` times column-shifted copies of `dy`, a few images at a time."""
    (batch, rows, columns, _), width = dy.shape, x.shape[2]
    limit = max(1, _POSITIONS_PER_MATMUL // (rows * columns))
    images = max(n for n in range(1, limit + 1) if batch % n == 0)
    row_span, column_span = (rows - 1) * stride + 1, (columns - 1) * stride + 1
    # This puts each column of `dy` under the column of `x` that the kernel's last tap sees.
    spread = (size - 1 - padding, width + padding - column_span, stride - 1)

    def add_chunk(number: Array, total: Array) -> Array:
        some_x, some_dy = (lax.dynamic_slice_in_dim(a, number * images, images) for a in (x, dy))
        some_x = jnp.pad(some_x, ((0, 0), (padding, padding), (0, 0), (0, 0)))
        some_dy = lax.pad(some_dy, np.zeros((), dy.dtype), [(0, 0, 0)] * 2 + [spread, (0, 0, 0)])
        left = jnp.concatenate([some_x[:, i : i + row_span : stride] for i in range(size)], -1)
        right = jnp.concatenate([some_dy[:, :, j : j + width] for j in range(size)[::-1]], -1)
        left, right = left.reshape(-1, left.shape[-1]), right.reshape(-1, right.shape[-1])
        return total + jnp.matmul(left.T, right, preferred_element_type=total.dtype)

    dtype = jnp.promote_types(x.dtype, jnp.float32)
    zeros = jnp.zeros((size * x.shape[-1], size * dy.shape[-1]), dtype)
    total = lax.fori_loop(0, batch // images, add_chunk, zeros)
    return total.reshape(size, x.shape[-1], size, -1).transpose(0, 2, 1, 3).astype(x.dtype)
