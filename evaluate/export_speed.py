"""Times the exports of finished runs beside `uqjax.sample`, and prints a Markdown table.

    python -m evaluate.export_speed RUN [RUN ...] --output=export_speed.json

All three draw the same samples. The exports also average them, which `sample` does not.
"""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import uqjax
from evaluate import hardware
from uqjax.core.provenance import key_of
from uqjax.exporting import onnx_file, stablehlo_file
from uqjax.storage.files import write_json

BATCH_SIZES = (1, 37)
_FORMATS = {"onnx": onnx_file, "stablehlo": stablehlo_file}
_COLUMNS = {"sample": "`uqjax.sample`", "onnx": "onnxruntime", "stablehlo": "`.stablehlo`"}


def measure(workdir: str, num_samples: int, turns: int) -> Iterator[dict[str, Any]]:
    """Yields a row for each batch size. A model without noise has one sample for each member."""
    ensemble, runners, files = uqjax.load(workdir), {}, {}
    count = num_samples if ensemble.noise.is_random else None
    with tempfile.TemporaryDirectory() as folder:
        for name, writer in _FORMATS.items():
            path = Path(folder, f"model.{name}")
            written = uqjax.export(ensemble, path, num_samples=count)
            runners[name] = writer.load(path.read_bytes())
            files[name] = {"bytes": written["bytes"], "difference": written["difference"]}
    about = {name: written["metadata"][name] for name in ("method", "model", "sampling")}
    sampling = about["sampling"]
    runners["sample"] = functools.partial(
        uqjax.sample,
        jax.device_put(ensemble),
        key=key_of(sampling["seed"]),
        num_samples=sampling["num_samples"],
        views=sampling["views"],
    )
    for size in BATCH_SIZES:
        x = ensemble.scaling.made_up(size)
        seconds = {name: _median_seconds(run, x, turns) for name, run in runners.items()}
        yield about | {"shape": list(x.shape), "files": files, "seconds": seconds}


def _median_seconds(run: Callable[[np.ndarray], Any], x: np.ndarray, turns: int) -> float:
    # The runners do not take turns, because onnxruntime's threads spin for a while after a call.
    # The first call compiles, and is left out.
    time.sleep(0.2)
    seconds = []
    for _ in range(turns + 1):
        began = time.perf_counter()
        jax.device_get(run(x))
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds[1:]))


def table(rows: Sequence[dict[str, Any]]) -> str:
    lines = [["Model", "Samples", "ONNX file", "Batch", *_COLUMNS.values()], ["---"] * 7]
    for row in rows:
        lines.append(
            [
                f"`{row['method']}` on `{row['model']}`",
                str(row["sampling"]["num_samples"]),
                f"{row['files']['onnx']['bytes'] / 1e6:.1f} MB",
                str(row["shape"][0]),
                *(f"{row['seconds'][name] * 1000:,.1f} ms" for name in _COLUMNS),
            ]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdirs", nargs="+", metavar="RUN")
    parser.add_argument("--num_samples", type=int, default=20, help="of a model with noise")
    parser.add_argument("--turns", type=int, default=9, help="the timed calls of each runner")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    flags = parser.parse_args(argv)
    rows = [row for run in flags.workdirs for row in measure(run, flags.num_samples, flags.turns)]
    if flags.output:
        write_json(flags.output, {"hardware": hardware.describe("onnxruntime"), "rows": rows})
    print(table(rows))


if __name__ == "__main__":
    main()
