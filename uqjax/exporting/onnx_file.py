"""Writes a JAX function as an ONNX model, and runs such a model in onnxruntime.

It translates the jaxpr itself, because jax2onnx cannot be installed beside the Orbax that uqjax
needs, and the built-in models use few primitives.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime
from jax.extend import core
from onnx import helper, numpy_helper

import uqjax
from uqjax.errors import InputError
from uqjax.exporting.limits import check_size
from uqjax.exporting.onnx_graph import INPUT, Graph, Tensor, Value, refuse
from uqjax.exporting.onnx_operations import OPSET, RULES
from uqjax.storage.files import to_json
from uqjax.storage.outputs import begins_like

# The primitives that only call a program, and the parameter that holds it.
_CALLS = {
    "checkpoint": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "jit": "jaxpr",
    "remat2": "jaxpr",
}
_IR_VERSION = 8  # That of this opset. A later one would shut out older runtimes.
NEEDS = {"opset": OPSET}

# A model begins with its IR version and the name of its producer.
is_ours = begins_like(r"(?s)\x08.\x12\x05uqjax")


def serialise(function: Callable[..., Any], batch: Any, metadata: dict[str, Any]) -> bytes:
    graph, x = Graph(batch.shape[0]), Tensor(INPUT, batch.shape, batch.dtype)
    outputs = _translate(graph, jax.make_jaxpr(function)(batch), [x])
    model = helper.make_model(
        graph.finish([x], outputs, metadata["outputs"]),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="uqjax",
        producer_version=uqjax.__version__,
    )
    check_size(model.ByteSize() + sum(array.nbytes for array in graph.constants.values()))
    model.graph.initializer.extend(
        numpy_helper.from_array(a, n) for n, a in graph.constants.items()
    )
    helper.set_model_props(model, {"uqjax": to_json(metadata)})
    return model.SerializeToString()


def load(content: bytes) -> Callable[[np.ndarray], Sequence[Any]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # It would warn of each constant that it has merged away.
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no common class.
        raise InputError(
            f"onnxruntime cannot run this model ({error}). Export it as .stablehlo."
        ) from error
    return lambda x: session.run(None, {INPUT: x})


def _translate(g: Graph, program: Any, inputs: Sequence[Value]) -> list[Value]:
    """Adds the nodes of a jaxpr, and returns its outputs."""
    jaxpr, constants = getattr(program, "jaxpr", program), getattr(program, "consts", ())
    values = dict(zip(jaxpr.constvars, map(np.asarray, constants), strict=True))
    values |= zip(jaxpr.invars, inputs, strict=True)

    def read(v: Any) -> Value:
        dtype = v.aval.dtype
        return np.asarray(v.val, dtype) if isinstance(v, core.Literal) else values[v]

    for equation in jaxpr.eqns:
        results = _apply(g, equation, [read(v) for v in equation.invars])
        results = results if isinstance(results, list) else [results]
        for v, result in zip(equation.outvars, results, strict=True):
            is_name = isinstance(result, str)
            values[v] = Tensor(result, v.aval.shape, v.aval.dtype) if is_name else result
    return [read(v) for v in jaxpr.outvars]


def _apply(g: Graph, equation: Any, inputs: list[Value]) -> Any:
    name, params = equation.primitive.name, equation.params
    out = [v.aval for v in equation.outvars]
    if any(jax.dtypes.issubdtype(each.dtype, jax.dtypes.prng_key) for each in out):
        refuse("random numbers that depend on its inputs, or that a module draws itself")
    if name in _CALLS:
        return _translate(g, params[_CALLS[name]], inputs)
    if name == "platform_index" and None in params["platforms"]:
        # The default branch is the plain one. The others are tuned for XLA, and not for ONNX.
        return np.asarray(params["platforms"].index(None), np.int32)
    is_fixed = not any(jax.export.is_symbolic_dim(n) for each in out for n in each.shape)
    if is_fixed and name != "dim_as_value" and all(isinstance(x, np.ndarray) for x in inputs):
        # Constant folding.
        return jax.tree.map(np.asarray, equation.primitive.bind(*inputs, **params))
    rule: Any = {"cond": _branch, "scan": _loop}.get(name) or RULES.get(name)
    if rule is None:
        refuse(f"the JAX operation {name}")
    return rule(g, out, *inputs, **params)


def _branch(g: Graph, out: Any, index: Value, *inputs: Value, branches: Any, **_: Any) -> Any:
    if isinstance(index, np.ndarray):
        return _translate(g, branches[index], inputs)
    if len(branches) != 2:
        refuse("a switch between more than two branches")
    bodies = {}
    for name, branch in zip(("else_branch", "then_branch"), branches, strict=True):
        body = g.inner()
        bodies[name] = body.finish([], _translate(body, branch, inputs))
    return g.add_with_outputs(
        len(out), "If", g.add("Cast", index, to=onnx.TensorProto.BOOL), **bodies
    )


def _loop(g: Graph, out: Any, *inputs: Value, jaxpr: Any, length: Any, **params: Any) -> list[str]:
    """Translates a scan. Its inputs are constants, then what it carries, then what it scans."""
    if params["reverse"]:
        refuse("a scan in reverse")
    # The ranks tell the parts apart, as the parameters do not in every version of JAX.
    scanned = sum(len(x.shape) > a.ndim for x, a in zip(inputs, jaxpr.in_avals, strict=True))
    carried = sum(a.ndim == b.ndim for a, b in zip(out, jaxpr.out_avals, strict=True))
    first, last = len(inputs) - scanned - carried, len(inputs) - scanned

    body = g.inner()
    # The body of an ONNX Loop takes the iteration number and a condition before the state.
    iteration, condition = Tensor(g.new_name(), (), np.int64), Tensor(g.new_name(), (), bool)
    state = [Tensor(g.new_name(), x.shape, x.dtype) for x in inputs[first:last]]
    rows = [Tensor(body.add("Gather", x, iteration), x.shape[1:], x.dtype) for x in inputs[last:]]
    results = _translate(body, jaxpr, [*inputs[:first], *state, *rows])
    graph = body.finish([iteration, condition, *state], [condition, *results])
    trips: Any
    if not jax.export.is_symbolic_dim(length):
        trips = np.int64(length)
    elif scanned:
        trips = g.add("Squeeze", g.add("Shape", inputs[last], end=1))
    else:
        refuse("a loop whose length follows the batch")
    return g.add_with_outputs(len(out), "Loop", trips, np.True_, *inputs[first:last], body=graph)
