"""`uqjax.predict`: for each input, the prediction and how far to trust it."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from uqjax.core.calibration import PROTOTYPE
from uqjax.data.examples import load_unlabelled, names_in
from uqjax.data.stored import Part
from uqjax.ensemble import Ensemble
from uqjax.evaluation.batches import finite, joined, sample_batches
from uqjax.evaluation.features import distances, ood_score
from uqjax.evaluation.maps import map_samples
from uqjax.inference.calibrate import check_model, ready_to_predict
from uqjax.machine.blocks import BLOCK_VALUES, shape_of
from uqjax.machine.progress import showing_progress
from uqjax.machine.stacking import length, take
from uqjax.options import check_keywords, names_of
from uqjax.storage.text import TextFormat
from uqjax.tasks.base import Arrays, Prediction, Samples
from uqjax.tasks.decisions import Decisions
from uqjax.tasks.segmentation import Segmentation

# Matches the CSV header of these columns, to recognise an earlier output.
HEADER = (
    r"name,(class,confidence,total,aleatoric,epistemic(,set,set_size)?(,abstain)?"
    r'(,max_logit,knn,mahalanobis)?(,unfamiliar)?(,"?p_|\r?\n)'
    r"|labels,confidence,total,aleatoric,epistemic(,|\r?\n)"
    r"|(,?(mean|std|aleatoric_std|epistemic_std|low|high)(_\d+)?){6,}(,knn)?(,unfamiliar)?\r?\n)"
)
_OPTIONS = (
    *("split", "text", "data_dir", "feature_scores", "probabilities", "batch_size", "progress"),
    *("calibrate", "decisions", "num_samples", "sampling_rate", "mirror", "views"),
)


def predict(ensemble: Ensemble, inputs: Any, *, key: Array | None = None, **options: Any) -> Arrays:
    """Returns the columns of `uqjax predict`, as a dict of arrays with one entry per input.

    Args:
        ensemble: From `fit`, `calibrate` or `load`. All its decisions are applied.
        inputs: An array, one image, a list of paths, images or texts, a folder, a table, a
            DataFrame or a data set. Images are resized as in training.
        key: The PRNG key of the noise. By default it is the one of the model's calibration.

    Keyword Args:
        split: Of a data set; by default all of a folder or table, and otherwise `test`.
        text: The column of a table that holds the texts, if that is unclear.
        data_dir: Where data sets by name are.
        num_samples: As in `sample`, but by default what the model was calibrated with. For another
            value, its decisions are fitted again. The same holds for the next three.
        sampling_rate: As in `sample`.
        mirror: As in `sample`.
        views: As in `sample`.
        calibrate: False leaves out all of the model's decisions.
        decisions: The entry `decisions` of `evaluate`'s results, in place of the model's own.
        probabilities: Whether each class gets a column `p_CLASS`; by default up to 100 classes do.
        feature_scores: False leaves out `max_logit`, `knn` and `mahalanobis`.
        batch_size: As in `evaluate`.
        progress: Whether to show progress on stderr.
    """
    check_keywords(options, _OPTIONS, TextFormat)
    check_model(ensemble, "predict")
    with showing_progress(options.get("progress", True)):
        pieces = list(predict_in_pieces(ensemble, inputs, options | {"key": key})[1])
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def predict_in_pieces(
    ensemble: Ensemble, inputs: Any, options: dict[str, Any]
) -> tuple[Ensemble, Iterator[Arrays]]:
    """Returns the model with `options` applied, and its columns, a block of rows at a time."""
    model, part = model_and_inputs(ensemble, inputs, options)
    names, batch_size = part.names, options.get("batch_size")
    wants_scores = options.get("feature_scores", True)

    def pieces() -> Iterator[Arrays]:
        done = 0
        for prediction, scores in predictions_of(model, part.inputs, batch_size, wants_scores):
            rows = slice(done, done + length(prediction))
            done = rows.stop
            columns = model.task.columns(prediction, scores, options.get("probabilities"))
            yield {"name": np.array(names[rows], str)} | columns

    return model, pieces()


def model_and_inputs(
    ensemble: Ensemble, inputs: Any, options: dict[str, Any]
) -> tuple[Ensemble, Part]:
    """Returns the model with `options` applied, and the loaded inputs with their names."""
    options = {"data_dir": ensemble.spec.provenance.reading.data_dir} | options
    given = {name: options.get(name) for name in ("data_dir", "text", *names_of(TextFormat))}
    reading, split = ensemble.spec.reading_of_new_data(given), options.get("split")
    part = load_unlabelled(inputs, ensemble.scaling, reading, split, "all", "test", "ood")
    return ready_to_predict(ensemble, options), part._replace(names=names_in(part))


def with_scaling_alone(model: Ensemble) -> Ensemble:
    """Drops the sets and flags, whose distances would take a second run through the inputs."""
    calibration = model.calibration
    return model.with_decisions(Decisions(calibration.decisions.scaling), calibration.sampling)


def predictions_of(
    model: Ensemble, inputs: Any, batch_size: int | None = None, wants_scores: bool = False
) -> Iterator[tuple[Prediction, Arrays]]:
    """Yields the prediction and any feature scores of loaded inputs, a block of rows at a time."""
    task, decisions, done = model.task, model.calibration.decisions, 0
    views, scores = model.calibration.scheme.views, {}
    if wants_scores:
        scores = distances(model, inputs, batch_size=batch_size)
        distance = scores.get(decisions.distance or "")
        scores.pop(PROTOTYPE, None)
    else:
        distance = ood_score(model, inputs, decisions.distance, views, batch_size=batch_size)
    sampling = model.calibration.sampling
    if isinstance(task, Segmentation):
        how: Any = {"decisions": decisions, "batch_size": batch_size}
        for kept, means in map_samples(model, inputs, "predicting", sampling, **how):
            rows = slice(done, done + shape_of(finite(kept))[1])
            done = rows.stop
            yield _of_means(task, means, decisions, take(distance, rows)), take(scores, rows)
        return
    batches = sample_batches(model, inputs, "predicting", sampling, batch_size=batch_size)
    for samples in _joined_into_blocks(batches):
        rows = slice(done, done + shape_of(samples)[1])
        done = rows.stop
        prediction = task.predict_in_blocks(samples, decisions, take(distance, rows))
        yield task.moved(prediction, model.scaling.target_offset), take(scores, rows)


_of_means = jax.jit(Segmentation.of_means, static_argnums=0)


def _joined_into_blocks(batches: Iterator[Samples]) -> Iterator[Samples]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += jax.tree.leaves(batch)[0].size
        if size >= 4 * BLOCK_VALUES:
            yield joined(held)
            held, size = [], 0
    if held:
        yield joined(held)
