"""Chooses, on validation rows, the views and the sampling rate that a model predicts with."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from uqjax.core.sampling import Sampling, Scheme
from uqjax.core.spec import Spec
from uqjax.evaluation.decisions import fit_scaling
from uqjax.evaluation.scoring import by_example
from uqjax.evaluation.validation import Validation
from uqjax.tasks import Task

# So many rows show a difference of about 1% in the NLL, and each rate costs many passes of each.
_MOST_ROWS = 2000


def chosen_sampling(
    spec: Spec,
    validation: Validation,
    sampling: Sampling,
    asked: Mapping[str, Any],
    **batching: Any,
) -> Sampling:
    """Returns `sampling` with a mirror image and a lower rate, where these clearly lower the NLL.

    What the user `asked` for stays. Every candidate is scored after its own scaling.
    """
    task, rows = spec.task, validation.thinned(_MOST_ROWS)

    @functools.cache
    def losses(scheme: Scheme) -> np.ndarray:
        samples, targets = rows.sampled(sampling.replace(scheme=scheme), **batching)
        prediction = task.predict_in_blocks(samples, fit_scaling(task, samples, targets))
        return by_example(task.of_predictions, task.as_samples(prediction), targets)["nll"]

    def beats(ours: Scheme, theirs: Scheme) -> bool:
        return is_clearly_lower(task, losses(ours), losses(theirs))

    scheme, count = sampling.scheme, asked.get("num_samples")
    is_open = asked.get("views") is None and asked.get("mirror") is None
    if is_open and spec.kind.max_views > 1 and scheme.allows(views=2, num_samples=count):
        # Passes without noise are the cheapest way to see what the mirror image adds.
        mirrored = Scheme.of(scheme.num_members, scheme.noise, 2, count)
        if beats(mirrored.without_noise(), scheme.without_noise()):
            scheme = mirrored
    rates = spec.method.lower_sampling_rates()
    candidates = [dataclasses.replace(scheme, noise=scheme.noise.at_rate(rate)) for rate in rates]
    best = _highest_good_rate(scheme, candidates, beats)
    return sampling.replace(scheme=Scheme.of(best.num_members, best.noise, best.views, count))


def is_clearly_lower(task: Task, ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether our NLLs `[N]` beat theirs by more than a tie, and by more than a standard error."""
    gains = theirs - ours
    return gains.mean() > max(task.tie(theirs.mean()), gains.std() / math.sqrt(len(gains)))


def _highest_good_rate(
    own: Scheme, lower: list[Scheme], beats: Callable[[Scheme, Scheme], bool]
) -> Scheme:
    """Goes down the rates while that pays. Noise shows epistemic uncertainty, so it wins a tie."""
    if not lower:
        return own
    best, lowest = own, lower[-1]
    for candidate in lower[:-1]:
        if beats(candidate, best):
            best = candidate
        elif not beats(lowest, best):
            return best
    return lowest if beats(lowest, best) else best
