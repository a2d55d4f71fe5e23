"""The wall time of whole commands, beside the same commands of the last release.

Each runs as a new process, in turns with the release's. Both sides have Python's bytecode, as they
would after `pip install`, and neither sees the user's caches.
"""

import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from uqjax import InputError
from uqjax.data.builtin import digits
from uqjax.storage.formatting import table

RELEASE = "4711060"
_ROOT = Path(__file__).resolve().parents[2]
_TRAIN = "train.main", "--method=mcsd"
_PREDICT = "uqjax", "predict", "--inputs=../images.npy", "--output=predictions.csv"
_NUM_IMAGES = 100


def measure(training_turns: int = 2, predicting_turns: int = 3) -> dict[str, Any]:
    """Returns each command's median seconds in this tree and in the release, and their ratio."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        np.save(scratch / "images.npy", digits()["x_test"][:_NUM_IMAGES])
        trees = {"ours": _ROOT, "release": _extract_release(scratch / "source")}

        def seconds(side: str, cache: int, *command: str) -> float:
            return _time(command, trees[side], scratch / side, scratch / f"{side}-cache-{cache}")

        for side in trees:  # This writes the bytecode, and compiles no program.
            seconds(side, 0, "sklearn.datasets._base")
            seconds(side, 0, *_TRAIN, "--help")
        cold = [
            {side: seconds(side, turn, *_TRAIN, f"--workdir=run-{turn}") for side in trees}
            for turn in range(training_turns)
        ]
        warm = seconds("ours", 0, *_TRAIN, "--workdir=warm")
        _, *repeated = (
            {side: seconds(side, 0, *_PREDICT, "--workdir=run-0") for side in trees}
            for _ in range(1 + predicting_turns)
        )
    first_run = _compared(cold) | {"warm_seconds": warm}
    return {"release": RELEASE, "first_run": first_run, "second_predict": _compared(repeated)}


def as_text(found: dict[str, Any]) -> str:
    first, second = found["first_run"], found["second_predict"]
    lines = {
        "the README's first run": (first["seconds"], first["release_seconds"]),
        "the same, with a warm cache": (first["warm_seconds"], first["release_seconds"]),
        f"a second predict on {_NUM_IMAGES} images": (second["seconds"], second["release_seconds"]),
    }
    rows = [[name, f"{a:.1f}", f"{b:.1f}", f"{a / b:.2f}"] for name, (a, b) in lines.items()]
    return f"Whole commands\n{table([['', 's', 's at ' + found['release'], 'ratio'], *rows])}"


def _extract_release(folder: Path) -> Path:
    command = ["git", "-C", str(_ROOT), "archive", RELEASE, "uqjax", "train"]
    try:
        archive = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(
            f"The commands are timed against commit {RELEASE}, which git cannot find in {_ROOT}. "
            "Use a clone with its whole history; `git fetch --unshallow` completes a shallow one."
        ) from error
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def _time(command: tuple[str, ...], tree: Path, folder: Path, cache: Path) -> float:
    """Times `python -m COMMAND` in `folder`, with the source in `tree`."""
    unwanted = "JAX_COMPILATION_", "JAX_ENABLE_COMPILATION_", "JAX_PERSISTENT_", "PYTHONDONTWRITE"
    environment = {name: v for name, v in os.environ.items() if not name.startswith(unwanted)} | {
        "PYTHONPATH": str(tree),
        "PYTHONPYCACHEPREFIX": str(folder.parent / "bytecode"),
        "UQJAX_CACHE_DIR": str(cache),
    }
    folder.mkdir(exist_ok=True)
    argv, began = [sys.executable, "-m", *command], time.perf_counter()
    done = subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed in {tree}:\n{done.stderr[-2000:]}")
    return time.perf_counter() - began


def _compared(turns: list[dict[str, float]]) -> dict[str, Any]:
    ours, theirs = (statistics.median(turn[side] for turn in turns) for side in ("ours", "release"))
    return {"seconds": ours, "release_seconds": theirs, "ratio": ours / theirs, "turns": turns}


if __name__ == "__main__":
    try:
        print(as_text(measure()))
    except InputError as error:
        sys.exit(f"error: {error}")
