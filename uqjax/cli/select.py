"""Picks the inputs to label next: uncertain, unlike each other, and not labelled yet."""

import logging
from collections.abc import Sequence
from pathlib import Path

from uqjax.cli import flags as flag_tools
from uqjax.data.options import DataOptions
from uqjax.labelling.selection import HEADER, select
from uqjax.runs.directory import load
from uqjax.runs.results import files_of
from uqjax.storage.files import to_json, write_csv
from uqjax.storage.outputs import check_csv
from uqjax.storage.text import TextFormat

log = logging.getLogger(__name__)


def make_parser() -> flag_tools.Parser:
    parser = flag_tools.Parser("select", __doc__)
    add = parser.add_argument
    flag_tools.add_run(parser)
    add("--inputs", metavar="POOL", required=True, help="in any form that predict takes")
    add("--count", type=int, metavar="N", required=True, help="how many to pick, up to 5,000")
    add("--output", type=flag_tools.path, metavar="FILE", help="by default selected.csv")
    add("--split", metavar="NAME", help="of a data set; by default test, or all of a folder")
    add("--batch_size", type=int, metavar="N", help="how many inputs are predicted at a time")
    flag_tools.add_fields(parser, DataOptions, only=("data_dir", "text"))
    flag_tools.add_fields(parser, TextFormat)
    flag_tools.add_overwrite(parser)
    flag_tools.add_json(parser)
    return parser


def run(argv: Sequence[str]) -> None:
    flags = make_parser().parse(argv)
    model, output = load(flags.pop("workdir")), flags.pop("output", Path("selected.csv"))
    inputs = [flags["inputs"], *files_of(model.spec)]
    check_csv(output, HEADER, inputs, flags.pop("overwrite", False))
    as_json = flags.pop("json", False)
    count = write_csv(output, [picks := select(model, **flags)])
    if as_json:
        print(to_json({"output": str(output)} | {name: x.tolist() for name, x in picks.items()}))
    log.info("Wrote the names of %s inputs to label to %s.", f"{count:,}", output)
