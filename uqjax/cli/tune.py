"""Searches for a method's rate on validation data.

On a finished run it tries sampling rates, which needs no training and changes nothing. In any
other workdir it trains one run for each value; the same command again resumes.
"""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uqjax.cli import flags as flag_tools
from uqjax.cli.evaluate import add_sampling_flags
from uqjax.cli.job_flags import add_job_flags, announced, job_settings
from uqjax.core.rows import count_overlap
from uqjax.errors import InputError
from uqjax.evaluation.scoring import Results
from uqjax.methods.registry import method_named, searchable_values
from uqjax.runs.config import is_run
from uqjax.runs.directory import fresh_workdir, load, runs_in
from uqjax.runs.fit import prepare, train
from uqjax.runs.journal import Saving
from uqjax.runs.rows import with_recovered_rows
from uqjax.runs.tuning import score_candidate, validation_split
from uqjax.sampling.sample import count_samples, with_noise
from uqjax.storage.files import to_json, write_json
from uqjax.storage.formatting import FIGURE_NAMES, figure, table
from uqjax.training.defaults import METHOD
from uqjax.training.run_data import dataset_of

log = logging.getLogger(__name__)

_RATES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
_RESULTS = "tune.json"


def run(argv: Sequence[str]) -> None:
    parser = flag_tools.Parser("tune", __doc__)
    add = parser.add_argument
    add("--workdir", type=flag_tools.path, metavar="DIR", help="by default a new one under runs/")
    add(
        "--search", metavar="NAME", help="the method's option; by default its first that is a float"
    )
    add(
        "--rates",
        type=float,
        nargs="+",
        metavar="X",
        help=f"the values to try; by default {_RATES}",
    )
    add("--criterion", choices=("nll", "error"), help="by default nll; error is RMSE in regression")
    add_sampling_flags(parser)
    add_job_flags(parser, argv)
    flags = parser.parse(argv)
    on_run = "workdir" in flags and is_run(flags["workdir"])
    search = _sampling_rates if on_run else _train_each
    searched, scores, runs = search(flags, sorted(set(flags.get("rates", _RATES))))

    trials = [{searched: value} | scores[value] for value in sorted(scores)]
    asked = flags.get("criterion", "nll")
    criterion = asked if asked in trials[0] else "rmse"
    best = min(trials, key=lambda trial: (trial[criterion], trial["nll"]))
    winner = runs[best[searched]]
    results = {
        searched: best[searched],
        "workdir": str(winner),
        "criterion": asked,
        "trials": trials,
    }
    if not on_run:
        write_json(winner.parent / _RESULTS, results)
    print(to_json(results) if "json" in flags else _as_text(searched, trials, best, criterion))
    command = f"uqjax evaluate --workdir={shlex.quote(str(winner))}"
    command += f" --sampling_rate={best[searched]}" if on_run else ""
    log.info("\nTo score the best on the test split:\n  %s", command)


# The name of what was searched, and each value's scores and run directory.
_Search = tuple[str, dict[float, Results], dict[float, Path]]


def _sampling_rates(flags: dict[str, Any], rates: list[float]) -> _Search:
    workdir = flags["workdir"]
    if extra := (job_settings(flags).keys() | flags.keys() & {"search"}) - {"dataset"}:
        raise InputError(
            f"{workdir} is a run, so only its sampling rate is searched: leave out {min(extra)}. "
            "To search an option of training, choose a new workdir."
        )
    spec = (ensemble := load(workdir)).spec
    candidates = {rate: with_noise(ensemble, rate) for rate in rates}
    data = dataset_of(spec, flags.get("dataset"))
    count_overlap(with_recovered_rows(spec, data).provenance.rows)
    split = validation_split(data, spec)
    scores = {r: score_candidate(c, split, flags.get("num_samples")) for r, c in candidates.items()}
    return "sampling_rate", scores, dict.fromkeys(rates, workdir)


def _train_each(flags: dict[str, Any], values: list[float]) -> _Search:
    given, workdir, num_samples = (
        job_settings(flags),
        flags.get("workdir"),
        flags.get("num_samples"),
    )
    name, values = searchable_values(
        method_named(given.get("method", METHOD)), flags.get("search"), values
    )
    if name in given:
        raise InputError(f"tune searches {name}, so give its candidates as --rates.")
    # Earlier trials stay in the search. They come first, so other settings are refused at once.
    runs, scores = runs_in(workdir, name, _RESULTS), {}
    for value in dict.fromkeys([*runs, *values]):
        job = prepare(given | {name: value}, runs.get(value, next(iter(runs.values()), None)))
        method, split = job.spec.method, validation_split(job.data, job.spec)
        count_samples(method.num_members, method.sampling_noise().is_random, num_samples)
        workdir = workdir or fresh_workdir(f"tune-{method.name}")
        with announced(job, runs.setdefault(value, workdir / f"{name}-{value}"), workdir):
            scores[value] = score_candidate(train(job, runs[value], Saving()), split, num_samples)
    return name, scores, runs


def _as_text(searched: str, trials: list[Results], best: Results, criterion: str) -> str:
    names = [name for name in ("error", "rmse", "nll", "brier", "ece") if name in best]
    rows = [[searched, *(FIGURE_NAMES[name] for name in names), ""]]
    for trial in trials:
        mark = f"best by {FIGURE_NAMES[criterion]}" if trial is best else ""
        rows.append([f"{trial[searched]:g}", *(figure(n, trial[n]) for n in names), mark])
    return f"\n{best['num_examples']:,} validation examples\n\n{table(rows)}"
