"""What config files say about images, what is refused, and what goes wrong on the Hub."""

import json
import re

import numpy as np
import pytest
from huggingface_hub import errors
from PIL import Image
from safetensors.numpy import save_file

import uqjax
from tests import tiny
from tests.models.vit_files import random_tensors, save_as_timm, save_as_transformers
from tests.tiny import command
from uqjax import InputError
from uqjax.inputs.decoding import conform
from uqjax.models.vit_weights import _in_our_pieces
from uqjax.models.weights import open_weights

VIT, DINOV2 = random_tensors(), random_tensors(layer_scale=True)
PHOTO = np.random.default_rng(0).integers(0, 256, (28, 34, 3), np.uint8)
VIT_WITH_CROP = {"size": 15, "do_center_crop": True, "crop_size": 12}
CONVNEXT = {"feature_extractor_type": "ConvNextFeatureExtractor", "crop_pct": 0.85}


@pytest.mark.parametrize(
    ("save", "tensors", "settings", "resized", "corner", "resample"),
    [
        # 17 - 12 is odd, which timm and transformers round to even and down.
        (save_as_timm, VIT, {"crop_pct": 0.92}, (15, 13), (2, 0), Image.BICUBIC),
        (save_as_transformers, DINOV2, {"size": 13}, (15, 13), (1, 0), Image.BICUBIC),
        (save_as_transformers, VIT, CONVNEXT, (17, 14), (2, 1), Image.BICUBIC),
        (save_as_transformers, VIT, VIT_WITH_CROP, (15, 15), (1, 1), Image.BILINEAR),
        (save_as_transformers, VIT, {}, (12, 12), (0, 0), Image.BILINEAR),
        (save_as_timm, VIT, {"crop_pct": 0.75, "crop_mode": "squash"}, (16, 16), (2, 2), 3),
    ],
)
def test_images_are_cut_as_the_model_says(
    tmp_path, save, tensors, settings, resized, corner, resample
):
    scaling = open_weights(save(tmp_path, tensors, **settings)).scaling
    expected = np.asarray(Image.fromarray(PHOTO).resize(resized, resample))
    np.testing.assert_array_equal(
        conform(PHOTO, scaling), expected[corner[1] :, corner[0] :][:12, :12]
    )


@pytest.mark.parametrize("channels", [1, 3])
def test_a_border_has_the_mean_colour(tmp_path, channels):
    scaling = open_weights(save_as_timm(tmp_path, VIT, crop_mode="border")).scaling
    image = conform(np.full((18, 24, channels), 7, np.uint8), scaling)
    assert (image[1:10] == 7).all()
    assert (image[[0, 10, 11]] == [102, 128, 153]).all()


@pytest.mark.parametrize(
    ("save", "settings", "pixels", "message"),
    [
        (save_as_timm, {"act_layer": "quick_gelu"}, {}, "has act_layer=quick_gelu"),
        (save_as_timm, {"global_pool": "avg"}, {}, "has global_pool=avg"),
        (save_as_timm, {"reg_tokens": 4}, {}, "has reg_tokens=4"),
        (save_as_timm, {"img_size": [4, 36]}, {}, "not square"),
        (save_as_timm, {}, {"crop_mode": "random"}, "has crop_mode=random"),
        (save_as_timm, {}, {"interpolation": "random"}, "config.json is damaged"),
        (save_as_transformers, {"model_type": "dinov2_with_registers"}, {}, "with_registers model"),
        (save_as_transformers, {"architectures": ["ViTMAEModel"]}, {}, "is a ViTMAEModel"),
        (save_as_transformers, {"hidden_act": "gelu_new"}, {}, "has hidden_act=gelu_new"),
        (save_as_transformers, {}, {"do_rescale": False}, "has do_rescale=False"),
        (save_as_transformers, {}, {"image_processor_type": "DeiTImageProcessor"}, "with DeiT"),
        (save_as_transformers, {}, {"size": "big"}, "preprocessor_config.json is damaged"),
    ],
)
def test_what_we_lack_is_refused_by_name(tmp_path, save, settings, pixels, message):
    with pytest.raises(InputError, match=message):
        open_weights(save(tmp_path, VIT, settings, **pixels))


def test_a_bare_file_of_an_unusual_size_needs_its_config(tmp_path):
    save_file(VIT, tmp_path / "vit.safetensors")
    with pytest.raises(InputError, match="how many attention heads"):
        open_weights(tmp_path / "vit.safetensors").architecture  # noqa: B018


def test_a_folder_with_only_a_pickle(tmp_path):
    (save_as_transformers(tmp_path, VIT) / "model.safetensors").rename(
        tmp_path / "pytorch_model.bin"
    )
    assert "has no model.safetensors" in command("train", init=tmp_path).message


def test_another_number_of_heads_is_refused(tmp_path):
    flags = {"init": save_as_timm(tmp_path, VIT), "model": "vit_2x16x4_patch4"}
    assert "is a vit_2x16x2_patch4, so leave out model" in command("train", **flags).message


def test_the_names_of_a_state_dict_of_transformers_5(tmp_path):
    saved = open_weights(save_as_transformers(tmp_path, VIT)).tensors
    live = {
        re.sub(
            r"attention\.(?:attention\.|(?=output))(.)[\w.]*(?=\.\w+$)", r"attention.\1_proj", n
        ).replace("encoder.layer", "layers"): tensor
        for n, tensor in saved.items()
    }
    assert {f"vit.layers.0.attention.{x}_proj.bias" for x in "qkvo"} <= live.keys()
    np.testing.assert_equal(_in_our_pieces(live), _in_our_pieces(saved))


def test_a_model_in_several_files(tmp_path):
    whole = open_weights(save_as_timm(tmp_path, VIT)).tensors
    (tmp_path / "model.safetensors").unlink()
    files = {name: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, name in enumerate(VIT)}
    for file in set(files.values()):
        save_file({name: VIT[name] for name in VIT if files[name] == file}, tmp_path / file)
    (index := tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": files})
    )
    np.testing.assert_equal(open_weights(tmp_path).tensors, whole)

    (tmp_path / file).unlink()
    with pytest.raises(InputError, match=f"has no {file}"):
        open_weights(tmp_path)
    index.write_text(json.dumps({"weight_map": {"cls_token": "../other.safetensors"}}))
    with pytest.raises(InputError, match="another folder"):
        open_weights(tmp_path)


def test_a_run_stays_with_its_revision(tmp_path, monkeypatch):
    save_as_timm(tmp_path / "abc", VIT)
    save_as_timm(tmp_path / "def", VIT | {"head.bias": np.ones(3, np.float32)})
    branches = {None: "abc"}
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download",
        lambda name, file, revision: tmp_path / branches.get(revision, revision) / file,
    )

    def origin(init, run):
        options = {"epochs": 0, "new_output": False, "calibrate": False, "feature_scores": False}
        options |= {"init": init, "workdir": tmp_path / run, "key": tiny.KEY}
        return uqjax.fit("det", None, tiny.images(side=12), **options).spec.provenance.init

    first = origin("someone/model", "run")
    assert first.source == "someone/model@abc"
    branches[None] = "def"
    assert origin("someone/model", "run") == origin(None, "run") == first
    assert origin("someone/model@abc", "pinned") == first
    assert origin("someone/model", "new").sha256 != first.sha256


@pytest.mark.parametrize("path", ["runs/det", "mine/det"])
def test_a_missing_run_goes_to_no_server(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("asked"))
    with pytest.raises(InputError, match="no such folder"):
        open_weights(path)


def hub_error(kind):
    """Their constructors differ between versions of the library."""
    return kind.__new__(kind)


@pytest.mark.parametrize(
    ("file", "kind", "message"),
    [
        ("config.json", errors.GatedRepoError, "is gated.*HF_TOKEN"),
        ("config.json", errors.RepositoryNotFoundError, "no model of that name"),
        ("config.json", errors.RevisionNotFoundError, "has no revision"),
        ("config.json", errors.LocalEntryNotFoundError, "Check the name and the network"),
        ("preprocessor_config.json", errors.LocalEntryNotFoundError, "and the network"),
        ("model.safetensors", errors.EntryNotFoundError, "has no model.safetensors"),
    ],
)
def test_the_hubs_refusals(tmp_path, monkeypatch, file, kind, message):
    def download(name, asked, revision):
        if asked.startswith(file):
            raise hub_error(kind)
        return tmp_path / asked

    save_as_transformers(tmp_path, VIT)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(InputError, match=message):
        open_weights("someone/model")
