"""`after_training` gets the validation rows, but none that the weights may have learned."""

import dataclasses

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy import optimize, special

import uqjax
from tests import tiny
from tests.models.test_pretrained import state_dict
from tests.tiny import KEY
from uqjax.methods import Method
from uqjax.methods.forward import Forward, SplitModel
from uqjax.tasks.classification import Classification
from uqjax.training.run_data import dataset_of

DATA = tiny.blobs()


def handed_over(network, data, **options):
    found = []

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Spy(Method):
        name = "spy"

        def after_training(self, variables, forward, data, key):
            found.append(forward.validation)
            assert jax.jit(lambda forward: forward.validation)(forward) is None
            return variables

    model = uqjax.fit(Spy(), network, data, key=KEY, calibrate=False, **options)
    return model, found[0]


def test_rows_that_an_earlier_run_has_learned_are_left_out():
    first, (inputs, targets) = handed_over("mlp", DATA, epochs=1)
    np.testing.assert_array_equal(inputs, dataset_of(first.spec).validation.inputs)
    np.testing.assert_array_equal(targets, dataset_of(first.spec).validation.targets)
    with pytest.warns(UserWarning, match="64 of the 80 validation rows"):
        _, (left, _) = handed_over(None, DATA, init=first, epochs=0, validation_fraction=0.5)
    np.testing.assert_array_equal(left, inputs)
    assert handed_over("mlp", DATA, epochs=1, validation_fraction=0.0)[1] is None


def test_outside_weights_may_have_learned_the_whole_training_split(tmp_path):
    save_file(state_dict(blocks=1), weights := tmp_path / "net.safetensors")
    data = tiny.with_test_split(tiny.images(channels=3)["x_train"][:70], np.arange(70) % 10, 20)
    options = {"init": weights, "epochs": 0, "new_output": False, "feature_scores": False}
    options |= {"input_mean": [0.5] * 3, "input_std": [0.5] * 3}
    assert handed_over(None, data, **options)[1] is None
    _, (inputs, _) = handed_over(None, data, validation_split="test[10:]", **options)
    np.testing.assert_array_equal(inputs, data["x_test"][10:])


def test_a_calibrated_nll_is_that_of_the_average_at_its_best_temperature():
    random = np.random.default_rng(0)
    truth = random.normal(size=(2000, 3))
    labels = (truth + random.gumbel(size=truth.shape)).argmax(axis=1)
    logits = (3 * truth + random.normal(size=(4, *truth.shape))).astype(np.float32)
    average = np.log(special.softmax(logits, axis=-1).mean(axis=0))

    def nll(temperature):
        return -special.log_softmax(average / temperature, axis=-1)[np.arange(2000), labels].mean()

    forward = Forward(SplitModel(None, None, None, Classification(tuple("abc")), None))
    best = optimize.minimize_scalar(nll, bounds=(0.1, 10)).fun
    assert forward.calibrated_nll(logits, labels) == pytest.approx(best, rel=1e-3)
    assert best < 0.9 * nll(1)
