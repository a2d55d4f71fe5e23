"""Turns raw inputs into what a network sees, and checks that they are in its units."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.errors import InputError
from uqjax.inputs.layout import Layout, wrong_shape
from uqjax.inputs.lazy import Inputs

_LARGEST_SCALED_VALUE = 1e6


@dataclasses.dataclass(frozen=True)
class Scaling(Layout):
    """Standardises inputs as `(x / divisor - mean) / std`, by channel or by feature.

    Raw inputs are in the units of the training data, whatever their dtype. `divisor` is 255
    for images with pixels up to 255, and otherwise 1. `span` has the least and greatest value
    of the training inputs, and `byte_masks` says whether they were 0 and 1 as uint8, if known.
    `fill` has the values that stand in for a table's missing numbers.
    """

    divisor: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    span: tuple[float, float] | None = None
    byte_masks: bool | None = None
    fill: tuple[float, ...] | None = None

    @classmethod
    def of(cls, inputs: np.ndarray, layout: Layout | None = None) -> Self:
        """Returns the scaling that standardises `inputs`."""
        low, high = float(np.nanmin(inputs)), float(np.nanmax(inputs))
        pixels = inputs.ndim == 4 and low >= 0 and 1 < high <= 255
        divisor = 255.0 if pixels else 1.0
        mean, std = column_moments(inputs, divisor)
        fields = (layout or Layout(inputs.shape[1:])).layout_fields()
        fields |= {
            "byte_masks": inputs.dtype == np.uint8 and high <= 1,
            "fill": fields["features"] and mean,
        }
        return cls(divisor=divisor, mean=mean, std=std, span=(low, high), **fields)

    def with_moments(self, mean: Sequence[float] | None, std: Sequence[float] | None) -> Self:
        """Replaces the mean and the std, where given."""
        if mean is not None:
            mean = np.ravel(mean).tolist()
            if self.divisor == 255 and max(mean) > 1:
                raise InputError("input_mean and input_std apply to pixels / 255: divide by 255.")
            self = dataclasses.replace(self, mean=self._per_channel("input_mean", mean))
        if std is not None:
            std = np.ravel(std).tolist()
            if min(std) <= 0:
                raise InputError(f"input_std must be positive, not {list(std)}.")
            self = dataclasses.replace(self, std=self._per_channel("input_std", std))
        return self

    def __call__(self, x: Array) -> Array:
        mean, std = jnp.array(self.mean, jnp.float32), jnp.array(self.std, jnp.float32)
        if self.features:
            x = jnp.where(jnp.isnan(x), jnp.array(self.fill or self.mean, jnp.float32), x)
        scaled = (x.astype(jnp.float32) / self.divisor - mean) / std
        # A feature that barely varied in training could otherwise overflow on ordinary values.
        return (
            scaled.clip(-_LARGEST_SCALED_VALUE, _LARGEST_SCALED_VALUE)
            if x.ndim == 2 and self._normalises
            else scaled
        )

    def accept(self, x: Inputs, name: str) -> Inputs:
        """Does what `check` does for a reader's inputs, which may be lazy or lack some numbers."""
        if isinstance(x, np.ndarray):
            return x if self.features and x.shape[1:] == self.shape else self.check(x, name)
        if self._needs_unit_range(x):
            return dataclasses.replace(x, in_unit_range=True)
        self._check_values(x.source if isinstance(x.source, np.ndarray) else x[:8], name)
        return x

    def check(self, x: Any, name: str) -> Any:
        """Returns a batch in the model's shape and units, if it is like the training inputs."""
        if (*x.shape[1:], 1) == self.shape and x.ndim:
            x = x[..., None]
        if x.shape[1:] != self.shape or x.shape[0] == 0:
            raise wrong_shape(x.shape, self, name)
        x = x / np.float32(255) if self._needs_unit_range(x) else x
        if not isinstance(x, jax.core.Tracer):
            self._check_values(x, name)
        return x

    def _needs_unit_range(self, x: Any) -> bool:
        """Whether `x` is 8-bit images, for a model that was trained on floats from 0 to 1."""
        if x.dtype != np.uint8 or len(self.shape) != 3 or not self._is_unit_range:
            return False
        if self.byte_masks is None:  # Then only a mask of 0 and 1 can have been uint8.
            return self.span != (0, 1) or not self._is_binary
        return not self.byte_masks

    @property
    def _is_binary(self) -> bool:
        """Whether the training values were all 0 or 1, which alone have the variance m (1 - m)."""
        return bool(
            np.allclose(
                np.square(self.std), np.multiply(self.mean, np.subtract(1, self.mean)), 1e-4
            )
        )

    def _check_values(self, x: Any, name: str) -> None:
        """Refuses values that are not finite, or pixels in other units than in training."""
        with jax.ensure_compile_time_eval():  # A jitted caller may close over concrete inputs.
            low, high = float(x.min()), float(x.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            raise InputError(f"There is NaN or infinity in {name}.")
        is_unit_or_normalised = 0 < high <= 1 or (low < 0 and high <= 16)
        least, most = self.span or (0, 0)
        is_image = len(self.shape) == 3
        takes_bytes = self.divisor == 255 or (is_image and least >= 0 and 16 < most <= 255)
        if self.divisor == 255 and high > 4 * 255:
            raise InputError(
                f"The model takes pixels from 0 to 255, but those of {name} reach {high:g}."
            )
        if takes_bytes and is_unit_or_normalised and x.dtype != np.uint8:
            raise InputError(
                f"The model takes pixels from 0 to 255, but {name} spans {low:.3g} to {high:.3g}. "
                "Multiply them by 255 if they are shares, and do not normalise them."
            )
        if is_image and least < 0 and most <= 16 and low >= 0 and high > max(16, 4 * most):
            raise InputError(
                f"The model was trained on values from {least:.3g} to {most:.3g}, but {name} holds "
                f"pixels up to {high:g}. Give arrays that are normalised as in training."
            )
        if is_image and self._is_unit_range and low >= 0 and high > 16:
            raise InputError(
                f"The model takes pixels from 0 to 1, but the values of {name} reach {high:g}. "
                "Divide them by 255."
            )

    def warn_if_unlike(self, x: Inputs, name: str) -> None:
        """Warns if inputs that should be like the training inputs have a very different spread."""
        spread = float(np.nanstd((x[:100] / self.divisor - self.mean) / self.std))
        if len(x) >= 30 and not 0.2 < spread < 5:
            warnings.warn(
                f"The spread of {name} is {spread:.2g} times what the model expects. "
                "Check that they are raw, and in the units of the training data.",
                stacklevel=3,
            )

    @property
    def _normalises(self) -> bool:
        return set(self.std) != {1}

    @property
    def _is_unit_range(self) -> bool:
        if self.span:
            return 0 <= self.span[0] <= self.span[1] <= 1
        return self.divisor == 1 and max(self.mean) <= 1 and max(self.std) <= 0.5

    def _per_channel(self, name: str, values: Sequence[float]) -> tuple[float, ...]:
        channels = self.shape[-1]
        if len(values) not in (1, channels) or not all(map(math.isfinite, values)):
            raise InputError(
                f"{name} needs one finite number, or one for each of the data's {channels} "
                f"channels, not {list(values)}."
            )
        return tuple(map(float, values)) * (channels // len(values))


def column_moments(
    array: np.ndarray, divisor: float = 1.0
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Returns the mean and std for each index of the last axis. A constant gets std 1."""
    rows = array.reshape(-1, array.shape[-1])
    # In pieces, because a float64 copy of a set of uint8 images is eight times its size.
    pieces = np.array_split(rows, max(1, rows.size // 2**20))
    is_table = array.ndim == 2  # Only a table can have missing numbers.
    total, count = (
        (np.nansum, np.maximum((rows == rows).sum(axis=0), 1)) if is_table else (np.sum, len(rows))
    )
    mean = sum(total(piece, axis=0, dtype=np.float64) for piece in pieces) / count
    std = np.sqrt(sum(total(np.square(piece - mean), axis=0) for piece in pieces) / count)
    std = np.where(std > 0, std, divisor)

    def rounded(values: Any) -> tuple[float, ...]:
        # Runs compare these on resuming, so the order of summation must not show.
        return tuple(float(str(value)) for value in (values / divisor).astype(np.float32))

    return rounded(mean), rounded(std)
