"""Compares each fast path with the plain one, on the device that JAX finds."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

import uqjax
from evaluate.benchmark import ours
from evaluate.benchmark.race import TOLERANCES, relative_gap
from uqjax import methods, metrics

# What is compared, its dtype, the fast result and the plain one.
Comparisons = Iterator[tuple[str, str, Any, Any]]
_PASSES = 12


def run(name: str, *, is_tiny: bool) -> dict[str, Any]:
    """Returns the relative gaps, or exits if one is too large."""
    # By default accelerators round float32 products, which would hide small faults.
    jax.config.update("jax_default_matmul_precision", "highest")
    gaps = {}
    for what, dtype, fast, plain in CHECKS[name](is_tiny):
        gap = gaps[f"{what}, {dtype}"] = relative_gap(_flat(fast), _flat(plain))
        if not gap <= TOLERANCES[dtype]:
            raise SystemExit(f"{what} in {dtype} differs from the plain path by {gap:.1e}.")
    return {"relative_gaps": gaps}


def _flat(tree: Any) -> np.ndarray:
    return np.concatenate([np.asarray(leaf, float).ravel() for leaf in jax.tree.leaves(tree)])


def _sampler(method: methods.Method, dtype: Any, is_tiny: bool) -> Callable[..., Any]:
    """Samples a random network."""
    architecture = uqjax.Architecture("resnet8" if is_tiny else "resnet20", dtype=dtype)
    ensemble = ours.untrained(ours.one_batch_job(method, architecture, ours.CIFAR, 16))
    images = ours.random_images(4 if is_tiny else 512, ours.CIFAR)
    sample = partial(uqjax.sample, ensemble, images, key=jax.random.key(0))
    return partial(sample, num_samples=_PASSES, batch_size=len(images))


def _updates(method: methods.Method, is_tiny: bool, **settings: Any) -> Any:
    """Returns how a few steps of training change the weights."""
    architecture = uqjax.Architecture("resnet14" if is_tiny else "resnet20")
    images = ours.random_images(64, (8, 8, 3) if is_tiny else ours.CIFAR)
    settings |= {"key": jax.random.key(0), "batch_size": 32, "validation_fraction": 0}
    fit = partial(uqjax.fit, method, architecture, (images, np.arange(64) % 10), **settings)
    # At a low rate, rounding errors do not grow from step to step.
    after, before = (fit(epochs=1, learning_rate=rate) for rate in (1e-3, 1e-20))
    return _flat((after.trunk, after.heads)) - _flat((before.trunk, before.heads))


def _tree(is_tiny: bool) -> Comparisons:
    for dtype in TOLERANCES:
        sample = _sampler(methods.MCSD(drop_rate=0.5), dtype, is_tiny)
        plain = sample(sampler="loop")
        for width in (1, 4):
            yield (
                f"the tree of width {width}",
                dtype,
                sample(sampler="tree", chunk_size=width),
                plain,
            )


def _vmap(is_tiny: bool) -> Comparisons:
    for method in (methods.MCSD(), methods.MCDropout(), methods.SubEnsemble(num_members=_PASSES)):
        sample = _sampler(method, "float32", is_tiny)
        yield f"vmap of {method.name}", "float32", sample(sampler="vmap"), sample(sampler="loop")


def _setting(name: str, method: methods.Method, is_tiny: bool) -> Comparisons:
    fast, plain = (_updates(method, is_tiny, **{name: value}) for value in (True, False))
    yield f"training with {name}", "float32", fast, plain


def _metrics(is_tiny: bool) -> Comparisons:
    random, rows = np.random.default_rng(0), 1000 if is_tiny else 1_000_000
    probs = random.dirichlet([1.0] * 10, rows).astype(np.float32)
    labels = (probs.cumsum(axis=1)[:, :-1] < random.random((rows, 1))).sum(axis=1)
    yield "NLL", "float32", metrics.nll(probs, labels), log_loss(labels, probs)
    confidence, is_right = probs.max(axis=1), probs.argmax(axis=1) == labels
    yield (
        "AUROC",
        "float32",
        metrics.auroc(confidence, is_right),
        roc_auc_score(is_right, confidence),
    )
    bins = (15 * confidence).astype(int)
    ece = np.abs(np.bincount(bins, is_right - confidence)).sum() / rows
    yield "ECE", "float32", metrics.expected_calibration_error(probs, labels), ece


CHECKS: dict[str, Callable[[bool], Comparisons]] = {
    "tree": _tree,
    "vmap": _vmap,
    "heads_together": partial(_setting, "heads_together", methods.SubEnsemble(num_members=3)),
    "stream": partial(_setting, "stream", methods.Deterministic()),
    "metrics": _metrics,
}
