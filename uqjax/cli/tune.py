"""Searches for a rate on validation data.

On a finished run it tries sampling rates, which needs no training and changes nothing. On any
other workdir it trains one run for each drop rate inside it; the same command again resumes.
"""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uqjax.cli import flags as flag_tools
from uqjax.cli import report
from uqjax.cli.evaluate import add_sampling_flags
from uqjax.cli.job_flags import DEFAULT_METHOD, add_job_flags, job_from
from uqjax.errors import InputError
from uqjax.evaluation.scoring import Results
from uqjax.methods.table import method_named
from uqjax.options import check_range
from uqjax.runs import tuning
from uqjax.runs.config import is_run
from uqjax.runs.run import fresh_workdir
from uqjax.sampling.sample import count_samples
from uqjax.storage.files import to_json, write_json
from uqjax.storage.formatting import FIGURE_NAMES, figure, table

log = logging.getLogger(__name__)

_RATES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
_SEARCH_FLAGS = {"workdir", "rates", "criterion", "num_samples", "json", "dataset"}


def run(argv: Sequence[str]) -> None:
    parser = flag_tools.Parser("tune", __doc__)
    add = parser.add_argument
    add("--workdir", type=flag_tools.path, metavar="DIR", help="by default a new one under runs/")
    add("--rates", type=float, nargs="+", metavar="X", help=f"by default {_RATES}")
    add("--criterion", choices=("nll", "error"), help="by default nll; error is RMSE in regression")
    add_sampling_flags(parser)
    add_job_flags(parser)
    flags = parser.parse(argv)
    rates = sorted(set(flags.get("rates", _RATES)))
    for rate in rates:
        check_range("Each of rates", rate, 0, 1)

    on_run = "workdir" in flags and is_run(flags["workdir"])
    searched = "sampling_rate" if on_run else "drop_rate"
    workdir, scores = (_sampling_rates if on_run else _drop_rates)(flags, rates)
    trials = [{searched: rate} | scores[rate] for rate in sorted(scores)]
    criterion = flags.get("criterion", "nll")
    criterion = criterion if criterion in trials[0] else "rmse"
    best = min(trials, key=lambda trial: (trial[criterion], trial["nll"]))
    best_run = workdir if on_run else tuning.trial_workdir(workdir, best[searched])
    results = {
        searched: best[searched],
        "workdir": str(best_run),
        "criterion": flags.get("criterion", "nll"),
        "trials": trials,
    }
    if not on_run:
        write_json(workdir / tuning.RESULTS, results)
    print(to_json(results) if "json" in flags else _as_text(searched, trials, best, criterion))
    log.info(
        "\nTo score the best on the test split:\n  uqjax evaluate --workdir=%s%s",
        shlex.quote(str(best_run)),
        f" --sampling_rate={best[searched]}" if on_run else "",
    )


def _sampling_rates(flags: dict[str, Any], rates: list[float]) -> tuple[Path, dict[float, Results]]:
    workdir = flags["workdir"]
    if extra := set(flags) - _SEARCH_FLAGS:
        raise InputError(
            f"{workdir} is a run, so only its sampling rate is searched: leave out {min(extra)}. "
            "To search the drop rate, choose a new workdir."
        )
    num_samples, dataset = flags.get("num_samples"), flags.get("dataset")
    scores = tuning.try_sampling_rates(workdir, rates, num_samples, dataset)
    return workdir, dict(zip(rates, scores, strict=True))


def _drop_rates(flags: dict[str, Any], rates: list[float]) -> tuple[Path, dict[float, Results]]:
    method, num_samples = (
        method_named(flags.get("method", DEFAULT_METHOD)),
        flags.get("num_samples"),
    )
    if "drop_rate" in flags or not hasattr(method, "drop_rate"):
        raise InputError(
            "tune searches the drop_rate of mcsd, mc_dropout or mc_dropconnect. "
            "Choose one of these methods, and give the candidates as --rates."
        )
    job, _ = job_from(flags | {"drop_rate": rates[0]})  # Refuses bad input before anything is made.
    count_samples(job.plan.method.num_members, True, num_samples)
    workdir = flags.get("workdir") or fresh_workdir(f"tune-{method.name}")
    scores = {}
    # Earlier trials stay in the search. They come first, so other settings are refused at once.
    for rate in dict.fromkeys(tuning.earlier_rates(workdir) + rates):
        trial = tuning.trial_workdir(workdir, rate)
        job, config = job_from(flags | {"drop_rate": rate, "workdir": trial})
        log.info(report.describe_job(job, trial))
        with report.resume_hint(workdir):
            scores[rate] = tuning.try_drop_rate(trial, job, config, num_samples)
    return workdir, scores


def _as_text(searched: str, trials: list[Results], best: Results, criterion: str) -> str:
    names = [name for name in ("error", "rmse", "nll", "brier", "ece") if name in best]
    rows = [[searched, *(FIGURE_NAMES[name] for name in names), ""]]
    for trial in trials:
        mark = f"best by {FIGURE_NAMES[criterion]}" if trial is best else ""
        rows.append([f"{trial[searched]:g}", *(figure(n, trial[n]) for n in names), mark])
    return f"\n{best['num_examples']:,} validation examples\n\n{table(rows)}"
