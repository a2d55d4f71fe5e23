"""Transformers, against their forward pass written out in NumPy."""

import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.models.vit_files import (
    PIXELS,
    forward,
    random_tensors,
    save_as_timm,
    save_as_transformers,
)
from tests.tiny import KEY, command
from uqjax import InputError, methods
from uqjax.models.vit_design import Design
from uqjax.models.vit_weights import _bicubic
from uqjax.models.weights import open_weights
from uqjax.sampling.samplers import draw_passes
from uqjax.training import loop
from uqjax.training.resolve import resolve

DATA = tiny.images(side=12, channels=3)
X = (DATA["x_test"] / 255 - PIXELS["image_mean"]) / PIXELS["image_std"]


def untrained(folder, **given):
    weights = open_weights(folder)
    given |= {"new_output": not weights.num_outputs, "linear_probe": False}
    job = resolve({"dataset": DATA} | given, init=weights)
    return loop.initial_state(job).ensemble


@pytest.mark.parametrize(
    ("save", "form", "name", "epsilon"),
    [
        (save_as_timm, {}, "vit_2x16x2_patch4", 1e-6),
        (save_as_timm, {"layer_scale": True}, "dinov2_2x16x2_patch4", 1e-6),
        (save_as_transformers, {}, "vit_2x16x2_patch4", 0.1),
        (save_as_transformers, {"layer_scale": True}, "dinov2_2x16x2_patch4", 0.1),
        (
            save_as_transformers,
            {"layer_scale": True, "swiglu": True},
            "dinov2_2x16x2_patch4_swiglu64",
            0.1,
        ),
    ],
)
def test_features_match(tmp_path, save, form, name, epsilon):
    tensors = random_tensors(**form)
    model = untrained(save(tmp_path, tensors), method="deterministic")
    assert model.spec.architecture.model == name
    ours = uqjax.features(model, DATA["x_test"], progress=False)
    np.testing.assert_allclose(ours, forward(tensors, X, epsilon), atol=2e-5)


@pytest.mark.parametrize("sampler", ["tree", "vmap"])
def test_mcsd_drops_attention_and_mlp_branches(tmp_path, sampler):
    tensors = random_tensors()
    model = untrained(save_as_timm(tmp_path, tensors), method="mcsd", drop_rate=0.6)
    drawn = draw_passes(model, tiny.sampling(model, num_samples=12)).gates
    gates = np.hstack([drawn[x.name][:, 0] for x in model.network.layers if x.is_residual])
    np.testing.assert_allclose(gates.max(axis=0), 1 / (1 - 0.6 * np.arange(1, 5) / 4), rtol=1e-6)
    assert (gates == 0).any(axis=0).all()
    features = np.stack([forward(tensors, X, 1e-6, own) for own in gates])
    ours = uqjax.sample(model, DATA["x_test"], key=KEY, num_samples=12, sampler=sampler)
    np.testing.assert_allclose(
        ours, features @ tensors["head.weight"].T + tensors["head.bias"], atol=5e-5
    )


def test_positions_are_resized_as_each_library_does():
    # From torch.nn.functional.interpolate on [1, 4, 2, 8], without and with antialias.
    row = np.array([1, 4, 2, 8])
    np.testing.assert_allclose(
        _bicubic(4, 3, smooth=False) @ row, [1.4653, 2.7188, 7.1042], atol=1e-4
    )
    np.testing.assert_allclose(
        _bicubic(4, 3, smooth=True) @ row, [1.8558, 2.8944, 6.4027], atol=1e-4
    )
    for smooth in (False, True):
        np.testing.assert_allclose(_bicubic(4, 4, smooth=smooth), np.eye(4), atol=1e-7)


@pytest.mark.parametrize(("save", "smooth"), [(save_as_timm, True), (save_as_transformers, False)])
def test_another_image_size_gets_resized_positions(tmp_path, save, smooth):
    tensors = random_tensors()
    model = untrained(save(tmp_path, tensors), method="deterministic", image_size=(8, 21))
    grid = tensors["pos_embed"][0, 1:, 5].reshape(3, 3)
    expected = _bicubic(3, 2, smooth=smooth) @ grid @ _bicubic(3, 5, smooth=smooth).T
    ours = model.member_variables(0)["params"]["stem"]["positions"]
    np.testing.assert_allclose(ours[..., 5], expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        {"method": "sub_ensemble", "num_members": 2, "head_depth": 2},
        {"method": "mc_dropout", "learning_rate": 0.003, "dtype": "bfloat16"},
    ],
)
def test_training_from_weights_and_reopening(tmp_path, flags):
    init = save_as_transformers(tmp_path / "hub", random_tensors(layer_scale=True))
    dataset, run = tiny.saved(tmp_path / "data.npz", DATA), tmp_path / "run"
    flags |= {"init": init, "dataset": dataset, "epochs": 30, "batch_size": 16, "shift": 0}
    results = command("train", "--json", "--num_samples=4", workdir=run, **flags).json
    assert results["error"] < 0.2
    assert results["mutual_information"] > 1e-5
    assert command("evaluate", "--json", "--num_samples=4", workdir=run).json == results
    if flags["method"] == "sub_ensemble":
        assert [s.name for s in uqjax.load(run).head_network.stages] == [
            "block2",
            "hidden",
            "output",
        ]
    other_size = {"init": run, "new_output": True, "image_size": 16, "workdir": tmp_path / "new"}
    assert "Leave out image_size" in command("train", **other_size).message


@pytest.mark.parametrize(
    "name", ["vit_small", "dinov2_giant", "vit_base_patch32", "dinov2_3x8x2_patch2_mlp5"]
)
def test_a_design_has_one_name(name):
    assert Design.named(name).name == name


def test_what_cannot_be_built():
    with pytest.raises(InputError, match=r"3 heads .* cannot share 8"):
        uqjax.Architecture("vit_1x8x3")
    with pytest.raises(InputError, match=r"at least 16 x 16.*vit_small_patch4"):
        tiny.job(methods.MCSD(), "vit_small", DATA)
    with pytest.raises(InputError, match="norm_epsilon is for transformers"):
        uqjax.Architecture("resnet20", norm_epsilon=1e-5)
