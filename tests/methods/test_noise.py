import jax.numpy as jnp
import numpy as np
import pytest

from tests import tiny
from tests.tiny import KEY
from uqjax import InputError, methods


def dropped(method, training, depth=0.5):
    noise = method.noise(0.4, training=training)
    return np.asarray(noise.on_activation(KEY, jnp.ones((4, 3, 3, 2000)), jnp.array(depth)))


def test_spatial_dropout_drops_channels_on_the_linear_schedule():
    x = dropped(methods.MCDropout(), training=False)
    assert (x == x[0, 0, 0]).all()
    np.testing.assert_allclose(np.unique(x), [0, 1 / 0.8])
    assert (x == 0).mean() == pytest.approx(0.2, abs=0.03)


def test_ordinary_dropout_at_a_constant_rate():
    x = dropped(methods.MCDropout(dropout="ordinary", drop_schedule="constant"), training=True)
    assert (x == 0).mean() == pytest.approx(0.4, abs=0.01)
    assert (x[0] != x[1]).any()
    assert (x[:, 0, 0] != x[:, 1, 1]).any()


def test_dropconnect_masks_kernels_independently_and_nothing_else():
    layer = {"kernel": jnp.ones((100, 100)), "bias": jnp.ones(100)}
    noise = methods.MCDropConnect().noise(0.25, training=False)
    first, second = noise.on_variables(KEY, {"params": {"a": layer, "b": layer}})["params"].values()
    np.testing.assert_allclose(np.unique(first["kernel"]), [0, 4 / 3])
    assert (first["kernel"] + second["kernel"] == 0).mean() == pytest.approx(0.25**2, abs=0.01)
    assert (first["bias"] == 1).all()


def test_mcsd_masks_and_rates():
    method = methods.MCSD(drop_rate=0.3, sampling_rate=0.1)
    assert (method.training_noise().rate, method.sampling_noise().rate) == (0.3, 0.1)
    per_batch = methods.MCSD(drop_rate=0.3, masks="per_batch")
    noises = method.training_noise(), per_batch.training_noise(), method.sampling_noise()
    assert [noise.gate(KEY, jnp.array(1.0), 8).shape for noise in noises] == [(8,), (), ()]


@pytest.mark.parametrize(
    ("model", "epochs", "given", "rate"),
    [
        ("resnet20", 200, None, 0.1),
        ("resnet56", 200, None, 0.28),
        ("resnet110", 200, None, 0.5),
        ("resnet110", 90, None, 0.25),
        ("resnet110", 10, None, 0.03),
        ("resnet56", 10, None, 0.02),
        ("resnet38", 20, None, 0.03),
        ("resnet20", 10, None, 0.1),
        ("resnet110", 10, 0.5, 0.5),
    ],
)
def test_mcsd_default_rate_suits_the_depth_and_the_length(model, epochs, given, rate):
    job = tiny.job(methods.MCSD(drop_rate=given), model, tiny.images(), epochs=epochs)
    method = job.spec.method
    assert (method.drop_rate, method.sampling_noise().rate) == (rate, rate)


def test_a_short_run_on_trained_weights_keeps_a_rate_of_a_tenth():
    data, method = tiny.images(), methods.MCSD(block_rates="linear")
    init = tiny.random_ensemble(methods.Deterministic(), "resnet56", data)
    assert tiny.job(method, "resnet56", data, init, epochs=1).spec.method.drop_rate == 0.1


@pytest.mark.parametrize(
    ("method", "model", "reason"),
    [
        (methods.MCSD(), "cnn", "residual branches"),
        (methods.MCSD(head_depth=0), "resnet8", "residual branches"),
        (methods.SBN(), "mlp", "no BatchNorm"),
    ],
)
def test_a_network_without_what_the_method_needs_is_refused(method, model, reason):
    with pytest.raises(InputError, match=reason):
        tiny.job(method, model, tiny.images())
