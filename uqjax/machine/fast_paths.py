"""The fast paths for GPUs, which are off until they have passed their self-check on one.

`tree` makes the prefix tree MCSD's default sampler for large batches. It runs one pass at a time,
so a small batch would leave the GPU idle. `python -m evaluate.accelerator` runs the checks.
"""

import os
import warnings

VARIABLE = "UQJAX_FAST_PATHS"
NAMES = ("tree",)


def is_on(name: str) -> bool:
    """Whether the environment names this path. A compiled program keeps the answer that it got."""
    chosen = set(os.environ.get(VARIABLE, "").replace(",", " ").split())
    if unknown := chosen - set(NAMES):
        message = f"{VARIABLE} may name {', '.join(NAMES)}, so {min(unknown)!r} has no effect."
        warnings.warn(message, stacklevel=2)
    return name in chosen
