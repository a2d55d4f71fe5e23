"""Scores a finished run on every test example."""

import warnings
from collections.abc import Sequence
from typing import Any, get_args

from uqjax.cli import flags as flag_tools
from uqjax.cli.cluster import add_cluster_flags, in_cluster
from uqjax.cli.results import show_results
from uqjax.data.reading import Reading
from uqjax.evaluation.decisions import Decisions
from uqjax.evaluation.predictions import check_predictions_output, write_predictions
from uqjax.machine import hosts
from uqjax.methods import MCSD
from uqjax.runs.config import read_config
from uqjax.runs.results import evaluate_run
from uqjax.sampling.samplers import SamplerName


def add_scoring_flags(group: Any, *, of_run: bool = False) -> None:
    text = "unfamiliar inputs to detect, in any form that --dataset takes"
    group.add_argument("--ood", metavar="DATA", help=text)
    group.add_argument("--ood_split", metavar="NAME", help="such as test[:2000]")
    add_sampling_flags(group, of_run=of_run)


def add_sampling_flags(group: Any, *, of_run: bool = False) -> None:
    """`of_run` adds the flags that would mean something else while training."""
    add = group.add_argument
    text = "a multiple of M; by default M without noise, and about 50 with"
    add("--num_samples", type=int, metavar="N", help=text)
    if of_run:
        add("--sampling_rate", type=float, metavar="X", help="a drop rate in place of the run's")
        add("--batch_size", type=int, metavar="N", help="examples at once; changes no result")
        add("--seed", type=flag_tools.seed, metavar="N", help="of the noise; by default the run's")
    add("--json", action="store_true", help="print the results as one JSON object")


def add_test_data_flags(parser: flag_tools.Parser) -> None:
    parser.add_argument("--dataset", metavar="DATA", help="the test data; by default the run's own")
    flag_tools.add_fields(parser, Reading, only=("data_dir", "target", "test_split"))


def run(argv: Sequence[str]) -> None:
    parser = flag_tools.Parser("evaluate", __doc__)
    add = parser.add_argument
    add("--workdir", type=flag_tools.path, metavar="DIR", required=True, help="the run")
    add_test_data_flags(parser)
    add_scoring_flags(parser, of_run=True)
    flag_tools.add_fields(parser, MCSD, only=("stratified",))
    add("--sampler", choices=get_args(SamplerName), help="by default what suits the device")
    add("--num_keys", type=int, metavar="N", help="sample N times, to show the spread over keys")
    add("--save_samples", type=flag_tools.path, metavar="FILE", help="an .npz for `uqjax score`")
    description = "Fitted on the run's validation split, and stored with the run."
    flag_tools.add_fields(parser.add_argument_group("decisions", description), Decisions)
    add_cluster_flags(parser)
    flags = parser.parse(argv)
    with in_cluster(flags):
        _evaluate(flags)


def _evaluate(flags: dict[str, Any]) -> None:
    workdir, as_json = flags.pop("workdir"), flags.pop("json", False)
    if samples_file := flags.pop("save_samples", None):
        check_predictions_output(samples_file)
    predictions, results = evaluate_run(workdir, validate=bool(samples_file), **flags)
    noise = read_config(workdir).plan.method.sampling_noise()
    show_results(results, noise.name_when_off, as_json=as_json)
    if samples_file and predictions and hosts.is_leader():
        write_predictions(samples_file, predictions)
    elif samples_file and not predictions:
        warnings.warn("Samples are saved for one split, like --test_split=fog_3.", stacklevel=1)
