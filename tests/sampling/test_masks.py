import itertools

import jax
import numpy as np
import pytest
from scipy.stats import chisquare

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError
from uqjax.sampling import sobol
from uqjax.sampling.samplers import draw_passes

DATA = tiny.blobs()
KEEP = 1 - 0.5 * np.arange(1, 5) / 4
MASKS = np.array(list(itertools.product([0, 1], repeat=4)))
WEIGHTS = np.where(MASKS, KEEP, 1 - KEEP).prod(axis=1)


def model(**options):
    return tiny.random_ensemble(uqjax.methods.MCSD(drop_rate=0.5, **options), "resmlp", DATA)


def gates(ensemble, num_samples, num_keys=4000, **options):
    """`[keys, passes, members, blocks]`."""
    keys = jax.random.split(KEY, num_keys)
    drawn = jax.jit(
        jax.vmap(
            lambda key: (
                draw_passes(
                    ensemble, tiny.sampling(ensemble, key, num_samples=num_samples, **options)
                ).gates
            )
        )
    )(keys)
    layers = [layer.name for layer in ensemble.network.layers if layer.is_residual]
    return np.concatenate([drawn[name] for name in layers], axis=-1)


def numbered(gates):
    return (gates != 0) @ 2 ** np.arange(4)[::-1]


@pytest.mark.parametrize("stratified", [True, False])
def test_every_pass_has_the_distribution_of_independent_blocks(stratified):
    """This is what makes the mean of any number of passes unbiased, for any network."""
    drawn = gates(model(stratified=stratified), 7)[:, :, 0]
    np.testing.assert_allclose(drawn, (drawn != 0) / KEEP, rtol=1e-6)
    for masks in numbered(drawn).T:
        assert chisquare(np.bincount(masks, minlength=16), len(masks) * WEIGHTS).pvalue > 1e-3


def test_stratified_passes_keep_each_block_equally_often_and_members_apart():
    kept = gates(model(num_members=2), 2 * 16) != 0
    for passes in (8, 16):
        assert (kept[:, :passes].mean(axis=1) == KEEP).all()
    assert abs(np.corrcoef(kept[:, 0, :, -1].T)[0, 1]) < 0.05


@pytest.mark.parametrize("views", [2, 3, 4])
@pytest.mark.filterwarnings("ignore:This model was trained without flips")
def test_each_view_of_each_member_keeps_each_block_equally_often(views):
    method = uqjax.methods.MCSD(drop_rate=0.75, num_members=2)
    ensemble = tiny.random_ensemble(method, "resnet8", tiny.images())
    drawn = gates(ensemble, 2 * 8 * views, 20, views=views)
    for view in range(views):
        assert ((drawn[:, view::views] != 0).mean(axis=1) == [0.75, 0.5, 0.25]).all()
    np.testing.assert_array_equal(drawn[:, :views], gates(ensemble, 2 * views, 20, views=views))


def test_every_prefix_is_the_shorter_draw_and_beats_independent_passes():
    ensemble = model()
    np.testing.assert_array_equal(gates(ensemble, 20)[:, :5], gates(ensemble, 5))

    x, network = ensemble.scaling(DATA["x_test"]), ensemble.network
    columns = np.pad(MASKS / KEEP, ((0, 0), (1, 1)), constant_values=1)
    every = {layer.name: columns[:, layer.start :][:, : layer.count] for layer in network.layers}
    logits = jax.jit(jax.vmap(lambda g: network.apply(ensemble.member(0), x, gates=g)[0]))(every)
    probs = np.reshape(jax.nn.softmax(logits), (16, -1))
    deviations = probs - WEIGHTS @ probs
    independent = (WEIGHTS @ deviations**2).mean() / np.arange(1, 21)
    sums = deviations[numbered(gates(ensemble, 20, 500)[:, :, 0])].cumsum(axis=1)
    gains = independent / ((sums / np.arange(1, 21)[:, None]) ** 2).mean(axis=(0, 2))
    assert gains[0] == pytest.approx(1, abs=0.15)
    assert gains[1:].min() > 1
    assert gains[-1] > 2


def test_the_option_overrides_the_models_own():
    assert tiny.sampling(model(), stratified=False).scheme.noise == model(stratified=False).noise
    dropout = tiny.random_ensemble(uqjax.methods.MCDropout(), "mlp", DATA)
    with pytest.raises(InputError, match="Only mcsd"):
        uqjax.sample(dropout, DATA["x_test"], key=KEY, stratified=True)
    pair = DATA["x_test"], DATA["y_test"]
    with pytest.raises(InputError, match="leave out stratified"):
        uqjax.evaluate(model(), pair, key=KEY, validation=pair, calibrate=True, stratified=False)


def test_the_points_are_the_published_ones():
    """Stored runs predict with these. They are the first of Joe and Kuo's sequence, in eighths."""
    expected = [[0, 0, 0], [4, 4, 4], [6, 2, 2], [2, 6, 6], [3, 3, 5], [7, 7, 1]]
    for count in (1, 6):
        assert (8 * sobol.sobol_points(count, 3) / 2**sobol.BITS).tolist() == expected[:count]
