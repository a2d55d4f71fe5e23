"""The last-layer Laplace approximation (Daxberger and others, 2021)."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sized
from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array, lax

from uqjax.errors import InputError
from uqjax.methods.base import Method
from uqjax.methods.forward import Forward
from uqjax.methods.plan import Plan
from uqjax.metrics import Gaussian
from uqjax.models.noise import Noise, Variables
from uqjax.options import option

# The time to decompose a full Hessian grows with the cube of the number of weights.
_MOST_FOR_FULL = 2048
# A prior is scored on so many rows, with so many antithetic pairs of draws.
_LEAST_ROWS, _MOST_ROWS, _NUM_PAIRS = 30, 5000, 16
# A calibration needs all draws at once, so rows are left out beyond so many outputs.
_MOST_OUTPUTS = 2**26
_LEAST_PRIOR, _GREATEST_PRIOR = 1e-4, 1e8
# The candidates, as powers of 10 times the prior with the greatest marginal likelihood.
_POWERS = np.arange(-2, 6.1, 0.5)
_STRONGER = _POWERS[_POWERS >= 0]
# NLLs tie within this share of the lowest. Without ties, a network that needs no spread would get
# the strongest prior, and hardly any epistemic uncertainty.
_TIE = 0.005
# A training NLL can be all but 0, and then any spread exceeds a share of it.
_TRAINING_SLACK = 0.001

_NLLOfPriors = Callable[[Array], Array]


@dataclasses.dataclass(frozen=True)
class OutputWeights(Noise):
    """Draws the output layer from its posterior, with `rate` times its standard deviation."""

    name_when_off = "trained weights"
    output_only = True
    rate_below = math.inf

    rate: float
    independent: bool
    antithetic: bool
    num_networks: int = 2

    def stratify(self, stratified: bool) -> Self:
        return dataclasses.replace(self, antithetic=bool(stratified))

    def on_network(self, index: Array, variables: Variables) -> Variables:
        """Gives the second pass of a pair the opposite change."""
        if not self.antithetic:
            return variables
        posterior = flatten_dict(variables["posterior"])
        flipped = {p: (1 - 2 * index) * x for p, x in posterior.items() if p[-1] == "std"}
        return variables | {"posterior": unflatten_dict(posterior | flipped)}

    def on_variables(self, key: Array, variables: Variables) -> Variables:
        posterior, params = flatten_dict(variables["posterior"]), flatten_dict(variables["params"])
        layer, parts = next(iter(posterior))[:-1], {p[-1]: x for p, x in posterior.items()}
        change = self.rate * _draw(key, self.independent, **parts)
        # In regression, the columns of the means come first.
        kernel, bias, columns = (*layer, "kernel"), (*layer, "bias"), change.shape[1]
        params[kernel] = params[kernel].at[:, :columns].add(change[: len(params[kernel])])
        if bias in params:
            params[bias] = params[bias].at[:columns].add(change[-1])
        return variables | {"params": unflatten_dict(params)}


def _draw(key: Array, independent: bool, std: Array, **parts: Array) -> Array:
    """Draws a change `[features, outputs]`, as a whole or each column from its marginal."""
    if "basis" in parts:
        normal = jax.random.normal(key, (std.shape[1] if independent else 1, std.size))
        basis = parts["basis"].reshape(*std.shape, -1)
        return jnp.einsum("icp,cp->ic", basis, std.ravel() * normal)
    normal, by_output = jax.random.normal(key, std.shape), parts["output_basis"].T
    if independent:
        # `std` is negative in the second pass of a pair.
        marginal = jnp.sign(std) * jnp.sqrt(std**2 @ by_output**2)
        return parts["feature_basis"] @ (marginal * normal)
    return parts["feature_basis"] @ (std * normal) @ by_output


@dataclasses.dataclass(frozen=True, kw_only=True)
class Laplace(Method):
    """A Gaussian around the trained output layer, from the curvature of the training loss there.

    With `init` it runs 0 epochs unless told otherwise. In regression it covers the weights of the
    means, and takes the predicted variances as known.
    """

    name = "laplace"
    fine_tunes = False

    prior_precision: float | None = option(
        None,
        "of each output weight; by default it is chosen on the validation rows",
        low=_LEAST_PRIOR,
        candidates=(1, 10, 100),
    )
    hessian: Literal["auto", "full", "kronecker"] = option(
        "auto", "auto is full for one target or up to 2,048 weights, and otherwise kronecker"
    )
    independent_classes: bool = option(
        False,
        "draw each class's weights on their own, as the paper's probit approximation assumes, "
        "and not from the joint posterior",
    )
    stratified: bool = option(
        True, "draw in pairs of opposite sign, whose mean is the trained weights"
    )
    posterior_scale: float = option(
        1.0, "a factor on the spread of the drawn weights", low=0, candidates=(0.5, 1)
    )

    def check_plan(self, plan: Plan) -> None:
        params, outputs = plan.shapes["params"], plan.num_outputs
        layer = _output_layer(params, outputs)
        if plan.settings["model"] == "own":
            _check_gives_outputs(layer, *plan.try_network())
        rows = 1 + _at(layer, params)["kernel"].shape[0]
        columns = outputs // 2 if plan.settings["task"] == "regression" else outputs
        entries = (rows * columns) ** 2 if self._is_full(rows, columns) else rows**2 + columns**2
        # The decomposition works on copies of the matrix.
        plan.require_memory(4 * entries, "Set hessian to kronecker, or use fewer features.")

    def after_training(
        self, variables: Variables, forward: Forward, data: tuple[Any, Any], key: Array
    ) -> Variables:
        num_outputs = jax.eval_shape(forward, variables, data[0][:1])[0].shape[1]
        layer = _output_layer(variables["params"], num_outputs)
        own = _at(layer, variables["params"])
        weights = jnp.vstack([own[name] for name in ("kernel", "bias") if name in own])

        sums: Any = None
        seen = []
        for features, predicted, some in _with_scored_rows(forward, variables, data[0]):
            is_density = isinstance(predicted, Gaussian)
            covered = weights[:, : num_outputs // 2] if is_density else weights
            diagonal, p = forward.model.task.curvature(predicted)
            terms = _curvature(features, diagonal, p, "bias" in own, self._is_full(*covered.shape))
            sums = terms if sums is None else jax.tree.map(jnp.add, sums, terms)
            seen.append(some)
        values, bases = _decomposed(sums, covered, len(data[0]))

        def nll_on(features: list[Array], targets: Array, nlls: Any = _nlls) -> _NLLOfPriors:
            rows = jnp.concatenate(features), targets[:: _step_through(targets)]
            draws = _Draws(weights, values, bases, key)
            return functools.partial(nlls, forward, rows, draws, self.independent_classes)

        # The marginal likelihood assumes weights at the posterior's peak. Training seldom ends
        # there, and then this prior spreads the predictions far too much. So it is only the start.
        prior = _most_likely_prior(values, covered)
        if self.prior_precision is not None:
            prior = jnp.float32(self.prior_precision)
        elif forward.validation and len(forward.validation[1]) >= _LEAST_ROWS:
            inputs, targets = forward.validation
            unseen = [some for *_, some in _with_scored_rows(forward, variables, inputs)]
            # A classifier's raw NLL favours a spread that only does a temperature's job, and badly.
            # In regression a wide spread also guards far rows, which a variance scale cannot.
            is_scaled = forward.calibrates and not is_density
            nll_of = nll_on(unseen, targets, _calibrated_nlls if is_scaled else _nlls)
            powers = _STRONGER if is_scaled else _POWERS
            prior = _prior_by_validation(prior, nll_of, powers, is_density=is_density)
        elif not is_density:  # Training residuals are too small to judge the spread of a mean.
            prior = _prior_by_training(prior, nll_on(seen, data[1]))
        posterior = bases | {"std": lax.rsqrt(values + prior), "prior_precision": prior}
        placed = {(*layer, name): part for name, part in posterior.items()}
        return variables | {"posterior": unflatten_dict(placed)}

    def sampling_noise(self) -> Noise:
        return OutputWeights(self.posterior_scale, self.independent_classes, self.stratified)

    def _is_full(self, rows: int, columns: int) -> bool:
        is_small = rows * columns <= _MOST_FOR_FULL or columns == 1
        return is_small if self.hessian == "auto" else self.hessian == "full"


def _output_layer(params: Variables, num_outputs: int) -> tuple[Any, ...]:
    """Returns the path of the dense layer that gives the outputs."""
    found = [
        path[:-1]
        for path, leaf in flatten_dict(params).items()
        if path[-1] == "kernel" and leaf.shape[1:] == (num_outputs,)
        if path[0] == "output" or "output" not in params
    ]
    if len(found) != 1:
        raise InputError(
            f"laplace needs a network that ends in a dense layer of {num_outputs} outputs, and "
            f"found {len(found)} such layers. Give your modules as a list, with that layer last."
        )
    return found[0]


def _at(path: tuple[Any, ...], params: Variables) -> Variables:
    return functools.reduce(lambda tree, name: tree[name], path, params)


def _check_gives_outputs(layer: tuple[Any, ...], variables: Variables, x: Array, y: Array) -> None:
    own = _at(layer, variables["params"])
    is_input = x.shape[1] == len(own["kernel"])
    # The tolerance admits a module that computes in half precision.
    if not (
        is_input and abs(x @ own["kernel"] + own.get("bias", 0) - y).max() <= abs(y).max() / 20
    ):
        raise InputError(
            "laplace needs outputs that come straight from one dense layer. Remove what follows "
            "that layer, such as a softmax, or join several output layers into one."
        )


@functools.partial(jax.jit, static_argnums=(3, 4))
@jax.default_matmul_precision("highest")
def _curvature(
    x: Array, diagonal: Array, p: Array, has_bias: bool, is_full: bool
) -> dict[str, Array]:
    """Sums the Hessian of a batch's losses over the output weights, or its Kronecker factors."""
    x = jnp.pad(x, ((0, 0), (0, int(has_bias))), constant_values=1)
    # The Hessian over an example's outputs is -p[c] * p[d], apart from its diagonal.
    same = jnp.eye(p.shape[1], dtype=bool)
    if not is_full:
        return {"feature": x.T @ x, "output": jnp.where(same, diagonal.sum(axis=0), -p.T @ p)}
    scaled = x[:, :, None] * p[:, None]
    across = -jnp.einsum("nic,njd->icjd", scaled, scaled)
    within = jnp.einsum("ni,nc,nj->icj", x, diagonal, x)
    return {"full": jnp.where(same[:, None], within[..., None], across)}


@jax.jit
def _decomposed(
    sums: dict[str, Array], weights: Array, num_examples: int
) -> tuple[Array, dict[str, Array]]:
    """Returns the Hessian's eigenvalues, arranged like `weights`, and its eigenvectors."""
    if "full" in sums:
        values, basis = jnp.linalg.eigh(sums["full"].reshape(weights.size, -1))
        return values.clip(0).reshape(weights.shape), {"basis": basis}
    (left, by_feature), (right, by_output) = map(jnp.linalg.eigh, (sums["feature"], sums["output"]))
    values = jnp.outer(left.clip(0), right.clip(0)) / num_examples
    return values, {"feature_basis": by_feature, "output_basis": by_output}


def _step_through(rows: Sized) -> int:
    """Returns the step between the rows that score a prior."""
    return -(-len(rows) // _MOST_ROWS)


def _with_scored_rows(
    forward: Forward, variables: Variables, inputs: Any
) -> Iterator[tuple[Array, Any, Array]]:
    """Yields what `last_layer` does, and the features of those rows that score a prior."""
    start, step = 0, _step_through(inputs)
    for features, predicted in forward.last_layer(variables, inputs):
        yield features, predicted, features[np.arange(-start % step, len(features), step)]
        start += len(features)


class _Draws(NamedTuple):
    """The posterior apart from its prior. All priors get the same random numbers, from `key`."""

    weights: Array
    eigenvalues: Array
    bases: dict[str, Array]
    key: Array


_Rows = tuple[Array, Any]


@functools.partial(jax.jit, static_argnums=2)
@jax.default_matmul_precision("highest")
def _pair(features: Array, draws: _Draws, independent: bool, prior: Array, number: Array) -> Array:
    """Returns the outputs `[2, N, C]` of one pair of opposite draws."""
    x = jnp.pad(features, ((0, 0), (0, len(draws.weights) - features.shape[1])), constant_values=1)
    outputs, std = x @ draws.weights, lax.rsqrt(draws.eigenvalues + prior)
    change = x @ _draw(jax.random.fold_in(draws.key, number), independent, std, **draws.bases)
    change = jnp.zeros_like(outputs).at[:, : change.shape[1]].set(change)
    return jnp.stack([outputs + change, outputs - change])


@functools.partial(jax.jit, static_argnums=3)
def _nlls(forward: Forward, rows: _Rows, draws: _Draws, independent: bool, priors: Array) -> Array:
    """Estimates the prediction's NLL under each prior."""
    features, targets = rows

    def of_pair(prior: Array, number: Array) -> Array:
        pair = _pair(features, draws, independent, prior, number)
        return jnp.stack([forward.nll(outputs, targets) for outputs in pair])

    def of_prior(prior: Array) -> Array:
        each = lax.map(functools.partial(of_pair, prior), jnp.arange(_NUM_PAIRS))
        return -jax.nn.logsumexp(-each, axis=(0, 1), b=1 / (2 * _NUM_PAIRS)).mean()

    return lax.map(of_prior, priors)


def _calibrated_nlls(
    forward: Forward, rows: _Rows, draws: _Draws, independent: bool, priors: Array
) -> Array:
    """Does what `_nlls` does, with a calibration of its own for each prior."""
    step = math.ceil(2 * _NUM_PAIRS * len(rows[0]) * draws.weights.shape[1] / _MOST_OUTPUTS)
    features, targets = (each[::step] for each in rows)

    def of_prior(prior: Array) -> float:
        pairs = [_pair(features, draws, independent, prior, n) for n in np.arange(_NUM_PAIRS)]
        return forward.calibrated_nll(jnp.concatenate(pairs), targets)

    return jnp.array([of_prior(prior) for prior in priors])


@jax.jit
def _most_likely_prior(eigenvalues: Array, weights: Array) -> Array:
    """Finds by bisection where the slope of the marginal likelihood is 0. It has one peak."""

    def halve(_: int, bounds: Array) -> Array:
        middle = jnp.sqrt(bounds.prod())
        rises = (eigenvalues / (eigenvalues + middle)).sum() > middle * jnp.square(weights).sum()
        return bounds.at[jnp.where(rises, 0, 1)].set(middle)

    return lax.fori_loop(0, 30, halve, jnp.array([_LEAST_PRIOR, _GREATEST_PRIOR], jnp.float32))[0]


def _prior_by_validation(
    start: Array, nll_of: _NLLOfPriors, powers: np.ndarray, *, is_density: bool
) -> Array:
    """Returns the prior nearest to `start` among those that tie for the lowest validation NLL."""
    nlls = nll_of(priors := start * 10**powers)
    # The NLL of a density has no natural zero, so there the share is one of the likelihood.
    ties = nlls <= nlls.min() + _TIE * (1 if is_density else abs(nlls.min()))
    return priors[jnp.where(ties, abs(powers), jnp.inf).argmin()]


def _prior_by_training(start: Array, nll_of: _NLLOfPriors) -> Array:
    """Returns the weakest prior from `start` on that keeps a classifier's training NLL.

    What the spread costs on the training rows is about the most that it costs on new ones.
    """
    nlls = nll_of(priors := start * 10**_STRONGER)
    return priors[(nlls <= (1 + _TIE) * nlls[-1] + _TRAINING_SLACK).argmax()]
