"""The methods that need no training, on the public ResNet-20 and a part of CIFAR-10."""

import subprocess
import sys

import numpy as np
import pytest

import uqjax
from tests.tiny import KEY
from uqjax.training.run_data import dataset_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("optimised_networks")]


@pytest.fixture(scope="module")
def fit(reference_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cifar")
    subprocess.run([sys.executable, reference_dir / "data/unpack.py", folder], check=True)
    settings = {
        "init": reference_dir / "reference/resnet20_cifar10.safetensors",
        "input_mean": (0.485, 0.456, 0.406),
        "input_std": (0.229, 0.224, 0.225),
        "train_split": "[:3000]",
        "validation_split": "test[5000:6000]",
        "test_split": "[:1000]",
        "feature_scores": False,
    }
    data = folder / "cifar10.npz"
    return lambda method, **more: uqjax.fit(method, None, data, key=KEY, **settings, **more)


def test_sbn_makes_about_as_many_errors_as_the_network(fit, reference_dir, monkeypatch):
    """With statistics of images that are not augmented, it makes 4 points more."""
    monkeypatch.setattr(uqjax.methods.sbn, "_NUM_BATCHES", 100)
    outputs = np.load(reference_dir / "reference/resnet20_cifar10_outputs.npz")
    network = (outputs["logits"].argmax(axis=1) != outputs["labels"])[:1000].mean()
    model = fit("sbn", calibrate=False)
    test = dataset_of(model.spec).test
    samples = uqjax.sample(model, test.inputs, key=KEY, num_samples=8)
    mean = uqjax.metrics.log_mean_probs(samples, from_logits=True)
    assert uqjax.metrics.error_rate(mean, test.targets, from_logits=True) < network + 0.015


def test_calibrated_laplace_does_not_lose_to_the_calibrated_network(fit):
    def nll(model):
        test = dataset_of(model.spec).test
        columns = uqjax.predict(model, test.inputs)
        probs = np.stack([columns[f"p_{name}"] for name in model.classes], axis=1)
        return uqjax.metrics.nll(probs, test.targets)

    plain = fit("deterministic", epochs=0, mirror=True)
    assert nll(fit("laplace", mirror=True)) < 1.005 * nll(plain)
