"""Scores the candidates of a search. It sees validation data alone."""

import warnings

from uqjax.core.ensemble import Ensemble
from uqjax.core.provenance import key_of
from uqjax.core.spec import Spec
from uqjax.data.arrays import Split
from uqjax.data.dataset import Dataset
from uqjax.errors import InputError
from uqjax.evaluation.batches import sample_in_batches
from uqjax.evaluation.scoring import Results, summarise
from uqjax.runs.config import is_run, read_config
from uqjax.storage.buckets import as_path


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


def score_candidate(ensemble: Ensemble, split: Split, num_samples: int | None) -> Results:
    """Scores with the run's own seed, so that all candidates get the same random numbers."""
    inputs = ensemble.scaling.accept(split.inputs, "the validation inputs")
    key = key_of(ensemble.spec.provenance.seed)
    samples = sample_in_batches(ensemble, inputs, "validating", key=key, num_samples=num_samples)
    return {"num_examples": len(inputs)} | summarise(ensemble.task, samples, split.targets)


def _began_from_weights(spec: Spec) -> bool:
    """Whether the chain of inits reaches a weights file for these classes, with unknown rows."""
    seen = set()
    while (init := spec.provenance.init) and is_run(path := as_path(init.source)):
        if path in seen:
            return False
        seen.add(path)
        spec = read_config(path)
    return init is not None and not spec.training.new_output
