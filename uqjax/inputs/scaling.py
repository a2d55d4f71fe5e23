"""Turns raw inputs into what a network sees, and checks that they are in its units."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uqjax.errors import InputError
from uqjax.inputs.layout import Layout, wrong_shape
from uqjax.inputs.lazy import Inputs
from uqjax.inputs.numbers import short_floats
from uqjax.machine.batches import map_batches
from uqjax.options import values_of


@dataclasses.dataclass(frozen=True)
class Scaling(Layout):
    """Standardises inputs as `(x / divisor - mean) / std`, by channel or by feature.

    Each kind of input has a subclass, whose fields a run stores.

    Raw inputs are in the units of the training data, whatever their dtype. `divisor` is 255
    for images with pixels up to 255, and otherwise 1. `span` has the least and greatest value
    of the training inputs, and `byte_masks` says whether they were 0 and 1 as uint8, if known.
    `fill` has the values that stand in for a table's missing numbers.
    """

    dtype: ClassVar[type[np.generic]] = np.float32
    """The dtype that holds any raw input, and that an exported model takes."""
    varies_in_length: ClassVar[bool] = False
    """Whether a batch may be shorter than `shape` along its second axis."""

    divisor: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    span: tuple[float, float] | None = None
    byte_masks: bool | None = None
    fill: tuple[float, ...] | None = None

    @classmethod
    def of(cls, inputs: np.ndarray, layout: Layout, divisor: float = 1.0) -> Self:
        """Returns the scaling that standardises `inputs`."""
        low, high = float(np.nanmin(inputs)), float(np.nanmax(inputs))
        mean, std = column_moments(inputs, divisor)
        fields = layout.layout_fields()
        fields["byte_masks"] = inputs.dtype == np.uint8 and high <= 1
        return cls(divisor=divisor, mean=mean, std=std, span=(low, high), **fields)

    @classmethod
    def of_stored(cls, fields: dict[str, Any], read: Callable[[str], str]) -> Self:
        """Undoes `as_stored`. `read` returns the text of a run's file."""
        return cls(**fields)

    def as_stored(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Returns the entry of `config.json`, and the texts of any further files by their names."""
        return values_of(self), {}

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

    def unscaled(self) -> Self:
        """Returns a scaling that leaves the values as they are."""
        return dataclasses.replace(self, divisor=1.0).with_moments([0], [1])

    def __call__(self, x: Array) -> Any:
        """Turns a raw batch into what the network sees, which can be any pytree of arrays."""
        mean, std = jnp.array(self.mean, jnp.float32), jnp.array(self.std, jnp.float32)
        return (x.astype(jnp.float32) / self.divisor - mean) / std

    @property
    def usual_shape(self) -> tuple[int, ...]:
        """The shape of a typical example."""
        return self.shape

    @property
    def work_shape(self) -> tuple[int, ...]:
        """The shape of an image that costs about as much as one example. It sets batch sizes."""
        return self.shape

    def trimmed(self, x: Any) -> Any:
        """Cuts off the padding that no example of a batch needs."""
        return x

    def in_batches(
        self,
        function: functools.partial[Any],
        inputs: Any,
        batch_size: int,
        title: str,
        pad_to: int = 0,
        *,
        finely: bool = False,
    ) -> Iterator[Any]:
        """Yields `function`'s result for each batch. `finely` compiles more often, to pad less."""
        return map_batches(function, inputs, batch_size, title, pad_to)

    def is_batch(self, data: Any) -> bool:
        """Whether a dict is one batch of inputs, and not a data set."""
        return False

    def made_up(self, count: int) -> np.ndarray:
        """Draws inputs with the mean and spread of the training data, and within its range."""
        random, channels = np.random.default_rng(0), self.shape[-1]
        # Each image has a colour of its own, or a network would take them all for the same noise.
        own = random.normal(size=(count, *[1] * (len(self.shape) - 1), channels))
        scores = 0.9 * own + 0.4 * random.normal(size=(count, *self.shape))
        inputs = (scores * self.std + self.mean) * self.divisor
        span = (0, 255) if self.divisor == 255 else self.span or (-np.inf, np.inf)
        return (inputs.clip(*span).astype(np.float32) + (self.offset or 0)).astype(np.float32)

    def prepared_shape(self, examples: int = 1) -> Any:
        """Returns the shapes and dtypes of what the network sees of some examples."""
        batch = jax.ShapeDtypeStruct((examples, *self.usual_shape), self.dtype)
        return jax.eval_shape(lambda x: self(x), batch)

    def accept(self, x: Inputs, name: str) -> Inputs:
        """Checks the inputs that a reader gave, which may be lazy, as `check` does a batch."""
        return self.check(x, name)

    def check(self, x: Any, name: str) -> Any:
        """Returns a batch in the model's shape and units, if it is like the training inputs."""
        if (*x.shape[1:], 1) == self.shape and x.ndim:
            x = x[..., None]
        if x.shape[1:] != self.shape or x.shape[0] == 0:
            raise wrong_shape(x.shape, self, name)
        x = self._in_own_units(x)
        if not isinstance(x, jax.core.Tracer):
            self._check_values(x, name)
        return x

    def _in_own_units(self, x: Any) -> Any:
        """Converts a batch whose dtype shows that it is in other units than the training data."""
        return x

    def _check_values(self, x: Any, name: str) -> None:
        """Refuses values that the model cannot take."""
        finite_span(x, name)

    def warn_if_unlike(self, x: Inputs, name: str) -> None:
        """Warns if inputs that should be like the training inputs have a very different spread."""
        spread = float(np.nanstd((x[:100] / self.divisor - self.mean) / self.std))
        if len(x) >= 30 and not 0.2 < spread < 5:
            warnings.warn(
                f"The spread of {name} is {spread:.2g} times what the model expects. "
                "Check that they are raw, and in the units of the training data.",
                stacklevel=3,
            )

    def _per_channel(self, name: str, values: Sequence[float]) -> tuple[float, ...]:
        channels = self.shape[-1]
        if len(values) not in (1, channels) or not all(map(math.isfinite, values)):
            raise InputError(
                f"{name} needs one finite number, or one for each of the data's {channels} "
                f"channels, not {list(values)}."
            )
        return tuple(map(float, values)) * (channels // len(values))


def finite_span(x: np.ndarray | Array, name: str) -> tuple[float, float]:
    """Returns the least and the greatest value, which must be finite."""
    with jax.ensure_compile_time_eval():  # A jitted caller may close over concrete inputs.
        low, high = float(x.min()), float(x.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        raise InputError(f"There is NaN or infinity in {name}.")
    return low, high


def column_moments(
    array: np.ndarray, divisor: float = 1.0
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Returns the mean and std for each index of the last axis, without NaN. A constant gets 1."""
    rows = array.reshape(-1, array.shape[-1])
    # In pieces, because a float64 copy of a set of uint8 images is eight times its size.
    pieces = np.array_split(rows, max(1, rows.size // 2**20))
    total, count = (
        (np.nansum, np.maximum((rows == rows).sum(axis=0), 1))
        if np.isnan(rows.min())
        else (np.sum, len(rows))
    )
    mean = sum(total(piece, axis=0, dtype=np.float64) for piece in pieces) / count
    std = np.sqrt(sum(total(np.square(piece - mean), axis=0) for piece in pieces) / count)
    std = np.where(std > 0, std, divisor)
    # Runs compare these on resuming, so the order of summation must not show.
    return short_floats(mean / divisor), short_floats(std / divisor)
