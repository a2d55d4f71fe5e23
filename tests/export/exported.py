"""Opens exported files as their users do, and works out with NumPy what they should give."""

import json

import jax
import numpy as np
import onnxruntime
from scipy.special import entr, softmax


def run(path, x):
    """The file's outputs by name."""
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        x = np.int32(x) if session.get_inputs()[0].type == "tensor(int32)" else np.float32(x)
        return dict(zip(names, session.run(None, {"inputs": x}), strict=True))
    content = path.read_bytes()
    outputs = jax.device_get(jax.export.deserialize(content).call(np.float32(x)))
    return dict(zip(json.loads(content.splitlines()[-1])["outputs"], outputs, strict=True))


def summary(samples):
    """The outputs without decisions, in float64."""
    if isinstance(samples, tuple):
        means, variances = np.float64(samples)
        mean, std = means.mean(0), np.sqrt(variances.mean(0) + means.var(0))
        spreads = {"aleatoric_std": np.sqrt(variances.mean(0)), "epistemic_std": means.std(0)}
        bounds = {"low": mean - 1.959964 * std, "high": mean + 1.959964 * std}
        return {"mean": mean, "std": std} | spreads | bounds
    probs = softmax(np.float64(samples), axis=2)
    total, aleatoric = entr(probs.mean(0)).sum(1), entr(probs).sum(2).mean(0)
    parts = {"total": total, "aleatoric": aleatoric, "epistemic": total - aleatoric}
    return {"probabilities": probs.mean(0)} | parts


def assert_gives(path, x, expected):
    """Compares a batch of one, and the whole batch."""
    # The expected spreads come from samples near 1000, which float32 holds to 6e-5.
    gap = 1e-4 if "mean" in expected else 1e-5
    for count in (1, len(x)):
        found = run(path, x[:count])
        assert list(found) == list(expected)
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values[:count], 1e-5, gap, err_msg=name)
