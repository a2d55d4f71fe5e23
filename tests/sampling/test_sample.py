import functools
import re

import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError, methods
from uqjax.machine import devices
from uqjax.sampling.samplers import choose_chunk_size, choose_sampler

DATA = tiny.blobs()
X = DATA["x_test"][:7]
close = functools.partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "method",
    [
        methods.MCSD(drop_rate=0.5, num_members=2, head_depth=2),
        methods.MCDropout(drop_rate=0.5),
        methods.MCDropConnect(drop_rate=0.5, num_members=2),
    ],
    ids=lambda method: method.name,
)
def test_a_sample_is_one_fixed_network(method):
    ensemble = tiny.random_ensemble(method, "resmlp", DATA)
    sample = functools.partial(uqjax.sample, ensemble, key=KEY, num_samples=10)
    expected = sample(X)
    assert expected.std(axis=0).min() > 0
    close(sample(X[3:4]), expected[:, 3:4])
    close(sample(X, batch_size=3, sampler="vmap", chunk_size=4), expected)
    close(sample(X, sampler="vmap", chunk_size=100), expected)
    close(sample(X, sampler="tree"), expected)
    close(sample(X, sampler="loop", num_samples=4), expected[:4])
    assert not np.allclose(sample(X, key=jax.random.key(1)), expected)


@pytest.mark.parametrize("method", [methods.MCSD, methods.MCDropout, methods.MCDropConnect])
def test_rate_zero_is_the_deterministic_network(method):
    plain = uqjax.sample(tiny.random_ensemble(methods.Deterministic(), "resmlp", DATA), X, key=KEY)
    at_zero = tiny.random_ensemble(method(drop_rate=0), "resmlp", DATA)
    close(uqjax.sample(at_zero, X, key=KEY, num_samples=3), np.repeat(plain, 3, axis=0))
    # A rate too small to drop anything still takes the noisy path.
    close(uqjax.sample(at_zero, X, key=KEY, num_samples=1, sampling_rate=1e-9), plain)


def test_vmapped_heads_equal_a_loop_over_whole_networks():
    data = tiny.images()
    ensemble = tiny.random_ensemble(methods.SubEnsemble(num_members=3), "resnet8", data)
    x, apply = data["x_test"], jax.jit(ensemble.network.apply)
    members = [apply(ensemble.member(s % 3), ensemble.scaling(x))[0] for s in range(6)]
    for sampler in ("vmap", "loop"):
        close(uqjax.sample(ensemble, x, key=KEY, num_samples=6, sampler=sampler), members)


@pytest.mark.parametrize("sampler", ["vmap", "loop"])
def test_the_program_holds_the_trunk_once(sampler):
    data = tiny.images()
    ensemble = tiny.random_ensemble(methods.SubEnsemble(num_members=5), "cnn", data)
    sample = jax.jit(functools.partial(uqjax.sample, sampler=sampler))
    lowered = sample.lower(ensemble, data["x_test"], key=KEY)
    # Two convolutions over the 19 images, with no member axis, and before any loop over members.
    text = lowered.as_text()
    outputs = re.findall(r"stablehlo\.convolution.*-> tensor<(\w+)xf32>", text)
    assert outputs == ["19x6x6x32", "19x4x4x64"]
    assert "stablehlo.while" not in text[: text.rindex("stablehlo.convolution")]
    assert len(re.findall(r" convolution\(", lowered.compile().as_text())) == 2


@pytest.mark.parametrize(("sampler", "chunk_size"), [("vmap", None), ("tree", None), ("tree", 4)])
def test_activation_memory_is_flat_in_the_number_of_samples(sampler, chunk_size):
    data = tiny.images(side=32)
    ensemble = tiny.random_ensemble(methods.MCSD(), "resnet8", data)

    def memory(num_samples):
        how = {"num_samples": num_samples, "sampler": sampler, "chunk_size": chunk_size}
        sample = jax.jit(functools.partial(uqjax.sample, **how))
        compiled = sample.lower(ensemble, data["x_test"], key=KEY).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert memory(1000) < 1.2 * memory(32)


def test_default_sampler_and_number_of_samples(monkeypatch):
    ensemble = tiny.random_ensemble(methods.MCSD(num_members=3), "resmlp", DATA)
    assert jax.eval_shape(lambda: uqjax.sample(ensemble, X, key=KEY)).shape == (51, 7, 3)
    for backend, sampler in [("cpu", "tree"), ("gpu", "vmap"), ("tpu", "vmap")]:
        monkeypatch.setattr(devices, "platform", lambda backend=backend: backend)
        assert choose_sampler(ensemble, ensemble.noise, None, 1024) == sampler


@pytest.mark.parametrize(
    ("backend", "examples", "sampler", "chunk_size"),
    [
        ("gpu", 1, "vmap", 64),
        ("gpu", 64, "vmap", 64),
        ("gpu", 256, "tree", 8),
        ("gpu", 1024, "tree", 2),
        ("tpu", 16, "vmap", 16),
        ("tpu", 256, "tree", 2),
    ],
)
def test_defaults_on_an_accelerator_follow_the_batch(
    backend, examples, sampler, chunk_size, monkeypatch
):
    ensemble = tiny.random_ensemble(methods.MCSD(), "resnet8", tiny.images(side=32, channels=3))
    monkeypatch.setattr(devices, "platform", lambda: backend)
    assert choose_sampler(ensemble, ensemble.noise, None, examples) == sampler
    assert choose_chunk_size(ensemble, sampler, examples) == chunk_size


def test_dtype_of_pixels_and_kind_of_key_do_not_matter():
    data = tiny.images()
    ensemble, x = tiny.random_ensemble(methods.MCDropout(), "mlp", data), data["x_test"]
    expected = uqjax.sample(ensemble, x, key=KEY)
    close(uqjax.sample(ensemble, x[..., 0].astype(float), key=jax.random.PRNGKey(0)), expected)
    for rescaled in (x / 255, (x - x.mean()) / x.std()):
        with pytest.raises(InputError, match="pixels from 0 to 255"):
            uqjax.sample(ensemble, rescaled, key=KEY)
    with pytest.warns(UserWarning, match="spread of the test inputs"):
        uqjax.evaluate(ensemble, (data["x_train"] / 16, data["y_train"]), key=KEY, num_samples=1)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (X, {"num_samples": 5}, "multiple of the 2 members.* Use 6"),
        (X, {"num_samples": 0}, "num_samples must be"),
        (X, {"sampling_rate": 1.0}, "below 1"),
        (X, {"sampler": "forest"}, "one of vmap, loop, tree"),
        (X[0], {}, r"takes \(N, 4\)"),
        (X * np.nan, {}, "NaN"),
    ],
)
def test_bad_input(inputs, options, message):
    ensemble = tiny.random_ensemble(methods.MCDropout(num_members=2), "mlp", DATA)
    with pytest.raises(InputError, match=message):
        uqjax.sample(ensemble, inputs, key=KEY, **options)
