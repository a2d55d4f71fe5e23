"""What training commands say about their job."""

import contextlib
import logging
import shlex
from collections.abc import Iterator
from pathlib import Path

import jax

from uqjax.runs.run import Stopped
from uqjax.training.job import Job

log = logging.getLogger(__name__)


def describe_job(job: Job, workdir: Path) -> str:
    plan, data, recipe = job.plan, job.data, job.plan.recipe
    options = (f"{name} {value}" for name, value in vars(plan.method).items() if value is not None)
    splits = {"training": data.train, "validation": data.validation, "test": data.test}
    sizes = (f"{len(split.inputs):,} {name}" for name, split in splits.items() if split)
    training = (
        f"{recipe.epochs} epochs, batch {recipe.batch_size}, {recipe.optimizer} at "
        f"{recipe.learning_rate:g} ({recipe.schedule}), weight decay {recipe.weight_decay:g}"
        + (f", shift {recipe.shift}" if recipe.shift else "")
        + (", flip" if recipe.flip else "")
        + ("; a new output layer" if recipe.new_output else "")
        + (", on a frozen trunk" if recipe.new_output and plan.trunk.stages else "")
        + (f"; {plan.kept_members} of the members kept from init" if plan.kept_members else "")
    )
    lines = {
        "run": workdir,
        "method": f"{plan.method.name} ({', '.join(options)})",
        "model": f"{plan.architecture.model} on {jax.device_count()} {jax.default_backend()}"
        + (f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""),
        "data": f"{data.name}: {', '.join(sizes)}" + (", streamed" if data.streams else ""),
        "task": f"{plan.task.name} of {' x '.join(map(str, plan.scaling.shape))} inputs"
        + (f" into {len(data.classes):,} classes" if data.classes else ""),
        "training": training if recipe.epochs else "none",
    }
    return "\n".join(f"{name:10}{text}" for name, text in lines.items())


@contextlib.contextmanager
def resume_hint(workdir: Path) -> Iterator[None]:
    try:
        yield
    except Stopped:
        log.info(
            "Saved. To resume, repeat the command with --workdir=%s", shlex.quote(str(workdir))
        )
        raise
