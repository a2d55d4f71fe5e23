"""Scores an ensemble on labelled data, and on inputs unlike it."""

import dataclasses
import functools
import warnings
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from uqjax.core.rows import count_overlap, row_hashes
from uqjax.data.arrays import Split
from uqjax.data.dataset import fingerprint
from uqjax.data.examples import load_ood_sets, load_test_split, open_for
from uqjax.data.reading import Reading
from uqjax.data.sources import DataLike
from uqjax.data.splits import is_unsplit
from uqjax.data.stored import Stored
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.baseline import against_baseline
from uqjax.evaluation.batches import joined, sample_in_batches
from uqjax.evaluation.corruptions import is_corrupted, score_corruptions
from uqjax.evaluation.decisions import Decisions
from uqjax.evaluation.feature_scores import FeatureScores
from uqjax.evaluation.predictions import Predictions
from uqjax.evaluation.scoring import Results, ood_aurocs, score_ood, score_predictions, summarise
from uqjax.machine.progress import showing_progress
from uqjax.models.architecture import Architecture
from uqjax.models.cost import count_flops, count_parameters
from uqjax.models.network import OUTPUT
from uqjax.models.noise import BranchNoise, Noise
from uqjax.options import check_keywords, check_range, from_settings
from uqjax.sampling.sample import as_key, check_mirror, count_distinct, count_samples, with_noise
from uqjax.sampling.samplers import SamplerName
from uqjax.storage.text import TextFormat


class Fold(NamedTuple):
    """A model, and validation examples that it has not been trained on."""

    model: Ensemble
    unseen: Split


@dataclasses.dataclass(frozen=True)
class Folds:
    """Stands for validation data, as the models of a cross-validation and their held-out rows."""

    each: tuple[Fold, ...]


def evaluate(ensemble: Ensemble, data: DataLike, *, key: Array, **options: Any) -> Results:
    """Scores every example exactly once, and returns the figures of `uqjax evaluate --json`.

    Args:
        ensemble: From `fit` or `load`.
        data: A pair `(inputs, targets)`, or a name, path or dict whose test split is used,
            or a DataFrame.
        key: The PRNG key of the noise. All inputs meet the same sampled networks.
        **options: The keywords below, and the decisions `calibrate`, `scale_samples`,
            `coverage`, `conformal_score` and `target_risk`, which need `validation`.

    Keyword Args:
        ood: Unfamiliar inputs: an array, a name, a path or a dict. Or a list of several such sets.
        ood_split: The rows of `ood` to use, such as `"test[:2000]"`, or a list with one for each.
        test_split: The rows of `data` to use, likewise.
        test_fraction: The share to test on, of data that has no splits. Give the one that `fit`
            had; by default 0.2.
        target: The column of a table to predict; by default the one of training.
        data_dir: Where data sets by name are.
        num_samples: As in `sample`.
        sampling_rate: As in `sample`.
        stratified: As in `sample`.
        mirror: As in `sample`.
        sampler: As in `sample`.
        batch_size: How many examples go to the devices at once. It does not change the result.
        num_keys: Sample with this many keys in all, to report the spread over them.
        validation: A pair `(inputs, targets)` to fit decisions on. With it, the results have
            `baseline`, which says whether the method beats one pass with a fitted temperature.
        progress: Whether to show progress on stderr.
    """
    check_keywords(options, predict_and_score, Decisions, TextFormat, ["progress"])
    with showing_progress(options.pop("progress", True)):
        return predict_and_score(ensemble, data, key=key, **options)[1]


def predict_and_score(
    ensemble: Ensemble,
    data: DataLike,
    *,
    key: Array,
    ood: Any = None,
    test_split: str | None = None,
    test_fraction: float = Reading.test_fraction,
    ood_split: Any = None,
    target: str | None = None,
    data_dir: str | None = None,
    num_samples: int | None = None,
    sampling_rate: float | None = None,
    stratified: bool | None = None,
    mirror: bool = False,
    sampler: SamplerName | None = None,
    batch_size: int | None = None,
    num_keys: int = 1,
    validation: tuple[Any, Any] | Folds | None = None,
    **options: Any,
) -> tuple[Predictions | None, Results]:
    """Samples and scores. A set of corruptions is scored by split, and has no predictions."""
    ensemble = with_noise(ensemble, sampling_rate, stratified)
    task, members, noise, key = ensemble.task, ensemble.num_members, ensemble.noise, as_key(key)
    wanted = from_settings(Decisions, options)
    wanted.check(task, has_validation=validation is not None)
    if wanted and stratified is not None:
        raise InputError("Decisions hold for the model's own masks, so leave out stratified.")
    check_range("num_keys", num_keys, 1, whole=True)
    check_mirror(ensemble.spec, mirror)
    num_samples = count_samples(members, noise, num_samples, mirror)
    draw_from = functools.partial(
        sample_in_batches, key=key, sampler=sampler, batch_size=batch_size, mirror=mirror
    )

    given = {
        "data_dir": data_dir,
        "target": target,
        "test_split": test_split,
        "test_fraction": test_fraction,
    }
    reading = ensemble.spec.reading_of_new_data(given | options)
    if not isinstance(data, Split):
        data = open_for(ensemble.scaling, ensemble.classes, data, reading)
    if isinstance(data, Stored) and is_corrupted(data, reading):
        if wanted or ood is not None or num_keys > 1:
            raise InputError("ood, num_keys and decisions need one split, like test_split=fog_3.")
        return None, {"num_samples": num_samples, "mirror": bool(mirror)} | score_corruptions(
            ensemble, data, reading, functools.partial(draw_from, ensemble, num_samples=num_samples)
        )

    inputs, targets = _labelled(ensemble, data, reading, "the test inputs")
    # Padding a small validation or OOD set costs less than compiling for its size.
    draw_from = functools.partial(draw_from, pad_to=len(inputs))
    draw = functools.partial(draw_from, ensemble, num_samples=num_samples)
    rows = ensemble.spec.provenance.rows | {"test": row_hashes(inputs)}
    folds = validation.each if isinstance(validation, Folds) else ()
    if validation is not None and not isinstance(validation, Folds):
        held_out = _labelled(ensemble, validation, Reading(), "the validation inputs")
        folds, rows["validation"] = (Fold(ensemble, held_out),), row_hashes(held_out.inputs)

    def validate(noise: Noise, **options: Any) -> tuple[Any, np.ndarray] | None:
        drawn = [
            draw_from(m.replace(noise=noise), x, "validating", **options) for m, (x, _) in folds
        ]
        return (joined(drawn), np.concatenate([y for _, (_, y) in folds])) if folds else None

    ood_sets = load_ood_sets(ood, ood_split, ensemble.scaling, reading)
    overlap = count_overlap(rows)
    if "training" not in rows and isinstance(data, Stored) and is_unsplit(data) and not test_split:
        warnings.warn(
            f"Scoring all of {data.name}. If the model was trained on it, test_split=test with "
            "the test_fraction of training gives the held-out rows; test_split=all silences this.",
            stacklevel=2,
        )
    ood_samples = (draw(each, "sampling OOD") for each in ood_sets.values())
    predictions = Predictions(
        task,
        draw(inputs, "sampling"),
        targets,
        next(ood_samples, None),
        validate(noise, num_samples=num_samples),
    )
    if num_samples > 1 and (members > 1 or noise.is_random):
        _warn_if_all_equal(predictions.samples)
    results = score_predictions(predictions, wanted, members)
    results |= {"num_members": members, "mirror": bool(mirror), "overlap": overlap}
    results["test_sha256"] = fingerprint((inputs, targets))
    if isinstance(ensemble.spec.architecture, Architecture):
        results["cost"] = cost(ensemble, num_samples, mirror)
    if ood_sets:
        scores = [results["ood"], *(score_ood(task, predictions.samples, s) for s in ood_samples)]
        for figures, each in zip(scores, ood_sets.values(), strict=True):
            figures["sha256"] = fingerprint([each])
        if known := ensemble.spec.provenance.known_features:
            distances = functools.partial(
                FeatureScores(**known).of_inputs, ensemble, mirror=mirror, batch_size=batch_size
            )
            familiar = distances(inputs)
            for figures, each in zip(scores, ood_sets.values(), strict=True):
                figures |= ood_aurocs(familiar, distances(each))
        results["ood_sets"] = dict(zip(ood_sets, scores, strict=True))
    if (rate := getattr(noise, "rate", None)) is not None:
        results["sampling_rate"] = rate
    if isinstance(noise, BranchNoise):
        results["stratified"] = noise.stratified
    plain = predictions
    if noise.is_random:
        samples = draw_from(ensemble.replace(noise=Noise()), inputs, noise.name_when_off)
        plain = Predictions(task, samples, targets, validation=validate(Noise()))
        results["noise_free"] = summarise(task, plain.samples, targets)
    if isinstance(validation, Folds):
        results["folds"] = len(folds)
    if folds and (members > 1 or noise.is_random):
        results["baseline"] = against_baseline(predictions, plain, results, wanted.scale_samples)
    if num_keys > 1:
        # From the top of the range, because samples take the keys folded with 0, 1, 2, ...
        keys = (jax.random.fold_in(key, 2**32 - i) for i in range(1, num_keys))
        repeats = [summarise(task, draw(inputs, "resampling", key=k), targets) for k in keys]
        results["std_over_keys"] = {
            name: float(np.std([figures[name] for figures in (results, *repeats)], ddof=1))
            for name in repeats[0]
        }
    return predictions, results


def cost(ensemble: Ensemble, num_samples: int, mirror: bool = False) -> Results:
    """Counts the parameters, and the FLOPs for one example. Dropped blocks count too."""
    flops = count_flops(ensemble.network, ensemble.scaling.shape)
    trunk, head = (sum(flops[name] for name in part) for part in (ensemble.trunk, ensemble.heads))
    passes = count_distinct(ensemble, num_samples, mirror)
    views = 2 if mirror else 1
    total = views * trunk + passes * head
    if ensemble.noise.output_only:  # Further passes repeat only the output layer's weights.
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


def _labelled(ensemble: Ensemble, data: DataLike, reading: Reading, name: str) -> Split:
    inputs, targets = load_test_split(data, ensemble.scaling, ensemble.classes, reading)
    if isinstance(ensemble.spec.architecture, Architecture):  # Others do their own normalising.
        ensemble.scaling.warn_if_unlike(inputs, name)
    if ensemble.classes is None and 2 * targets.shape[1] != ensemble.task.num_outputs:
        raise InputError(f"The data has {targets.shape[1]} targets, unlike the model.")
    return Split(inputs, targets)


def _warn_if_all_equal(samples: Any) -> None:
    if all((leaf == leaf[0]).all() for leaf in jax.tree.leaves(samples)):
        warnings.warn(
            "All samples are equal, so they show no epistemic uncertainty. Raise the drop rate, "
            "num_samples or head_depth.",
            stacklevel=3,
        )
