import dataclasses

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError, methods
from uqjax.methods.mcsd import rates_for
from uqjax.sampling.damage import block_damage
from uqjax.sampling.samplers import draw_passes

DATA = tiny.blobs()
BLOCKS = "stage1_0", "stage1_1", "stage2_0", "stage2_1"


def without(model, block):
    """The same network with one branch silenced through its last BatchNorm."""
    flax = model.member_variables(0)
    last = flax["params"][block]["branch"]
    last["bn2"] = jax.tree.map(np.zeros_like, last["bn2"])
    return tiny.ensemble_of(model.spec, [model.network.from_flax(flax)])


def test_damage_is_the_divergence_from_a_network_without_the_block():
    model, x = tiny.random_ensemble(methods.Deterministic(), "resmlp", DATA), DATA["x_test"]
    whole, *damaged = (
        special.softmax(uqjax.sample(each, x, key=KEY)[0], axis=1)
        for each in (model, *(without(model, block) for block in BLOCKS))
    )
    expected = [stats.entropy(whole, each, axis=1).mean() for each in damaged]
    np.testing.assert_allclose(block_damage(model.spec, model.member(0), x), expected, rtol=2e-3)


def test_damage_in_regression_is_the_divergence_of_gaussians():
    data = tiny.lines()
    model, x = tiny.random_ensemble(methods.Deterministic(), "resmlp", data), data["x_test"][:1]
    p, q = (
        stats.norm(np.ravel(mean), np.sqrt(np.ravel(variance, order="C"), dtype=float))
        for mean, variance in (
            uqjax.sample(m, x, key=KEY) for m in (model, without(model, "stage2_0"))
        )
    )
    grid = p.mean() + p.std() * np.linspace(-8, 8, 2001)[:, None]
    expected = integrate.trapezoid(p.pdf(grid) * (p.logpdf(grid) - q.logpdf(grid)), grid, axis=0)
    assert block_damage(model.spec, model.member(0), x)[2] == pytest.approx(
        expected.sum(), rel=5e-3
    )


def test_shares_fall_with_the_square_of_the_damage():
    # The expected damage at rate 1 is 0.1 + 0.2 / 4 + 0.4 / 16 = 0.175, and 0.035 is allowed.
    assert rates_for(np.array([0.2, 0.1, 0.4])) == ((0.25, 1.0, 0.062), 0.2)


@pytest.mark.parametrize("stratified", [False, True])
@pytest.mark.parametrize("head_depth", [None, 1])
def test_each_block_drops_at_its_own_rate(stratified, head_depth):
    shares = [1, 0, 0.5, 0.25]
    method = methods.MCSD(
        drop_rate=0.4, block_rates=shares, stratified=stratified, head_depth=head_depth
    )
    model = tiny.random_ensemble(method, "resmlp", DATA)
    drawn = draw_passes(model, tiny.sampling(model, num_samples=4096)).gates
    gates = np.hstack([drawn[name][:, 0] for name in ("stage1_0", "stage2_0") if name in drawn])
    rates = 0.4 * np.array(shares[-gates.shape[1] :])
    np.testing.assert_allclose((gates == 0).mean(axis=0), rates, atol=0.02)
    np.testing.assert_allclose(gates.max(axis=0), 1 / (1 - rates), rtol=1e-6)


@pytest.fixture(scope="module")
def trained():
    return uqjax.fit("deterministic", "resmlp", DATA, key=KEY, epochs=2, progress=False)


def test_rates_are_measured_by_default_and_stay_with_the_run(trained, tmp_path):
    steep = trained.replace(heads=tiny.random_ensemble(methods.MCSD(), "resmlp", DATA).heads)
    options = {"key": KEY, "init": steep, "epochs": 0, "workdir": tmp_path, "progress": False}
    method = uqjax.fit("mcsd", None, DATA, **options).spec.method
    validation = tiny.job(methods.MCSD(), "resmlp", DATA).data.validation.inputs
    shares, rate = rates_for(block_damage(steep.spec, steep.member(0), validation))
    assert len(set(shares)) > 1
    assert method == methods.MCSD(block_rates=shares, drop_rate=min(rate, 0.1))
    assert uqjax.load(tmp_path).noise.shares == shares
    assert uqjax.fit("mcsd", None, DATA, block_rates="measured", **options).spec.method == method


def test_a_given_rate_keeps_the_linear_rule_unless_asked(trained):
    given = methods.MCSD(drop_rate=0.3)
    assert tiny.job(given, "resmlp", DATA, trained).spec.method.block_rates is None
    asked = dataclasses.replace(given, block_rates="measured")
    method = tiny.job(asked, "resmlp", DATA, trained).spec.method
    assert (method.drop_rate, method.sampling_rate, max(method.block_rates)) == (0.3, None, 1)


@pytest.mark.parametrize(
    ("block_rates", "message"),
    [("measured", "on a trained network"), ([1, 1], "needs 4 shares"), ([1, 2, 1, 1], "0 to 1")],
)
def test_bad_block_rates_are_refused(block_rates, message):
    with pytest.raises(InputError, match=message):
        tiny.job(methods.MCSD(block_rates=block_rates), "resmlp", DATA)


@pytest.mark.slow
def test_seeds_with_rates_of_their_own_share_a_row(tmp_path):
    flags = {"dataset": tiny.saved(tmp_path / "blobs.npz", DATA), "learning_rate": 0.03}
    tiny.command("train", method="det", seeds=2, epochs=2, workdir=tmp_path / "plain", **flags)
    runs = [tmp_path / f"mcsd{seed}" for seed in (0, 1)]
    for seed, run in enumerate(runs):
        tiny.command(
            "train",
            method="mcsd",
            init=tmp_path / f"plain/seed-{seed}",
            seed=seed,
            epochs=0,
            workdir=run,
        )
    assert len({uqjax.load(run).noise.shares for run in runs}) == 2
    text = tiny.command("compare", *map(str, runs)).stdout
    assert "±" in text
    assert "block_rates" not in text
