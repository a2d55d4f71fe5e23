"""Sets runs and files of predictions side by side. Runs that differ only in their seed share a row.

It reads the results stored at the end of training. With --dataset, --test_split, --ood,
--corruptions, --num_samples or --views it evaluates every run again, and stores nothing in them.
"""

import logging
import sys
from collections.abc import Sequence

from uqjax.cli import flags as flag_tools
from uqjax.cli.shared_flags import add_corruptions_flag, add_scoring_flags, add_test_data_flags
from uqjax.comparison import tables
from uqjax.comparison.compare import run_comparison
from uqjax.evaluation.csv_predictions import ScoreFormat
from uqjax.machine.fallback import warn_of_unused_accelerator
from uqjax.storage.files import to_json

log = logging.getLogger(__name__)


def make_parser() -> flag_tools.Parser:
    parser = flag_tools.Parser("compare PATH [PATH ...]", __doc__)
    add = parser.add_argument
    text = "finished runs, or .npz or CSV files as for `uqjax score`"
    add("models", type=flag_tools.path, nargs="+", metavar="PATH", help=text)
    text = "also write an .html page, a .csv or .tex table, or a .png or .pdf plot; may be repeated"
    add("--output", type=flag_tools.path, action="append", metavar="FILE", help=text)
    flag_tools.add_overwrite(parser)
    add("--from_logits", action="store_true", help="a table holds logits, and not probabilities")
    flag_tools.add_fields(parser, ScoreFormat, only=("columns", "truth"))
    add_test_data_flags(parser)
    add_scoring_flags(parser)
    text = "what ranks the OOD inputs, such as knn or mutual_information; by default entropy"
    add("--ood_score", metavar="NAME", help=text)
    add_corruptions_flag(parser)
    return parser


def run(argv: Sequence[str]) -> None:
    flags = make_parser().parse(argv)
    warn_of_unused_accelerator()
    as_json = flags.pop("json", False)
    found = run_comparison(**flags)
    shows_bold = sys.stdout.isatty()
    print(
        to_json({"rows": found.rows}) if as_json else tables.as_text(found, shows_bold=shows_bold)
    )
    for path in flags.get("output", ()):
        log.info("Wrote %s", path)
