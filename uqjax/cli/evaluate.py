"""Scores a finished run on every test example, and fits any further decisions."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, get_args

from uqjax.cli import flags as flag_tools
from uqjax.cli.cluster import add_cluster_flags, in_cluster
from uqjax.core.provenance import key_of
from uqjax.data.options import DataOptions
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
from uqjax.storage.text import TextFormat
from uqjax.tasks.decisions import Goals


def add_scoring_flags(group: Any, *, of_run: bool = False) -> None:
    text = "unfamiliar inputs to detect, in any form that --dataset takes; may be repeated"
    group.add_argument("--ood", action="append", metavar="DATA", help=text)
    text = "such as test[:2000]; one for all OOD sets, or one for each"
    group.add_argument("--ood_split", action="append", metavar="NAME", help=text)
    add_sampling_flags(group, of_run=of_run)
    add_view_flags(group)


def add_view_flags(group: Any) -> None:
    text = "average over the image, its mirror image and small shifts; by default 2 if that helps"
    group.add_argument("--views", type=int, metavar="N", help=text)
    group.add_argument("--mirror", help="the same as --views=2", **flag_tools.parsing(bool))


def add_corruptions_flag(group: Any) -> None:
    text = "also score the test images under five corruptions, each at five severities"
    group.add_argument("--corruptions", help=text, **flag_tools.parsing(bool))


def add_all_figures_flag(group: Any) -> None:
    group.add_argument("--all_figures", action="store_true", help="print the full report")


def add_sampling_flags(group: Any, *, of_run: bool = False) -> None:
    """Adds the flags of sampling. Those of `of_run` would mean something else in training."""
    add = group.add_argument
    text = "a multiple of M; by default the run's, or M without noise and about 50 with"
    add("--num_samples", type=int, metavar="N", help=text)
    if of_run:
        add("--sampling_rate", type=float, metavar="X", help="a drop rate in place of the run's")
        add("--batch_size", type=int, metavar="N", help="examples at once; changes no result")
        add("--seed", type=flag_tools.seed, metavar="N", help="of the noise; by default the run's")
    add("--json", action="store_true", help="print the results as one JSON object")


def add_calibrate_flag(group: Any) -> None:
    text = "false leaves out the run's temperatures and all its other decisions"
    group.add_argument("--calibrate", help=text, **flag_tools.parsing(bool))


def with_key(flags: dict[str, Any]) -> dict[str, Any]:
    """Replaces the flag `seed` by the keyword `key`."""
    key = {"key": key_of(flags["seed"])} if "seed" in flags else {}
    return {name: value for name, value in flags.items() if name != "seed"} | key


def add_test_data_flags(parser: flag_tools.Parser) -> None:
    parser.add_argument("--dataset", metavar="DATA", help="the test data; by default the run's own")
    flag_tools.add_fields(parser, DataOptions, only=("data_dir", "target", "text", "test_split"))
    flag_tools.add_fields(parser, TextFormat)


def run(argv: Sequence[str]) -> None:
    parser = flag_tools.Parser("evaluate", __doc__)
    add = parser.add_argument
    add("--workdir", type=flag_tools.path, metavar="DIR", required=True, help="the run")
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
    flags = parser.parse(argv)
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
