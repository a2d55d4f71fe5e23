"""Scores a finished run on every test example, and fits any further decisions."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, get_args

from uqjax.cli import flags as flag_tools
from uqjax.cli.cluster import add_cluster_flags, in_cluster
from uqjax.cli.shared_flags import (
    add_all_figures_flag,
    add_corruptions_flag,
    add_scoring_flags,
    add_test_data_flags,
    with_key,
)
from uqjax.errors import InputError
from uqjax.evaluation.predictions import holds_saved_samples, write_predictions
from uqjax.evaluation.text import results_as_text, summary_as_text
from uqjax.inference.evaluate import evaluate_model
from uqjax.machine import hosts
from uqjax.methods import MCSD
from uqjax.options import from_settings
from uqjax.runs.calibration_files import write_decisions
from uqjax.runs.directory import load
from uqjax.runs.results import files_of
from uqjax.sampling.samplers import SamplerName
from uqjax.settings import Training
from uqjax.storage.files import to_json
from uqjax.storage.outputs import check_output
from uqjax.tasks.decisions import Goals


def make_parser() -> flag_tools.Parser:
    parser = flag_tools.Parser("evaluate", __doc__)
    add = parser.add_argument
    flag_tools.add_run(parser)
    add_test_data_flags(parser)
    add_scoring_flags(parser, of_run=True)
    add_corruptions_flag(parser)
    add_all_figures_flag(parser)
    flag_tools.add_fields(parser, MCSD, only=("stratified",))
    add("--sampler", choices=get_args(SamplerName), help="by default what suits the device")
    add("--num_keys", type=int, metavar="N", help="sample N times, to show the spread over keys")
    add("--save_samples", type=flag_tools.path, metavar="FILE", help="an .npz for `uqjax score`")
    flag_tools.add_overwrite(parser)
    description = "Fitted on the run's validation rows, and added to those that the run has."
    flag_tools.add_fields(group := parser.add_argument_group("decisions", description), Goals)
    flag_tools.add_fields(group, Training, only=("folds",))
    add_cluster_flags(parser)
    return parser


def run(argv: Sequence[str]) -> None:
    flags = make_parser().parse(argv)
    with in_cluster(flags):
        _evaluate(flags)


def _evaluate(flags: dict[str, Any]) -> None:
    workdir, as_json = flags.pop("workdir"), flags.pop("json", False)
    ensemble, overwrite = load(workdir), flags.pop("overwrite", False)
    is_full = flags.pop("all_figures", False) or "num_keys" in flags
    if samples_file := flags.pop("save_samples", None):
        inputs = [*files_of(ensemble.spec), *flags.values()]
        check_output(samples_file, holds_saved_samples, inputs, overwrite)
        if samples_file.suffix != ".npz":
            raise InputError(
                f"Samples are saved as .npz, so name the file {samples_file.stem}.npz."
            )
    model, predictions, results = evaluate_model(
        ensemble, flags.get("dataset"), with_key(flags), samples_validation=bool(samples_file)
    )
    results["workdir"] = str(workdir)
    is_asked = from_settings(Goals, flags) or ("scale_samples" in flags and "decisions" in results)
    if is_asked and hosts.is_leader():
        write_decisions(workdir, model, results.get("decisions", {}))
    as_text = results_as_text if is_full else summary_as_text
    print(
        to_json(results) if as_json else as_text(results, ensemble.noise.name_when_off), flush=True
    )
    if samples_file and predictions and hosts.is_leader():
        write_predictions(samples_file, dataclasses.replace(predictions, calibrated=None))
    elif samples_file and not predictions:
        warnings.warn("Samples are saved for one split, like --test_split=fog_3.", stacklevel=1)
