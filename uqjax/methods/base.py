"""What a method is: a description, which the one training loop and the samplers carry out."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import flax.linen as nn
from jax import Array

from uqjax.methods.forward import Forward
from uqjax.methods.plan import Plan
from uqjax.methods.start import Start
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
    """The base of every method. A subclass sets `name`, and overrides the hooks that it needs.

    A subclass is a frozen dataclass. Its fields are its options: flags, keywords of `fit`, and
    entries of a run's config. Hooks act on one member's head, which is the whole network unless
    `head_depth` is set. `variables` are that head's, in the form of `Ensemble.member_variables`.
    """

    name: ClassVar[str]
    """The value of `--method`, and what a run stores."""
    fine_tunes: ClassVar[bool] = True
    """Whether the method trains further when it starts from `init`. If not, it runs 0 epochs."""
    hidden_on_pretrained: ClassVar[int] = 0
    """The default width of a hidden layer between pretrained weights and a new output layer."""
    may_stop_early: ClassVar[bool] = False
    """Whether `keep_best` may be a default although the method has an `after_step`."""
    needs_batch_statistics: ClassVar[bool] = False
    """Whether BatchNorm must learn new statistics even under a new output layer."""

    num_members: int = num_members_option(1)
    head_depth: int | str | None = head_depth_option(None)

    def __post_init__(self) -> None:
        check_options(self)

    def default_settings(self, is_trained: bool) -> dict[str, Any]:
        """Returns defaults for training settings, and for the method's options that are None.

        `is_trained` says whether the head starts from trained weights. What the user gives wins.
        """
        return {}

    def check_plan(self, plan: Plan) -> None:
        """Refuses with an `InputError`, before any work, a job that the method cannot do."""

    def adapt(self, shapes: Variables, num_blocks: int) -> Self:
        """Fills in the defaults that depend on the network, or refuses it with an `InputError`.

        `shapes` are those of the head's variables. `num_blocks` counts the residual blocks of the
        whole network. A run stores the method that this returns.
        """
        return self

    def measure(self, start: Start) -> dict[str, Any]:
        """Returns values for some of its options, measured on the weights that the job starts from.

        It runs after `adapt`. A run stores the values, and `compare` does not tell runs apart by
        them. When a run is resumed, its options have the stored values already.
        """
        return {}

    def output_layer(self, num_outputs: int) -> nn.Module | None:
        """Returns a Linen module from features `[N, D]` to outputs, to replace the linear one."""
        return None

    def wrap_layer(self, layer: nn.Module, x: Array, call: Callable[[Array], Array]) -> Array:
        """Runs in place of each dense or convolutional layer, which `call(x)` would run.

        It may add weights of its own with `layer.param`.
        """
        return call(x)

    def training_noise(self) -> Noise:
        """Returns the noise of each training step."""
        return Noise()

    def sampling_noise(self) -> Noise:
        """Returns the noise that draws one sample at prediction."""
        return Noise()

    def lower_sampling_rates(self) -> tuple[float, ...]:
        """Returns falling values for the `rate` of the sampling noise.

        The calibrated model takes one if that clearly lowers its NLL on the validation rows.
        """
        return ()

    def penalty(self, variables: Variables) -> Array | float:
        """Returns a term to add to the loss of each training step."""
        return 0.0

    def extra_variables(self, variables: Variables) -> Variables:
        """Returns further collections to carry through training, such as an average of weights.

        Each is arranged by layer, like `variables["params"]`. They are checkpointed and stored.
        """
        return {}

    def after_step(self, variables: Variables, step: Array, num_steps: int) -> Variables:
        """Returns the variables to go on with, after the optimiser's `step`, counted from 0."""
        return variables

    def after_training(
        self, variables: Variables, forward: Forward, data: tuple[Any, Any], key: Array
    ) -> Variables:
        """Returns a member's final variables, to which it may add collections.

        Args:
            variables: The member's variables as training left them.
            forward: Runs the member on raw inputs, as in `forward(variables, inputs)`. It also
                holds the validation rows.
            data: The raw training inputs and their targets. Index the inputs to read them.
                In regression, the outputs `[N, 2 D]` are the means of the standardised targets,
                then values whose softplus is the variance; these targets are not standardised.
            key: A PRNG key, which is the same for every member.
        """
        return variables

    def overrides(self, hook: str) -> bool:
        """Whether the method has a hook of its own. The others are skipped, and cost nothing."""
        return getattr(type(self), hook) is not getattr(Method, hook)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DropMethod(Method):
    """A Monte Carlo method that drops things at some rate, in training and in sampling."""

    drop_rate: float | None = option(
        None,
        "the drop probability, at the last layer under a linear schedule; by default 0.1 for "
        "mc_dropout and 0.025 for mc_dropconnect; for mcsd from 0.02 to 0.5, rising with depth "
        "and epochs, or measured with block_rates",
        low=0,
        below=1,
    )
    sampling_rate: float | None = option(
        None,
        "the drop rate at prediction; by default drop_rate, or less if validation favours that",
        low=0,
        below=1,
    )

    def noise(self, rate: float, *, training: bool) -> DropNoise:
        raise NotImplementedError

    def default_rate(self, num_blocks: int) -> float:
        return 0.1

    def adapt(self, shapes: Variables, num_blocks: int) -> Self:
        rate = self.default_rate(num_blocks) if self.drop_rate is None else self.drop_rate
        return dataclasses.replace(self, drop_rate=rate)

    def training_noise(self) -> Noise:
        return self.noise(self.drop_rate or 0.0, training=True)

    def sampling_noise(self) -> Noise:
        rate = self.drop_rate if self.sampling_rate is None else self.sampling_rate
        return self.noise(rate or 0.0, training=False)

    def lower_sampling_rates(self) -> tuple[float, ...]:
        is_open = self.sampling_rate is None and self.drop_rate
        return (self.drop_rate / 2, self.drop_rate / 4, 0.0) if is_open else ()  # type: ignore[operator]
