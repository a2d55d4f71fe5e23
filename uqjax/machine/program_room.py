"""Keeps a process that compiles for many models from crashing.

On a CPU, a model's programs take thousands of memory maps, and JAX keeps them all. At Linux's limit
of 65,530 maps XLA aborts the process, which can happen after some 25 different models.
"""

import gc
from pathlib import Path

import jax

_MAPS, _MOST_MAPS = Path("/proc/self/maps"), 40_000


def make_room() -> None:
    """Frees all compiled programs if the next model's might not fit. They compile again on use."""
    if _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > _MOST_MAPS:
        jax.clear_caches()
        gc.collect()
