"""uqjax as scikit-learn estimators, for `Pipeline`, `cross_val_score` and `GridSearchCV`."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from uqjax.data.arrays import TaskName, is_frame
from uqjax.data.examples import load_unlabelled
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.inference.calibrate import calibrate
from uqjax.inference.predict import predictions_of
from uqjax.machine.progress import showing_progress
from uqjax.machine.stacking import concatenate
from uqjax.runs.fit import fit
from uqjax.tasks.base import Prediction
from uqjax.tasks.decisions import Goals

__all__ = ["UQClassifier", "UQRegressor"]


class _Estimator(BaseEstimator):
    ensemble_: Ensemble

    def __init__(
        self,
        method: Any = None,
        *,
        network: Any = None,
        coverage: float | None = 0.9,
        epochs: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        options: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.method = method
        self.network = network
        self.coverage = coverage
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.options = options
        self.random_state = random_state

    def _fit(self, inputs: Any, arrays: Mapping[str, Any], task: TaskName) -> Self:
        Goals(coverage=self.coverage)  # It refuses a bad one before any training.
        seed = self.random_state
        seed = seed if isinstance(seed, int) else check_random_state(seed).randint(2**31)
        names = ("epochs", "learning_rate", "weight_decay")
        options: dict[str, Any] = {"progress": False} | {
            name: getattr(self, name) for name in names
        }
        options |= self.options or {}
        data, key = {"x_train": inputs, **arrays}, jax.random.key(seed)
        model = fit(self.method, self.network, data, key=key, task=task, **options)
        if self.coverage is not None and model.calibration.decisions:
            model = calibrate(model, coverage=self.coverage, progress=options["progress"])
        self.ensemble_ = model
        return self

    def _checked(self, inputs: Any, *, reset: bool) -> Any:
        """Leaves a DataFrame to uqjax, which reads its types, and finds its columns by name."""
        if not is_frame(inputs):
            return validate_data(self, inputs, reset=reset, ensure_min_samples=1 + reset)
        if reset or not hasattr(self, "feature_names_in_"):
            validate_data(self, inputs, reset=reset, skip_check_array=True)
        return inputs

    def _predict(self, inputs: Any) -> Prediction:
        check_is_fitted(self)
        model, inputs = self.ensemble_, self._checked(inputs, reset=False)
        with showing_progress(False):
            reading = model.spec.reading_of_new_data({})
            rows = load_unlabelled(inputs, model.scaling, reading, None, "all").inputs
            return concatenate([piece for piece, _ in predictions_of(model, rows)])

    def _with_coverage(self, inputs: Any) -> Prediction:
        prediction = self._predict(inputs)
        if self.coverage is None or not self.ensemble_.calibration.decisions.conformal:
            raise InputError("This needs a coverage, and enough rows to calibrate on.")
        return prediction


class UQClassifier(ClassifierMixin, _Estimator):
    """A calibrated classifier, whose `ensemble_` is what `uqjax.fit` returns.

    `X` is an array of numbers, or a DataFrame that may also have text, dates and gaps.

    Args:
        method: As in `uqjax.fit`, and so are `network`, `epochs`, `learning_rate` and
            `weight_decay`. None gives the default.
        coverage: How often the sets of `predict_set` are to hold the truth, for each class.
        options: Any other keywords of `uqjax.fit`, as a dict.
        random_state: The seed.
    """

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Trains on most rows, and calibrates on the others."""
        inputs, labels = self._checked(X, reset=True), _targets(y, dtype=None)
        check_classification_targets(labels := column_or_1d(labels, warn=True))
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class, so there is nothing to learn.")
        names = self.classes_.astype(str)
        return self._fit(inputs, {"y_train": numbers, "classes": names}, "classification")

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns the calibrated probabilities `[N, C]`, in the order of `classes_`."""
        probs = np.exp(self._predict(X).log_probs, dtype=float)
        return probs / probs.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Returns the most probable labels."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_set(self, X: Any) -> np.ndarray:
        """Returns which of `classes_` are in each row's conformal set: booleans `[N, C]`."""
        return self._with_coverage(X).set


class UQRegressor(RegressorMixin, _Estimator):
    """A calibrated regressor, with the parameters of `UQClassifier`. `y` is `[N]` or `[N, D]`."""

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Trains on most rows, and calibrates on the others."""
        inputs, targets = self._checked(X, reset=True), _targets(y, dtype=float)
        self._target_shape = targets.shape[1:]
        return self._fit(inputs, {"y_train": targets}, "regression")

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Returns the means, and with `return_std` the calibrated standard deviations too."""
        found = self._predict(X)
        mean, std = self._like_y(found.mean), self._like_y(found.std)
        return (mean, std) if return_std else mean

    def predict_interval(self, X: Any) -> np.ndarray:
        """Returns the conformal intervals, with their two ends on a last axis."""
        found = self._with_coverage(X)
        return np.stack([self._like_y(found.low), self._like_y(found.high)], axis=-1)

    def _like_y(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values), *self._target_shape).astype(float)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _targets(y: ArrayLike | None, dtype: type | None) -> np.ndarray:
    if y is None:
        raise InputError("fit requires y to be passed, but the target y is None.")
    return check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
