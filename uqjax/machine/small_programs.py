"""Compiles without optimisation where a program has too little data to repay it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import find_top_trace


def jit_by_size(function: Callable[..., Any], most_values: int, **static: Any) -> Any:
    """Does what `jax.jit` does, but compiles quickly on CPU for up to `most_values` input values.

    Such a program compiles 2 to 5 times as fast, runs up to 20 times as slowly, and may round
    differently. So it suits bookkeeping and scores, and not what decides a model's weights.
    """
    optimised = jax.jit(function, **static)

    @functools.cache
    def unoptimised() -> Any:
        return jax.jit(function, compiler_options=quick_options(), **static)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves = jax.tree.leaves((args, kwargs))
        is_small = sum(getattr(leaf, "size", 1) for leaf in leaves) <= most_values
        is_quick = is_small and _is_outermost() and jax.default_backend() == "cpu"
        return (unoptimised() if is_quick else optimised)(*args, **kwargs)

    return call


def _is_outermost() -> bool:
    """Whether no transformation is tracing. JAX refuses compiler options on a nested `jit`."""
    return type(find_top_trace(())).__name__ == "EvalTrace"


def quick_options() -> dict[str, Any]:
    """Returns the XLA options under which a CPU program compiles fastest."""
    options = {"xla_backend_optimization_level": 0}
    if jax.__version_info__ < (0, 13):  # XLA refuses an option that it has dropped.
        options["xla_cpu_parallel_codegen_split_count"] = 1
    if jax.__version_info__[:2] == (0, 10):  # Later versions have only the slower code generator.
        options["xla_cpu_use_fusion_emitters"] = False
    return options
