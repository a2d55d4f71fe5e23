"""The tasks to run on an accelerator, the most valuable first."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from evaluate.accelerator.schedule import Outcome, Task

DATASETS = ("cifar10", "mnist")
PLATFORM = "UQJAX_QUEUE_PLATFORM"
_REHEARSAL = "--dataset=digits --train_split=train[:200] --test_split=[:50] --epochs=1"
_WIDE_RESNET = "--model=wrn28_10 --recipe=strong_cifar --dtype=bfloat16 --only MCSD SNGP"
_TINY_EXPERIMENTS = {
    "mcsd_tables": "--model=resmlp --dtype=float32 --batch_size=32 --num_samples=2",
    "sub_ensembles": "--model=mlp --num_members=2",
    # SWAG needs 20 steps after its burn-in.
    "all_methods": "--model=resmlp --num_members=2 --num_samples=2 --batch_size=8 --epochs=2",
}


def worker(*arguments: str) -> list[str]:
    return [sys.executable, "-m", "evaluate.accelerator.worker", *arguments]


def stages(
    machine: Mapping[str, Any],
    size: str,
    datasets: Mapping[str, str],
    lanes: int,
    outcomes: Mapping[str, Outcome],
) -> Iterator[list[Task]]:
    """Yields groups of tasks that may run side by side, and reads `outcomes` as they arrive.

    While one task of a group uses the device, the others compile. A task that measures time is
    alone in its group.
    """
    # A task that cannot get the device must fail, and not pass on the CPU.
    environment = {PLATFORM: machine["platform"]}

    def task(kind: str, name: str, *arguments: str) -> Task:
        return Task(f"{kind}/{name}", worker(kind, size, name, *arguments), environment)

    yield [task("check", name) for name in machine["checks"]]

    races = [name for name in machine["races"] if f"race/{name}" not in outcomes]
    for start in range(0, len(races), lanes):
        some = races[start : start + lanes]
        if lanes > 1:  # They fill the compilation cache for the timed tasks.
            yield [task("compile", name) for name in some]
        yield from ([task("race", name)] for name in some)

    def experiment(name: str, dataset: str, *flags: str) -> Task:
        """Returns an experiment's task. `name` is `MODULE` or `MODULE-VARIANT`."""
        own = [f"--dataset={dataset}"]
        tiny = f"{_REHEARSAL} {_TINY_EXPERIMENTS[name.partition('-')[0]]}".split()
        return task("experiment", name, *flags, *(tiny if size == "tiny" else own))

    yield [
        experiment("mcsd_tables", datasets["cifar10"]),
        experiment("sub_ensembles", datasets["mnist"], "--setup=mnist"),
    ]
    yield [experiment("all_methods", datasets["cifar10"])]
    # The wide network takes hours, and the full sizes a day or more, so they come last.
    yield [experiment("all_methods-wrn28_10", datasets["cifar10"], *_WIDE_RESNET.split())]
    rehearsal = ["--dataset=digits", "--most=6"]
    flags = rehearsal if size == "tiny" else [f"--dataset={datasets['cifar10']}"]
    yield [task("experiment", "from_scratch", f"--size={size}", *flags)]
    yield [experiment("mcsd_tables-full", datasets["cifar10"], "--size=full", "--independent")]
