"""A job in a few lines, so that whatever was guessed about the data can be seen."""

import shlex
from collections.abc import Sequence

import jax

from uqjax.data.dataset import Dataset
from uqjax.inputs.layout import CALENDAR, Layout
from uqjax.inputs.lazy import spread_rows
from uqjax.inputs.table import words_of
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
        _lengths(job),
        f"batch {training.batch_size}",
        "" if training.custom.keys() & {"optimizer", "schedule"} else optimizer,
        f"weight decay {training.weight_decay:g}",
        f"shift {training.shift}" * bool(training.shift),
        "flip" * training.flip,
        f"cutout {training.cutout}" * bool(training.cutout),
        f"mixup {training.mixup:g}" * bool(training.mixup),
        f"weights averaged with decay {training.ema:g}" * bool(training.ema),
        "the best epoch kept" * training.keep_best,
        "loss weighted by std" * training.std_weighting,
        "heads start from the first" * training.warm_heads,
        f"head dropout {training.head_dropout:g}" * bool(training.head_dropout),
        "class weights" * bool(training.class_weight),
        *(f"your own {name}" for name in training.custom),
        "a new output layer" * training.new_output,
        "the output layer trained first" * training.linear_probe,
        "on a frozen trunk" * bool(training.new_output and spec.trunk.stages),
        f"{spec.kept_members} of the members kept from init" * bool(spec.kept_members),
    ]
    inputs = [split.inputs for split in splits.values() if split]
    guessed = spec.kind.summary(spec.scaling, data.reading.target or spec.scaling.target, inputs)
    shape = " x ".join(map(str, spec.scaling.shape))
    what = "texts" if spec.scaling.varies_in_length else f"{shape} inputs"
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
        "labels": ", ".join(filter(None, [data.labels_from, _unlabelled_pixels(job)])),
        "split": _how_it_is_split(data),
        "task": f"{spec.task.name} of {what}"
        + (f" into {len(data.classes):,} classes: {_listed(data.classes)}" if data.classes else ""),
        "output": f"new, because {job.reasons['new_output']}"
        if "new_output" in job.reasons
        else "",
        "training": ", ".join(filter(None, how)) if training.epochs else "none",
        "stores": "features of up to 10,000 training examples (see --feature_scores)"
        * training.feature_scores,
    }
    return "\n".join(printable(f"{name:10}{text}") for name, text in lines.items() if text)


def _lengths(job: Job) -> str:
    first, *others = dict.fromkeys(phase.epochs for phase in job.phases) or [0]
    heads = "".join(f" and {epochs} for each further head" for epochs in others)
    return f"{first} epoch{'s' * (first > 1)}{heads}"


def _unlabelled_pixels(job: Job) -> str:
    if not job.spec.task.map_size:
        return ""
    masks = job.data.train.targets
    return f"{(masks[spread_rows(len(masks), 100)] < 0).mean():.1%} of the pixels unlabelled"


def _how_it_is_split(data: Dataset) -> str:
    reading = data.reading
    if not (data.held_out or data.test_held_out):
        return ""
    rules = [f"the rows of each {reading.group} stay together"] * bool(reading.group)
    if reading.time:
        return ", and ".join([f"the latest rows by {' '.join(reading.time)} are held out", *rules])
    text = "at random" + "".join(f", but {rule}" for rule in rules)
    if not (times := _time_columns(data.layout)):
        return text * bool(rules)
    return f"{text}; to test on the latest rows, give --time {shlex.join(times)}"


def _time_columns(layout: Layout) -> list[str]:
    """Guesses which columns say when a row was taken: a date, or else a year and a month."""
    if dates := [name for name, part in layout.features or () if part in CALENDAR]:
        return dates[:1]
    named = {
        " ".join(words_of(name)): name for name in layout.columns or () if name != layout.target
    }
    if year := named.get("year", named.get("yr")):
        return [year, *(named[word] for word in ("month", "week") if word in named)][:2]
    return [named[word] for word in ("date", "time", "timestamp", "week") if word in named][:1]


def _listed(names: Sequence[str]) -> str:
    more = f", and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
    return ", ".join(names[:_MOST_NAMES]) + more
