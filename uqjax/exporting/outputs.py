"""What an exported model returns, in the few operations that every format has."""

import math
import statistics
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uqjax.calibration._conformal import RAPS_FREE_CLASSES, RAPS_PENALTY
from uqjax.evaluation.predict import DEFAULT_LEVEL, or_infinite
from uqjax.tasks import Regression, Task


def summarise(task: Task, samples: Array, fitted: Mapping[str, Any]) -> dict[str, Array]:
    """Turns the network's samples `[S, N, outputs]` into the outputs, in their order."""
    if isinstance(task, Regression):
        return _of_values(task, samples, fitted)
    return _of_classes(samples, fitted)


def output_names(task: Task, fitted: Mapping[str, Any]) -> list[str]:
    samples = jax.ShapeDtypeStruct((1, 1, task.num_outputs), np.float32)
    # JAX would sort the keys of a plain dict.
    return list(jax.eval_shape(lambda x: OrderedDict(summarise(task, x, fitted)), samples))


def _of_classes(logits: Array, fitted: Mapping[str, Any]) -> dict[str, Array]:
    each, scaling = jax.nn.log_softmax(logits), fitted.get("scaling", {})
    total, aleatoric = _entropy(_log_mean(each)), _entropy(each).mean(axis=0)
    softened = jax.nn.log_softmax(logits / scaling.get("sample_temperature", 1))
    log_probs = jax.nn.log_softmax(_log_mean(softened) / scaling.get("temperature", 1))
    probs = jnp.exp(log_probs)
    outputs = {
        "probabilities": probs,
        "total": total,
        "aleatoric": aleatoric,
        "epistemic": jnp.maximum(total - aleatoric, 0),
    }
    if conformal := fitted.get("conformal"):
        outputs["set"] = _sets(log_probs, conformal["score"], or_infinite(conformal["threshold"]))
    if abstention := fitted.get("abstention"):
        outputs["abstain"] = probs.max(axis=1) < or_infinite(abstention["threshold"])
    return outputs


def _log_mean(log_probs: Array) -> Array:
    top = log_probs.max(axis=0)
    return top + jnp.log(jnp.exp(log_probs - top).mean(axis=0))


def _entropy(log_probs: Array) -> Array:
    return -(jnp.exp(log_probs) * log_probs).sum(axis=-1)


def _sets(log_probs: Array, score: str, threshold: float) -> Array:
    if score == "lac":
        return -log_probs <= threshold
    # The other scores rise with the rank, so the set ends at the last class that is in it.
    count = log_probs.shape[1]
    ordered = lax.top_k(log_probs, count)[0]
    tails = lax.cumsum(jnp.exp(ordered), axis=1, reverse=True)
    tails /= tails.max(axis=1, keepdims=True)
    if score == "aps":
        is_in = tails >= math.exp(-threshold)
    else:  # A run's raps threshold is fitted with the default penalty.
        places = np.arange(1, count + 1) - RAPS_FREE_CLASSES
        is_in = np.float32(RAPS_PENALTY * places.clip(0)) + (1 - tails) <= threshold
    return log_probs >= jnp.where(is_in, ordered, jnp.inf).min(axis=1, keepdims=True)


def _of_values(task: Regression, samples: Array, fitted: Mapping[str, Any]) -> dict[str, Array]:
    # The moments are taken in z-scores, where a large offset cannot swamp the spread.
    means, variances = task.standard(samples)
    offset, unit = np.array([task.target_mean, task.target_std], np.float32)
    scale = unit * np.sqrt(np.float32(fitted.get("scaling", {}).get("variance_scale", 1)))
    centre = means.mean(axis=0)
    aleatoric, epistemic = variances.mean(axis=0), jnp.square(means - centre).mean(axis=0)
    mean, std = offset + unit * centre, scale * jnp.sqrt(aleatoric + epistemic)
    radius: Any = statistics.NormalDist().inv_cdf((1 + DEFAULT_LEVEL) / 2)
    if conformal := fitted.get("conformal"):
        radius = np.vectorize(or_infinite, "f")(conformal["radius"])
    return {
        "mean": mean,
        "std": std,
        "aleatoric_std": scale * jnp.sqrt(aleatoric),
        "epistemic_std": scale * jnp.sqrt(epistemic),
        "low": mean - radius * std,
        "high": mean + radius * std,
    }
