"""Finds pretrained weights, on disk or on the Hugging Face Hub, with their config files."""

import dataclasses
import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from uqjax.errors import InputError
from uqjax.inputs.scaling import Scaling
from uqjax.models import resnet_weights, vit_weights
from uqjax.models.architecture import Architecture
from uqjax.models.bert_weights import encoder_tensors
from uqjax.models.hub import HubModel, is_hub_name
from uqjax.models.hub_config import Config, read_config
from uqjax.models.tensors import read_tensors
from uqjax.models.text_config import Find
from uqjax.storage.buckets import is_remote

WEIGHTS_FILE, SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"


@dataclasses.dataclass(frozen=True)
class Weights:
    """A network's tensors under PyTorch's names, with what its config files say.

    `name` is for messages. `source` opens the same weights again: a path, or `NAME@COMMIT`.
    """

    name: str
    source: str
    tensors: dict[str, np.ndarray]
    config: Config

    @property
    def scaling(self) -> Scaling | None:
        return self.config.scaling

    @property
    def num_outputs(self) -> int | None:
        return len(self.tensors["linear.weight"]) if "linear.weight" in self.tensors else None

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The names of the outputs, if the config has one for each."""
        names = self.config.classes
        return names if names and len(names) == self.num_outputs else None

    @property
    def has_imagenet_stem(self) -> bool:
        """Whether it is a ResNet that begins as those for ImageNet do."""
        return resnet_weights.has_imagenet_stem(self.tensors)

    def with_outputs(self, order: Sequence[int]) -> Self:
        """Returns these weights with the given outputs alone, in that order."""
        layer = {n: t[list(order)] for n, t in self.tensors.items() if n.startswith("linear.")}
        return dataclasses.replace(self, tensors=self.tensors | layer)

    @functools.cached_property
    def architecture(self) -> Architecture:
        if text := self.config.text:
            return Architecture(text.design.name, norm_epsilon=self.config.norm_epsilon)
        if not vit_weights.is_vit(self.tensors):
            return Architecture(**resnet_weights.describe(self.tensors, self.name))
        model, epsilon = vit_weights.describe(self.tensors, self.name, self.config.heads)
        return Architecture(model, norm_epsilon=self.config.norm_epsilon or epsilon)


def is_model_folder(path: Path) -> bool:
    """Whether a folder is a pretrained model's, and so no run."""
    patterns = WEIGHTS_FILE, "model-*.safetensors", "pytorch_model*.bin"
    return any(any(path.glob(pattern)) for pattern in patterns)


def open_weights(source: str | os.PathLike[str], earlier: str = "") -> Weights:
    """Opens a safetensors file, a folder as the Hub has it, or a model's name there.

    `earlier` is the source that a resumed run has stored. Its revision holds for the same name.
    """
    if is_remote(source):
        raise InputError(f"{source} is no run. Copy a weights file from a bucket to this machine.")
    path = Path(source).expanduser()
    if path.is_file() and path.name not in (WEIGHTS_FILE, SHARD_INDEX):
        name = str(path.resolve())  # Its neighbours could be anything, so none is its config.
        return Weights(name, name, read_tensors([path]), Config())
    if path.exists():
        # The files in the Hub's cache are links, which lead away from their neighbours.
        folder = (path if path.is_dir() else path.parent).resolve()
        name = str(folder / WEIGHTS_FILE if (folder / WEIGHTS_FILE).exists() else folder)
        return _of_model(functools.partial(_file_in, folder), name, name)
    if not is_hub_name(name := path.as_posix()):
        raise InputError(f"There is no such folder or file: {path.absolute()}. Check init.")
    model = HubModel(earlier if earlier.startswith(f"{name}@") else name)
    return _of_model(model.find, model.name, model.source)


def _file_in(folder: Path, file: str) -> Path | None:
    return folder / file if (folder / file).is_file() else None


def _of_model(find: Find, name: str, source: str) -> Weights:
    # The config comes first, so that another kind of model is refused before its weights.
    config = read_config(find, name)
    files = [whole] if (whole := find(WEIGHTS_FILE)) else _shards(find, name)
    tensors = read_tensors(files)
    if text := config.text:
        tensors = encoder_tensors(tensors, text.first_position, classifies=text.classifies)
    return Weights(name, source, tensors, config)


def _shards(find: Find, name: str) -> list[Path]:
    if (index := find(SHARD_INDEX)) is None:
        raise InputError(
            f"{name} has no {WEIGHTS_FILE}, and no {SHARD_INDEX} that lists several files. uqjax "
            "opens no pickle, so save the model as safetensors."
        )
    try:
        files = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if not all(Path(file).name == file for file in files):
            raise ValueError("it names a file in another folder")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{index} is damaged ({error!r}).") from error
    paths = []
    for file in files:
        if (path := find(file)) is None:
            raise InputError(f"{name} has no {file}, which its {SHARD_INDEX} lists.")
        paths.append(path)
    return paths
