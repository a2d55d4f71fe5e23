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
_COMMON: Renamings = (
    (r"^(module\.|_orig_mod\.)+", ""),  # Left by DataParallel and torch.compile.
    (r"^(fc|head|classifier(\.1)?)\.", "linear."),
)
_REMEDY = "Check that model, shortcut, width and the data's classes and channels match the file."


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """Reads a file. Its output layer gets the name `linear`, whatever it had."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        stored = load_file(path)
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(
            f"{path} is damaged or is not a safetensors file ({error}). A .pt or .pth file is "
            "a pickle and is never opened: convert it with safetensors.torch.save_file."
        ) from error
    return renamed({n: t for n, t in stored.items() if not n.endswith("batches_tracked")}, _COMMON)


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
        if tensor.shape != (wanted := (*shape[:-3:-1], *shape[:-2])):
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
