"""An ONNX graph under construction, whose shapes may depend on the size of the batch."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np
import onnx
from onnx import helper

from uqjax.errors import InputError

INPUT = "inputs"


class Tensor(NamedTuple):
    """A value that the graph computes. A constant is a NumPy array instead."""

    name: str
    shape: tuple[Any, ...]
    dtype: Any


Value = Tensor | np.ndarray


@dataclasses.dataclass
class Graph:
    """The nodes of the model, or of one of its loops or branches. All share the constants."""

    batch_size: Any
    nodes: list[onnx.NodeProto] = dataclasses.field(default_factory=list)
    constants: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    numbers: Iterator[int] = dataclasses.field(default_factory=itertools.count)

    def inner(self) -> "Graph":
        return dataclasses.replace(self, nodes=[])

    def new_name(self) -> str:
        return f"v{next(self.numbers)}"

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and returns the name of its output. A list among `inputs` is of int64."""
        return self.add_with_outputs(1, operator, *inputs, **attributes)[0]

    def add_with_outputs(
        self, count: int, operator: str, *inputs: Any, **attributes: Any
    ) -> list[str]:
        outputs = [self.new_name() for _ in range(count)]
        names = [self._name_of(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def reshape(self, x: Value, shape: Sequence[Any]) -> Value:
        if tuple(shape) == x.shape:
            return x
        free = list(map(jax.export.is_symbolic_dim, shape))
        if isinstance(x, np.ndarray):
            return x.reshape(shape)
        sizes = [-1 if is_free else n for n, is_free in zip(shape, free, strict=True)]
        name = self.add("Reshape", x, sizes if sum(free) < 2 else self.shape(shape))
        return Tensor(name, tuple(shape), x.dtype)

    def transpose(self, x: Value, order: Sequence[Any]) -> Value:
        order = list(map(int, order))
        if order == sorted(order):
            return x
        if isinstance(x, np.ndarray):
            return x.transpose(order)
        name = self.add("Transpose", x, perm=order)
        return Tensor(name, tuple(x.shape[axis] for axis in order), x.dtype)

    def shape(self, sizes: Sequence[Any]) -> str:
        """Adds a shape, of which each size is a number or a multiple of the batch's."""

        def size(n: Any) -> Any:
            if not jax.export.is_symbolic_dim(n):
                return [n]
            factor = n // self.batch_size
            if jax.export.is_symbolic_dim(factor) or factor * self.batch_size != n:
                refuse(f"an axis of size {n}")
            return self.add("Mul", self.add("Shape", INPUT, end=1), [factor])

        return self.add("Concat", *map(size, sizes), axis=0)

    def finish(
        self, inputs: Sequence[Tensor], outputs: Sequence[Value], names: Sequence[str] = ()
    ) -> onnx.GraphProto:
        """Returns the graph without its constants."""
        named = []
        for value, name in zip(outputs, names or [self.new_name() for _ in outputs], strict=True):
            self.nodes.append(helper.make_node("Identity", [self._name_of(value)], [name]))
            named.append(Tensor(name, value.shape, value.dtype))
        takes, gives = list(map(_value_info, inputs)), list(map(_value_info, named))
        return helper.make_graph(self.nodes, self.new_name(), takes, gives)

    def _name_of(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, Tensor):
            return value.name
        array = np.asarray(value, np.int64 if isinstance(value, list) else None, order="C")
        # Equal constants get one name, so the weights are stored once however often they are used.
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
        name = f"c{digest.hexdigest()[:20]}"
        self.constants.setdefault(name, array)
        return name


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def refuse(operation: str) -> NoReturn:
    raise InputError(
        f"This model uses {operation}, which uqjax cannot write as ONNX. Export it as .stablehlo, "
        "which takes any JAX operation."
    )


def _value_info(tensor: Tensor) -> onnx.ValueInfoProto:
    shape = [str(n) if jax.export.is_symbolic_dim(n) else int(n) for n in tensor.shape]
    return helper.make_tensor_value_info(tensor.name, element_type(tensor.dtype), shape)
