"""Finds the features of a user's module: what its last dense layer is called with."""

from jax import Array
from jax.extend.core import get_opaque_trace_state

from uqjax.errors import InputError
from uqjax.models.activations import Activations
from uqjax.models.network import pooled


class DenseInputs:
    """Remembers the last input of a dense layer, or else the module's own input."""

    def __init__(self, x: Activations) -> None:
        self._last: Activations = x
        self._trace = get_opaque_trace_state()

    def see(self, x: Array) -> None:
        # A value from inside another transformation must not leave it.
        self._last = x if get_opaque_trace_state() == self._trace else None

    @property
    def features(self) -> Array:
        if self._last is None:
            raise InputError(
                "Features, feature_scores and laplace need the input of your last dense layer, "
                "which a transformation such as remat hides. Call that layer outside it."
            )
        if not hasattr(self._last, "shape"):
            raise InputError(
                "Features, feature_scores and laplace need one array, but your last stage gets "
                "several and has no dense layer."
            )
        return pooled(self._last)
