"""A job in a few lines, so that whatever was guessed about the data can be seen."""

from collections.abc import Sequence

import jax

from uqjax.options import values_of
from uqjax.storage.formatting import printable
from uqjax.training.job import Job

_MOST_NAMES = 12


def describe_job(job: Job) -> str:
    spec, data, training = job.spec, job.data, job.spec.training
    values = {
        name: f"of {len(value)} values" if isinstance(value, tuple) and len(value) > 3 else value
        for name, value in values_of(spec.method).items()
    }
    options = (f"{name} {value}" for name, value in values.items() if value is not None)
    splits = {"training": data.train, "validation": data.validation, "test": data.test}
    held_out = {"validation": data.held_out, "test": data.test_held_out}
    sizes = (
        f"{len(s.inputs):,} {n}" + " (held out)" * held_out.get(n, False)
        for n, s in splits.items()
        if s
    )
    optimizer = f"{training.optimizer} at {training.learning_rate:g} ({training.schedule})"
    how = [
        f"{training.epochs} epoch{'s' * (training.epochs > 1)}, batch {training.batch_size}",
        "" if training.custom.keys() & {"optimizer", "schedule"} else optimizer,
        f"weight decay {training.weight_decay:g}",
        f"shift {training.shift}" * bool(training.shift),
        "flip" * training.flip,
        f"cutout {training.cutout}" * bool(training.cutout),
        f"mixup {training.mixup:g}" * bool(training.mixup),
        f"weights averaged with decay {training.ema:g}" * bool(training.ema),
        "the best epoch kept" * training.keep_best,
        "heads start from the first" * training.warm_heads,
        f"head dropout {training.head_dropout:g}" * bool(training.head_dropout),
        "class weights" * bool(training.class_weight),
        *(f"your own {name}" for name in training.custom),
        "a new output layer" * training.new_output,
        "the output layer trained first" * training.linear_probe,
        "on a frozen trunk" * bool(training.new_output and spec.trunk.stages),
        f"{spec.kept_members} of the members kept from init" * bool(spec.kept_members),
    ]
    guessed = spec.kind.summary(spec.scaling, data.reading.target or spec.scaling.target)
    lines = {
        "method": f"{spec.method.name} ({', '.join(options)})"
        + (f", {job.reasons['method']}" if "method" in job.reasons else ""),
        "model": f"{spec.architecture.model} on {jax.device_count()} {jax.default_backend()}"
        + f" in {jax.process_count()} processes" * (jax.process_count() > 1),
        "data": f"{data.name}: {', '.join(sizes)}"
        + ", streamed" * data.streams
        + f", read as {data.reading.encoding}" * bool(data.reading.encoding)
        + f", {spec.scaling.bit_depth}-bit images (see --bit_depth)" * bool(spec.scaling.bit_depth),
        **{title: _listed(names) for title, names in guessed.items()},
        "task": f"{spec.task.name} of {' x '.join(map(str, spec.scaling.shape))} inputs"
        + (f" into {len(data.classes):,} classes: {_listed(data.classes)}" if data.classes else ""),
        "output": f"new, because {job.reasons['new_output']}"
        if "new_output" in job.reasons
        else "",
        "training": ", ".join(filter(None, how)) if training.epochs else "none",
    }
    return "\n".join(printable(f"{name:10}{text}") for name, text in lines.items() if text)


def _listed(names: Sequence[str]) -> str:
    more = f", and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
    return ", ".join(names[:_MOST_NAMES]) + more
