"""The public ResNet-20 on real CIFAR-10, against PyTorch's outputs."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import uqjax
from tests.tiny import KEY, command
from uqjax import calibration, metrics
from uqjax.sampling import tree

MOMENTS = ["--input_mean", "0.485", "0.456", "0.406", "--input_std", "0.229", "0.224", "0.225"]


@pytest.fixture(scope="module")
def outputs(reference_dir):
    return np.load(reference_dir / "reference/resnet20_cifar10_outputs.npz")


def test_metrics_of_its_logits(outputs):
    logits, labels = outputs["logits"], outputs["labels"]
    scores = (
        metrics.error_rate,
        metrics.nll,
        metrics.expected_calibration_error,
        metrics.brier_score,
    )
    ours = [score(logits, labels, from_logits=True) for score in scores]
    ours.append(metrics.brier_score(logits, labels, from_logits=True, top_label=True))
    np.testing.assert_allclose(ours, [0.0827, 0.372661, 0.053172, 0.134415, 0.062728], atol=1e-5)
    entropy = metrics.entropy(np.stack([logits, outputs["ood_logits"]]), from_logits=True)
    np.testing.assert_allclose(entropy.mean(axis=1), [0.077027, 0.412990], atol=1e-5)
    pooled = entropy.ravel(), np.repeat([0, 1], 10_000)
    detection = metrics.auroc(*pooled), metrics.average_precision(*pooled)
    np.testing.assert_allclose(detection, [0.863860, 0.830443], atol=1e-5)
    temperature = calibration.fit_temperature(logits[:5000], labels[:5000], from_logits=True)
    assert temperature == pytest.approx(2.33066, abs=1e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("optimised_networks")
def test_imported_network(reference_dir, outputs, tmp_path):
    subprocess.run([sys.executable, reference_dir / "data/unpack.py", tmp_path], check=True)
    weights, dataset = (
        reference_dir / "reference/resnet20_cifar10.safetensors",
        tmp_path / "cifar10.npz",
    )
    flags = {"method": "det", "init": weights, "dataset": dataset, "workdir": tmp_path / "run"}
    flags["train_split"] = "[:200]"  # Nothing trains, but the run stores these images' features.
    results = command("train", "--epochs=0", "--json", *MOMENTS, **flags).json
    assert results["error"] == pytest.approx(0.0827, abs=1e-6)

    # The run has stored the log-probabilities of all images, so a few suffice for the raw logits.
    stored = np.load(tmp_path / "run/predictions.npz")["logits"][0]
    np.testing.assert_allclose(stored, jax.nn.log_softmax(outputs["logits"]), rtol=0, atol=1e-3)
    ensemble, images = uqjax.load(tmp_path / "run"), np.load(dataset)["x_test"][:500]
    logits = uqjax.sample(ensemble, images, key=KEY)[0]
    np.testing.assert_allclose(logits, outputs["logits"][:500], rtol=0, atol=1e-3)

    network, variables, x = ensemble.network, ensemble.member(0), ensemble.scaling(images[:32])
    by_position = np.pad(
        outputs["masks"] / outputs["keep_prob"], ((0, 0), (1, 1)), constant_values=1
    )
    gates = {n.name: by_position[:, n.start : n.start + n.count] for n in network.layers}
    masked = jax.jit(jax.vmap(lambda gates: network.apply(variables, x, gates=gates)[0]))(gates)
    walked = jax.jit(tree.walk, static_argnums=(0, 1))(network, tree.Sizes(), variables, x, gates)
    for ours in (masked, walked):
        np.testing.assert_allclose(ours, outputs["masked_logits"], rtol=0, atol=1e-3)
    np.testing.assert_allclose(walked, masked, rtol=0, atol=1e-4)
