"""Whether MCSD beats a calibrated plain network when both train from scratch, by length.

Each finished model leaves a small record in the output folder, and is not trained again while that
record is there. So the same command again goes on, also on another machine. Several copies of it,
such as one on each core, share the work.
"""

import argparse
import dataclasses
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock

from evaluate import hardware
from evaluate.experiments.flags import count
from evaluate.experiments.from_scratch_models import Setup, scored, trained
from evaluate.experiments.from_scratch_plan import Job, Record, plan
from evaluate.experiments.from_scratch_report import report
from uqjax.cli.compilation_cache import keeping_programs
from uqjax.storage.files import write_json, write_text

SIZES: dict[str, dict[str, Any]] = {
    "reduced": {"model": "resnet38", "lengths": {20: 4.5e-3, 60: 2.5e-3, 180: 5e-4}}
    | {"image_size": 16, "shift": 2, "batch_size": 64, "ood_split": "test[:1000]"}
    | {"train_split": "[:5000]", "validation_split": "train[-2000:]", "test_split": "[:5000]"},
    "full": {"model": "resnet110", "lengths": {50: 1.2e-3, 150: 7e-4, 450: 4e-4}}
    | {"shift": 4, "ood_split": "test"},
    "tiny": {"model": "resnet8", "lengths": {1: 1e-3, 2: 1e-3, 3: 1e-3}}
    | {"image_size": 4, "shift": 1, "batch_size": 32, "ood_split": "test[:50]"}
    | {"train_split": "[:64]", "validation_split": "train[-50:]", "test_split": "[:50]"},
}


def main(argv: Sequence[str] | None = None) -> None:
    prog = "python -m evaluate.experiments.from_scratch"
    parser = argparse.ArgumentParser(prog, description=__doc__)
    add = parser.add_argument
    add("--dataset", default="cifar10", help="images that keep their class in a mirror")
    add("--second", metavar="DATA", help="on which the variants of MCSD are tried again")
    add("--ood", action="append", default=[], metavar="DATA", help="unfamiliar inputs")
    add("--size", choices=list(SIZES), default="reduced", help="by default reduced")
    add("--most", type=count, metavar="N", help="stop after so many further models")
    add("--report", action="store_true", help="train nothing, and report what has finished")
    add("--workdir", type=Path, help="for the runs; by default under runs/from_scratch")
    add("--output", type=Path, help="for the records, tables and plots; by default the workdir")
    flags = parser.parse_args(argv)
    workdir = flags.workdir or Path("runs/from_scratch", flags.size)
    output = flags.output or workdir
    options: dict[str, Any] = SIZES[flags.size] | {"flip": True}
    names = [name and Path(name).stem for name in (flags.dataset, flags.second, *flags.ood)]
    _claim(output, {"dataset": names[0], "second": names[1], "ood": names[2:], "size": options})
    model, lengths, ood_split = (options.pop(name) for name in ("model", "lengths", "ood_split"))
    first = Setup(workdir, model, flags.dataset, options, flags.ood, ood_split)
    setups = {False: first, True: first._replace(dataset=flags.second, ood=[])}

    def missing() -> list[Job]:
        records = read_records(output)
        jobs = dict.fromkeys(plan(lengths, records, has_second_data=bool(flags.second)))
        return [job for job in jobs if job not in records]

    done = 0
    with keeping_programs():
        while not flags.report and done != flags.most:
            if not any(_tried(job, setups[job.on_second_data], output) for job in missing()):
                break
            done += 1
    report(output, lengths, read_records(output))
    if left := len(missing()):
        print(f"At least {left} models are left. To go on, repeat the command.")


def _claim(output: Path, settings: dict[str, Any]) -> None:
    """Refuses to add to the records of other data, or of another size."""
    (output / "records").mkdir(parents=True, exist_ok=True)
    if not (path := output / "settings.json").exists():
        write_json(path, settings)
    elif json.loads(path.read_bytes()) != json.loads(json.dumps(settings)):
        raise SystemExit(f"{output} has the records of other settings. Choose another --output.")


def read_records(output: Path) -> dict[Job, Record]:
    records = (json.loads(path.read_bytes()) for path in sorted(output.glob("records/*.json")))
    return {Job(**record["job"]): record for record in records}


def _tried(job: Job, setup: Setup, output: Path) -> bool:
    """Trains and scores a model, unless another copy of the command is at it or at its start."""
    setup.workdir.mkdir(parents=True, exist_ok=True)
    # A job trains the networks that it starts from, so all seeds of a setting share one lock.
    lock = setup.workdir / f"{job.but(kind='lock', seed=0).name}"
    try:
        held = filelock.FileLock(lock).acquire(blocking=False)
    except filelock.Timeout:
        return False
    with held:
        if not (path := output / "records" / f"{job.name}.json").exists():
            began = time.process_time()
            figures = scored(trained(job, setup), setup)
            record: Record = {"job": dataclasses.asdict(job), "dataset": Path(setup.dataset).stem}
            record |= {"cpu_seconds": round(time.process_time() - began)}
            write_text(
                path, json.dumps(record | {"hardware": hardware.describe()} | figures) + "\n"
            )
    return True


if __name__ == "__main__":
    main()
