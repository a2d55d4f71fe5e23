"""Samples a model on labelled data and on inputs unlike it, and scores the samples."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from uqjax.core.sampling import Sampling, Scheme
from uqjax.data.arrays import Split
from uqjax.data.dataset import fingerprint
from uqjax.ensemble import Ensemble
from uqjax.evaluation.baseline import against_baseline
from uqjax.evaluation.batches import drawing_once, sample_in_batches
from uqjax.evaluation.cost import cost
from uqjax.evaluation.features import distances
from uqjax.evaluation.map_scores import MapScores
from uqjax.evaluation.maps import kept_targets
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
from uqjax.models.noise import BranchNoise


def report(
    ensemble: Ensemble,
    raw: Sampling,
    test: Split,
    ood_sets: Mapping[str, Any],
    validation: Validation | None,
    *,
    num_keys: int = 1,
    scale_samples: bool | None = None,
    samples_validation: bool = False,
    groups: np.ndarray | None = None,
    **batching: Any,
) -> tuple[Predictions, Results]:
    """Returns the predictions and all results of `evaluate`.

    Two samplings are scored: the model's own with its decisions, as `predict` gives it, and `raw`
    without them, as papers report it.

    With `validation`, a method that has several samples is also compared with its baseline, and
    with `samples_validation` the predictions have those rows too. `groups` are the test rows'.
    """
    task, own, noise = ensemble.task, ensemble.calibration.sampling, raw.scheme.noise
    inputs, targets = test.inputs, kept_targets(task, test.targets)
    maps = MapScores(ensemble, test, **batching) if task.map_size else None
    draw = maps.draw if maps else drawing_once(ensemble, inputs, **batching)

    def predicted(title: str, sampling: Sampling, *, validates: bool) -> Predictions:
        rows = validation.sampled(sampling, **batching) if validation and validates else None
        return Predictions(task, draw(title, sampling), targets, validation=rows)

    ours = predicted("predicting", own, validates=raw.scheme.varies)
    decisions = ensemble.calibration.decisions
    familiar = distances(ensemble, inputs, **batching) if ood_sets or decisions.distance else {}
    scaled, results = score_calibrated(ours, decisions, familiar.get(decisions.distance or ""))
    is_unseen = validation is not None and not validation.flaw
    ood_samples = (
        sample_in_batches(ensemble, each, "sampling OOD", raw, **batching)
        for each in ood_sets.values()
    )
    predictions = dataclasses.replace(
        predicted("sampling", raw, validates=samples_validation and is_unseen),
        ood=next(ood_samples, None),
        calibrated=scaled.calibrated,
    )
    if raw.scheme.num_samples > 1 and raw.scheme.varies:
        _warn_if_all_equal(predictions.samples)
    results = score_samples(predictions, raw.scheme.num_members) | results
    if maps:
        results |= maps.scores(raw, calibrated=False)
        results["calibrated"] |= maps.scores(own, calibrated=True)
    for entry in results.get("decisions", {}).values():
        entry["sampling"] = own.scheme.options
        if "folds" in entry:
            results["folds"] = entry["folds"]
    results["test_sha256"] = fingerprint(test)
    for entry, sampling in (results, raw), (results["calibrated"], own):
        entry |= about(sampling.scheme)
        if ensemble.spec.architecture.traits.has_known_cost:
            entry["cost"] = cost(ensemble, sampling, batching.get("sampler"))
    if ood_sets:
        scores = [results["ood"], *(score_ood(task, predictions.samples, s) for s in ood_samples)]
        for figures, each in zip(scores, ood_sets.values(), strict=True):
            far = distances(ensemble, each, **batching)
            figures |= {"sha256": fingerprint([each])} | ood_aurocs(familiar, far)
            if decisions.unfamiliar:
                figures["flagged"] = _share_flagged(ensemble, each, far, batching)
        results["ood_sets"] = dict(zip(ood_sets, scores, strict=True))
    if validation and raw.scheme.varies:
        plain = predicted(noise.name_when_off, own.without_noise(), validates=True)
        results["baseline"] = against_baseline(
            ours,
            plain,
            own.scheme,
            scale_samples=scale_samples,
            plain_passes=results["calibrated"].get("cost", {}).get("plain_passes"),
            groups=groups,
            doubt=validation.flaw,
        )
    if noise.is_random:
        samples = draw(noise.name_when_off, raw.without_noise())
        results["noise_free"] = summarise(task, samples, targets)
    if num_keys > 1:
        # From the top of the range, because samples take the keys folded with 0, 1, 2, ...
        keys = (jax.random.fold_in(raw.key, 2**32 - i) for i in range(1, num_keys))
        again = (
            sample_in_batches(ensemble, inputs, "resampling", raw.replace(key=key), **batching)
            for key in keys
        )
        repeats = [summarise(task, samples, targets) for samples in again]
        results["std_over_keys"] = {
            name: float(np.std([figures[name] for figures in (results, *repeats)], ddof=1))
            for name in repeats[0]
        }
    return predictions, results


def _share_flagged(
    ensemble: Ensemble, inputs: Any, far: Mapping[str, np.ndarray], batching: Mapping[str, Any]
) -> float:
    decisions, sampling = ensemble.calibration.decisions, ensemble.calibration.sampling
    if decisions.distance:
        return float(decisions.flags(far[decisions.distance], None).mean())
    samples = sample_in_batches(ensemble, inputs, "flagging OOD", sampling, **batching)
    return float(ensemble.task.predict_in_blocks(samples, decisions).unfamiliar.mean())


def about(scheme: Scheme) -> Results:
    """Returns the entries of the results that say how the model was sampled."""
    entries = {"num_members": scheme.num_members} | scheme.options
    if isinstance(scheme.noise, BranchNoise):
        entries["stratified"] = scheme.noise.stratified
    return {name: value for name, value in entries.items() if value is not None}


def _warn_if_all_equal(samples: Any) -> None:
    if all((leaf == leaf[0]).all() for leaf in jax.tree.leaves(samples)):
        warnings.warn(
            "All samples are equal, so they show no epistemic uncertainty. Raise the drop rate, "
            "num_samples or head_depth.",
            stacklevel=3,
        )
