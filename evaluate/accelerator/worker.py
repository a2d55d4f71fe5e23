"""Does one task of the queue: `worker KIND SIZE [NAME [FLAG ...]] RESULT_FILE`."""

import hashlib
import importlib.metadata
import json
import os
import re
import signal
import sys
import threading
import warnings
from pathlib import Path
from typing import Any

import uqjax
from evaluate.accelerator.plan import PLATFORM
from uqjax.storage.files import write_json


def main(kind: str, size: str, *arguments: str) -> None:
    threading.Thread(target=_end_with_the_queue, daemon=True).start()
    import jax

    *names, file = arguments
    if (platform := os.environ.get(PLATFORM, jax.default_backend())) != jax.default_backend():
        sys.exit(f"This task did not get the {platform}. If it takes one process, use --lanes=1.")
    if kind == "machine":
        result = _machine(size)
    elif kind == "check":
        from evaluate.accelerator import checks

        result = checks.run(names[0], is_tiny=size == "tiny")
    elif kind == "experiment":
        result = _experiment(Path(file).parent.parent, *names)
    else:
        result = _race(size, names[0], is_timed=kind == "race")
    write_json(Path(file), result)


def _end_with_the_queue() -> None:
    os.read(0, 1)  # The queue writes nothing, so this returns when the queue has gone.
    os.kill(os.getpid(), signal.SIGTERM)


def _races(size: str) -> dict[str, Any]:
    from evaluate.benchmark import races

    return races.TINY if size == "tiny" else races.ON_GPU


def _machine(size: str) -> dict[str, Any]:
    from evaluate import hardware
    from evaluate.accelerator import checks
    from evaluate.benchmark.race import has_pytorch
    from uqjax.machine import devices

    with warnings.catch_warnings(record=True) as caught:
        platform = devices.platform()
    libraries = [*_libraries(), "torch"] if has_pytorch() else _libraries()
    return {
        "platform": platform,
        "warnings": [str(each.message) for each in caught],
        "hardware": hardware.describe(*libraries) | {"source": _source_hash()},
        "checks": list(checks.CHECKS),
        "races": list(_races(size)),
    }


def _libraries() -> list[str]:
    names = {each.name for each in importlib.metadata.distributions()}
    return sorted(n for n in names if re.match(r"libtpu|jax.cuda.*plugin|nvidia.cudnn", n))


def _source_hash() -> str:
    """Identifies the code that ran, also in a copy without git's history."""
    files = sorted(Path(uqjax.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


def _race(size: str, name: str, *, is_timed: bool) -> dict[str, Any]:
    from evaluate.benchmark.race import run_race

    race = _races(size)[name]()
    if is_timed:
        return run_race(race)
    for build in race.entrants.values():
        build().run(0)
    return {}


def _experiment(workdir: Path, name: str, *flags: str) -> dict[str, Any]:
    folder, module = workdir / name, f"evaluate.experiments.{name.partition('-')[0]}"
    importlib.import_module(module).main([*flags, f"--workdir={folder}"])
    results = dict(json.loads((folder / "results.json").read_bytes()))
    return results | {"table": (folder / "table.md").read_text(encoding="utf-8")}


if __name__ == "__main__":
    main(*sys.argv[1:])
