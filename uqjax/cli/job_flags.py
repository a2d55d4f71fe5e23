"""The flags that describe a training job, for `train` and `tune`."""

import dataclasses
import warnings
from typing import Any, get_args

from uqjax.cli import flags as flag_tools
from uqjax.data.arrays import TaskName
from uqjax.data.builtin import BUILTIN
from uqjax.data.published.catalogue import NAMES
from uqjax.data.reading import Reading
from uqjax.methods.table import METHODS, make_method, method_named, method_options
from uqjax.models.architecture import Architecture
from uqjax.models.weights import WEIGHTS_FILE, open_weights
from uqjax.runs.config import Config, config_of, read_config
from uqjax.runs.run import data_source, is_own_data, load, with_stored_choices
from uqjax.storage.buckets import absolute
from uqjax.training.job import Init, Job
from uqjax.training.recipe import Recipe
from uqjax.training.request import make_job

DEFAULT_METHOD = "mcsd"
_FACES = {"test_fraction": 0.0, "validation_fraction": 0.0, "batch_size": 32, "flip": True}
# Flags that go together, by name.
_RECIPES: dict[str, dict[str, Any]] = {
    "faces": _FACES | {"optimizer": "adam", "learning_rate": 1e-3, "epochs": 20, "shift": 8},
    "paper_faces": _FACES
    | {
        "model": "resnet152",
        "shortcut": "type_a",
        "image_size": (224,),
        "epochs": 30,
        "learning_rate": 0.025,
    },
}


def add_job_flags(parser: flag_tools.Parser) -> None:
    add = parser.add_argument
    add("--method", metavar="NAME", help=f"{', '.join(METHODS)}; by default {DEFAULT_METHOD}")
    add(
        "--dataset",
        metavar="DATA",
        help=f"{', '.join([*BUILTIN, *NAMES])}, a TFDS name, a folder, or an .npz or CSV file; "
        "by default digits, or that of an --init run",
    )
    text = "defaults for verification: faces fine-tunes, and paper_faces is the paper's ResNet-152"
    add("--recipe", choices=list(_RECIPES), help=text)
    add("--task", choices=get_args(TaskName), help="where the targets do not tell")
    add("--seed", type=flag_tools.seed, metavar="N", help="by default 0")
    add(
        "--init",
        type=flag_tools.path,
        metavar="PATH",
        help="a finished run, a safetensors file, or a Hub name like timm/resnet18.a1_in1k",
    )
    for name in ("mean", "std"):
        text = f"of pixels / 255, for each channel; by default the training data's {name}"
        add(f"--input_{name}", type=float, nargs="+", metavar="X", help=text)

    flag_tools.add_fields(parser.add_argument_group("data"), Reading)
    group = parser.add_argument_group("method")
    for name, owners in method_options().items():
        field = next(f for f in dataclasses.fields(owners[0]) if f.name == name)
        note = "" if len(owners) == len(METHODS) else ", ".join(m.name for m in owners)
        flag_tools.add_field(group, owners[0], field, note)
    flag_tools.add_fields(parser.add_argument_group("model"), Architecture)
    flag_tools.add_fields(
        parser.add_argument_group("training", "The defaults suit the data, and are printed."),
        Recipe,
    )


def job_from(flags: dict[str, Any]) -> tuple[Job, Config]:
    flags = {"method": DEFAULT_METHOD} | _RECIPES.get(flags.get("recipe", ""), {}) | flags
    init: Init | None = None
    seen: tuple[str, ...] = ()
    path, source, earlier = flags.get("init"), None, None
    if path and path.is_dir() and not (path / WEIGHTS_FILE).exists():
        init, source = load(path), absolute(path)
        earlier = read_config(path)
        flags = _inherited(earlier, flags) | flags
        seen = (*earlier.earlier_classes, *(init.classes or ()))
    elif path:
        init = open_weights(path)
        source = init.name
    job = make_job(
        make_method(flags["method"], flags),
        flag_tools.given(flags, Architecture),
        flags.get("dataset", "digits"),
        flag_tools.given(flags, Reading) | flag_tools.given(flags, Recipe),
        task=flags.get("task"),
        init=init,
        input_mean=flags.get("input_mean"),
        input_std=flags.get("input_std"),
    )
    if earlier and earlier.dataset.source == job.data.name:
        _warn_if_rows_moved(earlier, job)
    if "workdir" in flags:
        job = with_stored_choices(job, flags["workdir"], flags)
    return job, config_of(job, flags.get("seed", 0), source, seen)


def _warn_if_rows_moved(earlier: Config, job: Job) -> None:
    data = job.data
    if earlier.dataset.sha256 != data.sha256 and (data.held_out or data.test_held_out):
        warnings.warn(
            f"{data.name} has changed since init was trained, or is split otherwise. So init may "
            "have seen rows that are now held out, and their figures may be too good.",
            stacklevel=2,
        )


def _inherited(source: Config, flags: dict[str, Any]) -> dict[str, Any]:
    """The defaults that an `--init` run supplies."""
    plan = source.plan
    defaults: dict[str, Any] = {"dataset": flags.get("dataset") or data_source(source)}
    if is_own_data(source, defaults["dataset"]):
        defaults |= dataclasses.asdict(source.reading)
    if flags.get("new_output"):
        return defaults
    defaults |= {"task": plan.task.name, "validation_fraction": plan.recipe.validation_fraction}
    if plan.scaling.features:
        defaults["target"] = source.reading.target
    if method_named(flags["method"]) is type(plan.method):
        defaults |= dataclasses.asdict(plan.method)
        if "drop_rate" in flags:
            defaults.pop("sampling_rate", None)
        if flags.get("num_members", 0) > plan.method.num_members and plan.recipe.epochs:
            defaults |= dataclasses.asdict(plan.recipe)
            del defaults["heads_together"], defaults["new_output"]
    return defaults
