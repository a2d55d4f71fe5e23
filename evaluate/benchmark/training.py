"""A ResNet's training step, against plain Flax and PyTorch."""

from functools import partial

import jax

import uqjax
from evaluate.benchmark import ours, plain_flax
from evaluate.benchmark.race import Race, has_pytorch


def race(model: str, dtype: str, batch_size: int) -> Race:
    architecture = uqjax.Architecture(model, dtype=dtype)  # type: ignore[arg-type]
    job = ours.one_batch_job(uqjax.methods.Deterministic(), architecture, ours.CIFAR, batch_size)
    ensemble, examples = ours.untrained(job), batch_size * ours.STEPS_PER_TURN
    entrants = {"uqjax": partial(ours.training, job, ensemble, [[0]])}
    if jax.device_count() == 1:  # uqjax would use every device, and the others only one.
        entrants["plain Flax"] = partial(plain_flax.training, job, ensemble)
    if has_pytorch():
        from evaluate.benchmark import pytorch

        entrants["PyTorch eager"] = partial(pytorch.training, job, ensemble, compiled=False)
        entrants["torch.compile"] = partial(pytorch.training, job, ensemble, compiled=True)
    flops = 3 * sum(ours.forward_flops(ensemble)) * examples
    return Race(f"Training {model}, batch {batch_size}", entrants, dtype, examples, flops)
