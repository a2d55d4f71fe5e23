"""The fast paths for GPUs, which are off until they have passed their self-check on one.

`python -m evaluate.accelerator` runs the checks. When its committed results show that a path
has passed on a GPU, that path can become the default there.
"""

import os

from uqjax.errors import InputError

VARIABLE = "UQJAX_FAST_PATHS"
NAMES = ("fold", "tree", "unroll")


def is_on(name: str) -> bool:
    """Whether the environment names this path. A compiled program keeps the answer that it got."""
    chosen = set(os.environ.get(VARIABLE, "").replace(",", " ").split())
    if unknown := chosen - set(NAMES):
        raise InputError(f"{VARIABLE} may name {', '.join(NAMES)}, but not {min(unknown)!r}.")
    return name in chosen
