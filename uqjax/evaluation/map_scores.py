"""Scores every pixel of the maps while they are sampled, as they are too large to keep."""

from typing import Any

import jax

from uqjax.core.sampling import Sampling
from uqjax.data.arrays import Split
from uqjax.ensemble import Ensemble
from uqjax.evaluation.batches import finite, joined
from uqjax.evaluation.maps import map_samples
from uqjax.evaluation.scoring import Results, scores_of_tally
from uqjax.tasks.base import Tally
from uqjax.tasks.decisions import Decisions
from uqjax.tasks.segmentation import Means, Segmentation


class MapScores:
    """Draws samples as `drawing_once` does, and scores every pixel on the way."""

    def __init__(self, ensemble: Ensemble, test: Split, **batching: Any) -> None:
        self._ensemble, self._test, self._batching = ensemble, test, batching
        # For each sampling: the kept pixels' samples, and the raw and the calibrated tally.
        self._drawn: dict[Any, tuple[Any, list[Tally]]] = {}

    def draw(self, title: str, sampling: Sampling) -> Any:
        if sampling.identity not in self._drawn:
            self._drawn[sampling.identity] = self._sample_and_tally(title, sampling)
        return self._drawn[sampling.identity][0]

    def scores(self, sampling: Sampling, *, calibrated: bool) -> Results:
        """Returns the raw or the calibrated figures of a sampling that has been drawn."""
        raw, scaled = self._drawn[sampling.identity][1]
        return scores_of_tally(self._ensemble.task, scaled if calibrated else raw)

    def _sample_and_tally(self, title: str, sampling: Sampling) -> tuple[Any, list[Tally]]:
        model, (inputs, masks) = self._ensemble, self._test
        scaling, task = Decisions(model.calibration.decisions.scaling), model.task
        tallies: list[Tally] = []
        kept, done = [], 0
        for samples, means in map_samples(
            model, inputs, title, sampling, scaling, **self._batching
        ):
            truth = masks[done : done + samples.shape[1]]
            done += samples.shape[1]
            own = [task.tally(_sample(task, means, each), truth) for each in (Decisions(), scaling)]
            tallies = list(map(Tally.followed_by, tallies, own)) if tallies else own
            kept.append(finite(samples))
        return joined(kept), tallies


@jax.jit(static_argnums=0)
def _sample(task: Segmentation, means: Means, scaling: Decisions) -> jax.Array:
    return task.as_samples(task.of_means(means, scaling))
