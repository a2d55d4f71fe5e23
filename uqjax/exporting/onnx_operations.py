"""The ONNX operators that stand for each of JAX's primitives, apart from loops and branches.

A rule takes the graph, the shapes and types of the primitive's outputs, its inputs and its
parameters, to which new versions of JAX add. It returns a value or a name, or a list of them.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from uqjax.exporting.onnx_graph import Graph, Tensor, Value, element_type, refuse

OPSET = 18

_ELEMENTWISE = {
    "abs": "Abs",
    "add": "Add",
    "cos": "Cos",
    "div": "Div",
    "eq": "Equal",
    "erf": "Erf",
    "exp": "Exp",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "log": "Log",
    "logistic": "Sigmoid",
    "lt": "Less",
    "min": "Min",
    "mul": "Mul",
    "neg": "Neg",
    "pow": "Pow",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
}
_REDUCTIONS = {"reduce_max": "ReduceMax", "reduce_min": "ReduceMin", "reduce_sum": "ReduceSum"}
_IDENTITIES = ("copy", "name", "optimization_barrier", "stop_gradient")
_END = np.iinfo(np.int64).max


def _elementwise(operator: str, g: Graph, out: Any, *inputs: Value, **_: Any) -> str:
    return g.add(operator, *inputs)


def _reduce(operator: str, g: Graph, out: Any, x: Value, *, axes: Any, **_: Any) -> Any:
    return g.add(operator, x, list(axes), keepdims=0) if axes else x


def _sub(g: Graph, out: Any, x: Value, y: Value, **_: Any) -> str:
    # Runtimes merge the addition of a constant into a convolution, but not its subtraction.
    return g.add("Add", x, -y) if isinstance(y, np.ndarray) else g.add("Sub", x, y)


def _max(g: Graph, out: Any, x: Value, y: Value, **_: Any) -> str:
    is_relu = isinstance(y, np.ndarray) and y.shape == () and y == 0 and y.dtype == np.float32
    return g.add("Relu", x) if is_relu else g.add("Max", x, y)


def _log1p(g: Graph, out: Any, x: Value, **_: Any) -> str:
    """Builds log1p from Log. A factor undoes the rounding of 1 + x, which spoils small values."""
    one = np.ones((), x.dtype)
    rounded = g.add("Add", x, one)
    value = g.add("Mul", g.add("Log", rounded), g.add("Div", x, g.add("Sub", rounded, one)))
    return g.add("Where", g.add("Equal", rounded, one), x, value)


def _select(g: Graph, out: Any, which: Value, *cases: Value, **_: Any) -> str:
    if which.dtype != bool:
        refuse("select_n with a number as its choice")
    return g.add("Where", which, cases[1], cases[0])


def _reshape(g: Graph, out: Any, x: Value, **params: Any) -> Value:
    return g.reshape(g.transpose(x, params["dimensions"] or ()), out[0].shape)


def _broadcast(g: Graph, out: Any, x: Value, *, broadcast_dimensions: Any, **_: Any) -> Any:
    shape, sizes = out[0].shape, dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = g.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))])
    return x if x.shape == shape else g.add("Expand", x, g.shape(shape))


def _slice(g: Graph, out: Any, x: Value, **params: Any) -> Any:
    steps = params["strides"] or [1] * len(x.shape)
    ranges = zip(params["start_indices"], params["limit_indices"], steps, strict=True)
    return _sliced(g, x, dict(enumerate(ranges)))


def _sliced(g: Graph, x: Value, ranges: dict[int, tuple[Any, Any, Any]]) -> Any:
    """Takes a start, an end and a step along each of some axes."""
    ranges = {axis: each for axis, each in ranges.items() if each != (0, x.shape[axis], 1)}
    if any(jax.export.is_symbolic_dim(n) for each in ranges.values() for n in each):
        refuse("a slice of the batch")
    if not ranges:
        return x
    starts, ends, steps = map(list, zip(*ranges.values(), strict=True))
    return g.add("Slice", x, starts, ends, list(ranges), steps)


def _gather(g: Graph, out: Any, x: Value, indices: Value, **params: Any) -> Any:
    """Translates a gather of table rows, of fixed positions on one axis, or of a strided slice."""
    numbers, shape = params["dimension_numbers"], list(params["slice_sizes"])
    takes_rows = numbers.start_index_map == (0,) and shape == [1, *x.shape[1:]]
    is_clipped = params["mode"] == jax.lax.GatherScatterMode.CLIP
    if isinstance(indices, Tensor) and takes_rows and is_clipped and isinstance(x.shape[0], int):
        inside = g.add("Clip", indices, *np.array([0, x.shape[0] - 1], indices.dtype))
        taken = (*indices.shape, *x.shape[1:])
        return g.reshape(Tensor(g.add("Gather", x, inside, axis=0), taken, x.dtype), out[0].shape)
    if not isinstance(indices, np.ndarray) or numbers.operand_batching_dims:
        refuse("indexing by computed positions")
    first, *others = numbers.start_index_map
    is_whole = shape == [*x.shape[:first], 1, *x.shape[first + 1 :]]
    taken = (*x.shape[:first], *indices.shape[:-1], *x.shape[first + 1 :])
    if is_whole and not others and out[0].shape == taken:
        return g.add("Gather", x, indices[..., 0].astype(np.int64), axis=first)
    ranges = {axis: (0, size, 1) for axis, size in enumerate(shape)}
    rows = indices.reshape(-1, indices.shape[-1])
    grid = []
    for axis, column in zip(numbers.start_index_map, rows.T, strict=True):
        found = np.unique(column).tolist()
        step = found[1] - found[0] if found[1:] else 1
        grid.append(range(found[0], found[-1] + 1, step))
        ranges[axis] = (found[0], found[-1] + shape[axis], step)
        shape[axis] *= len(found)
    keeps_order = [n for n in shape if n != 1] == [n for n in out[0].shape if n != 1]
    if not (keeps_order and np.array_equal(rows, list(itertools.product(*grid)))):
        refuse("indexing that is no slice")
    part = _sliced(g, x, ranges)
    part = Tensor(part, tuple(shape), x.dtype) if isinstance(part, str) else part
    return g.reshape(part, out[0].shape)


def _reverse(g: Graph, out: Any, x: Value, *, dimensions: Any, **_: Any) -> Any:
    return _sliced(g, x, dict.fromkeys(dimensions, (-1, -_END, -1)))


def _split(g: Graph, out: Any, x: Value, *, sizes: Any, axis: int, **_: Any) -> list[str]:
    return g.add_with_outputs(len(out), "Split", x, list(sizes), axis=axis)


def _stack(g: Graph, out: Any, *parts: Value, axis: int, **_: Any) -> str:
    return g.add("Concat", *(g.add("Unsqueeze", part, [axis]) for part in parts), axis=axis)


def _unstack(g: Graph, out: Any, x: Value, *, axis: int, **_: Any) -> list[str]:
    return [g.add("Gather", x, np.int64(i), axis=axis) for i in range(len(out))]


def _pad(g: Graph, out: Any, x: Value, fill: Value, *, padding_config: Any, **_: Any) -> str:
    before, after, between = zip(*padding_config, strict=True)
    if any(between):
        refuse("padding between elements")
    return g.add("Pad", x, [*before, *after], fill)


def _dot(g: Graph, out: Any, x: Value, y: Value, *, dimension_numbers: Any, **_: Any) -> Value:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_free = [axis for axis in range(len(x.shape)) if axis not in (*x_summed, *x_batch)]
    y_free = [axis for axis in range(len(y.shape)) if axis not in (*y_summed, *y_batch)]
    batch, rows = [x.shape[axis] for axis in x_batch], [x.shape[axis] for axis in x_free]
    rows = [math.prod(rows)] if batch or not rows else rows  # A dense layer takes any axes.
    inner, columns = math.prod(x.shape[a] for a in x_summed), math.prod(y.shape[a] for a in y_free)
    x = g.reshape(g.transpose(x, [*x_batch, *x_free, *x_summed]), [*batch, *rows, inner])
    y = g.reshape(g.transpose(y, [*y_batch, *y_summed, *y_free]), [*batch, inner, columns])
    return g.reshape(Tensor(g.add("MatMul", x, y), (*batch, *rows, columns), x.dtype), out[0].shape)


def _convolve(g: Graph, out: Any, x: Value, kernel: Value, **params: Any) -> str:
    if set(params["lhs_dilation"]) != {1} or params["batch_group_count"] != 1:
        refuse("a transposed convolution")
    of_input, of_kernel, of_output = params["dimension_numbers"]
    y = g.add(
        "Conv",
        g.transpose(x, of_input),
        g.transpose(kernel, of_kernel),
        strides=params["window_strides"],
        pads=_pads(params["padding"]),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return g.add("Transpose", y, perm=np.argsort(of_output).tolist())


def _pool(is_sum: bool, g: Graph, out: Any, x: Value, **params: Any) -> str:
    window, strides = params["window_dimensions"], params["window_strides"]
    padding, rank = params["padding"], len(window)
    idle = [a for a in range(rank) if (window[a], strides[a], *padding[a]) == (1, 1, 0, 0)]
    if {*params["base_dilation"], *params["window_dilation"]} != {1} or len(idle) < 2:
        refuse("pooling with dilation, or over the channels")
    # ONNX wants the batch and the channels first.
    axes = [axis for axis in range(rank) if axis not in (idle[0], idle[-1])]
    order = [idle[0], idle[-1], *axes]
    y = g.add(
        "AveragePool" if is_sum else "MaxPool",
        g.transpose(x, order),
        kernel_shape=[window[axis] for axis in axes],
        strides=[strides[axis] for axis in axes],
        pads=_pads([padding[axis] for axis in axes]),
        **({"count_include_pad": 1} if is_sum else {}),
    )
    y = g.add("Mul", y, np.asarray(math.prod(window), x.dtype)) if is_sum else y
    return g.add("Transpose", y, perm=np.argsort(order).tolist())


def _pads(padding: Any) -> list[int]:
    return [int(n) for side in zip(*padding, strict=True) for n in side]


def _cumsum(g: Graph, out: Any, x: Value, *, axis: int, reverse: bool, **_: Any) -> str:
    return g.add("CumSum", x, np.int64(axis), reverse=reverse)


def _top_k(g: Graph, out: Any, x: Value, *, k: int, axis: int = -1, **_: Any) -> list[str]:
    values, indices = g.add_with_outputs(2, "TopK", x, [k], axis=axis)
    return [values, g.add("Cast", indices, to=element_type(out[1].dtype))]


def _sort(g: Graph, out: Any, keys: Value, *others: Value, dimension: int, **params: Any) -> Any:
    """Sorts with TopK, which is stable."""
    if params["num_keys"] != 1 or jax.export.is_symbolic_dim(size := keys.shape[dimension]):
        refuse("a sort by several keys, or of the batch")
    ordered, places = g.add_with_outputs(2, "TopK", keys, [size], axis=dimension, largest=0)
    return [ordered, *(g.add("GatherElements", x, places, axis=dimension) for x in others)]


def _iota(g: Graph, out: Any, *_: Value, dimension: int, **__: Any) -> Any:
    if jax.export.is_symbolic_dim(size := out[0].shape[dimension]):
        refuse("the numbers of a batch's rows")
    return _broadcast(g, out, np.arange(size, dtype=out[0].dtype), broadcast_dimensions=[dimension])


def _cumlogsumexp(g: Graph, out: Any, x: Value, *, axis: int, reverse: bool, **_: Any) -> str:
    """Builds cumlogsumexp from CumSum, in float64 so that the small terms do not underflow."""
    wide = g.add("Cast", x, to=element_type(np.float64))
    top = g.add("ReduceMax", wide, [axis])
    sums = g.add("CumSum", g.add("Exp", g.add("Sub", wide, top)), np.int64(axis), reverse=reverse)
    return g.add("Cast", g.add("Add", g.add("Log", sums), top), to=element_type(x.dtype))


RULES: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_elementwise, operator) for name, operator in _ELEMENTWISE.items()},
    **{name: functools.partial(_reduce, operator) for name, operator in _REDUCTIONS.items()},
    **dict.fromkeys(_IDENTITIES, lambda g, out, *inputs, **_: list(inputs)),
    "and": lambda g, out, x, y, **_: g.add("And" if x.dtype == bool else "BitwiseAnd", x, y),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda g, out, *parts, dimension, **_: g.add("Concat", *parts, axis=dimension),
    "conv_general_dilated": _convolve,
    "convert_element_type": lambda g, out, x, **_: g.add("Cast", x, to=element_type(out[0].dtype)),
    "cumlogsumexp": _cumlogsumexp,
    "cumsum": _cumsum,
    "dot_general": _dot,
    "erfc": lambda g, out, x, **_: g.add("Sub", np.ones((), x.dtype), g.add("Erf", x)),
    "expm1": lambda g, out, x, **_: g.add("Sub", g.add("Exp", x), np.ones((), x.dtype)),
    "gather": _gather,
    "integer_pow": lambda g, out, x, y, **_: g.add("Pow", x, np.asarray(y, x.dtype)),
    "iota": _iota,
    "log1p": _log1p,
    "max": _max,
    "ne": lambda g, out, x, y, **_: g.add("Not", g.add("Equal", x, y)),
    "or": lambda g, out, x, y, **_: g.add("Or" if x.dtype == bool else "BitwiseOr", x, y),
    "pad": _pad,
    "reduce_window_max": functools.partial(_pool, False),
    "reduce_window_sum": functools.partial(_pool, True),
    "reshape": _reshape,
    "rev": _reverse,
    "rsqrt": lambda g, out, x, **_: g.add("Reciprocal", g.add("Sqrt", x)),
    "select_n": _select,
    "slice": _slice,
    "sort": _sort,
    "split": _split,
    "square": lambda g, out, x, **_: g.add("Mul", x, x),
    "squeeze": lambda g, out, x, **_: g.reshape(x, out[0].shape),
    "stack": _stack,
    "sub": _sub,
    "top_k": _top_k,
    "transpose": lambda g, out, x, permutation, **_: g.transpose(x, permutation),
    "unstack": _unstack,
}
