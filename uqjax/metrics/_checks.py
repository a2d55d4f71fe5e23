"""One rule for every metric: invalid input raises, or gives NaN under a transformation."""

import contextvars
import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uqjax.machine.small_programs import jit_by_size
from uqjax.metrics._meshes import on_any_mesh

P = ParamSpec("P")
R = TypeVar("R")
AxisName = str | tuple[str, ...]
# Up to this size, even a metric that resamples 1,000 times takes longer to optimise than to run.
_FEW_VALUES = 2**13

# The conditions of the metric that is being traced: message, whether fatal, and truth.
_Conditions = list[tuple[str, bool, Array]]
_conditions: contextvars.ContextVar[_Conditions] = contextvars.ContextVar("conditions")


def require(condition: ArrayLike, message: str, *, fatal: bool = True) -> None:
    """Inside a `checked` function, marks the input invalid unless all of `condition` holds.

    If it is not `fatal`, the result stands, with a warning where the input is concrete.
    """
    _conditions.get().append((message, fatal, jnp.all(condition)))


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Jits a metric and enforces its `require` calls.

    Keyword arguments that are Python booleans, integers, strings or dataclasses are static. With
    an `axis_name`, invalid input on one device spoils the result on all.
    """

    @functools.partial(jit_by_size, most_values=_FEW_VALUES, static_argnums=0)
    def run(static: tuple[tuple[str, Any], ...], args: Any, kwargs: Any) -> tuple[R, Any]:
        return on_any_mesh(functools.partial(enforced, static), args, kwargs)

    def enforced(static: tuple[tuple[str, Any], ...], args: Any, kwargs: Any) -> tuple[R, Any]:
        conditions: _Conditions = []
        token = _conditions.set(conditions)
        try:
            result = function(*args, **kwargs, **dict(static))
        finally:
            _conditions.reset(token)
        valid = jnp.array([held for _, fatal, held in conditions if fatal], bool).all()
        if axis_name := dict(static).get("axis_name"):
            valid = lax.psum(~valid, axis_name) == 0
        # Numbered, because jit sorts keys and the first broken condition is the one to report.
        numbered = {(i, text, fatal): held for i, (text, fatal, held) in enumerate(conditions)}
        return jax.tree.map(lambda leaf: _nan_unless_valid(leaf, valid), result), numbered

    @functools.wraps(function)
    def metric(*args: P.args, **kwargs: P.kwargs) -> R:
        static = {k: v for k, v in kwargs.items() if _is_static(v) or k == "axis_name"}
        arrays = {k: as_array(v) for k, v in kwargs.items() if k not in static}
        result, conditions = run(tuple(static.items()), tuple(map(as_array, args)), arrays)
        for (_, message, fatal), held in conditions.items():
            if isinstance(held, jax.core.Tracer):
                if _conditions.get(None) is not None:  # Called by another metric.
                    require(held, message, fatal=fatal)
            elif not held and fatal:
                raise ValueError(message)
            elif not held:
                warnings.warn(message, stacklevel=2)
        return result

    return metric


def _is_static(value: Any) -> bool:
    is_plain_dataclass = dataclasses.is_dataclass(value) and jax.tree.leaves(value) == [value]
    return is_plain_dataclass or isinstance(value, bool | int | str | np.integer | np.bool_)


def as_array(value: Any) -> Any:
    if hasattr(value, "_fields"):
        return type(value)(*map(as_array, value))
    if isinstance(value, list | tuple):
        return jnp.asarray(value)
    is_foreign = hasattr(value, "__array__") and not isinstance(value, Array)
    return np.asarray(value) if is_foreign else value


def _nan_unless_valid(leaf: Array, valid: Array) -> Array:
    if leaf.dtype == bool:  # A prediction set, which is safe when it rules nothing out.
        return leaf | ~valid
    if not jnp.issubdtype(leaf.dtype, jnp.floating):
        return leaf
    # A product, so that the gradient is NaN too.
    return leaf * jnp.where(valid, 1, jnp.nan).astype(leaf.dtype)
