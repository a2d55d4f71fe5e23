"""Searches for a method's rate on validation data.

On a finished run it tries sampling rates, which needs no training and changes nothing. In any
other workdir it trains one run for each value; the same command again resumes. Without --rates,
the search goes on until the best rate has a worse one on each side.
"""

import logging
import shlex
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from uqjax.cli import flags as flag_tools
from uqjax.cli.evaluate import add_mirror_flag, add_sampling_flags
from uqjax.cli.job_flags import add_job_flags, announced, job_settings
from uqjax.core.rows import count_overlap
from uqjax.core.spec import Spec
from uqjax.errors import InputError
from uqjax.evaluation.decisions import Decisions
from uqjax.evaluation.scoring import Results
from uqjax.methods.registry import RATES, method_named, searchable_values
from uqjax.runs.config import is_run
from uqjax.runs.directory import fresh_workdir, load, runs_in
from uqjax.runs.fit import prepare, train
from uqjax.runs.journal import Saving
from uqjax.runs.rows import with_recovered_rows
from uqjax.runs.tuning import best_of, bracket, score_candidate, validation_split
from uqjax.sampling.sample import check_mirror, count_samples, with_noise
from uqjax.storage.files import to_json, write_json
from uqjax.storage.formatting import FIGURE_NAMES, figure, table
from uqjax.training.defaults import METHOD
from uqjax.training.run_data import dataset_of

log = logging.getLogger(__name__)

_RESULTS = "tune.json"


def run(argv: Sequence[str]) -> None:
    parser = flag_tools.Parser("tune", __doc__)
    add = parser.add_argument
    add("--workdir", type=flag_tools.path, metavar="DIR", help="by default a new one under runs/")
    add(
        "--search", metavar="NAME", help="the method's option; by default its first that is a float"
    )
    add("--rates", type=float, nargs="+", metavar="X", help="try these values, and no others")
    text = "by default scaled_nll, after calibration, or nll with --rates; error also means RMSE"
    add("--criterion", choices=("scaled_nll", "nll", "error"), help=text)
    text = "calibrate each candidate as `evaluate --calibrate --scale_samples` does"
    add("--scale_samples", help=text, **flag_tools.parsing(bool))
    add_sampling_flags(parser)
    add_mirror_flag(parser)
    add_job_flags(parser, argv)
    flags = parser.parse(argv)
    on_run = "workdir" in flags and is_run(flags["workdir"])
    search = _sampling_rates(flags) if on_run else _train_each(flags)
    asked = flags.get("criterion", "nll" if "rates" in flags else "scaled_nll")
    scores: dict[float, Results] = {}

    def loss(value: float) -> tuple[float, float]:
        if value not in scores:
            scores[value] = search.score(value)
        return scores[value][asked if asked in scores[value] else "rmse"], scores[value]["nll"]

    for value in search.first_values:
        loss(value)
    if "rates" not in flags:
        bracket(loss, search.first_values, search.below)
    chosen = best_of({value: loss(value) for value in scores})
    if not (is_bracketed := min(scores) < chosen < max(scores)) and len(scores) > 1:
        message = f"The best {search.name}, {chosen:g}, is at the edge of those that were tried."
        warnings.warn(message, stacklevel=1)

    trials, winner = [{search.name: x} | scores[x] for x in sorted(scores)], search.run(chosen)
    results = {search.name: chosen, "workdir": str(winner), "criterion": asked}
    results |= {"bracketed": is_bracketed, "trials": trials}
    if not on_run:
        write_json(winner.parent / _RESULTS, results)
    print(to_json(results) if "json" in flags else _as_text(search.name, results))
    words = [f"--workdir={shlex.quote(str(winner))}", f"--sampling_rate={chosen}" * on_run]
    words += [f"--num_samples={flags['num_samples']}"] if "num_samples" in flags else []
    words += ["--calibrate"] * (asked == "scaled_nll" or flags.get("scale_samples", False))
    words += [f"--{name}" for name in ("scale_samples", "mirror") if flags.get(name)]
    log.info(
        "\nTo score the best on the test split:\n  uqjax evaluate %s", " ".join(filter(None, words))
    )


class _Search(NamedTuple):
    """What is searched and from which values on, how a value is scored, and where its run is."""

    name: str
    first_values: list[float]
    score: Callable[[float], Results]
    run: Callable[[float], Path]
    below: float


def _sampling_rates(flags: dict[str, Any]) -> _Search:
    workdir = flags["workdir"]
    if extra := (job_settings(flags).keys() | flags.keys() & {"search"}) - {"dataset"}:
        raise InputError(
            f"{workdir} is a run, so only its sampling rate is searched: leave out {min(extra)}. "
            "To search an option of training, choose a new workdir."
        )
    spec = (ensemble := load(workdir)).spec
    own = getattr(ensemble.noise, "rate", None) or RATES[1]
    rates = sorted(set(flags.get("rates", (own / 2, own))))
    for rate in rates:  # A bad rate is refused before any work is done.
        with_noise(ensemble, rate)
    options, data = _sampling(spec, flags), dataset_of(spec, flags.get("dataset"))
    count_overlap(with_recovered_rows(spec, data).provenance.rows)
    split = validation_split(data, spec)

    def score(rate: float) -> Results:
        return score_candidate(with_noise(ensemble, rate), split, *options)

    return _Search("sampling_rate", rates, score, lambda rate: workdir, ensemble.noise.rate_below)


def _train_each(flags: dict[str, Any]) -> _Search:
    given, workdir = job_settings(flags), flags.get("workdir")
    kind = method_named(given.get("method", METHOD))
    name, values, below = searchable_values(kind, flags.get("search"), flags.get("rates"))
    if name in given:
        raise InputError(f"tune searches {name}, so give its candidates as --rates.")
    runs = runs_in(workdir, name, _RESULTS)

    def score(value: float) -> Results:
        nonlocal workdir
        job = prepare(given | {name: value}, runs.get(value, next(iter(runs.values()), None)))
        options, split = _sampling(job.spec, flags), validation_split(job.data, job.spec)
        workdir = workdir or fresh_workdir(f"tune-{kind.name}")
        with announced(job, runs.setdefault(value, workdir / f"{name}-{value}"), workdir):
            return score_candidate(train(job, runs[value], Saving()), split, *options)

    # Earlier trials stay in the search. They come first, so other settings are refused at once.
    return _Search(name, [*runs, *values], score, runs.__getitem__, below)


def _sampling(spec: Spec, flags: dict[str, Any]) -> tuple[int | None, bool, bool]:
    """Checks and returns `num_samples`, `mirror` and `scale_samples`."""
    method, count, mirror = spec.method, flags.get("num_samples"), flags.get("mirror", False)
    check_mirror(spec, mirror)
    count_samples(method.num_members, method.sampling_noise(), count, mirror)
    wanted = Decisions(calibrate=True, scale_samples=flags.get("scale_samples", False))
    wanted.check(spec.task, has_validation=True)
    return count, mirror, wanted.scale_samples


def _as_text(searched: str, results: Results) -> str:
    first, labels = results["trials"][0], FIGURE_NAMES | {"scaled_nll": "scaled NLL"}
    criterion = results["criterion"] if results["criterion"] in first else "rmse"
    names = [n for n in ("error", "rmse", "nll", "scaled_nll", "brier", "ece") if n in first]
    rows = [[searched, *(labels[name] for name in names), ""]]
    for trial in results["trials"]:
        mark = f"best by {labels[criterion]}" if trial[searched] == results[searched] else ""
        rows.append([f"{trial[searched]:g}", *(figure(n, trial[n]) for n in names), mark])
    return f"\n{first['num_examples']:,} validation examples\n\n{table(rows)}"
