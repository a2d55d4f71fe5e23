"""Writes one CSV row for each input: the prediction, and how far to trust it.

Any decisions that `uqjax evaluate` stored with the run are applied.
"""

import logging
from collections.abc import Sequence
from typing import Any

from uqjax.cli import flags as flag_tools
from uqjax.cli.evaluate import add_sampling_flags
from uqjax.core.provenance import key_of
from uqjax.data.reading import Reading
from uqjax.errors import InputError
from uqjax.evaluation.predict import predict_in_pieces
from uqjax.runs.directory import load
from uqjax.runs.results import DECISIONS, stored_fit
from uqjax.storage.files import check_output, to_json, write_csv

log = logging.getLogger(__name__)

_HEADERS = (b"name,class,confidence,total,", b"name,mean,std,aleatoric_std", b"name,mean_0,std_0,")


def run(argv: Sequence[str]) -> None:
    parser = flag_tools.Parser("predict", __doc__)
    add = parser.add_argument
    add("--workdir", type=flag_tools.path, metavar="DIR", required=True, help="the run")
    text = "an image, a folder of them, an .npy, .npz or CSV file, or a data set's name"
    add("--inputs", metavar="DATA", required=True, help=text)
    add("--output", type=flag_tools.path, metavar="FILE", required=True, help="a .csv file")
    add("--split", metavar="NAME", help="of a data set; by default test, or all of a folder")
    flag_tools.add_fields(parser, Reading, only=("data_dir",))
    add_sampling_flags(parser, of_run=True)
    flags = parser.parse(argv)
    workdir, output, as_json = flags.pop("workdir"), flags.pop("output"), flags.pop("json", False)
    if output.suffix.lower() != ".csv":
        raise InputError(f"Predictions are written as CSV, so name the file {output.stem}.csv.")
    check_output(output, *_HEADERS)

    provenance = (ensemble := load(workdir)).spec.provenance
    decisions, sampling = stored_fit(workdir / DECISIONS, flags)
    options: dict[str, Any] = {"seed": provenance.seed, "data_dir": provenance.reading.data_dir}
    options |= sampling | flags
    key = key_of(options.pop("seed"))
    count = write_csv(output, predict_in_pieces(ensemble, key=key, decisions=decisions, **options))
    if as_json:
        print(to_json({"output": str(output), "num_examples": count, "decisions": list(decisions)}))
    applied = f", with the run's {', '.join(decisions)}" if decisions else ""
    log.info("Wrote %s rows to %s%s.", f"{count:,}", output, applied)
