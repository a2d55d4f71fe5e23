"""Writes a run's model as one file that predicts without uqjax: .onnx, or .stablehlo for JAX.

The input scaling, the sampling and the run's decisions are inside it.
"""

import logging
from collections.abc import Sequence

from uqjax.cli import flags as flag_tools
from uqjax.cli.shared_flags import add_calibrate_flag, add_sampling_flags, add_view_flags, with_key
from uqjax.core.calibration import KNN
from uqjax.exporting.export import export
from uqjax.runs.directory import load
from uqjax.storage.files import to_json

log = logging.getLogger(__name__)


def make_parser() -> flag_tools.Parser:
    parser = flag_tools.Parser("export", __doc__)
    add = parser.add_argument
    flag_tools.add_run(parser)
    text = "an .onnx or .stablehlo file"
    add("--output", type=flag_tools.path, metavar="FILE", required=True, help=text)
    flag_tools.add_overwrite(parser)
    add_sampling_flags(parser)
    add("--sampling_rate", type=float, metavar="X", help="a drop rate in place of the run's")
    add("--seed", type=flag_tools.seed, metavar="N", help="of the noise; by default the run's")
    add_view_flags(parser)
    add_calibrate_flag(parser)
    return parser


def run(argv: Sequence[str]) -> None:
    flags = make_parser().parse(argv)
    workdir, output, as_json = flags.pop("workdir"), flags.pop("output"), flags.pop("json", False)
    written = export(load(workdir), output, **with_key(flags))
    if as_json:
        print(to_json({"output": str(output)} | written))
    metadata = written["metadata"]
    decisions = ", ".join(metadata["decisions"])
    log.info(
        "Wrote %s (%.1f MB), with num_samples=%s%s. It differs from predict by at most %.1g.",
        output,
        written["bytes"] / 1e6,
        metadata["sampling"]["num_samples"],
        f" and the run's {decisions}" if decisions else "",
        written["difference"],
    )
    if metadata["decisions"].get("unfamiliar", {}).get("score") == KNN:
        log.info("To flag unfamiliar inputs, it holds features of up to 10,000 training examples.")
