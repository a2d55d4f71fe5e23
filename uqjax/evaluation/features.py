"""`uqjax.features`: what a model's output layer sees."""

from typing import Any

import jax
import numpy as np

from uqjax.data.examples import load_unlabelled
from uqjax.ensemble import Ensemble
from uqjax.evaluation.batches import sample_in_batches
from uqjax.machine.progress import showing_progress
from uqjax.machine.stacking import take
from uqjax.models.noise import Noise, Variables


def features(
    ensemble: Ensemble, inputs: Any, *, batch_size: int | None = None, progress: bool = True
) -> np.ndarray:
    """Computes the features `[N, D]` that the first member's output layer sees, without noise.

    In a network of your own, the output layer is the last dense layer that is called. `inputs`
    are those of `predict`, and the options are as in `evaluate`.
    """
    first = without_output(ensemble)
    with showing_progress(progress):
        reading = ensemble.spec.reading_of_new_data({})
        inputs = load_unlabelled(inputs, ensemble.scaling, reading, None, "all", "test").inputs
        key = jax.random.key(0)
        return sample_in_batches(first, inputs, "features", key=key, batch_size=batch_size)[0]


def without_output(ensemble: Ensemble) -> Ensemble:
    """Returns the first member without noise, as an ensemble whose samples are its features."""
    heads = ensemble.heads if ensemble.num_members == 1 else _first(ensemble.heads)
    return ensemble.replace(heads=heads, noise=Noise(), _gives_features=True)


@jax.jit
def _first(heads: Variables) -> Variables:
    return take(heads, slice(1))  # Outside jit, this would compile once for each shape.
