"""Finds pretrained weights, on disk or on the Hugging Face Hub, and what they say of themselves."""

import contextlib
import dataclasses
import json
import os
import re
from pathlib import Path

import numpy as np

from uqjax.data.scaling import Scaling
from uqjax.errors import InputError
from uqjax.machine.progress import is_shown
from uqjax.models.architecture import Architecture
from uqjax.models.pretrained import read_tensors
from uqjax.models.resnet import IMAGENET_BLOCKS
from uqjax.storage.buckets import is_remote

WEIGHTS_FILE, _CONFIG = "model.safetensors", "config.json"
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")


@dataclasses.dataclass(frozen=True)
class Weights:
    """A ResNet's tensors under PyTorch's names, with its preprocessing if that is recorded."""

    name: str
    tensors: dict[str, np.ndarray]
    scaling: Scaling | None

    @property
    def num_outputs(self) -> int | None:
        return len(self.tensors["linear.weight"]) if "linear.weight" in self.tensors else None

    @property
    def architecture(self) -> Architecture:
        if (stem := self.tensors.get("conv1.weight")) is None or stem.ndim != 4:
            raise InputError(
                f"{self.name} has no tensor conv1.weight, so it is no ResNet in the layout of timm "
                "and torchvision. Use one that is, such as timm/resnet18.a1_in1k."
            )
        found = (re.fullmatch(r"layer\d\.\d+\.conv\d\.weight", name) for name in self.tensors)
        depth, features = 2 + sum(map(bool, found)), 64 if stem.shape[-1] == 7 else 16
        prefix = "cifar_" if features == 16 and depth in IMAGENET_BLOCKS else ""
        projects = any(".downsample." in name for name in self.tensors)
        return Architecture(
            f"{prefix}resnet{depth}",
            shortcut="projection" if projects else "type_a",
            width=max(1, len(stem) // features),
        )


def open_weights(source: str | os.PathLike[str]) -> Weights:
    """Opens a safetensors file, a folder as the Hub has it, or a model's name there."""
    if is_remote(source):
        raise InputError(f"{source} is no run. Copy a weights file from a bucket to this machine.")
    path = Path(source).expanduser()
    if path.is_dir():
        path /= WEIGHTS_FILE
    if path.exists():
        name = str(path.resolve())
        # Another file's neighbour could be anything.
        config = path.with_name(_CONFIG) if path.name == WEIGHTS_FILE else None
    elif _is_hub_name(name := path.as_posix()):
        config, path = _download(name, _CONFIG), _download(name, WEIGHTS_FILE)
    else:
        raise InputError(f"There is no file or run {path}. Check the path of init.")
    scaling = _preprocessing(config, name) if config and config.is_file() else None
    return Weights(name, read_tensors(path), scaling)


def _is_hub_name(name: str) -> bool:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or name.endswith(_FILE_SUFFIXES):
        return False
    return not Path(name).parent.exists()  # A mistyped runs/NAME goes to no server.


def _download(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, utils

    try:
        with contextlib.ExitStack() as restore:
            if not (is_shown() or utils.are_progress_bars_disabled()):
                utils.disable_progress_bars()
                restore.callback(utils.enable_progress_bars)
            path = Path(hf_hub_download(name, file))
    except Exception as error:  # The kinds vary with the version and its HTTP client.
        raise InputError(
            f"There is no path {name}, and the Hugging Face Hub gave no {file} for that name "
            f"({type(error).__name__}). Check the name; offline, give a folder with its "
            f"{WEIGHTS_FILE} and {_CONFIG}."
        ) from error
    if file == _CONFIG:
        _preprocessing(path, name)  # Refuses another kind of model before its weights are fetched.
    return path


def _preprocessing(path: Path, name: str) -> Scaling:
    try:
        config = json.loads(path.read_bytes())
        # Blurred and other variants have the same tensors as a plain ResNet, but compute otherwise.
        if re.fullmatch(r"resnet\d+", kind := config.get("architecture", "not a timm model")):
            settings = config["pretrained_cfg"]
            channels, height, width = settings["input_size"]
            return Scaling(
                (height, width, channels),
                255.0,
                tuple(settings["mean"]),
                tuple(settings["std"]),
                crop=settings["crop_pct"],
                interpolation=settings["interpolation"],
            )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged or is not timm's ({error!r}).") from error
    raise InputError(
        f"{name} is {kind}. Use a plain ResNet from timm, such as timm/resnet18.a1_in1k."
    )
