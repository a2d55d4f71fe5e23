"""The heads of a sub-ensemble: under `vmap`, one after another, and against a deep ensemble."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp

import uqjax
from evaluate.benchmark import ours
from evaluate.benchmark.race import Race
from uqjax.training.job import Job

MEMBERS = 15
_SHAPES = {"mlp": (4,), "cnn": ours.MNIST}


def predicting(model: str, head_depth: int, dtype: str, batch_size: int) -> Race:
    ensemble = ours.untrained(_job(model, head_depth, dtype, 16))
    images, deep = ours.random_images(batch_size, ensemble.scaling.shape), _unshared(ensemble)
    entrants = {
        "vmap": partial(ours.sampling, ensemble, images, sampler="vmap"),
        "loop": partial(ours.sampling, ensemble, images, sampler="loop"),
        "deep ensemble, vmap": partial(ours.sampling, deep, images, sampler="vmap"),
        "deep ensemble, loop": partial(ours.sampling, deep, images, sampler="loop"),
    }
    trunk, head = ours.forward_flops(ensemble)
    title = f"Predicting with {MEMBERS} heads of {model} SE-{head_depth}, batch {batch_size}"
    flops = trunk + MEMBERS * head
    facts = {"flop_ratio": MEMBERS * (trunk + head) / flops}
    return Race(title, entrants, dtype, batch_size, flops * batch_size, facts)


def training(model: str, head_depth: int, dtype: str, batch_size: int) -> Race:
    """Races the heads trained together and in turn. The trunk always runs, as in augmentation."""
    job = _job(model, head_depth, dtype, batch_size)
    ensemble, members = ours.untrained(job), list(range(MEMBERS))
    entrants = {
        "together": partial(ours.training, job, ensemble, [members]),
        "in turn": partial(ours.training, job, ensemble, [[member] for member in members]),
    }
    trunk, head = ours.forward_flops(ensemble)
    examples = MEMBERS * batch_size * ours.STEPS_PER_TURN
    title = f"Training {MEMBERS} heads of {model} SE-{head_depth}, batch {batch_size}"
    return Race(title, entrants, dtype, examples, (trunk + 3 * head) * examples)


def _job(model: str, head_depth: int, dtype: str, batch_size: int) -> Job:
    method = uqjax.methods.SubEnsemble(num_members=MEMBERS, head_depth=head_depth)
    architecture = uqjax.Architecture(model, dtype=dtype)  # type: ignore[arg-type]
    return ours.one_batch_job(method, architecture, _SHAPES.get(model, ours.CIFAR), batch_size)


def _unshared(ensemble: uqjax.Ensemble) -> uqjax.Ensemble:
    """The same members, each with its own copy of the trunk."""
    trunks = jax.tree.map(lambda leaf: jnp.stack([leaf] * MEMBERS), ensemble.trunk)
    spec = dataclasses.replace(
        ensemble.spec, method=uqjax.methods.DeepEnsemble(num_members=MEMBERS)
    )
    return ensemble.replace(trunk={}, heads=trunks | ensemble.heads, spec=spec)
