"""Draws a pass's noise ahead of time, so that an exported program holds no random numbers."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from uqjax.exporting.limits import check_size
from uqjax.machine.stacking import length, take

# From this size on, random booleans are a mask, and are stored as bits.
_LEAST_MASK = 64


def freeze(
    one_pass: Callable[[Array, Any], Array], x: jax.ShapeDtypeStruct, draws: Any
) -> tuple[Callable[[Array, list[Array]], Array], list[np.ndarray]]:
    """Precomputes the part of `one_pass(x, draw)` that does not depend on `x`, for each draw.

    It works on the traced program, so it obeys every hook of any `Noise`. A mask is not applied
    ahead of time, because masked weights would be a copy of the weights for each pass.

    Returns:
        The rest of the pass as a function `rest(x, row)`, and the precomputed values, stacked
        over the passes. `row` has the values of one pass.
    """
    traced = jax.make_jaxpr(one_pass)(x, take(draws, 0))
    count, variables = len(jax.tree.leaves(x)), traced.jaxpr.invars
    input_vars, draw_vars = variables[:count], variables[count:]
    # `live` values depend on `x`, and `drawn` ones on the noise alone. The `early` equations run
    # now, and the `late` ones in the exported program.
    live, drawn, early, late = set(input_vars), set(draw_vars), [], []
    for equation in traced.jaxpr.eqns:
        reads = _reads(equation)
        needs_batch = any(
            jax.export.is_symbolic_dim(n) for v in equation.outvars for n in _shape(v)
        )
        if needs_batch or any(v in live or (v in drawn and _is_mask(v)) for v in reads):
            live.update(equation.outvars)
            late.append(equation)
        elif drawn.intersection(reads):
            drawn.update(equation.outvars)
            early.append(equation)
        else:  # It depends on the weights alone, and either part may need it.
            early.append(equation)
            late.append(equation)
    stored = list(dict.fromkeys(v for equation in late for v in _reads(equation) if v in drawn))
    check_size(length(draws) * sum(map(_stored_bytes, stored)))

    def part(equations: list[Any], inputs: list[Any], outputs: list[Any]) -> Callable[..., Any]:
        jaxpr = traced.jaxpr.replace(eqns=equations, invars=inputs, outvars=outputs)
        return lambda *values: jax.core.eval_jaxpr(jaxpr, traced.consts, *values)

    # This runs op by op, because XLA is slow to compile a random draw for each of many layers.
    draw = part(early, draw_vars, stored)
    rows = [
        [
            np.packbits(value) if _is_mask(v) else np.asarray(value)
            for v, value in zip(stored, draw(*jax.tree.leaves(take(draws, i))), strict=True)
        ]
        for i in range(length(draws))
    ]
    finish = part(late, [*input_vars, *stored], traced.jaxpr.outvars)

    def rest(x: Array, row: list[Array]) -> Array:
        pairs = zip(stored, row, strict=True)
        values = (_unpacked(a, _shape(v)) if _is_mask(v) else a for v, a in pairs)
        return finish(*jax.tree.leaves(x), *values)[0]

    return rest, [np.stack(column) for column in zip(*rows, strict=True)]


def _reads(equation: Any) -> list[Any]:
    return [v for v in equation.invars if not isinstance(v, core.Literal)]


def _shape(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


def _is_mask(variable: Any) -> bool:
    return variable.aval.dtype == bool and variable.aval.size >= _LEAST_MASK


def _stored_bytes(variable: Any) -> int:
    size = variable.aval.size
    return -(-size // 8) if _is_mask(variable) else size * variable.aval.dtype.itemsize


def _unpacked(packed: Array, shape: tuple[int, ...]) -> Array:
    """Undoes `np.packbits`."""
    bits = packed.astype(jnp.int32)[:, None] & (128 >> np.arange(8, dtype=np.int32))
    return (bits > 0).ravel()[: math.prod(shape)].reshape(shape)
