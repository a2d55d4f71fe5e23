"""Writes one CSV row for each input: the prediction, and how far to trust it.

The run's temperatures and other decisions are applied. For segmentation, it writes maps.
"""

import logging
from collections.abc import Sequence

from uqjax.cli import flags as flag_tools
from uqjax.cli.shared_flags import add_calibrate_flag, add_sampling_flags, add_view_flags, with_key
from uqjax.data.options import DataOptions
from uqjax.inference.map_files import check_folder, write_maps
from uqjax.inference.predict import HEADER, model_and_inputs, predict_in_pieces
from uqjax.runs.directory import load
from uqjax.runs.results import files_of
from uqjax.storage.files import to_json, write_csv
from uqjax.storage.outputs import check_csv
from uqjax.storage.text import TextFormat

log = logging.getLogger(__name__)


def make_parser() -> flag_tools.Parser:
    parser = flag_tools.Parser("predict", __doc__)
    add = parser.add_argument
    flag_tools.add_run(parser)
    text = "an image, a folder of them, a table, an .npy, .npz or .txt file, or a data set's name"
    add("--inputs", metavar="DATA", required=True, help=text)
    text = "a .csv file, or for segmentation a folder"
    add("--output", type=flag_tools.path, metavar="PATH", required=True, help=text)
    add("--split", metavar="NAME", help="of a data set; by default test, or all of a folder")
    flag_tools.add_fields(parser, DataOptions, only=("data_dir", "text"))
    flag_tools.add_fields(parser, TextFormat)
    flag_tools.add_overwrite(parser)
    add_sampling_flags(parser, of_run=True)
    add_view_flags(parser)
    add_calibrate_flag(parser)
    text = "whether each class gets a column p_CLASS; by default true for up to 100 classes"
    add("--probabilities", help=text, **flag_tools.parsing(bool))
    text = "false leaves out the columns max_logit, knn and mahalanobis"
    add("--feature_scores", help=text, **flag_tools.parsing(bool))
    return parser


def run(argv: Sequence[str]) -> None:
    flags = make_parser().parse(argv)
    workdir, output, as_json = flags.pop("workdir"), flags.pop("output"), flags.pop("json", False)
    ensemble, overwrite = load(workdir), flags.pop("overwrite", False)
    if ensemble.task.map_size:
        check_folder(output, flags["inputs"], overwrite)
        model, part = model_and_inputs(ensemble, flags["inputs"], with_key(flags))
        count, written = write_maps(output, model, part, flags.get("batch_size")), "images' maps"
    else:
        inputs = [flags["inputs"], *files_of(ensemble.spec)]
        check_csv(output, HEADER, inputs, overwrite)
        model, pieces = predict_in_pieces(ensemble, flags["inputs"], with_key(flags))
        count, written = write_csv(output, pieces), "rows"
    decisions = model.calibration.decisions.named
    if as_json:
        print(to_json({"output": str(output), "num_examples": count, "decisions": list(decisions)}))
    applied = f", with the run's {', '.join(decisions)}" if decisions else ""
    log.info("Wrote %s %s to %s%s.", f"{count:,}", written, output, applied)
