"""Which samples a prediction averages, as one value."""

import dataclasses
import warnings
from typing import Any, Self

import jax
import numpy as np
from flax import struct
from jax import Array

from uqjax.core.spec import Spec
from uqjax.errors import InputError
from uqjax.machine.stacking import is_key
from uqjax.models.noise import Noise
from uqjax.options import check_range

DEFAULT_NUM_SAMPLES = 50
MAX_NUM_SAMPLES = 100_000


@dataclasses.dataclass(frozen=True)
class Scheme:
    """How samples are drawn, apart from the key. Decisions hold for one scheme, under any key.

    Attributes:
        noise: The method's noise, at the rate of this scheme.
        views: How many views of an input the samples of each member take in turn.
    """

    num_members: int
    noise: Noise
    views: int
    num_samples: int

    @classmethod
    def of(
        cls, num_members: int, noise: Noise, views: int = 1, num_samples: int | None = None
    ) -> Self:
        """Checks `num_samples`, or fills in its default."""
        least = num_members * views
        if num_samples is None:
            passes = noise.distinct_passes or max(1, round(DEFAULT_NUM_SAMPLES / least))
            return cls(num_members, noise, views, least * passes)
        check_range("num_samples", num_samples, 1, MAX_NUM_SAMPLES + 1, whole=True)
        if num_samples % least:
            parts = "pairs of a member and a view" if views > 1 else "members"
            raise InputError(
                f"num_samples must be a multiple of the {least} {parts}, so that each counts "
                f"equally. Use {-(-num_samples // least) * least}, not {num_samples}."
            )
        full = least * (noise.distinct_passes or 1)
        if num_samples > full and num_samples % full:
            raise InputError(
                f"This model has {full} different samples. So that each counts equally, use "
                f"num_samples={full}, fewer, or a multiple of that, and not {num_samples}."
            )
        return cls(num_members, noise, views, int(num_samples))

    @property
    def rate(self) -> float | None:
        return getattr(self.noise, "rate", None)

    @property
    def num_distinct(self) -> int:
        """The number of samples that are computed. Any others repeat those."""
        if self.noise.distinct_passes is None:
            return self.num_samples
        return min(self.num_samples, self._default_count)

    @property
    def varies(self) -> bool:
        """Whether there is more to sample than one network."""
        return self.num_members > 1 or self.noise.is_random

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of `Sampling.changed` that give this scheme."""
        mirror = self.views > 1
        return {"num_samples": self.num_samples, "sampling_rate": self.rate, "mirror": mirror}

    def draws_like(self, other: Self) -> bool:
        """Whether both give the same samples, but for repeats."""
        ours, theirs = ((each.noise, each.views, each.num_distinct) for each in (self, other))
        return ours == theirs

    @property
    def _default_count(self) -> int:
        return self.of(self.num_members, self.noise, self.views).num_samples


class Sampling(struct.PyTreeNode):
    """The key of the noise, with the number of samples, the rate and the views."""

    key: Array
    scheme: Scheme = struct.field(pytree_node=False)

    @classmethod
    def default(cls, spec: Spec, key: Array) -> Self:
        """Returns the method's own sampling."""
        return cls(as_key(key), Scheme.of(spec.method.num_members, spec.method.sampling_noise()))

    def changed(
        self,
        spec: Spec,
        *,
        key: Array | None = None,
        num_samples: int | None = None,
        sampling_rate: float | None = None,
        stratified: bool | None = None,
        mirror: bool | None = None,
    ) -> Self:
        """Returns this sampling with a user's options, of which None changes nothing."""
        old = self.scheme
        noise = old.noise if sampling_rate is None else old.noise.at_rate(sampling_rate)
        noise = noise if stratified is None else noise.stratify(stratified)
        views = old.views if mirror is None else 1 + bool(mirror)
        if views > old.views:
            _check_mirror(spec)
        is_chosen = old.num_samples != old._default_count
        if num_samples is None and is_chosen and noise.is_random:
            least = old.num_members * views
            num_samples = -(-old.num_samples // least) * least
        scheme = Scheme.of(old.num_members, noise, views, num_samples)
        return type(self)(self.key if key is None else as_key(key), scheme)

    def without_noise(self) -> Self:
        """Returns one plain pass for each member and view."""
        return self.replace(scheme=Scheme.of(self.scheme.num_members, Noise(), self.scheme.views))


# The options of `Sampling.changed`, which most commands and functions take.
SAMPLING_OPTIONS = ("key", "num_samples", "sampling_rate", "stratified", "mirror")


def as_key(key: Array) -> Array:
    """Returns a typed key, also for an old-style `PRNGKey`."""
    if is_key(key):
        return key
    if getattr(key, "dtype", None) != np.uint32:
        raise InputError(f"key must be a PRNG key such as jax.random.key(0), not {key!r}.")
    return jax.random.wrap_key_data(key)


def _check_mirror(spec: Spec) -> None:
    """Refuses to mirror what is no image, and warns if the model has never seen a mirror image."""
    if spec.kind.max_views < 2:
        raise InputError(
            f"mirror is for images, and this model takes inputs of shape {spec.scaling.shape}. "
            "Leave it out."
        )
    training = spec.training
    if training.epochs and not (training.flip or training.augment or spec.provenance.init):
        warnings.warn(
            "This model was trained without flips, so mirror may make it worse. Leave it out for "
            "digits, text and whatever else changes its meaning in a mirror.",
            stacklevel=3,
        )
