"""Everything that is fitted after training, as one pytree."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from uqjax.core.feature_scores import FeatureScores
from uqjax.core.prototypes import Prototypes
from uqjax.core.provenance import key_of, seed_of
from uqjax.core.sampling import Sampling, Scheme
from uqjax.tasks.decisions import UNCERTAINTY, Decisions

_SHIFTS = np.array([[24, 16, 8, 0]], np.uint32)
KNN, PROTOTYPE = "knn", "prototype"


class Known(NamedTuple):
    """What a model keeps of its training data, to measure how far an input lies from it."""

    features: FeatureScores | None = None
    prototypes: Prototypes | None = None

    @property
    def scores(self) -> list[str]:
        """The names of the OOD scores that a decision can use, the best first."""
        has = {PROTOTYPE: self.prototypes, KNN: self.features, UNCERTAINTY: True}
        return [name for name, part in has.items() if part is not None]


class Calibration(struct.PyTreeNode):
    """A model's decisions, the sampling that they were fitted with, and what OOD scores need.

    Attributes:
        key_bytes: The bytes of the sampling's key, as floats. A key as a leaf would stop `grad`
            of a whole model, and a static one would compile each seed's model again.
    """

    decisions: Decisions
    known: Known
    key_bytes: ArrayLike
    scheme: Scheme = struct.field(pytree_node=False)

    @classmethod
    def of(
        cls,
        sampling: Sampling,
        decisions: Decisions = Decisions(),
        known: Known = Known(),
    ) -> Self:
        # A run stores a seed, so this is the key that will be there after loading.
        words = np.asarray(jax.random.key_data(key_of(seed_of(sampling.key))))
        key_bytes = np.float32(words[:, None] >> _SHIFTS & 255)
        return cls(decisions, known, key_bytes, sampling.scheme)

    @property
    def sampling(self) -> Sampling:
        """The sampling that a prediction uses, unless it is asked for another."""
        words = (self.key_bytes.astype(np.uint32) << _SHIFTS).sum(axis=1, dtype=np.uint32)  # type: ignore[union-attr]
        return Sampling(jax.random.wrap_key_data(jnp.asarray(words)), self.scheme)
