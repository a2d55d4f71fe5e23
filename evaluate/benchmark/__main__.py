"""Times uqjax beside the alternatives, on the device that JAX finds.

It needs the `benchmark` extra. Outputs must agree before anything is timed.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax

from evaluate import hardware
from evaluate.benchmark import (
    compilations,
    equal_error,
    growth,
    memory,
    other_jax,
    score_memory,
    scores,
    tree_flops,
)
from evaluate.benchmark.race import has_pytorch, run_race
from evaluate.benchmark.races import ON_CPU, ON_GPU
from uqjax import InputError
from uqjax.storage.files import write_json
from uqjax.storage.formatting import table
from uqjax.storage.outputs import begins_like, check_output

_METRIC_ROWS = 1_000_000
# These have no other library to race against. Each has `measure()` and `as_text(found)`.
_MEASUREMENTS: dict[str, Any] = {
    "memory": memory,
    "tree_flops": tree_flops,
    "compilations": compilations,
    "growth": growth,
    "score_memory": score_memory,
}


def main(argv: Sequence[str] | None = None) -> None:
    of_metrics = {f.__name__: partial(f, _METRIC_ROWS) for f in (scores.ece, scores.auroc)}
    on_cpu = jax.default_backend() == "cpu"
    races = ON_CPU | of_metrics if on_cpu else ON_GPU
    names = [*races, *(_MEASUREMENTS if on_cpu else ["memory"])]
    parser = argparse.ArgumentParser("python -m evaluate.benchmark", description=__doc__)
    parser.add_argument("--races", nargs="*", choices=names, default=names, help="by default all")
    text = "a finished mcsd run of resnet20, which adds the race at equal Monte Carlo error"
    parser.add_argument("--trained", type=Path, metavar="DIR", help=text)
    text = "a Python with another version of JAX, which adds two races against that"
    parser.add_argument("--other_python", type=Path, metavar="FILE", help=text)
    parser.add_argument("--output", type=Path, default="benchmark.json", help="for the results")
    parser.add_argument("--overwrite", action="store_true", help="even if it holds other things")
    flags = parser.parse_args(argv)
    try:
        check_output(flags.output, begins_like(r'\{\s*"hardware"'), (), flags.overwrite)
    except InputError as error:
        parser.error(str(error))
    if not has_pytorch():
        parser.error("JAX and PyTorch must see the same single device. Set CUDA_VISIBLE_DEVICES.")

    results: dict[str, Any] = {"hardware": hardware.describe("torch"), "races": {}}
    extra = {"equal_error": partial(equal_error.race, flags.trained)} if flags.trained else {}
    for name in other_jax.RACES if flags.other_python else ():
        extra[f"{name}_other_jax"] = partial(other_jax.race, name, flags.other_python)
    races = races | extra
    for name in [*extra, *flags.races]:
        if name in races:
            results["races"][name] = run_race(races[name]())
            text = as_text(results["races"][name])
        else:
            results[name] = _MEASUREMENTS[name].measure()
            text = _MEASUREMENTS[name].as_text(results[name])
        write_json(flags.output, results)
        print(text, end="\n\n", flush=True)


def as_text(result: dict[str, Any]) -> str:
    entrants = result["entrants"]
    fastest = min(row["seconds"] for row in entrants.values())
    header = ["", "ms", "quartiles", "examples/s", "time", "compile s", "MB", "of matmul rate"]
    rows = [
        [
            name,
            f"{row['seconds'] * 1e3:.2f}",
            " to ".join(f"{seconds * 1e3:.2f}" for seconds in row["quartiles"]),
            f"{row['examples_per_second']:,.1f}",
            f"{row['seconds'] / fastest:.2f}x",
            f"{row['compile_seconds']:.0f}",
            "" if row["peak_bytes"] is None else f"{row['peak_bytes'] / 1e6:,.0f}",
            "" if row["share_of_matmul_rate"] is None else f"{row['share_of_matmul_rate']:.1%}",
        ]
        for name, row in entrants.items()
    ]
    facts = [f"{name}: {value:.4g}" for name, value in result["facts"].items()]
    return "\n".join([f"{result['title']}, {result['dtype']}", table([header, *rows]), *facts])


if __name__ == "__main__":
    # Compiling is timed too. The setting holds for the whole process, so `main` leaves it alone.
    jax.config.update("jax_enable_compilation_cache", False)
    main()
