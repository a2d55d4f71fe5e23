"""Checks uqjax's fast paths on this machine's GPU or TPU, times them, and runs the experiments.

It works in that order until its time is up, and writes each result to one file as it arrives.
The same command again goes on with what is left.
"""

import argparse
import json
import math
import os
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluate.accelerator import plan
from evaluate.accelerator.schedule import Outcome, Queue, Task, claim
from uqjax.errors import InputError
from uqjax.machine.console import tell
from uqjax.storage.files import write_json
from uqjax.storage.outputs import begins_like, check_output

# The share of the time that is kept for saving, and its upper limit in seconds.
_SAVING_SHARE, _MOST_SAVING_SECONDS = 0.1, 30
_CORES_PER_LANE, _MOST_LANES = 4, 4


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if a task has failed, and 2 for bad input. Running out of time is no failure."""
    flags = _parse(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _work(flags)
    except (InputError, OSError) as error:
        tell(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        tell("Stopped. The same command goes on with what is left.")
        return 130


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m evaluate.accelerator", description=__doc__)
    add = parser.add_argument
    add("--minutes", type=float, default=30, help="it ends within this time; by default 30")
    add("--size", choices=("full", "tiny"), default="full", help="tiny is a rehearsal for a CPU")
    add("--workdir", type=Path, help="for runs, logs and caches; by default runs/accelerator/SIZE")
    add("--output", type=Path, help="the file to send us; by default accelerator.json in workdir")
    add("--retry", action="store_true", help="also run again what has failed")
    add("--lanes", type=int, help="tasks at once; by default one for each 4 cores, up to 4")
    for name in plan.DATASETS:
        add(f"--{name}", default=name, metavar="PATH", help="your copy; by default a download")
    flags = parser.parse_args(argv)
    if not 0 < flags.minutes < math.inf or (flags.lanes is not None and flags.lanes < 1):
        parser.error("--minutes and --lanes must be positive.")
    for name in plan.DATASETS:
        if (path := getattr(flags, name)) != name and not Path(path).expanduser().exists():
            parser.error(f"There is no {path} for --{name}.")
    flags.workdir = (flags.workdir or Path("runs/accelerator", flags.size)).expanduser().resolve()
    flags.output = (flags.output or flags.workdir / "accelerator.json").expanduser()
    return flags


def _work(flags: argparse.Namespace) -> int:
    seconds = 60 * flags.minutes
    saving = min(_SAVING_SHARE * seconds, _MOST_SAVING_SECONDS)
    deadline = time.monotonic() + seconds - saving
    with claim(flags.workdir) as lock:
        check_output(flags.output, begins_like(r'\{\s*"accelerator_format"'), (), False)
        queue = Queue(flags.workdir, lock, deadline, 0.8 * saving)
        # This process never starts JAX, because it would then hold the device.
        machine = _describe_machine(queue, flags.size)
        results = _earlier_results(flags.output, machine["hardware"], flags.size)
        outcomes = results["tasks"]
        if flags.retry:
            outcomes = results["tasks"] = {n: o for n, o in outcomes.items() if "error" not in o}

        def record(task: Task, outcome: Outcome) -> None:
            outcomes[task.name] = outcome
            write_json(flags.output, results)
            tell(f"{task.name}: {outcome.get('error', 'done')} ({outcome['seconds']:.0f} s)")

        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
        lanes = flags.lanes or min(max(cores // _CORES_PER_LANE, 1), _MOST_LANES)
        if machine["platform"] == "tpu":  # Only one process can hold a TPU.
            lanes = 1
        tell(f"Working on {machine['hardware']['device']}. The logs are in {flags.workdir}/logs.")
        datasets = {name: getattr(flags, name) for name in plan.DATASETS}
        left = 0
        for stage in plan.stages(machine, flags.size, datasets, lanes, outcomes):
            queue.run([task for task in stage if task.name not in outcomes], lanes, record)
            left += sum(task.name not in outcomes for task in stage)
    failed = sum("error" in outcome for outcome in outcomes.values())
    print(f"{len(outcomes) - failed} done, {failed} failed, {left} left. Results: {flags.output}")
    return int(failed > 0)


def _describe_machine(queue: Queue, size: str) -> dict[str, Any]:
    found: Outcome = {}
    task = Task("machine", plan.worker("machine", size))
    queue.run([task], 1, lambda task, outcome: found.update(outcome))
    if "result" not in found:
        raise InputError(f"Starting JAX {found.get('error', 'took all of --minutes')}.")
    machine = dict(found["result"])
    for warning in machine["warnings"]:
        tell(f"warning: {warning}")
    if machine["platform"] == "cpu" and size != "tiny":
        raise InputError("JAX has found no GPU or TPU. To rehearse on a CPU, add --size=tiny.")
    return machine


def _earlier_results(output: Path, hardware: dict[str, Any], size: str) -> dict[str, Any]:
    results = {"accelerator_format": 1, "size": size, "hardware": hardware, "tasks": {}}
    if not output.exists() or not output.stat().st_size:
        write_json(output, results)
        return results

    def setting(results: dict[str, Any]) -> tuple[Any, ...]:
        # A borrowed device may come back in a host with another processor.
        of_device = map(results["hardware"].get, ("device", "num_devices", "versions", "source"))
        return results["accelerator_format"], results["size"], *of_device

    try:
        earlier = dict(json.loads(output.read_bytes()))
        is_same = setting(earlier) == setting(results) and "tasks" in earlier
    except (ValueError, KeyError) as error:
        raise InputError(f"{output} is damaged. Remove it, or name another --output.") from error
    if not is_same:
        raise InputError(
            f"{output} is of another device, size or code. Name another --workdir and --output."
        )
    return earlier


if __name__ == "__main__":
    sys.exit(main())
