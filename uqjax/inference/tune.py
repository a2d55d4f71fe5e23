"""`uqjax.tune`: searches for a rate, or another option of a method, on validation data alone."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jax import Array

from uqjax.core.rows import count_overlap
from uqjax.core.sampling import TRAINING_OPTIONS, Sampling
from uqjax.core.spec import Spec
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.scoring import Results, summarise, summarise_prediction
from uqjax.evaluation.validation import Validation
from uqjax.inference.validation_rows import ValidationRows
from uqjax.machine.progress import showing_progress
from uqjax.methods.base import Method
from uqjax.methods.registry import RATES, method_named, searchable_values
from uqjax.options import check_keywords
from uqjax.runs.directory import runs_in
from uqjax.runs.fit import prepare, request, train
from uqjax.runs.journal import Saving
from uqjax.runs.rows import with_recovered_rows
from uqjax.storage.buckets import as_path
from uqjax.storage.files import write_json
from uqjax.tasks.decisions import Goals
from uqjax.tasks.losses import fit_scaling
from uqjax.training.defaults import METHOD

CRITERIA = ("scaled_nll", "nll", "error")
# The options of a search, as opposed to those of the jobs that it trains.
OPTIONS = ("rates", "search", "criterion", "scale_samples", *TRAINING_OPTIONS)
_RESULTS = "tune.json"
_NO_ROWS = "Tuning needs validation data, so train with validation_fraction above 0."
# A search stops this far from 0, and at this share of an option's upper limit.
_LEAST_RATE, _GREATEST_SHARE = 1e-3, 0.95
_GREATEST_VALUE = 1e5


def tune(
    model: Ensemble | type[Method] | str | None,
    network: Any = None,
    data: Any = None,
    *,
    key: Array | None = None,
    workdir: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **options: Any,
) -> Results:
    """Searches on validation data, and returns the results of `uqjax tune --json`.

    For a trained model it tries sampling rates, and changes nothing. Give the result's
    `sampling_rate` to `calibrate`. For a method it trains a model for each value of an option.

    Args:
        model: An ensemble from `fit` or `load`, or the name or class of a method.
        network: For a method, as in `fit`.
        data: For a method, as in `fit`. For an ensemble, its own data if that has moved.
        key: The PRNG key. By default it is that of the ensemble's seed, or of seed 0.
        workdir: For a method, a folder for one run for each value. The same call again resumes.
        progress: Whether to show progress on stderr.
        **options: The keywords below, and for a method those of `fit`.

    Keyword Args:
        rates: Try these values, and no others.
        search: The method's option; by default its first that is a float.
        criterion: `"scaled_nll"`, `"nll"` or `"error"`. By default the first, or with `rates` the
            second.
        validation: For an ensemble, as in `calibrate`.
        scale_samples: As in `calibrate`.
        num_samples: As in `sample`.
        mirror: As in `sample`.
        views: As in `sample`.
    """
    own = {name: options.pop(name) for name in OPTIONS if name in options}
    with showing_progress(progress):
        if not isinstance(model, Ensemble):
            given = request(model, network, data, key, options)
            return tune_training(given, None if workdir is None else as_path(workdir), own)
        check_keywords(options, OPTIONS, ["validation"])
        if network is not None or workdir is not None or "search" in own:
            raise InputError("A trained model's search takes no network, workdir or search.")
        rows = ValidationRows(model, options.get("validation"), moved_to=data)
        return tune_sampling(rows, own | {"key": key})


def tune_sampling(rows: ValidationRows, options: Mapping[str, Any]) -> Results:
    """Searches for the sampling rate of a trained model."""
    spec, noise = rows.model.spec, rows.model.noise
    own = getattr(noise, "rate", None) or RATES[1]
    rates = sorted(set(options.get("rates") or (own / 2, own)))
    sampling = _sampling(spec, options, rows.model.calibration.sampling)
    for rate in rates:  # A bad rate is refused before any work is done.
        sampling.changed(spec, sampling_rate=rate)
    known = spec if rows.given is not None else with_recovered_rows(spec, rows.own_data)
    count_overlap(known.provenance.rows | rows.hashes)

    def score(rate: float) -> Results:
        return _score(rows, sampling.changed(spec, sampling_rate=rate), options)

    search = _Search("sampling_rate", rates, score, noise.rate_below)
    return _run_search(search, options, lambda rate: spec.provenance.workdir)


def tune_training(
    given: dict[str, Any],
    workdir: Path | None,
    options: Mapping[str, Any],
    make_workdir: Callable[[str], Path] | None = None,
    announce: Callable[..., Any] = lambda *_: contextlib.nullcontext(),
) -> Results:
    """Trains a job for each value of an option. The last two arguments are for the command."""
    kind = given.get("method", METHOD)
    kind = method_named(kind) if isinstance(kind, str) else kind
    name, values, below = searchable_values(kind, options.get("search"), options.get("rates"))
    if given.get(name) is not None:
        raise InputError(f"tune searches {name}, so give its candidates as --rates.")
    runs = runs_in(workdir, name, _RESULTS)

    def score(value: float) -> Results:
        nonlocal workdir
        job = prepare(given | {name: value}, runs.get(value, next(iter(runs.values()), None)))
        sampling = _sampling(job.spec, options, Sampling.default(job.spec, job.key))
        if job.data.validation is None:
            raise InputError(_NO_ROWS)
        workdir = workdir or (make_workdir and make_workdir(f"tune-{kind.name}"))
        run = workdir and runs.setdefault(value, workdir / f"{name}-{value}")
        with announce(job, run, workdir):
            model = train(job, run, Saving(), {n: options.get(n) for n in TRAINING_OPTIONS})
            return _score(ValidationRows(model, loaded=job.data), sampling, options)

    # Earlier trials stay in the search. They come first, so other settings are refused at once.
    results = _run_search(_Search(name, [*runs, *values], score, below), options, runs.get)
    if workdir:
        write_json(workdir / _RESULTS, results)
    return results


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


class _Search(NamedTuple):
    """An option's name, the values to try first, how to score one, and their upper limit."""

    name: str
    first_values: Sequence[float]
    score: Callable[[float], Results]
    below: float


def _run_search(
    search: _Search, options: Mapping[str, Any], run_of: Callable[[float], Any]
) -> Results:
    asked = options.get("criterion") or ("nll" if options.get("rates") else "scaled_nll")
    if asked not in CRITERIA:
        raise InputError(f"criterion must be one of {', '.join(CRITERIA)}, not {asked!r}.")
    scores: dict[float, Results] = {}

    def loss(value: float) -> tuple[float, float]:
        if value not in scores:
            scores[value] = search.score(value)
        return scores[value][asked if asked in scores[value] else "rmse"], scores[value]["nll"]

    for value in search.first_values:
        loss(value)
    if not options.get("rates"):
        bracket(loss, search.first_values, search.below)
    chosen = best_of({value: loss(value) for value in scores})
    if not (is_bracketed := min(scores) < chosen < max(scores)) and len(scores) > 1:
        message = f"The best {search.name}, {chosen:g}, is at the edge of those that were tried."
        warnings.warn(message, stacklevel=1)
    return {
        search.name: chosen,
        "workdir": (run := run_of(chosen)) and str(run),
        "criterion": asked,
        "bracketed": is_bracketed,
        "trials": [{search.name: value} | scores[value] for value in sorted(scores)],
    }


def _sampling(spec: Spec, options: Mapping[str, Any], usual: Sampling) -> Sampling:
    """Returns the sampling for all candidates. They share a key, and so their random numbers."""
    spec.task.check_settings(Goals(scale_samples=options.get("scale_samples")))
    return usual.changed(spec, **{n: options.get(n) for n in ("key", *TRAINING_OPTIONS)})


def _score(rows: ValidationRows, sampling: Sampling, options: Mapping[str, Any]) -> Results:
    if not (validation := rows.for_baseline()):
        raise InputError(_NO_ROWS)
    # A new `Validation` caches no samples of earlier candidates.
    task, (samples, targets) = rows.model.task, Validation(validation.folds).sampled(sampling)
    decisions = fit_scaling(task, samples, targets, options.get("scale_samples"))
    scaled = summarise_prediction(task, task.predict_in_blocks(samples, decisions), targets)
    figures = summarise(task, samples, targets) | decisions.named["scaling"].fitted
    return {"num_examples": len(targets)} | figures | {"scaled_nll": scaled["nll"]}
