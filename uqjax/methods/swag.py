"""SWA-Gaussian (Maddox, Garipov, Izmailov, Vetrov and Wilson, 2019)."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from uqjax.errors import InputError
from uqjax.methods.base import Method
from uqjax.methods.forward import Forward
from uqjax.methods.plan import Plan
from uqjax.models.noise import Noise, Variables
from uqjax.options import option

# About as many examples as BatchNorm's running statistics cover in training.
_BATCH_SIZE, _NUM_BATCHES = 128, 20
_FITTED = ("params", "batch_stats")
_PAPER_ITERATES, _PAPER_DRAWS = 20, 30
# By default the iterates and the draws together hold at most so many numbers, which is 1.5 GiB.
_MOST_NUMBERS = 3 * 2**27


@dataclasses.dataclass(frozen=True)
class DrawnNetworks(Noise):
    """Each pass runs one of the networks that were drawn and stored after training."""

    name_when_off = "mean weights"

    num_networks: int

    def on_network(self, index: Array, variables: Variables) -> Variables:
        drawn = {name: variables.get(f"drawn_{name}") for name in _FITTED}
        return variables | {n: jax.tree.map(lambda x: x[index], d) for n, d in drawn.items() if d}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SWAG(Method):
    """A Gaussian over the weights that late training visits, at a constant learning rate.

    Its mean and variances are those of every late step. Its covariance is half the variances, and
    half a low-rank part from `num_iterates` evenly spaced steps. The networks are drawn once, and
    stored with BatchNorm statistics of their own.
    """

    name = "swag"

    posterior_scale: float = option(
        1.0, "a factor on the spread of the drawn weights", low=0, candidates=(0.5, 1)
    )
    num_iterates: int | None = option(
        None,
        "the rank of the covariance's low-rank part; by default 20, or less for large networks",
        low=2,
        below=1001,
    )
    num_draws: int | None = option(
        None,
        "the networks to draw and store; by default 30, or fewer for large networks",
        low=1,
        below=10_001,
    )
    burn_in: float | None = option(
        None,
        "the share of training before weights are recorded; by default 0.5, or 0.1 on another "
        "method's weights",
        low=0,
        below=1,
    )

    def default_settings(self, is_trained: bool) -> dict[str, Any]:
        # A learning rate that fell to 0 would leave the late weights no spread.
        if is_trained:
            return {"schedule": "constant", "burn_in": 0.1}
        return {"schedule": "plateau", "burn_in": 0.5}

    def adapt(self, shapes: Variables, num_blocks: int) -> Self:
        wanted = _count_weights(shapes) * (_PAPER_ITERATES + _PAPER_DRAWS)
        share = min(_MOST_NUMBERS / wanted, 1)
        iterates, draws = (max(int(share * n), 4) for n in (_PAPER_ITERATES, _PAPER_DRAWS))
        return dataclasses.replace(
            self, num_iterates=self.num_iterates or iterates, num_draws=self.num_draws or draws
        )

    def check_plan(self, plan: Plan) -> None:
        for name in ("keep_best", "ema"):
            if plan.settings[name]:
                raise InputError(f"swag ends with the mean of its late weights. Switch off {name}.")
        late = plan.num_steps - self._first_step(plan.num_steps)
        is_recorded = plan.is_same_as_init("num_iterates", "burn_in")
        if late < self._rank and (plan.num_steps or not is_recorded):
            raise InputError(
                f"swag records {self.num_iterates} sets of weights, and this training has {late} "
                "steps after its burn-in. Use more epochs, or lower num_iterates."
            )
        # Training and storing hold more copies of these at once than `require_memory` allows for.
        plan.require_memory(
            5 * _count_weights(plan.shapes) * (3 + self._rank + self._draws) // 2,
            "Lower num_iterates and num_draws, or set head_depth to draw only the last stages.",
        )

    def extra_variables(self, variables: Variables) -> Variables:
        params = variables["params"]
        return {
            "mean": params,
            "variance": jax.tree.map(jnp.zeros_like, params),
            "iterates": jax.tree.map(lambda p: jnp.zeros((self._rank, *p.shape)), params),
            # Training that is stopped early has fewer iterates than were planned.
            "recorded": jax.tree.map(lambda p: jnp.zeros((), jnp.int32), params),
        }

    def after_step(self, variables: Variables, step: Array, num_steps: int) -> Variables:
        params, first = variables["params"], self._first_step(num_steps)
        share = 1 / jnp.maximum(step - first + 1, 1)
        # This is Welford's update. The mean square less the squared mean would cancel in float32.
        gaps = jax.tree.map(jnp.subtract, params, variables["mean"])
        mean = jax.tree.map(lambda old, gap: old + share * gap, variables["mean"], gaps)
        variance = jax.tree.map(
            lambda old, gap: (1 - share) * (old + share * gap**2), variables["variance"], gaps
        )

        spacing = (num_steps - first) // self._rank
        later, offset = jnp.divmod(num_steps - 1 - step, spacing)
        slot = self._rank - 1 - later

        def record(iterates: Any, recorded: Any) -> tuple[Any, Any]:
            iterates = jax.tree.map(lambda rows, p: rows.at[slot].set(p), iterates, params)
            return iterates, jax.tree.map(lambda count: count + 1, recorded)

        kept = variables["iterates"], variables["recorded"]
        iterates, recorded = lax.cond((offset == 0) & (slot >= 0), record, lambda *x: x, *kept)
        moments = {"mean": mean, "variance": variance}
        return variables | moments | {"iterates": iterates, "recorded": recorded}

    def after_training(
        self, variables: Variables, forward: Forward, data: tuple[Any, Any], key: Array
    ) -> Variables:
        def network(params: Any) -> Variables:
            own = variables | {"params": params}
            if not jax.tree.leaves(variables.get("batch_stats")):
                return {"params": params}
            # The weights are used to augmented images, and plain ones have other statistics.
            statistics = forward.batch_statistics(
                own, data[0], key, _BATCH_SIZE, _NUM_BATCHES, augment=True
            )
            return {"params": params, "batch_stats": _averaged(statistics)}

        drawn = [
            network(_draw(variables, self.posterior_scale, key, n)) for n in range(self._draws)
        ]
        stored = {f"drawn_{name}": each for name, each in _stacked(drawn).items()}
        return variables | network(variables["mean"]) | stored

    def sampling_noise(self) -> Noise:
        return DrawnNetworks(self._draws)

    @property
    def _rank(self) -> int:
        return self.num_iterates or _PAPER_ITERATES

    @property
    def _draws(self) -> int:
        return self.num_draws or _PAPER_DRAWS

    def _first_step(self, num_steps: int) -> int:
        return int((self.burn_in or 0) * num_steps)


def _count_weights(shapes: Variables) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(shapes["params"]))


@jax.jit
def _draw(variables: Variables, scale: float, key: Array, number: int) -> Any:
    """Draws one network's weights by Eq. 1 of the paper. All layers share the low-rank part."""
    mean, unravel = ravel_pytree(variables["mean"])
    count = jax.tree.leaves(variables["recorded"])[0]
    slots = jnp.arange(len(jax.tree.leaves(variables["iterates"])[0]))
    diagonal_key, low_rank_key = jax.random.split(jax.random.fold_in(key, number))
    mixture = jax.random.normal(low_rank_key, slots.shape) * (slots < count)
    mixture /= jnp.sqrt(jnp.maximum(count - 1, 1))

    # Layer by layer, so that the iterates are not copied into one matrix.
    def mixed(iterates: Array, mean: Array) -> Array:
        return jnp.tensordot(mixture, iterates - mean, axes=1)

    low_rank = ravel_pytree(jax.tree.map(mixed, variables["iterates"], variables["mean"]))[0]
    std = jnp.sqrt(ravel_pytree(variables["variance"])[0])
    diagonal = std * jax.random.normal(diagonal_key, mean.shape)
    return unravel(mean + scale * (diagonal + low_rank) / jnp.sqrt(2))


@jax.jit
def _averaged(statistics: Variables) -> Variables:
    return jax.tree.map(lambda by_batch: by_batch.mean(axis=0), statistics)


@jax.jit
def _stacked(networks: list[Variables]) -> Variables:
    return jax.tree.map(lambda *each: jnp.stack(each), *networks)
