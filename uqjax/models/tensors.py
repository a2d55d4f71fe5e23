"""The tensors of a safetensors file, each of which must find its place in a network."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from uqjax.errors import InputError
from uqjax.models.network import OUTPUT
from uqjax.models.noise import Variables

# Pairs of a regular expression and its replacement, which are applied in order.
Renamings = Sequence[tuple[str, str]]

# PyTorch's names for Flax's leaves.
LEAF_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
# DataParallel and torch.compile leave these in the names, at any depth.
_WRAPPERS = r"(?<![^.])(module|_orig_mod)\."
# What stands before a network's first tensor is the attribute under which a wrapper held it.
_FIRST_TENSOR = (
    r"((?:\w+\.)*?)(conv1\.weight|(resnet\.)?embedder\.embedder\.convolution\.weight"
    r"|((vit\.|dinov2\.)?embeddings\.)?cls_token)"
)
_CLASSIFIER = r"(fc|heads?|classifier|linear)\."
_REMEDY = "Check that model, shortcut, width and the data's classes and channels match the file."


def read_tensors(paths: Sequence[Path]) -> dict[str, np.ndarray]:
    """Reads the files of one network. Its output layer gets the name `linear`, whatever it had."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    stored: dict[str, np.ndarray] = {}
    for path in paths:
        try:
            stored |= load_file(path)
        except (SafetensorError, OSError, TypeError) as error:
            raise InputError(
                f"{path} is damaged or is not a safetensors file ({error}). A .pt or .pth file is "
                "a pickle and is never opened: convert it with safetensors.torch.save_file."
            ) from error
    stored = {name: x for name, x in stored.items() if not name.endswith("batches_tracked")}
    return _unwrapped(renamed(stored, [(_WRAPPERS, "")]))


def _unwrapped(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Takes a network out of any wrappers, in one of which its classifier may sit."""
    found = (re.fullmatch(_FIRST_TENSOR, name) for name in tensors)
    wrappers = min((match[1] for match in found if match), key=len, default="").split(".")[:-1]
    network, classifier = {}, {}
    for name, tensor in tensors.items():
        inner = name
        for wrapper in wrappers:
            inner = inner.removeprefix(f"{wrapper}.")
        if re.match(_CLASSIFIER, inner):
            classifier[name] = tensor
        else:
            network[name if inner in network else inner] = tensor
    # A classifier of several layers keeps their names. It cannot be loaded, only replaced.
    # Dropout has no tensors, so it does not count as a layer.
    is_linear = len({name.rpartition(".")[0] for name in classifier}) == 1
    return network | {
        f"linear.{name.rpartition('.')[2] if is_linear else name}": tensor
        for name, tensor in classifier.items()
    }


def renamed(tensors: Mapping[str, np.ndarray], renamings: Renamings) -> dict[str, np.ndarray]:
    def rename(name: str) -> str:
        for pattern, replacement in renamings:
            name = re.sub(pattern, replacement, name)
        return name

    return {rename(name): tensor for name, tensor in tensors.items()}


class Unplaced:
    """The tensors that are still to be placed among variables of these `shapes`.

    An output layer that `shapes` lacks is left out.
    """

    def __init__(self, tensors: Mapping[str, np.ndarray], path: str, shapes: Variables) -> None:
        self._path = path
        self._left = {
            name: tensor
            for name, tensor in tensors.items()
            if OUTPUT in shapes or not name.startswith("linear.")
        }

    def pop(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Takes a tensor, as Flax's `[*window, in, out]` where PyTorch has `[out, in, *window]`."""
        if name not in self._left:
            raise InputError(
                f"{self._path} has no tensor {name}, which this model needs. {_REMEDY}"
            )
        tensor = self._left.pop(name).astype(np.float32, copy=False)
        wanted = (*reversed(shape[-2:]), *shape[:-2])
        if tensor.shape != wanted:
            raise InputError(
                f"{name} in {self._path} has shape {tensor.shape}, but this model needs {wanted}. "
                + _REMEDY
            )
        if not np.isfinite(tensor).all():
            raise InputError(
                f"{name} in {self._path} holds NaN or infinity. Use another checkpoint."
            )
        return tensor.transpose(*range(2, tensor.ndim), 1, 0) if tensor.ndim > 1 else tensor

    def check_none_left(self) -> None:
        if self._left:
            raise InputError(
                f"{self._path} has {len(self._left)} tensors that this model lacks, such as "
                f"{min(self._left)}. {_REMEDY}"
            )
