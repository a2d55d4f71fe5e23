"""The flags that describe a training job, and how the commands print that job."""

import contextlib
import logging
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from uqjax.cli import flags as flag_tools
from uqjax.data.arrays import TaskName
from uqjax.data.builtin import BUILTIN
from uqjax.data.options import DataOptions
from uqjax.data.published.catalogue import NAMES
from uqjax.machine.signals import Stopped
from uqjax.methods.registry import all_methods, method_named, method_options
from uqjax.models.architecture import Architecture
from uqjax.settings import GENERAL_SETTINGS, Training
from uqjax.training.defaults import DATASET, METHOD, PRESETS
from uqjax.training.job import Job
from uqjax.training.summary import describe_job

log = logging.getLogger(__name__)


def add_job_flags(parser: flag_tools.Parser, argv: Sequence[str] = ()) -> None:
    """Adds the flags. Where methods give an option different types, that of `argv` decides."""
    add, methods = parser.add_argument, all_methods()
    add(
        "--method", metavar="NAME", help=f"{', '.join(methods)}; by default one that suits the data"
    )
    chosen = method_named(flag_tools.peek("method", argv) or METHOD)
    text = (
        f"{', '.join([*BUILTIN, *NAMES])}, a TFDS name, a folder, or an .npz, CSV or Parquet file"
    )
    add("--dataset", metavar="DATA", help=f"{text}; by default {DATASET}, or that of an --init run")
    text = (
        "a named set of defaults: strong_cifar trains longer, with cutout and ema; for "
        "verification, faces fine-tunes and paper_faces is the paper's ResNet-152"
    )
    add("--recipe", choices=list(PRESETS), help=text)
    add("--task", choices=get_args(TaskName), help="where the targets do not tell")
    add("--seed", type=flag_tools.seed, metavar="N", help="by default 0")
    text = "a finished run, a safetensors file, or a Hub name[@revision] like facebook/dinov2-small"
    add("--init", type=flag_tools.path, metavar="PATH", help=text)
    for name in ("mean", "std"):
        text = f"of pixels / 255, for each channel; by default the training data's {name}"
        add(f"--input_{name}", type=float, nargs="+", metavar="X", help=text)

    flag_tools.add_fields(parser.add_argument_group("data"), DataOptions)
    group = parser.add_argument_group("method")
    for name, owners in method_options().items():
        note = "" if len(owners) == len(methods) else ", ".join(m.name for m in owners)
        flag_tools.add_fields(group, chosen if chosen in owners else owners[0], [name], note)
    flag_tools.add_fields(parser.add_argument_group("model"), Architecture)
    group = parser.add_argument_group("training", "The defaults suit the data, and are printed.")
    flag_tools.add_fields(group, Training)


def job_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Picks the flags that `add_job_flags` added."""
    names = GENERAL_SETTINGS | method_options().keys()
    return {name: value for name, value in flags.items() if name in names}


@contextlib.contextmanager
def announced(job: Job, run: Path, workdir: Path) -> Iterator[None]:
    """Prints the job of one `run`, and how to resume in `workdir` if a signal stops it."""
    log.info("run       %s\n%s", run, describe_job(job))
    try:
        yield
    except Stopped:
        log.info(
            "Saved. To resume, repeat the command with --workdir=%s", shlex.quote(str(workdir))
        )
        raise
