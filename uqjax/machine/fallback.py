"""Notices an accelerator that JAX has failed to use, and says how to mend that."""

import functools
import importlib.metadata
import os
import warnings
from pathlib import Path

import jax

ROOT = Path("/")
# Google's PCI vendor number. Its disks, network cards, displays and bridges have these classes, and
# its other devices are TPUs.
_GOOGLE, _OTHER_CLASSES = "0x1ae0", ("0x01", "0x02", "0x03", "0x06")
# The package that each extra of JAX installs.
_PLUGINS = {"cuda13": "jax-cuda13-plugin", "cuda12": "jax-cuda12-plugin", "tpu": "libtpu"}


@functools.cache
def warn_of_unused_accelerator() -> None:
    """Warns once, unless the user has asked for the CPU. It starts JAX's backend."""
    if jax.default_backend() != "cpu" or jax.config.values["jax_platforms"] == "cpu":
        return
    if _has_gpu():
        extra = "cuda13" if _version_of("cuda13") else "cuda12"
        warnings.warn(_message("an NVIDIA GPU", extra), stacklevel=1)
    elif _has_tpu():
        warnings.warn(_message("a TPU", "tpu"), stacklevel=1)


def _message(device: str, extra: str) -> str:
    install = f"pip install 'jax[{extra}]=={jax.__version__}'"
    cure = f"Run {install}, and restart Python or the notebook's runtime."
    if (version := _version_of(extra)) is None:
        cause = f"{_PLUGINS[extra]} is not installed"
    elif extra != "tpu" and version != (jaxlib := importlib.metadata.version("jaxlib")):
        cause = f"{_PLUGINS[extra]} {version} does not match jaxlib {jaxlib}"
    else:
        cause = f"{_PLUGINS[extra]} {version} did not start"
        cure = (
            f"End any other process that holds the device, or run {install}. "
            f"JAX_PLATFORMS={extra.rstrip('0123456789')} shows JAX's own error."
        )
    return (
        f"This machine has {device}, but JAX runs on the CPU, because {cause}. {cure} "
        "To stay on the CPU, set JAX_PLATFORMS=cpu."
    )


def _has_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    files = [*ROOT.glob("dev/nvidia[0-9]*"), ROOT / "usr/lib/wsl/lib/libcuda.so.1"]
    return any(os.access(file, os.R_OK) for file in files)


def _has_tpu() -> bool:
    return any(
        vendor.read_text().strip() == _GOOGLE
        and not vendor.with_name("class").read_text().startswith(_OTHER_CLASSES)
        for vendor in ROOT.glob("sys/bus/pci/devices/*/vendor")
    )


def _version_of(extra: str) -> str | None:
    return next((d.version for d in importlib.metadata.distributions(name=_PLUGINS[extra])), None)
