"""The spectral-normalised neural Gaussian process (Liu and others, 2020)."""

import dataclasses
import math
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array, lax

from uqjax.errors import InputError
from uqjax.methods.base import Method
from uqjax.methods.forward import Forward
from uqjax.methods.plan import Plan
from uqjax.methods.start import Start
from uqjax.metrics import Gaussian
from uqjax.models.noise import Noise, Variables
from uqjax.options import option

# The prior's standard deviation of an output. It gives the random features a usual layer's scale.
AMPLITUDE = 4.0
# A convolution's norm is taken on a periodic image of this side, which bounds padded ones closely.
_SIDE = 8


def random_features(x: Array, waves: Variables) -> Array:
    """Maps `[N, D]` to `[N, F]`, so that inner products approximate a Gaussian kernel."""
    scale = AMPLITUDE * math.sqrt(2 / len(waves["phases"]))
    # An accelerator's usual precision would shift the phases by more than the posterior allows.
    angles = jnp.matmul(x, waves["frequencies"], precision="highest") + waves["phases"]
    return scale * jnp.cos(angles)


class GaussianProcess(nn.Module):
    """A linear layer on fixed random features."""

    num_outputs: int
    num_features: int
    length_scale: float

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def draw_waves() -> Variables:
            first, second = jax.random.split(self.make_rng("params"))
            normal = jax.random.normal(first, (x.shape[1], self.num_features))
            return {
                "frequencies": normal / math.sqrt(x.shape[1]),
                "phases": jax.random.uniform(second, (self.num_features,), maxval=2 * math.pi),
            }

        waves = self.variable("fixed", "waves", draw_waves).value
        features = random_features(x / self.length_scale, waves)
        small = nn.initializers.normal(0.01)
        return nn.Dense(self.num_outputs, kernel_init=small, name="linear")(features)

    @nn.nowrap
    def flops_without_weights(self, x: Array) -> int:
        return 2 * x.shape[1] * self.num_features


@dataclasses.dataclass(frozen=True)
class ProcessSample(Noise):
    """Draws a function from the process's posterior, with `rate` times its standard deviation."""

    name_when_off = "posterior mean"
    output_only = True
    rate_below = math.inf

    rate: float

    def on_variables(self, key: Array, variables: Variables) -> Variables:
        roots, params = variables["posterior"]["roots"], flatten_dict(variables["params"])
        path = next(path for path in params if path[-1] == "kernel")
        # The classes share one covariance. In regression, the mean of each target has its own.
        each = 1 if roots.ndim == 3 else params[path].shape[1]
        change = roots @ jax.random.normal(key, (*roots.shape[:-1], each))
        change = change[..., 0].T if roots.ndim == 3 else change
        params[path] = params[path].at[:, : change.shape[1]].add(self.rate * change)
        return variables | {"params": unflatten_dict(params)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SNGP(Method):
    """A Gaussian process on the features of a network whose layers have bounded norms.

    The bound keeps distant inputs apart in a residual network, and the process is uncertain far
    from the training features. Its covariance is fitted in one pass after training.
    """

    name = "sngp"
    may_stop_early = True
    needs_batch_statistics = True  # The bound rescales kernels, which BatchNorm must follow.

    spectral_bound: float = option(
        6.0, "the greatest norm of each hidden layer", low=1e-3, candidates=(1.5, 3, 6)
    )
    random_features: int = option(1024, "the size of the Gaussian process", low=1)
    length_scale: float | None = option(
        None,
        "of the process's kernel, as a root mean square over the last hidden layer; by default 1, "
        "or the distance between the features of init",
        low=1e-3,
        candidates=(0.5, 1, 2),
    )
    posterior_scale: float = option(
        1.0, "a factor on the spread of the drawn weights", low=0, candidates=(0.5, 1)
    )

    def adapt(self, shapes: Variables, num_blocks: int) -> Self:
        return dataclasses.replace(self, length_scale=self.length_scale or 1.0)

    def measure(self, start: Start) -> dict[str, Any]:
        # A network that trains from scratch suits its features to the kernel. Trained ones cannot.
        if start.settings.get("length_scale") or not start.feature_distance:
            return {}
        return {"length_scale": max(float(f"{start.feature_distance():.2g}"), 1e-3)}

    def check_plan(self, plan: Plan) -> None:
        is_trained = plan.is_same_as_init("spectral_bound", "random_features", "length_scale")
        if not (plan.num_steps or is_trained):
            raise InputError("sngp must train with these options, so use at least 1 epoch.")
        targets = plan.num_outputs // 2 if plan.settings["task"] == "regression" else 1
        # The decomposition works on copies of each matrix.
        plan.require_memory(4 * targets * self.random_features**2, "Lower random_features.")

    def output_layer(self, num_outputs: int) -> nn.Module:
        return GaussianProcess(num_outputs, self.random_features, self.length_scale or 1.0)

    def extra_variables(self, variables: Variables) -> Variables:
        return {"directions": _first_directions(variables["params"])}

    def after_step(self, variables: Variables, step: Array, num_steps: int) -> Variables:
        """Takes one step of power iteration, and shrinks each kernel that is past the bound."""
        params, directions = flatten_dict(variables["params"]), {}
        for path, direction in flatten_dict(variables.get("directions", {})).items():
            directions[path], norm = _power_step(params[path], direction)
            params[path] *= jnp.minimum(1, self.spectral_bound / norm)
        changed = {"params": params, "directions": directions}
        return variables | {name: unflatten_dict(tree) for name, tree in changed.items()}

    def after_training(
        self, variables: Variables, forward: Forward, data: tuple[Any, Any], key: Array
    ) -> Variables:
        (fixed,) = variables["fixed"]["output"].values()
        batches = forward.last_layer(variables, data[0])
        scale = self.length_scale or 1.0
        precision = sum(_precision(x / scale, y, fixed["waves"]) for x, y in batches)
        return variables | {"posterior": {"output": {"roots": _covariance_roots(precision)}}}

    def sampling_noise(self) -> Noise:
        return ProcessSample(self.posterior_scale)


@jax.jit
def _first_directions(params: Variables) -> Variables:
    """Draws an input of each hidden layer, which training turns to the most stretched one."""
    directions = {}
    for path, kernel in flatten_dict(params).items():
        # Arrays of three axes, such as a table's embeddings of numbers, are no layers.
        if path[-1] == "kernel" and path[0] != "output" and kernel.ndim != 3:
            shape = (1, *[_SIDE] * (kernel.ndim - 2), kernel.shape[-2])
            flat = jax.random.normal(jax.random.key(0), (math.prod(shape),))
            directions[path] = lax.optimization_barrier(flat).reshape(shape)
    return unflatten_dict(directions)


def _power_step(kernel: Array, direction: Array) -> tuple[Array, Array]:
    """Returns a better direction, and the estimate of the layer's largest singular value."""

    def layer(x: Array) -> Array:
        if kernel.ndim == 2:
            return x @ kernel
        size = len(kernel)
        shifted = [jnp.roll(x, (-i, -j), (1, 2)) for i in range(size) for j in range(size)]
        return jnp.concatenate(shifted, axis=-1) @ kernel.reshape(-1, kernel.shape[-1])

    output, transposed = jax.vjp(layer, direction)
    (back,) = transposed(output / (jnp.linalg.norm(output.ravel()) + 1e-30))
    norm = jnp.linalg.norm(back.ravel()) + 1e-30
    return back / norm, norm


@jax.jit
@jax.default_matmul_precision("highest")
def _precision(x: Array, predicted: Any, waves: Variables) -> Array:
    """Sums a batch's share of the precision: `[F, F]`, or `[targets, F, F]` in regression."""
    features = random_features(x, waves)
    if isinstance(predicted, Gaussian):
        return jnp.einsum("ni,nt,nj->tij", features, 1 / predicted.variance, features)
    # As in the authors' code, each label counts as an observation of variance 1.
    return features.T @ features


@jax.jit
def _covariance_roots(precision: Array) -> Array:
    """Adds the prior, and returns R such that R R^T is the covariance of the weights."""
    values, vectors = jnp.linalg.eigh(precision)
    return vectors * lax.rsqrt(1 + values.clip(0))[..., None, :]
