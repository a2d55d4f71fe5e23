"""Compiles without optimisation where a program has too little data to repay it."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from uqjax.machine.tracing import is_tracing


def count_values(*args: Any, **kwargs: Any) -> int:
    return sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves((args, kwargs)))


def jit_by_size(
    function: Callable[..., Any],
    most_values: int,
    count: Callable[..., int] = count_values,
    **static: Any,
) -> Any:
    """Jits `function`, without optimisation on CPU for inputs of up to `most_values` values.

    Such a program compiles faster, but runs much more slowly and may round differently. So it
    suits what runs once or on little data. `count` takes the function's arguments, and returns
    the number to compare with `most_values`.
    """
    optimised = jax.jit(function, **static)

    @functools.cache
    def unoptimised() -> Any:
        return jax.jit(function, compiler_options=quick_options(), **static)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # JAX refuses compiler options on a nested `jit`.
        may_be_quick = not is_tracing() and jax.default_backend() == "cpu"
        is_quick = may_be_quick and count(*args, **kwargs) <= most_values
        return (unoptimised() if is_quick else optimised)(*args, **kwargs)

    return call


def quick_options() -> dict[str, Any]:
    """Returns the XLA options under which a CPU program compiles fastest."""
    options = {"xla_backend_optimization_level": 0}
    if jax.__version_info__ < (0, 13):  # XLA refuses an option that it has dropped.
        options["xla_cpu_parallel_codegen_split_count"] = 1
    if jax.__version_info__[:2] == (0, 10):  # Later versions have only the slower code generator.
        options["xla_cpu_use_fusion_emitters"] = False
    return options
