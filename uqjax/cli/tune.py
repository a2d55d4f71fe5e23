"""Searches for a method's rate on validation data.

On a finished run it tries sampling rates, which needs no training and changes nothing. In any
other workdir it trains one run for each value; the same command again resumes. Without --rates,
the search goes on until the best rate has a worse one on each side.
"""

import logging
import shlex
from collections.abc import Sequence

from uqjax.cli import flags as flag_tools
from uqjax.cli.job_flags import add_job_flags, announced, job_settings
from uqjax.cli.shared_flags import add_sampling_flags, add_view_flags
from uqjax.core.sampling import TRAINING_OPTIONS
from uqjax.errors import InputError
from uqjax.evaluation.scoring import Results
from uqjax.inference.tune import CRITERIA, OPTIONS, tune_sampling, tune_training
from uqjax.inference.validation_rows import ValidationRows
from uqjax.runs.config import is_run
from uqjax.runs.directory import fresh_workdir, load
from uqjax.storage.files import to_json
from uqjax.storage.formatting import FIGURE_NAMES, figure, table

log = logging.getLogger(__name__)


def make_parser(argv: Sequence[str] = ()) -> flag_tools.Parser:
    parser = flag_tools.Parser("tune", __doc__)
    add = parser.add_argument
    add("--workdir", type=flag_tools.path, metavar="DIR", help="by default a new one under runs/")
    add(
        "--search", metavar="NAME", help="the method's option; by default its first that is a float"
    )
    add("--rates", type=float, nargs="+", metavar="X", help="try these values, and no others")
    text = "by default scaled_nll, after calibration, or nll with --rates; error also means RMSE"
    add("--criterion", choices=CRITERIA, help=text)
    text = "false fits no temperature for a candidate's samples before they are averaged"
    add("--scale_samples", help=text, **flag_tools.parsing(bool))
    add_sampling_flags(parser)
    add_view_flags(parser)
    add_job_flags(parser, argv)
    return parser


def run(argv: Sequence[str]) -> None:
    flags = make_parser(argv).parse(argv)
    workdir, given = flags.get("workdir"), job_settings(flags)
    options = {name: flags[name] for name in OPTIONS if name in flags}
    if on_run := bool(workdir and is_run(workdir)):
        if extra := (given.keys() | flags.keys() & {"search"}) - {"dataset"}:
            raise InputError(
                f"{workdir} is a run, so only its sampling rate is searched: leave out "
                f"{min(extra)}. To search an option of training, choose a new workdir."
            )
        rows = ValidationRows(load(flags["workdir"]), moved_to=given.get("dataset"))
        results = tune_sampling(rows, options) | {"workdir": str(workdir)}
    else:
        results = tune_training(given, workdir, options, fresh_workdir, announced)
    searched = next(iter(results))
    print(to_json(results) if "json" in flags else _as_text(searched, results))
    words = [f"--workdir={shlex.quote(results['workdir'])}"]
    words += [f"--sampling_rate={results[searched]}"] * on_run
    shared = (*TRAINING_OPTIONS, "scale_samples")
    words += [f"--{name}={str(flags[name]).lower()}" for name in shared if name in flags]
    log.info(
        "\nTo calibrate the best, and score it on the test split:\n  uqjax evaluate %s --calibrate",
        " ".join(words),
    )


def _as_text(searched: str, results: Results) -> str:
    first, labels = results["trials"][0], FIGURE_NAMES | {"scaled_nll": "scaled NLL"}
    criterion = results["criterion"] if results["criterion"] in first else "rmse"
    names = [n for n in ("error", "rmse", "nll", "scaled_nll", "brier", "ece") if n in first]
    rows = [[searched, *(labels[name] for name in names), ""]]
    for trial in results["trials"]:
        mark = f"best by {labels[criterion]}" if trial[searched] == results[searched] else ""
        rows.append([f"{trial[searched]:g}", *(figure(n, trial[n]) for n in names), mark])
    return f"\n{first['num_examples']:,} validation examples\n\n{table(rows)}"
