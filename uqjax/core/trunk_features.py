"""Runs a frozen trunk once for each input, whichever run, method or command asks."""

import functools
import hashlib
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
from uqjax.machine.batches import ROWS_TO_SORT, map_batches
from uqjax.machine.progress import showing_progress
from uqjax.machine.stacking import concatenate
from uqjax.machine.threads import READERS
from uqjax.models.activations import Activations
from uqjax.models.cost import count_flops
from uqjax.models.network import Network
from uqjax.models.noise import Variables
from uqjax.storage import row_cache

# A trunk that takes fewer FLOPs than this for a byte of its features is not worth the disk.
_LEAST_FLOPS_PER_BYTE = 5000


def is_worth_caching(spec: Spec, examples: int) -> bool:
    """Whether the features of so many examples go to the cache on disk."""
    may_cache = spec.kind.caches_features and spec.architecture.traits.has_known_cost
    # Hosts must all run the same programs, and their caches could differ.
    if not (may_cache and has_one_size(spec)) or jax.process_count() > 1:
        return False
    row_bytes, flops = feature_bytes(spec), _flops(spec)
    # Half of the cache, so that the test set does not push out the training set.
    fits = row_cache.bytes_on_disk(examples, row_bytes) <= row_cache.limit_bytes() / 2
    return fits and flops >= _LEAST_FLOPS_PER_BYTE * row_bytes


@functools.lru_cache(maxsize=8)
def has_one_size(spec: Spec) -> bool:
    """Whether there is a trunk, and its features have one size for inputs of any length."""
    if not (spec.trunk.stages and spec.scaling.varies_in_length):
        return bool(spec.trunk.stages)
    return isinstance(spec.output_shape(spec.trunk), jax.ShapeDtypeStruct)


@functools.lru_cache(maxsize=8)
def feature_bytes(spec: Spec) -> int:
    """Returns the size of all that the trunk gives for one example."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(spec.output_shape(spec.trunk)))


@functools.lru_cache(maxsize=8)
def _flops(spec: Spec) -> int:
    return sum(count_flops(spec.trunk, spec.scaling.prepared_shape()).values())


@functools.lru_cache(maxsize=2)
def compiled_trunk(network: Network, scaling: Scaling, mesh: Mesh) -> jax.stages.Wrapped:
    """Returns the function from a trunk's variables and raw inputs to their features."""

    def features(trunk: Variables, x: Array) -> Activations:
        return network.apply(trunk, scaling(scaling.check(x, "inputs")))[0]

    options = devices.compiler_options()
    return jax.jit(features, out_shardings=devices.everywhere(mesh), compiler_options=options)


def all_features(spec: Spec, trunk: Variables, inputs: Any) -> Activations:
    """Returns the trunk's features of all inputs, by way of the cache where that pays."""
    size = devices.examples_per_chunk(spec.scaling.work_shape)
    if is_worth_caching(spec, len(inputs)):
        unchanged = functools.partial(jax.jit(lambda x: x))
        batches = map_batches(unchanged, CachedFeatures(spec, trunk, inputs), size, "trunk")
    else:
        encode = compiled_trunk(spec.trunk, spec.scaling, devices.data_mesh())
        batches = spec.scaling.in_batches(functools.partial(encode, trunk), inputs, size, "trunk")
    return concatenate(list(batches))


class CachedFeatures:
    """Stands for the array of the trunk's features of `inputs`. Indexing it with rows gets them.

    An input is known by its pixels or tokens. The trunk is known by its weights and by the text
    of its program, so other settings or a changed uqjax never find stale features.
    With several `views`, each row has the features of each view.
    """

    def __init__(self, spec: Spec, trunk: Variables, inputs: Any, views: int = 1) -> None:
        mesh, shape = devices.data_mesh(), spec.scaling.work_shape
        self._inputs, self._batch_size = inputs, devices.examples_per_chunk(shape)
        self._trunk, self._program = trunk, compiled_trunk(spec.trunk, spec.scaling, mesh)
        self._feature, self._views = spec.output_shape(spec.trunk), views
        self._view: Any = spec.kind.view
        self._scaling = spec.scaling
        self.rows_at_once = ROWS_TO_SORT if spec.scaling.varies_in_length else READERS
        batch = jax.ShapeDtypeStruct((self._batch_size, *inputs.shape[1:]), inputs.dtype)
        identity = (
            self._program.lower(jax.eval_shape(lambda: trunk), batch).as_text(),
            fingerprint(jax.tree.leaves(trunk)),
            jax.__version__,
            mesh.devices.flat[0].device_kind,
        )
        kind = hashlib.sha256("\n".join(identity).encode()).hexdigest()[:32]
        self._cache = row_cache.RowCache(kind, feature_bytes(spec))

    def __len__(self) -> int:
        return len(self._inputs)

    def __getitem__(self, rows: np.ndarray) -> Activations:
        pixels = np.asarray(self._inputs[rows])
        if self._views > 1:
            views = (np.asarray(self._view(pixels, number)) for number in range(self._views))
            return jax.tree.map(lambda *each: np.stack(each, axis=1), *map(self._of, views))
        return self._of(pixels)

    def _of(self, pixels: np.ndarray) -> Activations:
        hashes = row_hashes(pixels).tolist()
        found = {each: self._cache.get(each) for each in hashes}
        missing = {each: row for row, each in enumerate(hashes) if found[each] is None}
        if missing:
            leaves = jax.tree.leaves(self._computed(pixels[list(missing.values())]))
            for row, each in enumerate(missing):
                found[each] = content = b"".join(leaf[row].tobytes() for leaf in leaves)
                self._cache.put(each, content)
        # A stored row is a record, with one field for each leaf of the features.
        shapes, structure = jax.tree.flatten(self._feature)
        fields = [(str(n), leaf.dtype, leaf.shape[1:]) for n, leaf in enumerate(shapes)]
        records = np.frombuffer(b"".join(found[each] or b"" for each in hashes), fields)
        return jax.tree.unflatten(
            structure, (np.ascontiguousarray(records[name]) for name, _, _ in fields)
        )

    def _computed(self, pixels: np.ndarray) -> Activations:
        """Fills up the last batch, because a program for another size might round differently."""
        size, encode = self._batch_size, functools.partial(self._program, self._trunk)
        with showing_progress(False):
            batches = self._scaling.in_batches(encode, pixels, size, "trunk", size, finely=True)
            return concatenate(list(batches))
