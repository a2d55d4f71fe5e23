"""The one trained object, whatever the method."""

from typing import Any, Self

from jax import Array

from uqjax.core.calibration import KNN, Calibration, Known
from uqjax.core.members import Members
from uqjax.core.provenance import UNKNOWN, key_of
from uqjax.core.sampling import Sampling
from uqjax.sampling.sample import checked_inputs, sample_checked
from uqjax.tasks.base import Prediction
from uqjax.tasks.decisions import Decisions


class Ensemble(Members):
    """A trained model of any method, with its calibration. `fit` and `load` make one.

    It is a pytree, so it can be an argument of a jitted function, and keeps its calibration there.
    """

    calibration: Calibration = None  # type: ignore[assignment]
    __repr__ = Members.__repr__  # A dataclass would write its own, with every weight.

    @classmethod
    def of(cls, members: Members, known: Known = Known()) -> Self:
        """Returns a model with no decisions, which samples as its method and its seed say."""
        sampling = Sampling.default(members.spec, key_of(members.spec.provenance.seed))
        calibration = Calibration.of(sampling, known=known)
        return cls(members.trunk, members.heads, members.spec, calibration=calibration)

    def apply(self, inputs: Any, *, key: Array | None = None) -> Prediction:
        """Predicts with every decision applied. It is pure, so it works under `jit` and `grad`.

        `predict`, `evaluate` and `export` give what it gives.

        Args:
            inputs: As in `sample`.
            key: The PRNG key of the noise. By default it is the one of the calibration.

        Returns:
            A `ClassPrediction`, with `probs`, or a `ValuePrediction`, with `mean` and `std`.
            Several labels give a `LabelsPrediction`, and segmentation a `MapPrediction`.
        """
        sampling = self.calibration.sampling.changed(self.spec, key=key)
        inputs, decisions = checked_inputs(self, inputs), self.calibration.decisions
        needs_features = decisions.distance == KNN
        found = sample_checked(self, inputs, sampling, with_features=needs_features)
        samples, features = found if needs_features else (found, None)
        prediction = self.task.predict(samples, decisions, self.distance(inputs, features))
        return self.task.moved(prediction, self.scaling.target_offset)

    def distance(self, inputs: Array, features: Array | None) -> Array | None:
        """Returns the distance that the decisions need, of checked inputs or of their features."""
        name, known = self.calibration.decisions.distance, self.calibration.known
        if name is None:
            return None
        if name == KNN:
            return known.features.knn(features)  # type: ignore[union-attr, arg-type]
        return known.prototypes.distance(inputs, self.scaling)  # type: ignore[union-attr, arg-type]

    def with_decisions(self, decisions: Decisions, sampling: Sampling) -> Self:
        """Returns the same model with decisions that were fitted with this `sampling`."""
        return self.replace(calibration=Calibration.of(sampling, decisions, self.calibration.known))

    def uncalibrated(self) -> Self:
        """Returns the same model with no decisions, and with its method's own sampling."""
        provenance = self.spec.provenance
        key = self.calibration.sampling.key if provenance is UNKNOWN else key_of(provenance.seed)
        return self.with_decisions(Decisions(), Sampling.default(self.spec, key))
