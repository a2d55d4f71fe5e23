"""Finds pretrained weights, on disk or on the Hugging Face Hub, and what they say of themselves."""

import contextlib
import dataclasses
import functools
import os
import re
from pathlib import Path

import numpy as np

from uqjax.errors import InputError
from uqjax.inputs.scaling import Scaling
from uqjax.machine.progress import is_shown
from uqjax.models import resnet_weights, vit_weights
from uqjax.models.architecture import Architecture
from uqjax.models.hub_config import CONFIG, PREPROCESSOR, Config, read_config
from uqjax.models.tensors import read_tensors
from uqjax.storage.buckets import is_remote

WEIGHTS_FILE = "model.safetensors"
_FILE_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt")


@dataclasses.dataclass(frozen=True)
class Weights:
    """A network's tensors under PyTorch's names, with what its config files say."""

    name: str
    tensors: dict[str, np.ndarray]
    config: Config

    @property
    def scaling(self) -> Scaling | None:
        return self.config.scaling

    @property
    def num_outputs(self) -> int | None:
        return len(self.tensors["linear.weight"]) if "linear.weight" in self.tensors else None

    @functools.cached_property
    def architecture(self) -> Architecture:
        if not vit_weights.is_vit(self.tensors):
            return Architecture(**resnet_weights.describe(self.tensors, self.name))
        model, epsilon = vit_weights.describe(self.tensors, self.name, self.config.heads)
        return Architecture(model, norm_epsilon=self.config.norm_epsilon or epsilon)


def is_model_folder(path: Path) -> bool:
    """Whether a folder is a pretrained model's, and so no run."""
    patterns = WEIGHTS_FILE, "model-*.safetensors", "pytorch_model*.bin"
    return any(any(path.glob(pattern)) for pattern in patterns)


def open_weights(source: str | os.PathLike[str]) -> Weights:
    """Opens a safetensors file, a folder as the Hub has it, or a model's name there."""
    if is_remote(source):
        raise InputError(f"{source} is no run. Copy a weights file from a bucket to this machine.")
    path = Path(source).expanduser()
    if path.is_dir() and not (path := path / WEIGHTS_FILE).exists():
        raise InputError(
            f"{path.parent} has no {WEIGHTS_FILE}. uqjax opens no pickle and no shards, so save "
            "the model as one safetensors file."
        )
    if path.exists():
        name = str(path.resolve())
        config = read_config(functools.partial(_beside, path), name)
    elif _is_hub_name(name := path.as_posix()):
        # The config comes first, so that another kind of model is refused before its weights.
        config = read_config(functools.partial(_download_config, name), name)
        path = _download(name, WEIGHTS_FILE)
    else:
        raise InputError(f"There is no file or run {path}. Check the path of init.")
    return Weights(name, read_tensors(path), config)


def _beside(weights: Path, file: str) -> Path | None:
    """Finds a config file in the Hub's layout. Another file's neighbour could be anything."""
    path = weights.with_name(file)
    return path if weights.name == WEIGHTS_FILE and path.is_file() else None


def _is_hub_name(name: str) -> bool:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or name.endswith(_FILE_SUFFIXES):
        return False
    return not Path(name).parent.exists()  # A mistyped runs/NAME goes to no server.


class _NotInModelError(InputError):
    """The Hub has the model, but it lacks a file."""


def _download_config(name: str, file: str) -> Path | None:
    with contextlib.suppress(*[_NotInModelError] * (file == PREPROCESSOR)):
        return _download(name, file)
    return None


def _download(name: str, file: str) -> Path:
    from huggingface_hub import errors, hf_hub_download, utils

    try:
        with contextlib.ExitStack() as restore:
            if not (is_shown() or utils.are_progress_bars_disabled()):
                utils.disable_progress_bars()
                restore.callback(utils.enable_progress_bars)
            return Path(hf_hub_download(name, file))
    except errors.GatedRepoError as error:
        raise InputError(
            f"{name} is gated. Accept its terms at https://huggingface.co/{name}, and then set "
            "HF_TOKEN to your access token."
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"There is no path {name}, and the Hugging Face Hub has no model of that name. Check "
            "its spelling. If it is private, set HF_TOKEN to your access token."
        ) from error
    except Exception as error:  # The kinds vary with the version and its HTTP client.
        is_local = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not is_local:
            raise _NotInModelError(
                f"{name} on the Hugging Face Hub has no {file}. uqjax reads models of timm and "
                f"transformers from their {CONFIG} and {WEIGHTS_FILE}, and never from a pickle."
            ) from error
        raise InputError(
            f"There is no path {name}, and the Hugging Face Hub gave no {file} for that name "
            f"({type(error.__cause__ or error).__name__}). Check the name and the network. "
            f"Offline, give a folder with the model's {WEIGHTS_FILE} and its .json files."
        ) from error
