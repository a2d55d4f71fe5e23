"""Compiles a job for a TPU that you need not have, and prints the memory that it takes.

It takes the flags of `train`, runs nothing, and needs pip install 'jax[tpu]'.
"""

import logging
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.stages import Compiled

from uqjax.cli import flags as flag_tools
from uqjax.cli.job_flags import add_job_flags, job_settings
from uqjax.cli.shared_flags import add_sampling_flags
from uqjax.machine import devices
from uqjax.machine.tpu import describe_tpu
from uqjax.runs.ahead_of_time import programs
from uqjax.runs.fit import prepare
from uqjax.storage.files import to_json
from uqjax.storage.formatting import table

log = logging.getLogger(__name__)


def make_parser(argv: Sequence[str] = ()) -> flag_tools.Parser:
    parser = flag_tools.Parser("compile", __doc__)
    text = "a generation and a grid of chips, such as v5e:2x2, v5e:4x4 or v4:2x2x1"
    parser.add_argument("--tpu", metavar="TOPOLOGY", required=True, help=text)
    add_job_flags(parser, argv)
    add_sampling_flags(parser)
    return parser


def run(argv: Sequence[str]) -> None:
    flags = make_parser(argv).parse(argv)
    chips, memory = describe_tpu(flags["tpu"])
    with devices.standing_in(chips, memory):
        found = programs(prepare(job_settings(flags)), flags.get("num_samples"))
        figures = {name: _figures(name, build, memory) for name, build in found.items()}
    if "json" in flags:
        totals = {"tpu": flags["tpu"], "num_devices": len(chips), "memory_bytes": memory}
        print(to_json(totals | {"programs": figures}))
        return
    rows = []
    for name, each in figures.items():
        peak = f"{each['peak_bytes'] / 2**30:.2f}" if each["peak_bytes"] else "more"
        rows.append([name, peak, "yes" if each["fits"] else "no", str(each["convolutions"] or "")])
    print(f"\n{len(chips)} devices of {flags['tpu']}, with {memory // 2**30} GiB each\n")
    print(table([["", "peak GiB on each", "fits", "convolutions"], *rows]))


def _figures(name: str, build: Callable[[], Compiled], memory: int) -> dict[str, Any]:
    log.info("Compiling for %s", name)
    try:
        program = build()
    except jax.errors.JaxRuntimeError as error:
        if not devices.is_out_of_memory(error):
            raise
        return {"peak_bytes": None, "fits": False, "convolutions": None}
    peak = program.memory_analysis().peak_memory_in_bytes  # type: ignore[union-attr]
    # On a TPU a dense layer is a convolution too, but without a window.
    count = len(re.findall(r" convolution\(.*window=\{size=\d+x\d+", program.as_text() or ""))
    return {"peak_bytes": peak, "fits": peak <= memory, "convolutions": count}
