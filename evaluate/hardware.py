"""What a result was measured on."""

import importlib.metadata
import os
import platform
from pathlib import Path

import jax


def describe(*packages: str) -> dict[str, object]:
    """The devices, the host, and the versions of JAX, Flax and `packages`."""
    return {
        "device": _processor() if jax.default_backend() == "cpu" else jax.devices()[0].device_kind,
        "num_devices": jax.device_count(),
        "processor": _processor(),
        "num_cores": os.cpu_count(),
        "versions": {name: importlib.metadata.version(name) for name in ("jax", "flax", *packages)},
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")  # On Linux, `platform` knows only the architecture.
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
