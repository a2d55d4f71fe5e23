"""Checks that several ways to do one piece of work agree, then times them in turns.

A race is one such comparison, an entrant is one of the ways, and a turn runs each entrant once.
"""

import dataclasses
import importlib.util
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

TURNS = 9
# The relative error allowed between outputs. On a GPU, float32 products are TF32 on both sides.
TOLERANCES = {"float32": 3e-3, "bfloat16": 3e-2}


class Runner(NamedTuple):
    """An entrant that is ready to run: `run(turn)` does the work and returns its host output.

    The turn picks the masks, and is 0 at first. A function as `peak_bytes` is called after timing.
    """

    run: Callable[[int], Any]
    peak_bytes: int | Callable[[], int | None] | None = None


@dataclasses.dataclass(frozen=True)
class Race:
    """A piece of work, and a function for each entrant that builds its `Runner`.

    All outputs are compared with the first entrant's, within `tolerance` or that of the dtype.
    `examples` and `flops` are those of one turn, with dropped blocks counted. `facts` are stored
    with the times.
    """

    title: str
    entrants: Mapping[str, Callable[[], Runner]]
    dtype: str
    examples: int
    flops: int = 0
    facts: Mapping[str, float] = dataclasses.field(default_factory=dict)
    tolerance: float | None = None
    turns: int = TURNS


def has_pytorch() -> bool:
    """Whether PyTorch can enter, which it does only on the one device that JAX has."""
    if importlib.util.find_spec("torch") is None or jax.device_count() > 1:
        return False
    import torch

    return jax.default_backend() == ("gpu" if torch.cuda.is_available() else "cpu")


def compiled_bytes(program: jax.stages.Compiled) -> int | None:
    """The arguments, outputs and temporaries of a JAX program."""
    memory = program.memory_analysis()
    if memory is None:
        return None
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return int(held + memory.temp_size_in_bytes)


def run_race(race: Race) -> dict[str, Any]:
    runners, outputs, setup = {}, {}, {}
    for name, build in race.entrants.items():
        began = time.perf_counter()
        runners[name] = build()
        outputs[name] = np.asarray(runners[name].run(0), np.float64)
        setup[name] = time.perf_counter() - began

    first = next(iter(runners))
    gaps = {name: relative_gap(output, outputs[first]) for name, output in outputs.items()}
    for name, gap in gaps.items():
        if not gap <= (race.tolerance or TOLERANCES[race.dtype]):
            raise SystemExit(f"{race.title}: {name} differs from {first} by {gap:.1e}.")

    times = time_in_turns({name: runner.run for name, runner in runners.items()}, race.turns)
    rows, matmul_rate = {}, _matmul_rate(race.dtype)
    for name, seconds in times.items():
        low, median, high = np.quantile(seconds, [0.25, 0.5, 0.75]).tolist()
        peak = runners[name].peak_bytes
        rows[name] = {
            "seconds": median,
            "quartiles": [low, high],
            "examples_per_second": race.examples / median,
            "compile_seconds": max(setup[name] - median, 0),
            "peak_bytes": peak() if callable(peak) else peak,
            "share_of_matmul_rate": race.flops / median / matmul_rate or None,
            "relative_gap": gaps[name],
        }
    about = {"title": race.title, "dtype": race.dtype, "turns": race.turns, "facts": race.facts}
    return about | {"matmul_flops_per_second": matmul_rate, "entrants": rows}


def time_in_turns(
    runs: Mapping[str, Callable[[int], Any]], turns: int = TURNS
) -> dict[str, np.ndarray]:
    """Seconds for each turn. Taking turns lets a busy moment slow all alike."""

    def seconds(run: Callable[[int], Any], turn: int) -> float:
        began = time.perf_counter()
        run(turn)
        return time.perf_counter() - began

    # Turn 0 is left out: CUDA graphs are recorded on a program's second call.
    table = np.array([[seconds(run, turn) for run in runs.values()] for turn in range(turns + 1)])
    return dict(zip(runs, table[1:].T, strict=True))


def _matmul_rate(dtype: str) -> float:
    """FLOP/s of a large product of random matrices."""
    size = 512 if jax.default_backend() == "cpu" else 8192
    a, b = jax.random.normal(jax.random.key(0), (2, size, size), dtype)
    times = time_in_turns({"": lambda turn: jax.block_until_ready([a @ b for _ in range(8)])})
    return 8 * 2 * size**3 / float(np.median(times[""]))


def relative_gap(output: np.ndarray, reference: np.ndarray) -> float:
    return float(np.linalg.norm(output - reference) / np.linalg.norm(reference))
