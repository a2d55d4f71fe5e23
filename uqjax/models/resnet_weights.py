"""ResNet weights from a safetensors file under PyTorch's tensor names."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from uqjax.errors import InputError
from uqjax.models.network import OUTPUT, Network
from uqjax.models.noise import Variables

_LEAF_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}
# Other spellings of the same tensors.
_ALIASES = {"fc.": "linear.", ".shortcut.": ".downsample."}
# Left by DataParallel and torch.compile.
_WRAPPERS = ("module.", "_orig_mod.")
_REMEDY = "Check that model, shortcut, width and the data's classes and channels match the file."


def as_variables(
    tensors: Mapping[str, np.ndarray], path: str, network: Network, shapes: Variables
) -> Variables:
    """The variables of those layers of `network` that have `shapes`.

    Every tensor must find its place, but for those of an output layer that is left out.
    """
    tensors = {n: t for n, t in tensors.items() if OUTPUT in shapes or not n.startswith("linear.")}

    def pop(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in tensors:
            raise InputError(f"{path} has no tensor {name}, which this model needs. {_REMEDY}")
        tensor = tensors.pop(name).astype(np.float32)
        # PyTorch has [out, in, *window] where Flax has [*window, in, out].
        wanted = (*shape[:-3:-1], *shape[:-2])
        if tensor.shape != wanted:
            raise InputError(
                f"{name} in {path} has shape {tensor.shape}, but this model needs {wanted}. "
                + _REMEDY
            )
        if not np.isfinite(tensor).all():
            raise InputError(f"{name} in {path} holds NaN or infinity. Use another checkpoint.")
        return tensor.transpose(*range(2, tensor.ndim), 1, 0) if tensor.ndim > 1 else tensor

    prefixes = _block_prefixes(network)

    def stacked(keys: Any, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        layer, _, *modules, leaf_name = (key.key for key in keys)
        name = f"{_module_name(modules)}.{_LEAF_NAMES[leaf_name]}"
        return np.stack([pop(prefix + name, leaf.shape[1:]) for prefix in prefixes[layer]])

    variables = jax.tree.map_with_path(stacked, shapes)
    if tensors:
        raise InputError(
            f"{path} has {len(tensors)} tensors that this model lacks, such as {min(tensors)}. "
            + _REMEDY
        )
    return variables


def _block_prefixes(network: Network) -> dict[str, list[str]]:
    """For each layer, what stands before the tensor names of each of its copies."""
    prefixes = {}
    for i, stage in enumerate(network.stages):
        for layer in stage.layers:
            first = layer.start - stage.layers[0].start
            blocks = [f"layer{i}.{first + copy}." for copy in range(layer.count)]
            prefixes[layer.name] = blocks if layer.is_residual else [""]
    return prefixes


def _module_name(modules: Iterable[str]) -> str:
    name = ".".join(modules).removeprefix("branch.")
    return {"shortcut.conv": "downsample.0", "shortcut.bn": "downsample.1"}.get(name, name)


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        stored = load_file(path)
    except (SafetensorError, OSError, TypeError) as error:
        raise InputError(
            f"{path} is damaged or is not a safetensors file ({error}). A .pt or .pth file is "
            "a pickle and is never opened: convert it with safetensors.torch.save_file."
        ) from error
    return {
        _canonical(name): tensor
        for name, tensor in stored.items()
        if not name.endswith("num_batches_tracked")
    }


def _canonical(name: str) -> str:
    while name.startswith(_WRAPPERS):
        name = name.partition(".")[2]
    for alias, spelling in _ALIASES.items():
        name = name.replace(alias, spelling)
    return name
