"""The mesh, and the sizes that suit the hardware."""

import math
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

Tree = TypeVar("Tree")

# Input values per chunk and device. 16 CIFAR images stay in a CPU's cache, and 1,024 keep a GPU
# busy with a single pass.
_CHUNKS, _OTHER_CHUNK = {"cpu": 16 * 3072, "gpu": 1024 * 3072}, 256 * 3072
_MAX_EXAMPLES_PER_CHUNK = 1024


def data_mesh() -> Mesh:
    # Under explicit axes, the default of make_mesh, convolution gradients and gathers raise.
    return Mesh(np.array(jax.devices()), ("data",), axis_types=(AxisType.Auto,))


def replicate(tree: Tree, mesh: Mesh) -> Tree:
    return jax.device_put(tree, NamedSharding(mesh, PartitionSpec()))


def by_example(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec("data"))


def examples_per_chunk(input_shape: tuple[int, ...]) -> int:
    """How many examples to predict at once, over all devices."""
    values = _CHUNKS.get(jax.default_backend(), _OTHER_CHUNK)
    each = min(max(1, values // math.prod(input_shape)), _MAX_EXAMPLES_PER_CHUNK)
    return each * jax.device_count()


def share_of_chunk(examples: int, input_shape: tuple[int, ...]) -> float:
    """How much of a chunk's worth of work these examples give each device."""
    values = _CHUNKS.get(jax.default_backend(), _OTHER_CHUNK)
    return examples * math.prod(input_shape) / (values * jax.device_count())


def compiler_options() -> dict[str, str]:
    """For an outermost `jit` that predicts; JAX refuses them on a nested one."""
    # jax 0.10 hands CPU convolutions of over 16 channels to YNNPACK, which is slower than Eigen.
    if jax.default_backend() == "cpu" and jax.__version_info__[:2] == (0, 10):
        return {"xla_cpu_experimental_ynn_fusion_type": ""}
    return {}


def memory_bytes() -> int:
    """The memory of one device."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return int(limit)
    import psutil

    return int(psutil.virtual_memory().total) // jax.local_device_count()
