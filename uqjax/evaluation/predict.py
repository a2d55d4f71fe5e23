"""`uqjax.predict`: for each input, the prediction and how far to trust it."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax import calibration, metrics
from uqjax.core.provenance import key_of, seed_of
from uqjax.data.examples import load_unlabelled
from uqjax.ensemble import Ensemble
from uqjax.evaluation.batches import joined, sample_batches
from uqjax.evaluation.decisions import DECISIONS, stored_fit
from uqjax.evaluation.feature_scores import FeatureScores
from uqjax.evaluation.temperatures import scaled
from uqjax.machine.progress import showing_progress
from uqjax.machine.small_programs import jit_by_size
from uqjax.metrics import Gaussian
from uqjax.options import check_keywords
from uqjax.sampling.sample import as_key, check_mirror
from uqjax.storage.buckets import as_path
from uqjax.storage.text import TextFormat
from uqjax.tasks import Classification

Columns = dict[str, np.ndarray]
SET_SEPARATOR = "|"
# The header of a file of these columns.
HEADER = (
    r"name,(class,confidence,total,aleatoric,epistemic(,set,set_size)?(,abstain)?"
    r"(,max_logit,knn,mahalanobis)?"
    r"|(,?(mean|std|aleatoric_std|epistemic_std|low|high)(_\d+)?){6,})\r?\n"
)

# Rows are worked out for about this many sampled values at a time.
_VALUES_PER_PIECE = 2**20
DEFAULT_LEVEL = 0.95


def predict(ensemble: Ensemble, inputs: Any, *, key: Array, **options: Any) -> Columns:
    """Returns the columns of `uqjax predict`, as a dict of arrays with one entry per input.

    Args:
        ensemble: From `fit` or `load`.
        inputs: An array, one image, a list of paths or images, a folder, a table, a DataFrame or
            a data set. Images are resized as in training.
        key: The PRNG key of the noise.

    Keyword Args:
        decisions: The entry `decisions` of `evaluate`'s results. They hold for the same `key`,
            `num_samples`, `sampling_rate` and `mirror`. By default they are those stored in the
            model's run, and `{}` leaves them out.
        split: Of a data set; by default all of a folder or table, and otherwise `test`.
        data_dir: Where data sets by name are.
        num_samples: As in `sample`.
        sampling_rate: As in `sample`.
        mirror: As in `sample`.
        feature_scores: False leaves out `max_logit`, `knn` and `mahalanobis`, and the further
            pass that they take.
        batch_size: As in `evaluate`.
        progress: Whether to show progress on stderr.
    """
    check_keywords(options, predict_in_pieces, TextFormat, ["progress"])
    options = with_stored_decisions(ensemble, options | {"key": key})
    with showing_progress(options.pop("progress", True)):
        pieces = list(predict_in_pieces(ensemble, inputs, **options))
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def with_stored_decisions(ensemble: Ensemble, options: dict[str, Any]) -> dict[str, Any]:
    """Adds the decisions of the model's run and their sampling, unless `options` rule them out."""
    provenance, decisions = ensemble.spec.provenance, options.get("decisions")
    given = {name: value for name, value in options.items() if value is not None}
    sampling: dict[str, Any] = {}
    if decisions is None and provenance.workdir:
        asked = given | ({"seed": seed_of(as_key(given["key"]))} if "key" in given else {})
        decisions, sampling = stored_fit(as_path(provenance.workdir) / DECISIONS, asked)
    return (
        {"key": key_of(sampling.pop("seed", provenance.seed))}
        | sampling
        | given
        | {"decisions": decisions or {}}
    )


def predict_in_pieces(
    ensemble: Ensemble,
    inputs: Any,
    *,
    key: Array,
    decisions: Mapping[str, Any] | None = None,
    split: str | None = None,
    data_dir: str | None = None,
    num_samples: int | None = None,
    sampling_rate: float | None = None,
    mirror: bool = False,
    feature_scores: bool = True,
    batch_size: int | None = None,
    **text_format: Any,
) -> Iterator[Columns]:
    check_mirror(ensemble.spec, mirror)
    scaling, classes = ensemble.scaling, ensemble.classes
    reading = ensemble.spec.reading_of_new_data({"data_dir": data_dir} | text_format)
    part = load_unlabelled(inputs, scaling, reading, split, "all", "test", "ood")
    names = getattr(getattr(part.inputs, "source", None), "names", range(len(part.inputs)))
    names = names if part.names is None else part.names
    fitted = {name: entry["fitted"] for name, entry in (decisions or {}).items()}

    distances = {}
    if feature_scores and (known := ensemble.spec.provenance.known_features):
        options: Any = {"mirror": mirror, "batch_size": batch_size}
        distances = FeatureScores(**known).of_inputs(ensemble, part.inputs, **options)

    batches = sample_batches(
        ensemble,
        part.inputs,
        "predicting",
        key=as_key(key),
        batch_size=batch_size,
        num_samples=num_samples,
        sampling_rate=sampling_rate,
        mirror=mirror,
    )
    done = 0
    for samples in _in_pieces(batches):
        columns = _of_classes(samples, classes, fitted) if classes else _of_values(samples, fitted)
        count = jax.tree.leaves(samples)[0].shape[1]
        if distances:
            columns["max_logit"] = samples.max(axis=2).mean(axis=0)
            columns |= {name: scores[done : done + count] for name, scores in distances.items()}
        yield {"name": np.array(names[done : done + count], str)} | columns
        done += count


def _in_pieces(batches: Iterator[Any]) -> Iterator[Any]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += jax.tree.leaves(batch)[0].size
        if size >= _VALUES_PER_PIECE:
            yield joined(held)
            held, size = [], 0
    if held:
        yield joined(held)


@functools.partial(jit_by_size, most_values=_VALUES_PER_PIECE // 4)
def _mean_and_entropies(samples: Array) -> tuple[Array, ...]:
    entropies = metrics.predictive_entropy, metrics.expected_entropy, metrics.mutual_information
    return tuple(f(samples, from_logits=True) for f in (metrics.log_mean_probs, *entropies))


@jax.jit
def _confidence(logits: Array) -> Array:
    return jnp.exp(jax.nn.log_softmax(logits).max(axis=1))


def _of_classes(samples: Any, classes: tuple[str, ...], fitted: dict[str, Any]) -> Columns:
    logits, total, aleatoric, epistemic = jax.device_get(_mean_and_entropies(samples))
    if "scaling" in fitted:
        logits = np.asarray(scaled(Classification(classes), samples, fitted["scaling"]))
    confidence, names = np.asarray(_confidence(logits)), np.array(classes)
    columns = {
        "class": names[logits.argmax(axis=1)],
        "confidence": confidence,
        "total": total,
        "aleatoric": aleatoric,
        "epistemic": epistemic,
    }
    if conformal := fitted.get("conformal"):
        sets = calibration.conformal_sets(
            logits, or_infinite(conformal["threshold"]), score=conformal["score"], from_logits=True
        )
        ranks = np.argsort(-logits, axis=1, kind="stable")
        members = (
            names[order[row[order]]] for row, order in zip(np.asarray(sets), ranks, strict=True)
        )
        columns["set"] = np.array([SET_SEPARATOR.join(row) for row in members])
        columns["set_size"] = sets.sum(axis=1)
    if abstention := fitted.get("abstention"):
        columns["abstain"] = confidence < or_infinite(abstention["threshold"])
    return {name: np.asarray(column) for name, column in columns.items()}


def _of_values(samples: Gaussian, fitted: dict[str, Any]) -> Columns:
    mixture = metrics.mixture_moments(samples)
    scale = np.float32(fitted.get("scaling", {}).get("variance_scale", 1))
    mixture = mixture._replace(variance=mixture.variance * scale)
    if conformal := fitted.get("conformal"):
        radius = np.vectorize(or_infinite, "f")(conformal["radius"])
        bounds = calibration.conformal_intervals(mixture, radius)
    else:
        bounds = metrics.prediction_interval(mixture, level=DEFAULT_LEVEL)
    columns = {
        "mean": mixture.mean,
        "std": jnp.sqrt(mixture.variance),
        "aleatoric_std": jnp.sqrt(metrics.aleatoric_variance(samples) * scale),
        "epistemic_std": jnp.sqrt(metrics.epistemic_variance(samples) * scale),
        "low": bounds.low,
        "high": bounds.high,
    }
    width = mixture.mean.shape[1]
    return {
        name if width == 1 else f"{name}_{target}": np.asarray(column)[:, target]
        for target in range(width)
        for name, column in columns.items()
    }


def or_infinite(value: float | None) -> float:
    return np.inf if value is None else value  # JSON has no infinity.
