"""Chooses and scores the candidates of a search. It sees validation data alone."""

import warnings
from collections.abc import Callable, Iterable, Mapping

from uqjax.core.provenance import key_of
from uqjax.core.spec import Spec
from uqjax.data.arrays import Split
from uqjax.data.dataset import Dataset
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.batches import sample_in_batches
from uqjax.evaluation.scoring import Results, summarise
from uqjax.evaluation.temperatures import fit_scales, scaled_nll
from uqjax.runs.config import is_run, read_config
from uqjax.storage.buckets import as_path

# A search stops this far from 0, and at this share of an option's upper limit.
_LEAST_RATE, _GREATEST_SHARE = 1e-3, 0.95
_GREATEST_VALUE = 1e5


def validation_split(data: Dataset, spec: Spec) -> Split:
    if data.validation is None:
        raise InputError("Tuning needs validation data, so train with validation_fraction above 0.")
    warn_if_init_saw_validation(data, spec, "the search favours low rates")
    return data.validation


def warn_if_init_saw_validation(data: Dataset, spec: Spec, consequence: str) -> None:
    if data.held_out and _began_from_weights(spec):
        warnings.warn(
            "The validation data is part of the training split, and init may have trained on it. "
            f"Then {consequence}; give unseen data as validation_split.",
            stacklevel=2,
        )


def score_candidate(
    ensemble: Ensemble, split: Split, num_samples: int | None, mirror: bool, scale_samples: bool
) -> Results:
    """Scores with the run's own seed, so that all candidates get the same random numbers."""
    inputs = ensemble.scaling.accept(split.inputs, "the validation inputs")
    task, key = ensemble.task, key_of(ensemble.spec.provenance.seed)
    samples = sample_in_batches(
        ensemble, inputs, "validating", key=key, num_samples=num_samples, mirror=mirror
    )
    fitted = fit_scales(task, samples, split.targets, scale_samples)
    fitted["scaled_nll"] = scaled_nll(task, samples, split.targets, fitted)
    return {"num_examples": len(inputs)} | summarise(task, samples, split.targets) | fitted


def best_of(losses: Mapping[float, tuple[float, ...]]) -> float:
    """Returns the value with the least loss. Among equals, one inside the range comes first."""
    edges = min(losses), max(losses)
    return min(sorted(losses), key=lambda value: (losses[value], value in edges))


def bracket(
    loss: Callable[[float], tuple[float, ...]], rates: Iterable[float], below: float = 1
) -> None:
    """Tries `rates`, and then more beyond the best until it has a worse one on each side.

    It gives up near 0 and near the limit `below`, and where a further rate changes nothing.
    """
    losses = {rate: loss(rate) for rate in rates}
    while True:
        low, high, best = min(losses), max(losses), best_of(losses)
        further = {high: min(2 * high, (below + high) / 2), low: low / 2}.get(best, 0)
        if not _LEAST_RATE <= further <= min(_GREATEST_SHARE * below, _GREATEST_VALUE):
            return
        further = float(f"{further:.3g}")
        losses[further] = loss(further)


def _began_from_weights(spec: Spec) -> bool:
    """Whether the chain of inits reaches a weights file for these classes, with unknown rows."""
    seen = set()
    while (init := spec.provenance.init) and is_run(path := as_path(init.source)):
        if path in seen:
            return False
        seen.add(path)
        spec = read_config(path)
    return init is not None and not spec.training.new_output
