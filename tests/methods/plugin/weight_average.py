"""A method from outside the package: a Gaussian around the running mean of the late weights."""

import dataclasses

import jax

from uqjax.methods import Method, Noise, option


@dataclasses.dataclass(frozen=True)
class AroundMean(Noise):
    rate: float

    def on_variables(self, key, variables):
        def draw(mean):
            return mean + self.rate * mean.std() * jax.random.normal(key, mean.shape)

        return variables | {"params": jax.tree.map(draw, variables["mean"])}


@dataclasses.dataclass(frozen=True, kw_only=True)
class WeightAverage(Method):
    name = "weight_average"

    spread: float = option(0.05, "the noise around the mean", low=0)
    first_step: int = option(0, "the first step to average over", low=0)

    def extra_variables(self, variables):
        return {"mean": variables["params"]}

    def after_step(self, variables, step, num_steps):
        count = jax.numpy.maximum(step - self.first_step, 0) + 1
        pair = variables["mean"], variables["params"]
        return variables | {"mean": jax.tree.map(lambda m, p: m + (p - m) / count, *pair)}

    def sampling_noise(self):
        return AroundMean(self.spread)
