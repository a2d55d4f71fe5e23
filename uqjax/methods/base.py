"""What a method is: a description, which the one training loop and sampler carry out."""

import dataclasses
from typing import ClassVar, Self

import numpy as np
from jax import Array

from uqjax.core.ensemble import Ensemble
from uqjax.models.network import Network
from uqjax.models.noise import DropNoise, Noise, Variables
from uqjax.options import check_options, option


def num_members_option(default: int) -> int:
    return option(default, "the number of members, M", low=1, below=1001)


def head_depth_option(default: int | None) -> int | str | None:
    return option(
        default,
        "members share a trunk, and own the last K stages and the output layer; "
        "give K, or the name of the head's first stage",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """Members and a split, which every method has, and hooks for what sets one apart."""

    name: ClassVar[str]
    # Whether the method needs training of its own when it starts from a trained network.
    fine_tunes: ClassVar[bool] = True
    # The default width of a hidden layer between pretrained weights and a new output layer.
    hidden_on_pretrained: ClassVar[int] = 0

    num_members: int = num_members_option(1)
    head_depth: int | str | None = head_depth_option(None)

    def __post_init__(self) -> None:
        check_options(self)

    def resolve(self, head: Network, shapes: Variables) -> Self:
        """Fills in the defaults that depend on the network, or refuses one that cannot work."""
        return self

    def training_noise(self) -> Noise:
        return Noise()

    def sampling_noise(self) -> Noise:
        return Noise()

    def after_training(self, ensemble: Ensemble, inputs: np.ndarray, key: Array) -> Ensemble:
        """A last step, on the raw training inputs."""
        return ensemble


@dataclasses.dataclass(frozen=True, kw_only=True)
class DropMethod(Method):
    """A Monte Carlo method that drops things at some rate, in training and in sampling."""

    drop_rate: float | None = option(
        None,
        "the drop probability, at the last layer under a linear schedule; by default 0.1, "
        "rising for mcsd with depth to 0.5 at ResNet-110",
        low=0,
        below=1,
    )
    sampling_rate: float | None = option(
        None, "the drop rate at prediction; by default drop_rate", low=0, below=1
    )

    def noise(self, rate: float, *, training: bool) -> DropNoise:
        raise NotImplementedError

    def default_rate(self, head: Network) -> float:
        return 0.1

    def resolve(self, head: Network, shapes: Variables) -> Self:
        rate = self.default_rate(head) if self.drop_rate is None else self.drop_rate
        sampling_rate = rate if self.sampling_rate is None else self.sampling_rate
        return dataclasses.replace(self, drop_rate=rate, sampling_rate=sampling_rate)

    def training_noise(self) -> Noise:
        assert self.drop_rate is not None, "resolve() comes first"
        return self.noise(self.drop_rate, training=True)

    def sampling_noise(self) -> Noise:
        assert self.sampling_rate is not None, "resolve() comes first"
        return self.noise(self.sampling_rate, training=False)
