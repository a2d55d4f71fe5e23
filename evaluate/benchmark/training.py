"""A ResNet's training step, against plain Flax and PyTorch."""

from functools import partial

import jax

import uqjax
from evaluate.benchmark import ours, plain_flax
from evaluate.benchmark.race import Race, has_pytorch
from evaluate.benchmark.sampling import RATE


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


def with_stochastic_depth(model: str, dtype: str, batch_size: int) -> Race:
    """MCSD's step at rate 0.5, against the plain network's, and against PyTorch's that skips."""
    architecture = uqjax.Architecture(model, dtype=dtype)  # type: ignore[arg-type]
    methods = uqjax.methods.MCSD(drop_rate=RATE), uqjax.methods.Deterministic()
    mcsd, plain = (ours.one_batch_job(x, architecture, ours.CIFAR, batch_size) for x in methods)
    ensemble, examples = ours.untrained(mcsd), batch_size * ours.STEPS_PER_TURN
    entrants = {
        "uqjax MCSD": partial(ours.training, mcsd, ensemble, [[0]]),
        "uqjax plain": partial(ours.training, plain, ours.untrained(plain), [[0]]),
    }
    if has_pytorch():
        from evaluate.benchmark import pytorch

        for name, compiled in ("PyTorch eager", False), ("torch.compile", True):
            entrants[name] = partial(pytorch.training, mcsd, ensemble, compiled=compiled, rate=RATE)
    title = f"Training {model} with stochastic depth, batch {batch_size}"
    # Each side has its own masks, so the losses agree only roughly.
    return Race(title, entrants, dtype, examples, tolerance=0.15, turns=5)
