"""Writes one CSV row for each input: the prediction, and how far to trust it.

The run's temperatures and other decisions are applied.
"""

import logging
from collections.abc import Sequence

from uqjax.cli import flags as flag_tools
from uqjax.cli.evaluate import add_calibrate_flag, add_sampling_flags, add_view_flags, with_key
from uqjax.data.reading import Reading
from uqjax.errors import InputError
from uqjax.inference.predict import HEADER, predict_in_pieces
from uqjax.runs.directory import load
from uqjax.runs.results import files_of
from uqjax.storage.files import to_json, write_csv
from uqjax.storage.outputs import begins_like, check_output
from uqjax.storage.text import TextFormat

log = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> None:
    parser = flag_tools.Parser("predict", __doc__)
    add = parser.add_argument
    add("--workdir", type=flag_tools.path, metavar="DIR", required=True, help="the run")
    text = "an image, a folder of them, an .npy, .npz or CSV file, or a data set's name"
    add("--inputs", metavar="DATA", required=True, help=text)
    add("--output", type=flag_tools.path, metavar="FILE", required=True, help="a .csv file")
    add("--split", metavar="NAME", help="of a data set; by default test, or all of a folder")
    flag_tools.add_fields(parser, Reading, only=("data_dir",))
    flag_tools.add_fields(parser, TextFormat)
    flag_tools.add_overwrite(parser)
    add_sampling_flags(parser, of_run=True)
    add_view_flags(parser)
    add_calibrate_flag(parser)
    text = "whether each class gets a column p_CLASS; by default true for up to 100 classes"
    add("--probabilities", help=text, **flag_tools.parsing(bool))
    text = "false leaves out the columns max_logit, knn and mahalanobis"
    add("--feature_scores", help=text, **flag_tools.parsing(bool))
    flags = parser.parse(argv)
    workdir, output, as_json = flags.pop("workdir"), flags.pop("output"), flags.pop("json", False)
    ensemble, overwrite = load(workdir), flags.pop("overwrite", False)
    check_output(
        output, begins_like(HEADER), [flags["inputs"], *files_of(ensemble.spec)], overwrite
    )
    if output.suffix.lower() != ".csv":
        raise InputError(f"Predictions are written as CSV, so name the file {output.stem}.csv.")
    model, pieces = predict_in_pieces(ensemble, flags["inputs"], with_key(flags))
    count, decisions = write_csv(output, pieces), model.calibration.decisions.named
    if as_json:
        print(to_json({"output": str(output), "num_examples": count, "decisions": list(decisions)}))
    applied = f", with the run's {', '.join(decisions)}" if decisions else ""
    log.info("Wrote %s rows to %s%s.", f"{count:,}", output, applied)
