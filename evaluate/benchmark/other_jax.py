"""A race's first entrant against itself in another Python, which has another version of JAX.

As a program, this file is that other side. It runs each turn that it is told, and prints it.
"""

import dataclasses
import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np

from evaluate.benchmark.race import Race, Runner
from evaluate.benchmark.races import ON_CPU

RACES = ("train", "sample_resnet20")


def race(name: str, python: Path) -> Race:
    usual = ON_CPU[name]()
    asking = [str(python), "-c", "import jax; print(jax.__version__)"]
    version = subprocess.check_output(asking, text=True).strip()
    entrants: dict[str, Callable[[], Runner]] = {
        f"jax {jax.__version__}": next(iter(usual.entrants.values())),
        f"other jax, {version}": partial(_remote, name, python),
    }
    return dataclasses.replace(usual, entrants=entrants)


def _remote(name: str, python: Path) -> Runner:
    command, pipe = [str(python), "-m", __name__, name], subprocess.PIPE
    other = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def run(turn: int) -> np.ndarray:
        assert other.stdout is not None
        print(turn, file=other.stdin, flush=True)
        return np.array(json.loads(other.stdout.readline()))

    def end() -> None:  # The race asks for the peak memory when it is over.
        other.communicate()

    return Runner(run, end)


if __name__ == "__main__":
    runner = next(iter(ON_CPU[sys.argv[1]]().entrants.values()))()
    for line in sys.stdin:
        print(json.dumps(np.asarray(runner.run(int(line))).tolist()), flush=True)
