"""The one trained object, whatever the method."""

from typing import Any, Self

from jax import Array

from uqjax.core.calibration import Calibration
from uqjax.core.feature_scores import FeatureScores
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

    @classmethod
    def of(cls, members: Members, features: FeatureScores | None = None) -> Self:
        """Returns a model with no decisions, which samples as its method and its seed say."""
        sampling = Sampling.default(members.spec, key_of(members.spec.provenance.seed))
        calibration = Calibration.of(sampling, features=features)
        return cls(members.trunk, members.heads, members.spec, calibration=calibration)

    def apply(self, inputs: Any, *, key: Array | None = None) -> Prediction:
        """Predicts with every decision applied. It is pure, so it works under `jit` and `grad`.

        `predict`, `evaluate` and `export` give what it gives.

        Args:
            inputs: As in `sample`.
            key: The PRNG key of the noise. By default it is the one of the calibration.

        Returns:
            A `ClassPrediction`, with `probs`, or a `ValuePrediction`, with `mean` and `std`.
        """
        sampling = self.calibration.sampling.changed(self.spec, key=key)
        samples = sample_checked(self, checked_inputs(self, inputs), sampling)
        return self.task.predict(samples, self.calibration.decisions)

    def with_decisions(self, decisions: Decisions, sampling: Sampling) -> Self:
        """Returns the same model with decisions that were fitted with this `sampling`."""
        features = self.calibration.features
        return self.replace(calibration=Calibration.of(sampling, decisions, features))

    def uncalibrated(self) -> Self:
        """Returns the same model with no decisions, and with its method's own sampling."""
        provenance = self.spec.provenance
        key = self.calibration.sampling.key if provenance is UNKNOWN else key_of(provenance.seed)
        return self.with_decisions(Decisions(), Sampling.default(self.spec, key))
