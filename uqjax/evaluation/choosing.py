"""Chooses, on validation rows, the views and the sampling rate that a model predicts with."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from uqjax.core.sampling import Sampling, Scheme
from uqjax.core.spec import Spec
from uqjax.evaluation.validation import Validation
from uqjax.tasks import Task
from uqjax.tasks.losses import fit_scaling, scaled_losses

# Enough rows to show a 1% difference in the NLL. More would be slow, as each rate is sampled anew.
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
        return scaled_losses(task, samples, targets, fit_scaling(task, samples, targets))["nll"]

    scheme, count = sampling.scheme, asked.get("num_samples")
    is_open = asked.get("views") is None and asked.get("mirror") is None
    if is_open and spec.kind.max_views > 1 and scheme.allows(views=2, num_samples=count):
        # Passes without noise are the cheapest way to see what the mirror image adds.
        mirrored = Scheme.of(scheme.num_members, scheme.noise, 2, count)
        if is_clearly_lower(task, *(losses(each.without_noise()) for each in (mirrored, scheme))):
            scheme = mirrored
    rates = spec.method.lower_sampling_rates()
    candidates = [dataclasses.replace(scheme, noise=scheme.noise.at_rate(rate)) for rate in rates]
    best = _highest_good_rate(task, scheme, candidates, losses)
    return sampling.replace(scheme=Scheme.of(best.num_members, best.noise, best.views, count))


def is_clearly_lower(task: Task, ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether our NLLs `[N]` beat theirs by more than a tie, and by more than a standard error."""
    gains = theirs - ours
    return gains.mean() > max(task.tie(theirs.mean()), gains.std() / math.sqrt(len(gains)))


def _highest_good_rate(
    task: Task, own: Scheme, lower: list[Scheme], losses: Callable[[Scheme], np.ndarray]
) -> Scheme:
    """Returns `own`, unless a `lower` rate clearly beats it. Then the first that ties the best.

    Noise shows epistemic uncertainty, so the method's own rate gets the benefit of the doubt.
    Once it has lost, the noise is known to harm, and a rate must tie with the best to be kept.
    """
    ends = lower[-1:] + lower[:1]  # The rates between are sampled only if one of these wins.
    if not any(is_clearly_lower(task, losses(each), losses(own)) for each in ends):
        return own
    least = min(losses(each).mean() for each in lower)
    return next(each for each in lower if losses(each).mean() <= least + task.tie(least))
