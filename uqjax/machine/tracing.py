"""Tells whether JAX is tracing."""

import functools
from concurrent.futures import ThreadPoolExecutor

from jax.extend.core import get_opaque_trace_state


def is_tracing() -> bool:
    """Whether the caller runs inside a transformation, such as `jit`, `vmap` or `grad`."""
    return get_opaque_trace_state() != _state_outside()


@functools.cache
def _state_outside() -> object:
    # The first call may come from inside a transformation, but a new thread never starts in one.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(get_opaque_trace_state).result()
