"""The fast paths for GPUs, which are off until they have passed their self-check on one.

`python -m evaluate.accelerator` runs the checks. When its committed results show that a path
has passed on a GPU, that path can become the default there.

Each was timed alone on an H100, as the best of a few turns. Training is a step of ResNet-32 at
batch 256 with CUDA graphs, and sampling is 50 passes of ResNet-110 by the tree at batch 512.

- `unroll` writes out repeated blocks in training, which went from 4.2 to 3.5 ms.
- `fold` moves pixels into 64 channels in bfloat16. Training went from 4.4 to 3.7 ms, and sampling
  from 126 to 115 ms. Unrolled training does not fold, because cuDNN failed on both together.
- `tree` makes the prefix tree the default from 512 CIFAR images' worth of input on. It runs one
  pass at a time, so `vmap` was 1.5 times as fast at batch 128, and the tree 1.3 times at 512.

CUDA graphs for convolutions and loops gained a sixth to a quarter, but they stay off: cuDNN failed
in some programs, with status 5003. A hand-written BatchNorm gradient gained nothing there, and
neither did merging BatchNorm into the kernels.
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
