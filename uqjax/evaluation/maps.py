"""Samples and scores maps a batch at a time, so that memory does not grow with the images.

Of each image, only the samples of some scattered pixels are kept. They fit the temperatures, and
compare samplings. The main figures are added up over every pixel.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.sharding import Mesh

from uqjax.core.members import Members
from uqjax.core.sampling import Sampling
from uqjax.evaluation.placing import checked_batch_size, compiled, placed
from uqjax.machine import devices
from uqjax.machine.batches import map_batches
from uqjax.machine.stacking import swap_axes
from uqjax.sampling.maps import sample_maps
from uqjax.sampling.samplers import SamplerName, drops_only_blocks
from uqjax.tasks import Task
from uqjax.tasks.decisions import Decisions
from uqjax.tasks.segmentation import Means

# The pixels to keep of all images together, and the least to keep of each image.
_PIXELS, _LEAST_PIXELS = 2**15, 32
# With many samples and classes, fewer are kept, so that their logits stay within this number.
_MOST_VALUES = 2**25
_GOLDEN = (math.sqrt(5) - 1) / 2


def kept_targets(task: Task, targets: Any) -> np.ndarray:
    """Returns the targets that go with the samples of `sample_in_batches`."""
    if not task.map_size:
        return targets
    count, rows = _count_kept(task, len(targets)), np.arange(len(targets))[:, None]
    return np.stack([targets[row].ravel()[_pixels(task, row, count)[0]] for row in rows])


def map_samples(
    ensemble: Members,
    inputs: Any,
    title: str,
    sampling: Sampling,
    decisions: Decisions | None = None,
    *,
    sampler: SamplerName | None = None,
    batch_size: int | None = None,
    pad_to: int = 0,
) -> Iterator[tuple[np.ndarray, Means]]:
    """Yields each batch's kept samples `[S, B, P, C]`, and with `decisions` its whole means."""
    task, scheme, mesh, total = ensemble.task, sampling.scheme, devices.data_mesh(), len(inputs)
    batch_size = checked_batch_size(ensemble, max(total, pad_to), batch_size)
    ensemble, inputs, are_features = placed(ensemble, inputs, scheme.views, mesh)
    room = _MOST_VALUES // (total * scheme.num_samples * task.num_outputs)
    batches = _WithPixels(inputs, task, max(min(_count_kept(task, total), room), 1))
    program = _program(mesh, are_features, drops_only_blocks(scheme.noise), sampler)
    scaling = None if decisions is None else Decisions(decisions.scaling)
    function = functools.partial(program, ensemble, sampling, scaling)
    for picked, means in map_batches(function, batches, batch_size, title, pad_to):
        yield swap_axes(picked), means


@dataclasses.dataclass(frozen=True)
class _WithPixels:
    """Indexing it with rows gives their inputs, and the numbers of their kept pixels."""

    inputs: Any
    task: Task
    count: int

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        return self.inputs[rows], _pixels(self.task, rows, self.count)


def _count_kept(task: Task, num_images: int) -> int:
    return min(max(_PIXELS // num_images, _LEAST_PIXELS), math.prod(task.map_size))


def _pixels(task: Task, rows: np.ndarray, count: int) -> np.ndarray:
    """Picks distinct pixels `[rows, count]`. Golden-ratio steps spread any prefix evenly."""
    area = math.prod(task.map_size)
    step = next(n for n in range(round(_GOLDEN * area), 2 * area + 2) if math.gcd(n, area) == 1)
    starts = (rows * math.sqrt(2) % 1 * area).astype(int)
    return ((starts[:, None] + step * np.arange(count)) % area).astype(np.int32)


@functools.cache
def _program(mesh: Mesh, are_features: bool, tree: bool, sampler: SamplerName | None) -> Any:
    function = functools.partial(sample_maps, are_features=are_features, sampler=sampler)
    return compiled(function, mesh, tree=tree)
