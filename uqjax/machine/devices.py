"""The device mesh, and the batch sizes and compiler options that suit the hardware."""

import contextlib
import contextvars
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from uqjax import resources
from uqjax.errors import InputError
from uqjax.machine.fallback import warn_of_unused_accelerator

Tree = TypeVar("Tree")

AXIS = "data"
# A chunk is the input values that one device predicts at once. 16 CIFAR images stay in a CPU's
# cache, and 1,024 keep a GPU busy with a single pass.
_CHUNKS, _OTHER_CHUNK = {"cpu": 16 * 3072, "gpu": 1024 * 3072}, 256 * 3072
_MAX_EXAMPLES_PER_CHUNK = 1024

_stand_in = contextvars.ContextVar[tuple[Sequence[Any], int] | None]("stand_in", default=None)


@contextlib.contextmanager
def standing_in(devices: Sequence[Any], memory: int) -> Iterator[None]:
    """Pretends to have `devices`, with `memory` bytes each, so that programs compile for them."""
    token = _stand_in.set((devices, memory))
    try:
        yield
    finally:
        _stand_in.reset(token)


def all_devices() -> Sequence[Any]:
    """Lists the devices of every host, with each host's together."""
    if stand_in := _stand_in.get():
        return stand_in[0]
    warn_of_unused_accelerator()
    return sorted(jax.devices(), key=lambda d: d.process_index)


def platform() -> str:
    return all_devices()[0].platform


def data_mesh() -> Mesh:
    # Under explicit axes, the default of make_mesh, convolution gradients and gathers raise.
    return Mesh(np.array(all_devices()), (AXIS,), axis_types=(AxisType.Auto,))


def everywhere(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_example(mesh: Mesh, axis: int = 0) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, AXIS))


def replicate(tree: Tree, mesh: Mesh) -> Tree:
    """Copies `tree` to every device. Every host must hold the same `tree`."""
    if not mesh.is_multi_process:
        return jax.device_put(tree, everywhere(mesh))
    # device_put would send it to every other host, to compare.
    return jax.make_array_from_process_local_data(everywhere(mesh), jax.device_get(tree))


def own_rows(mesh: Mesh, batch_size: int) -> slice:
    """The rows of a batch that go to this host's devices."""
    own = np.flatnonzero([d.process_index == jax.process_index() for d in mesh.devices.flat])
    return slice(own[0] * batch_size // mesh.size, (own[-1] + 1) * batch_size // mesh.size)


def examples_per_chunk(input_shape: tuple[int, ...]) -> int:
    """How many examples to predict at once, over all devices."""
    values = _CHUNKS.get(platform(), _OTHER_CHUNK)
    each = min(max(1, values // math.prod(input_shape)), _MAX_EXAMPLES_PER_CHUNK)
    return each * len(all_devices())


def share_of_chunk(examples: int, input_shape: tuple[int, ...]) -> float:
    """Returns the work that these examples give each device, as a fraction of one chunk."""
    values = _CHUNKS.get(platform(), _OTHER_CHUNK)
    return examples * math.prod(input_shape) / (values * len(all_devices()))


def compiler_options(*, training: bool = False, tree: bool = False) -> dict[str, str]:
    """Returns XLA's options for an outermost `jit`. JAX refuses them on a nested one."""
    version = jax.__version_info__[:2]
    is_measured = version == (0, 10) or (version == (0, 12) and (training or tree))
    if platform() != "cpu" or not is_measured:
        return {}
    # JAX hands much CPU work to YNNPACK, which is mostly slower than Eigen. Its reductions and
    # matmuls pay off in BatchNorm and the kernel gradient. In jax 0.10 its convolutions use one
    # core well, which pays off in the prefix tree, where each core has a batch of its own.
    kept = ["REDUCE", "INDIVIDUAL_DOT"] if training else []
    if tree and version == (0, 10):
        kept.append("INDIVIDUAL_CONVOLUTION")
    kinds = ",".join(f"LIBRARY_FUSION_TYPE_{kind}" for kind in kept)
    return {"xla_cpu_experimental_ynn_fusion_type": kinds}


def memory_bytes() -> int:
    """The memory of one device."""
    if stand_in := _stand_in.get():
        return stand_in[1]
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return int(limit)
    return resources.memory_bytes() // jax.local_device_count()


def is_out_of_memory(error: BaseException) -> bool:
    return any(sign in str(error).lower() for sign in ("resource_exhausted", "out of memory"))


@contextlib.contextmanager
def if_out_of_memory(remedy: str) -> Iterator[None]:
    """Turns a device's out-of-memory error into an `InputError` that suggests `remedy`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if isinstance(error, InputError) or not is_out_of_memory(error):
            raise
        raise InputError(f"The device ran out of memory. {remedy}") from error
