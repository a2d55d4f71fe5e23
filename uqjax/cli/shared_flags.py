"""The flags that several commands have, for sampling a run and scoring it."""

from typing import Any

from uqjax.cli import flags as flag_tools
from uqjax.core.provenance import key_of
from uqjax.data.options import DataOptions
from uqjax.storage.text import TextFormat


def add_scoring_flags(group: flag_tools.Group, *, of_run: bool = False) -> None:
    text = "unfamiliar inputs to detect, in any form that --dataset takes; may be repeated"
    group.add_argument("--ood", action="append", metavar="DATA", help=text)
    text = "such as test[:2000]; one for all OOD sets, or one for each"
    group.add_argument("--ood_split", action="append", metavar="NAME", help=text)
    add_sampling_flags(group, of_run=of_run)
    add_view_flags(group)


def add_view_flags(group: flag_tools.Group) -> None:
    text = "average over the image, its mirror image and small shifts; by default 2 if that helps"
    group.add_argument("--views", type=int, metavar="N", help=text)
    group.add_argument("--mirror", help="the same as --views=2", **flag_tools.parsing(bool))


def add_corruptions_flag(group: flag_tools.Group) -> None:
    text = "also score the test images under five corruptions, each at five severities"
    group.add_argument("--corruptions", help=text, **flag_tools.parsing(bool))


def add_all_figures_flag(group: flag_tools.Group) -> None:
    group.add_argument("--all_figures", action="store_true", help="print the full report")


def add_sampling_flags(group: flag_tools.Group, *, of_run: bool = False) -> None:
    """Adds the flags of sampling, and with `of_run` those that mean something else in training."""
    add = group.add_argument
    text = "a multiple of M; by default the run's, or M without noise and about 50 with"
    add("--num_samples", type=int, metavar="N", help=text)
    if of_run:
        add("--sampling_rate", type=float, metavar="X", help="a drop rate in place of the run's")
        add("--batch_size", type=int, metavar="N", help="examples at once; changes no result")
        add("--seed", type=flag_tools.seed, metavar="N", help="of the noise; by default the run's")
    flag_tools.add_json(group)


def add_calibrate_flag(group: flag_tools.Group) -> None:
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
