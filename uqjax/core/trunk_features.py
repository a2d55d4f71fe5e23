"""Runs a frozen trunk once for each image, whichever run, method or command asks."""

import functools
import hashlib
import math
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh

from uqjax.core.rows import row_hashes
from uqjax.core.spec import Spec
from uqjax.data.dataset import fingerprint
from uqjax.inputs.scaling import Scaling
from uqjax.machine import devices
from uqjax.machine.batches import map_batches
from uqjax.machine.progress import showing_progress
from uqjax.models.architecture import Architecture
from uqjax.models.cost import count_flops
from uqjax.models.network import Network
from uqjax.models.noise import Variables
from uqjax.storage import row_cache

# A trunk that takes fewer FLOPs than this for a byte of its features is not worth the disk.
_LEAST_FLOPS_PER_BYTE = 5000


def is_worth_caching(spec: Spec, examples: int) -> bool:
    """Whether the features of so many examples go to the cache on disk."""
    is_built_in = isinstance(spec.architecture, Architecture)
    # Hosts must all run the same programs, and their caches could differ.
    if not (is_built_in and spec.trunk.stages) or jax.process_count() > 1:
        return False
    row_bytes, flops = _size_and_cost(spec)
    # Half of the cache, so that the test set does not push out the training set.
    fits = row_cache.bytes_on_disk(examples, row_bytes) <= row_cache.limit_bytes() / 2
    return fits and spec.kind.caches_features and flops >= _LEAST_FLOPS_PER_BYTE * row_bytes


@functools.lru_cache(maxsize=8)
def _size_and_cost(spec: Spec) -> tuple[int, int]:
    feature, flops = spec.output_shape(spec.trunk), count_flops(spec.trunk, spec.scaling.shape)
    return feature.size * feature.dtype.itemsize, sum(flops.values())


@functools.lru_cache(maxsize=2)
def compiled_trunk(network: Network, scaling: Scaling, mesh: Mesh) -> jax.stages.Wrapped:
    """Returns the function from a trunk's variables and raw inputs to their features."""

    def features(trunk: Variables, x: Array) -> Array:
        return network.apply(trunk, scaling(scaling.check(x, "inputs")))[0]

    options = devices.compiler_options()
    return jax.jit(features, out_shardings=devices.everywhere(mesh), compiler_options=options)


class CachedFeatures:
    """Stands for the array of the trunk's features of `inputs`. Indexing it with rows gets them.

    An image is known by the pixels that the trunk sees. The trunk is known by its weights and by
    the text of its program, so other settings or a changed uqjax never find stale features.
    With `mirror`, each row is a pair: the features of the image, and of its mirror image.
    """

    def __init__(self, spec: Spec, trunk: Variables, inputs: Any, mirror: bool = False) -> None:
        mesh, shape = devices.data_mesh(), spec.scaling.shape
        self._inputs, self._batch_size = inputs, devices.examples_per_chunk(shape)
        self._trunk, self._program = trunk, compiled_trunk(spec.trunk, spec.scaling, mesh)
        self._feature, self._mirror = spec.output_shape(spec.trunk), mirror
        batch = jax.ShapeDtypeStruct((self._batch_size, *inputs.shape[1:]), inputs.dtype)
        identity = (
            self._program.lower(jax.eval_shape(lambda: trunk), batch).as_text(),
            fingerprint(jax.tree.leaves(trunk)),
            jax.__version__,
            mesh.devices.flat[0].device_kind,
        )
        kind = hashlib.sha256("\n".join(identity).encode()).hexdigest()[:32]
        self._cache = row_cache.RowCache(kind, _size_and_cost(spec)[0])

    def __len__(self) -> int:
        return len(self._inputs)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        pixels = np.asarray(self._inputs[rows])
        if self._mirror:
            return np.stack([self._of(pixels), self._of(pixels[:, :, ::-1])], axis=1)
        return self._of(pixels)

    def _of(self, pixels: np.ndarray) -> np.ndarray:
        hashes = row_hashes(pixels).tolist()
        found = {each: self._cache.get(each) for each in hashes}
        missing = {each: row for row, each in enumerate(hashes) if found[each] is None}
        if missing:
            features = self._computed(pixels[list(missing.values())])
            for each, feature in zip(missing, features, strict=False):
                found[each] = feature.tobytes()
                self._cache.put(each, feature.tobytes())
        content = b"".join(found[each] or b"" for each in hashes)
        return np.frombuffer(content, self._feature.dtype).reshape(-1, *self._feature.shape[1:])

    def _computed(self, pixels: np.ndarray) -> np.ndarray:
        """Fills up the last batch, because a program for another size might round differently."""
        size = self._batch_size
        pixels = np.resize(pixels, (size * math.ceil(len(pixels) / size), *pixels.shape[1:]))
        encode = functools.partial(self._program, self._trunk)
        with showing_progress(False):
            return np.concatenate(list(map_batches(encode, pixels, size, "trunk")))
