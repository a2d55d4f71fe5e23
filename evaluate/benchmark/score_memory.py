"""The peak memory of `uqjax score` on a file of logits of the size of ImageNet's validation set.

Each pass over its 50,000 images takes 0.2 GB of the temporary folder.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from uqjax.storage.formatting import table

ROWS, CLASSES, PASSES = 50_000, 1000, 20
# A process inherits the peak of the one that starts it, so a small one stands between.
_REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak * (1 if sys.platform == "darwin" else 1024))
"""


def measure(passes: int = PASSES, rows: int = ROWS) -> dict[str, Any]:
    """Returns the size of the file, and the command's peak resident memory, time and error."""
    with tempfile.TemporaryDirectory() as folder:
        write_logits(path := Path(folder, "logits.npz"), shape := (passes, rows, CLASSES))
        command = [sys.executable, "-m", "uqjax", "score", str(path), "--json"]
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-c", _REPORT_PEAK, *command], text=True)
        results, peak = output.rsplit(maxsplit=1)
        return {
            "shape": list(shape),
            "file_bytes": path.stat().st_size,
            "peak_bytes": int(peak),
            "seconds": time.perf_counter() - start,
            "error": json.loads(results)["error"],
        }


def write_logits(path: Path, shape: tuple[int, int, int]) -> None:
    """Writes what `numpy.savez` would, one pass at a time."""
    passes, rows, classes = shape
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=rows)
    shared = 2 * random.standard_normal((rows, classes), np.float32)
    shared[np.arange(rows), labels] += math.log(classes) + 1
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("labels.npy", "w") as file:
            np.save(file, labels)
        with archive.open("logits.npy", "w", force_zip64=True) as file:
            header = {"descr": shared.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(passes):
                file.write((shared + random.random(shared.shape, np.float32)).tobytes())


def as_text(found: dict[str, Any]) -> str:
    size, peak = found["file_bytes"], found["peak_bytes"]
    rows = [
        ["file, GB", "peak memory, GB", "over the file", "seconds"],
        [
            f"{size / 1e9:.1f}",
            f"{peak / 1e9:.2f}",
            f"{peak / size:.2f}x",
            f"{found['seconds']:.0f}",
        ],
    ]
    return f"uqjax score on float32 logits {found['shape']}\n{table(rows)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--passes", type=int, default=PASSES, help=f"by default {PASSES}")
    print(as_text(measure(parser.parse_args().passes)))
