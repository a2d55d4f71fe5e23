"""Samples a model on labelled data and on inputs unlike it, and scores the samples."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from uqjax.core.members import Members
from uqjax.core.sampling import Sampling, Scheme
from uqjax.data.arrays import Split
from uqjax.data.dataset import fingerprint
from uqjax.ensemble import Ensemble
from uqjax.evaluation.baseline import against_baseline
from uqjax.evaluation.batches import sample_in_batches
from uqjax.evaluation.features import distances
from uqjax.evaluation.predictions import Predictions
from uqjax.evaluation.scoring import (
    Results,
    ood_aurocs,
    score_calibrated,
    score_ood,
    score_samples,
    summarise,
)
from uqjax.evaluation.validation import Validation
from uqjax.models.cost import count_flops, count_parameters
from uqjax.models.network import OUTPUT
from uqjax.models.noise import BranchNoise
from uqjax.tasks.base import Samples


def report(
    ensemble: Ensemble,
    test: Split,
    ood_sets: Mapping[str, Any],
    validation: Validation | None,
    *,
    num_keys: int = 1,
    scale_samples: bool | None = None,
    **batching: Any,
) -> tuple[Predictions, Results]:
    """Scores the model's raw samples, and what its decisions make of them.

    With `validation`, a method that has several samples is also held against its baseline.
    """
    task, sampling, (inputs, targets) = ensemble.task, ensemble.calibration.sampling, test
    scheme, noise = sampling.scheme, sampling.scheme.noise

    def draw(inputs: Any, title: str, sampling: Sampling = sampling) -> Samples:
        return sample_in_batches(ensemble, inputs, title, sampling, **batching)

    def validate(sampling: Sampling) -> tuple[Samples, np.ndarray] | None:
        return validation.sampled(sampling, **batching) if validation else None

    ood_samples = (draw(each, "sampling OOD") for each in ood_sets.values())
    predictions = Predictions(
        task,
        draw(inputs, "sampling"),
        targets,
        next(ood_samples, None),
        validate(sampling),
    )
    if scheme.num_samples > 1 and scheme.varies:
        _warn_if_all_equal(predictions.samples)
    predictions, calibrated = score_calibrated(predictions, ensemble.calibration.decisions)
    results = score_samples(predictions, scheme.num_members) | calibrated | about(scheme)
    for entry in results.get("decisions", {}).values():
        entry["sampling"] = scheme.options
        results |= {"folds": entry["folds"]} if "folds" in entry else {}
    results["test_sha256"] = fingerprint(test)
    if ensemble.spec.architecture.traits.has_known_cost:
        results["cost"] = cost(ensemble, scheme)
    if ood_sets:
        scores = [results["ood"], *(score_ood(task, predictions.samples, s) for s in ood_samples)]
        by_features = functools.partial(distances, ensemble, batch_size=batching.get("batch_size"))
        familiar = by_features(inputs)
        for figures, each in zip(scores, ood_sets.values(), strict=True):
            figures |= {"sha256": fingerprint([each])} | ood_aurocs(familiar, by_features(each))
        results["ood_sets"] = dict(zip(ood_sets, scores, strict=True))
    plain = predictions
    if noise.is_random:
        quiet = sampling.without_noise()
        samples = draw(inputs, noise.name_when_off, sampling=quiet)
        plain = Predictions(task, samples, targets, validation=validate(quiet))
        results["noise_free"] = summarise(task, samples, targets)
    if validation and scheme.varies:
        results["baseline"] = against_baseline(predictions, plain, results, scale_samples)
    if num_keys > 1:
        # From the top of the range, because samples take the keys folded with 0, 1, 2, ...
        keys = (jax.random.fold_in(sampling.key, 2**32 - i) for i in range(1, num_keys))
        again = (draw(inputs, "resampling", sampling=sampling.replace(key=key)) for key in keys)
        repeats = [summarise(task, samples, targets) for samples in again]
        results["std_over_keys"] = {
            name: float(np.std([figures[name] for figures in (results, *repeats)], ddof=1))
            for name in repeats[0]
        }
    return predictions, results


def about(scheme: Scheme) -> Results:
    """Returns the entries of the results that say how the model was sampled."""
    entries = {"num_members": scheme.num_members} | scheme.options
    if isinstance(scheme.noise, BranchNoise):
        entries["stratified"] = scheme.noise.stratified
    return {name: value for name, value in entries.items() if value is not None}


def cost(ensemble: Members, scheme: Scheme) -> Results:
    """Counts the parameters, and the FLOPs for one example. Dropped blocks count too."""
    flops = count_flops(ensemble.network, ensemble.scaling.shape)
    trunk, head = (sum(flops[name] for name in part) for part in (ensemble.trunk, ensemble.heads))
    passes, views = scheme.num_distinct, scheme.views
    total = views * trunk + passes * head
    if scheme.noise.output_only:  # Further passes repeat only the output layer's weights.
        weights = count_parameters({OUTPUT: ensemble.heads[OUTPUT]}) // ensemble.num_members
        total -= (passes - views * ensemble.num_members) * (head - 2 * weights)
    shared, own = count_parameters(ensemble.trunk), count_parameters(ensemble.heads)
    return {
        "trunk_flops": trunk,
        "head_flops": head,
        "prediction_flops": total,
        "speedup_over_deep_ensemble": passes * (trunk + head) / total,
        "trunk_parameters": shared,
        "head_parameters": own // ensemble.num_members,
        "parameters": shared + own,
    }


def _warn_if_all_equal(samples: Any) -> None:
    if all((leaf == leaf[0]).all() for leaf in jax.tree.leaves(samples)):
        warnings.warn(
            "All samples are equal, so they show no epistemic uncertainty. Raise the drop rate, "
            "num_samples or head_depth.",
            stacklevel=3,
        )
