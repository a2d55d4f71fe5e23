"""Scores predictions from any framework.

An .npz file holds logits or probs, [N, C] or [S, N, C], with labels; or mean and variance with
targets. A CSV file has a label column and one column for each class.
"""

from collections.abc import Sequence

from uqjax.cli import flags as flag_tools
from uqjax.evaluation.csv_predictions import ScoreFormat
from uqjax.evaluation.scoring import score
from uqjax.evaluation.text import results_as_text
from uqjax.machine.fallback import warn_of_unused_accelerator
from uqjax.storage.files import to_json
from uqjax.tasks.decisions import Goals


def make_parser() -> flag_tools.Parser:
    parser = flag_tools.Parser("score FILE", __doc__)
    add = parser.add_argument
    add("file", type=flag_tools.path, metavar="FILE", help="an .npz or CSV file")
    add("--from_logits", action="store_true", help="a table holds logits, and not probabilities")
    flag_tools.add_fields(
        parser, ScoreFormat, only=("columns", "truth", "confidence", "encoding", "decimal")
    )
    add(
        "--validation", type=flag_tools.path, metavar="FILE", help="predictions to fit decisions on"
    )
    flag_tools.add_json(parser)
    description = "Fitted on --validation, or on the file's val_ arrays."
    flag_tools.add_fields(parser.add_argument_group("decisions", description), Goals)
    return parser


def run(argv: Sequence[str]) -> None:
    flags = make_parser().parse(argv)
    warn_of_unused_accelerator()
    file, as_json = flags.pop("file"), flags.pop("json", False)
    results = {"dataset": str(file)} | score(file, **flags)
    print(to_json(results) if as_json else results_as_text(results), flush=True)
