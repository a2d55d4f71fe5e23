"""Imported weights, against PyTorch's conventions written out in NumPy."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import save_file

from tests.tiny import KEY
from uqjax import Architecture, InputError
from uqjax.models.architecture import build
from uqjax.models.resnet_weights import as_variables, describe
from uqjax.models.weights import open_weights


def state_dict(blocks=2, projections=False):
    random, tensors = np.random.default_rng(0), {}

    def add(conv, norm, outputs, inputs, size=3):
        tensors[f"{conv}.weight"] = (
            random.normal(size=(outputs, inputs, size, size)) / inputs**0.5 / size
        )
        for name in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{norm}.{name}"] = random.uniform(0.2, 1, outputs)

    add("conv1", "bn1", 16, 3)
    inputs = 16
    for stage, width in enumerate((16, 32, 64), start=1):
        for name in (f"layer{stage}.{block}" for block in range(blocks)):
            add(f"{name}.conv1", f"{name}.bn1", width, inputs)
            add(f"{name}.conv2", f"{name}.bn2", width, width)
            if projections and inputs != width:
                add(f"{name}.downsample.0", f"{name}.downsample.1", width, inputs, 1)
            inputs = width
    tensors |= {
        "linear.weight": random.normal(size=(10, 64)),
        "linear.bias": random.normal(size=10),
    }
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def numpy_conv(x, kernel, stride=1):
    pad = [(kernel.shape[-1] // 2,) * 2]
    windows = sliding_window_view(np.pad(x, [(0, 0), *pad * 2, (0, 0)]), kernel.shape[2:], (1, 2))
    return np.einsum("nhwikl,oikl->nhwo", windows[:, ::stride, ::stride], kernel)


def numpy_resnet14(tensors, x):
    def layer(x, conv, norm, stride=1):
        y = numpy_conv(x, tensors[f"{conv}.weight"], stride)
        y = (y - tensors[f"{norm}.running_mean"]) / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
        return y * tensors[f"{norm}.weight"] + tensors[f"{norm}.bias"]

    x = layer(x, "conv1", "bn1").clip(0)
    for name in (f"layer{stage}.{block}" for stage in (1, 2, 3) for block in (0, 1)):
        stride = 2 if name in ("layer2.0", "layer3.0") else 1
        branch = layer(x, f"{name}.conv1", f"{name}.bn1", stride).clip(0)
        branch = layer(branch, f"{name}.conv2", f"{name}.bn2")
        if f"{name}.downsample.0.weight" in tensors:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2)
        elif stride == 2:
            x = np.pad(x[:, ::2, ::2], [(0, 0)] * 3 + [(x.shape[-1] // 2,) * 2])
        x = (x + branch).clip(0)
    return x.mean(axis=(1, 2)) @ tensors["linear.weight"].T + tensors["linear.bias"]


def imported(path, tensors=None, classes=10, **options):
    if tensors is not None:
        save_file(tensors, path)
    network = build(Architecture("resnet14", **options)).with_output(classes)
    shapes = jax.eval_shape(network.init, KEY, jnp.zeros((1, 8, 8, 3)))
    return network, as_variables(open_weights(path).tensors, str(path), network, shapes)


@pytest.mark.parametrize("shortcut", ["type_a", "projection"])
def test_outputs_match(tmp_path, shortcut):
    tensors = state_dict(projections=shortcut == "projection")
    network, variables = imported(tmp_path / "w", tensors, shortcut=shortcut)
    x = np.random.default_rng(1).normal(size=(2, 8, 8, 3))
    outputs, _ = jax.jit(network.apply)(variables, x)
    np.testing.assert_allclose(outputs, numpy_resnet14(tensors, x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float64])
def test_files_as_pytorch_users_save_them(tmp_path, dtype):
    tensors = {name: tensor.astype(dtype) for name, tensor in state_dict().items()}
    wrapped = {f"module.{name.replace('linear', 'fc')}": t for name, t in tensors.items()}
    wrapped["module.bn1.num_batches_tracked"] = np.array(5)
    _, expected = imported(tmp_path / "a", {n: t.astype(np.float32) for n, t in tensors.items()})
    jax.tree.map(np.testing.assert_array_equal, imported(tmp_path / "b", wrapped)[1], expected)


@pytest.mark.parametrize(
    ("body", "output"),
    [
        ("model.", "model.fc."),
        ("model._orig_mod.", "model._orig_mod.fc.1."),
        ("", "fc.1."),
        ("net.module.backbone.", "net.module.head."),
    ],
)
def test_a_network_inside_a_wrapper(tmp_path, body, output):
    tensors = state_dict()
    names = {n: n.replace("linear.", output) if "linear" in n else body + n for n in tensors}
    save_file({names[name]: tensor for name, tensor in tensors.items()}, tmp_path / "w")
    np.testing.assert_equal(open_weights(tmp_path / "w").tensors, tensors)


def test_a_classifier_of_several_layers_is_no_output_layer(tmp_path):
    tensors = {name.replace("linear", "fc.2"): tensor for name, tensor in state_dict().items()}
    save_file(tensors | {"fc.0.weight": np.ones((64, 64))}, tmp_path / "w")
    assert open_weights(tmp_path / "w").num_outputs is None


@pytest.mark.parametrize(
    ("tensors", "classes", "message"),
    [
        (state_dict(), 3, r"linear.bias .* shape \(10,\), but this model needs \(3,\)"),
        (state_dict(blocks=1), 10, r"no tensor layer1\.1\."),
        (state_dict(blocks=3), 10, r"lacks, such as layer1\.2\."),
        (state_dict() | {"bn1.bias": np.full(16, np.nan)}, 10, "bn1.bias .* NaN"),
    ],
)
def test_other_weights_are_refused(tmp_path, tensors, classes, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path / "w", tensors, classes)


def test_the_names_of_transformers(tmp_path):
    tensors, theirs = state_dict(projections=True), {}
    for name, tensor in tensors.items():
        name = re.sub(r"^layer(.)", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers", name)
        name = re.sub(r"^(conv|bn)1", r"embedder.embedder.\1", name)
        name = re.sub(r"(conv|bn)(\d)", lambda m: f"layer.{int(m[2]) - 1}.{m[1]}", name)
        name = name.replace("downsample.0", "shortcut.conv").replace("downsample.1", "shortcut.bn")
        name = name.replace("conv.", "convolution.").replace("bn.", "normalization.")
        theirs[f"resnet.{name}".replace("resnet.linear", "classifier.1")] = tensor
    plain, other = (
        imported(tmp_path / "w", t, shortcut="projection")[1] for t in (tensors, theirs)
    )
    jax.tree.map(np.testing.assert_array_equal, other, plain)


@pytest.mark.parametrize(
    ("stem", "blocks", "convs", "model"),
    [
        ((64, 7), (2, 2, 2, 2), 3, "resnet_bottleneck_2_2_2_2"),  # timm's resnet26.
        ((64, 3), (2, 2, 2, 2), 2, "resnet18_32x32"),
        ((64, 7), (3, 4, 6, 3), 2, "resnet34"),
        ((64, 3), (3, 4, 6, 3), 3, "resnet50_32x32"),
        ((16, 3), (4, 4, 4), 2, "resnet26"),
        ((16, 3), (8, 8, 8), 2, "cifar_resnet50"),
    ],
)
def test_the_tensors_tell_the_model(stem, blocks, convs, model):
    tensors = {"conv1.weight": np.zeros((stem[0], 3, stem[1], stem[1]))}
    for stage, count in enumerate(blocks, start=1):
        for block, conv in itertools.product(range(count), range(1, convs + 1)):
            tensors[f"layer{stage}.{block}.conv{conv}.weight"] = None
    assert describe(tensors, "file") == {"model": model, "shortcut": "type_a", "width": 1}
    assert build(Architecture(model)).num_blocks == sum(blocks)


def test_a_damaged_file(tmp_path):
    path = tmp_path / "w"
    save_file(state_dict(), path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        imported(path)
