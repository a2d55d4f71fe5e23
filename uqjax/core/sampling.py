"""Which samples a prediction averages, as one value."""

import dataclasses
import warnings
from typing import Any, Self

import jax
import numpy as np
from flax import struct
from jax import Array

from uqjax.core.provenance import seed_of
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
        views_share_masks: Whether the views take turns in one sequence of stratified masks. Only
            decisions stored in format 2 have that, because they were fitted to those masks.
    """

    num_members: int
    noise: Noise
    views: int
    num_samples: int
    views_share_masks: bool = False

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
        views = {"mirror": self.views > 1, "views": self.views}
        return {"num_samples": self.num_samples, "sampling_rate": self.rate} | views

    def allows(self, *, views: int, num_samples: int | None) -> bool:
        """Whether so many samples can be shared equally among so many views."""
        try:
            self.of(self.num_members, self.noise, views, num_samples)
        except InputError:
            return False
        return True

    def without_noise(self) -> Self:
        """Returns one plain pass for each member and view."""
        return self.of(self.num_members, Noise(), self.views)

    def draws_like(self, other: Self) -> bool:
        """Whether both give the same samples, but for repeats."""
        ours, theirs = (dataclasses.replace(x, num_samples=x.num_distinct) for x in (self, other))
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
        views: int | None = None,
    ) -> Self:
        """Returns this sampling with a user's options, of which None changes nothing."""
        old = self.scheme
        noise = old.noise if sampling_rate is None else old.noise.at_rate(sampling_rate)
        noise = noise if stratified is None else noise.stratify(stratified)
        if (views := _asked_views(mirror, views)) is None:
            # The views may be uqjax's own choice, so they give way to the user's number.
            fits = dataclasses.replace(old, noise=noise).allows
            views = old.views if fits(views=old.views, num_samples=num_samples) else 1
        if views > old.views:
            _check_views(spec, views, is_mirrored=old.views > 1)
        is_chosen = old.num_samples != old._default_count
        if num_samples is None and is_chosen and noise.is_random:
            least = old.num_members * views
            num_samples = -(-old.num_samples // least) * least
        scheme = Scheme.of(old.num_members, noise, views, num_samples)
        if scheme == dataclasses.replace(old, views_share_masks=False):
            scheme = old
        return type(self)(self.key if key is None else as_key(key), scheme)

    @property
    def identity(self) -> tuple[Any, ...]:
        """A value that is equal for samplings which give the very same samples."""
        scheme = self.scheme
        noise = (scheme.noise, seed_of(self.key)) if scheme.noise.is_random else None
        return noise, scheme.views, scheme.num_samples, scheme.views_share_masks

    def without_noise(self) -> Self:
        """Returns one plain pass for each member and view."""
        return self.replace(scheme=self.scheme.without_noise())


# The options of `Sampling.changed`, which most commands and functions take.
SAMPLING_OPTIONS = ("key", "num_samples", "sampling_rate", "stratified", "mirror", "views")
# Those that training takes, for which it calibrates.
TRAINING_OPTIONS = ("num_samples", "mirror", "views")


def as_key(key: Array) -> Array:
    """Returns a typed key, also for an old-style `PRNGKey`."""
    if is_key(key):
        return key
    if getattr(key, "dtype", None) != np.uint32:
        raise InputError(f"key must be a PRNG key such as jax.random.key(0), not {key!r}.")
    return jax.random.wrap_key_data(key)


def _asked_views(mirror: bool | None, views: int | None) -> int | None:
    if views is None:
        return None if mirror is None else 1 + bool(mirror)
    check_range("views", views, 1, whole=True)
    if mirror is not None and bool(mirror) != (views > 1):
        raise InputError("The second view is the mirror image, so give views or mirror, not both.")
    return int(views)


def _check_views(spec: Spec, views: int, *, is_mirrored: bool) -> None:
    """Refuses views that the inputs lack, and warns if the model has never seen a mirror image."""
    if spec.kind.max_views < 2:
        raise InputError(
            f"views and mirror are for images, and this model takes inputs of shape "
            f"{spec.scaling.shape}. Leave them out."
        )
    check_range("views", views, 1, spec.kind.max_views + 1, whole=True)
    training = spec.training
    knows_flips = training.flip or training.augment or spec.provenance.init or not training.epochs
    if not (knows_flips or is_mirrored):
        warnings.warn(
            "This model was trained without flips, so a mirror image may make it worse. Use one "
            "view for digits, text and whatever else changes its meaning in a mirror.",
            stacklevel=1,
        )
