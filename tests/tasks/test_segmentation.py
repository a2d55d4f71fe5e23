import flax.linen as nn
import jax
import numpy as np
import pytest
from PIL import Image
from scipy import special
from sklearn import metrics as sk

import uqjax
from tests import tiny
from tests.export import exported
from tests.models import vit_files
from tests.tiny import KEY
from uqjax import methods
from uqjax.data.dataset import load_dataset
from uqjax.data.options import DataOptions
from uqjax.evaluation import maps
from uqjax.inputs import KINDS
from uqjax.inputs.augmentation import Augmentation
from uqjax.inputs.chirality import mirror_swaps_classes
from uqjax.inputs.resizing import bilinear
from uqjax.layers import Residual
from uqjax.sampling import maps as sampled_maps

IMAGE = KINDS["image"]


def scenes(count, seed=0, size=(14, 18)):
    """A red and a green rectangle on noise. The top row is unlabelled."""
    random = np.random.default_rng(seed)
    images, masks = random.integers(0, 150, (count, *size, 3)), np.zeros((count, *size), np.uint8)
    for image, mask in zip(images, masks, strict=True):
        for value in (1, 2):
            top, left = random.integers(0, np.subtract(size, 5))
            mask[top : top + 6, left : left + 6] = value
        image += 100 * np.eye(3, dtype=int)[mask]
    masks[:, 0] = 255
    return np.uint8(images), masks


def write_folder(root, images, masks, split="train", mask_name="{}.png", save=Image.fromarray):
    for kind in ("images", "masks"):
        (root / split / kind).mkdir(parents=True, exist_ok=True)
    for row, (image, mask) in enumerate(zip(images, masks, strict=True)):
        Image.fromarray(image).save(root / split / "images" / f"{row}.png")
        save(mask).save(root / split / "masks" / mask_name.format(row))
    return root


def palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    return image


def stages():
    return [
        nn.Sequential([lambda x: x / 128 - 1, nn.Conv(8, (3, 3))]),
        Residual(nn.Conv(8, (3, 3))),
        nn.Dense(3),
    ]


@pytest.fixture(scope="module")
def model():
    options = {"epochs": 12, "learning_rate": 0.02, "drop_rate": 0.4, "sampling_rate": 0.4}
    return uqjax.fit("mcsd", stages(), scenes(60), key=KEY, num_samples=8, views=4, **options)


def test_scores_count_every_labelled_pixel_as_scikit_learn_does(model, monkeypatch):
    monkeypatch.setattr(maps, "_PIXELS", 64)
    images, masks = scenes(21, seed=1)
    found, prediction = uqjax.evaluate(model, (images, masks), batch_size=4), model.apply(images)
    truth, probs = masks[masks != 255], np.float64(prediction.probs)[masks != 255]
    wrong, confidence = probs.argmax(1) != truth, probs.max(1)
    expected = {
        "error": wrong.mean(),
        "nll": sk.log_loss(truth, probs / probs.sum(1, keepdims=True)),
        "mean_iou": sk.jaccard_score(truth, probs.argmax(1), average="macro"),
        "ece": abs(
            np.bincount(np.minimum(15 * confidence, 14).astype(int), confidence - ~wrong)
        ).sum()
        / len(truth),
        "wrong_pixel_auroc": sk.roc_auc_score(wrong, special.entr(probs).sum(1)),
    }
    assert {name: found["calibrated"][name] for name in expected} == pytest.approx(
        expected, abs=3e-4
    )
    assert 0.6 < expected["mean_iou"] < 1
    raw = special.softmax(np.float64(uqjax.sample(model, images, key=KEY)), -1).mean(0)
    assert found["nll"] == pytest.approx(sk.log_loss(truth, raw[masks != 255]), abs=1e-4)


def test_intervals_resample_images_and_not_pixels():
    # Each image is all right or all wrong, so its 100 pixels say no more than one.
    labels = np.repeat(np.arange(40)[:, None] % 2, 100, axis=1)
    found = uqjax.score(
        {"pixel_logits": np.broadcast_to([1.0, 0], (40, 100, 2)), "pixel_labels": labels}
    )
    assert found["intervals"]["error"] == pytest.approx([0.35, 0.65], abs=0.03)


def test_passes_in_pieces_give_what_apply_gives(model, monkeypatch):
    images = scenes(3, seed=1)[0]
    monkeypatch.setattr(sampled_maps, "_VALUES_AT_ONCE", 1)
    found, expected = (
        uqjax.predict(model, images, probabilities=True, batch_size=3),
        model.apply(images),
    )
    np.testing.assert_allclose(found["probabilities"], expected.probs, atol=1e-5)
    np.testing.assert_allclose(found["epistemic"], expected.epistemic, atol=1e-5)
    np.testing.assert_array_equal(found["class"], expected.probs.argmax(-1))
    assert expected.epistemic.max() > 1e-3


def test_the_memory_of_a_batch_does_not_grow_with_the_passes(model, monkeypatch):
    monkeypatch.setattr(sampled_maps, "_VALUES_AT_ONCE", 2**15)

    def temporary_bytes(count):
        sampling, batch = (
            tiny.sampling(model, num_samples=count),
            (scenes(4)[0], np.zeros((4, 1), int)),
        )
        run = jax.jit(sampled_maps.sample_maps, static_argnames=("are_features", "sampler"))
        lowered = run.lower(
            model.weights,
            sampling,
            model.calibration.decisions,
            batch,
            are_features=False,
            sampler="loop",
        )
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(1000) < 2 * temporary_bytes(10)


def test_kept_pixels_are_distinct_and_spread_over_the_image():
    task = uqjax.tasks.segmentation.Segmentation(("a", "b"), (120, 160))
    kept = maps.kept_targets(
        task, np.broadcast_to(np.arange(19200).reshape(120, 160), (100, 120, 160))
    )
    assert {len(set(row)) for row in kept} == {327}
    counts = np.histogram2d(*np.divmod(kept[:, :40].ravel(), 160), bins=4)[0]
    assert counts == pytest.approx(np.full((4, 4), 250), rel=0.15)


@pytest.mark.parametrize("view", range(16))
def test_a_views_map_moves_back_onto_the_image(view):
    x = np.random.default_rng(0).random((1, 32, 32, 1), np.float32)
    back = IMAGE.view_back(IMAGE.view(jax.numpy.array(x), view)[None], view)[0]
    np.testing.assert_array_equal(back[:, 3:-3, 3:-3], x[:, 3:-3, 3:-3])


def test_shifts_and_flips_move_the_masks_too():
    masks = np.random.default_rng(0).integers(0, 5, (16, 9, 9), np.int16)
    augmentation = Augmentation(shift=3, flip=True)
    images, _ = IMAGE.augment(KEY, masks[..., None] + 1.0, augmentation, IMAGE.scaling)
    moved = IMAGE.moved_masks(KEY, masks, augmentation)
    np.testing.assert_array_equal(moved, images[..., 0] - 1)
    assert moved.min() == -1


def test_left_and_right_classes_are_not_mirrored():
    masks = np.int16(scenes(40)[1]).clip(0, 2)
    assert not mirror_swaps_classes(masks)
    masks[:, 5, 1], masks[:, 5, 16] = 3, 4
    assert mirror_swaps_classes(masks)


@pytest.mark.parametrize("size", [(7, 11), (2, 3)])
def test_resizing_agrees_with_jax(size):
    x = np.random.default_rng(0).random((2, 4, 5, 3), np.float32)
    np.testing.assert_allclose(
        bilinear(x, size), jax.image.resize(x, (2, *size, 3), "linear"), atol=1e-6
    )


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"save": palette},
        {"save": lambda mask: Image.fromarray(mask).convert("RGBA")},
        {"save": lambda mask: Image.fromarray(np.uint16(mask))},
        {"mask_name": "{}_mask.PNG"},
        {"split": "."},
    ],
)
def test_masks_as_people_save_them_give_the_same_classes(how, tmp_path):
    images, masks = scenes(12)
    data = load_dataset(
        write_folder(tmp_path, images, masks, **how), None, DataOptions(test_fraction=0)
    )
    assert (data.form, data.layout.shape) == (("segmentation", ("0", "1", "2")), (14, 18, 3))
    rows = [abs(images - np.int16(x)).sum((1, 2, 3)).argmin() for x in data.train.inputs[:]]
    np.testing.assert_array_equal(
        data.train.targets[:], np.where(masks == 255, -1, np.int16(masks))[rows]
    )


def test_masks_whose_values_mean_different_things_are_refused(tmp_path):
    images, masks = scenes(6)
    with pytest.raises(uqjax.InputError, match="with 1, and others with 255"):
        load_dataset((images, (masks == 1) * np.array([1, 255] * 3)[:, None, None]))
    write_folder(tmp_path, images, masks, save=palette)
    Image.fromarray(masks[1]).convert("P").save(tmp_path / "train/masks/1.png")
    with pytest.raises(uqjax.InputError, match=r"1\.png has another palette"):
        load_dataset(tmp_path)


def test_a_class_named_mask_is_no_mask(tmp_path):
    for name in ("mask", "no_mask"):
        (folder := tmp_path / "images" / name).mkdir(parents=True)
        for row, image in enumerate(scenes(5)[0]):
            Image.fromarray(image).save(folder / f"{row}.png")
    assert load_dataset(tmp_path).form == ("classification", ("mask", "no_mask"))


def test_two_values_are_two_classes_and_a_list_names_them(tmp_path):
    images, masks = scenes(6)
    data = load_dataset((images, np.uint8(255 * (masks == 1))))
    assert data.classes == ("0", "255")
    np.testing.assert_array_equal(data.train.targets[:], masks == 1)
    assert load_dataset((images, masks), None, DataOptions(ignore_label=0)).classes == (
        "1",
        "2",
        "255",
    )
    assert load_dataset((images, np.array([0, 128, 255])[masks % 255])).classes == (
        "0",
        "128",
        "255",
    )
    (write_folder(tmp_path, images, masks) / "classes.txt").write_text("sky\r\nred\r\ngreen\r\n")
    assert load_dataset(tmp_path).classes == ("sky", "red", "green")


@pytest.mark.parametrize(
    ("name", "mask", "message"),
    [
        (
            "test/masks/1.png",
            np.zeros((7, 9), np.uint8),
            "1.png is 9 x 7 pixels, but that of its image is 18 x 14",
        ),
        ("test/masks/1.png", np.full((14, 18), 7, np.uint8), "1.png has the value 7"),
        ("train/masks/1.png", scenes(1)[0][0], "1.png has colours"),
        ("train/masks/1.png", np.resize(np.uint8([0, 254, 255]), (14, 18)), "1.png has blurred"),
        ("train/masks/1.jpg", np.zeros((14, 18), np.uint8), "1.png has the masks"),
        ("train/images/new.png", scenes(1)[0][0], "new.png has no mask"),
    ],
)
def test_a_bad_mask_is_named_before_training(name, mask, message, tmp_path):
    for split in ("train", "test"):
        write_folder(tmp_path, *scenes(4), split)
    Image.fromarray(mask).save(tmp_path / name)
    with pytest.raises(uqjax.InputError, match=message):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("method", "network", "options", "message"),
    [
        ("laplace", None, {}, "laplace .* cannot segment"),
        ("sngp", None, {}, "sngp .* cannot segment"),
        ("deterministic", "mlp", {}, "mlp cannot segment"),
        ("mcsd", None, {"mixup": 0.2}, "mixup is not for segmentation"),
        ("deterministic", nn.Dense(2), {}, r"must give \[N, 14, 18, 3\]"),
    ],
)
def test_what_cannot_segment_is_refused(method, network, options, message):
    with pytest.raises(uqjax.InputError, match=message):
        uqjax.fit(method, network, scenes(20), key=KEY, **options)


@pytest.mark.slow
def test_the_tree_runs_a_unet_as_the_plain_sampler_does():
    unet = tiny.random_ensemble(methods.MCSD(drop_rate=0.5), "unet", scenes(20))
    samples = [
        uqjax.sample(unet, scenes(2)[0], key=KEY, num_samples=6, sampler=x)
        for x in ("tree", "loop")
    ]
    assert samples[0].shape == (6, 2, 14, 18, 3)
    assert samples[0].std(axis=0).mean() > 1e-3
    np.testing.assert_allclose(*samples, atol=1e-4)


def test_an_export_gives_the_maps(model, tmp_path):
    images = scenes(2, seed=1)[0]
    uqjax.export(model, path := tmp_path / "m.onnx")
    np.testing.assert_allclose(
        exported.run(path, images)["probabilities"], model.apply(images).probs, atol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("network", ["unet", "vit"])
def test_the_commands_go_from_masks_to_maps_at_each_images_own_size(network, tmp_path):
    images, masks = scenes(50)
    data = write_folder(tmp_path / "data", images, np.where(masks == 2, 9, masks).astype(np.uint8))
    run, output = tmp_path / "run", tmp_path / "maps"
    flags = {"epochs": 15, "num_samples": 4, "stream": True}
    if network == "vit":
        vit_files.save_as_timm(tmp_path / "vit", vit_files.random_tensors())
        flags = {
            "init": tmp_path / "vit",
            "num_members": 2,
            "epochs": 15,
            "hidden": 64,
            "learning_rate": 0.02,
        }
    outcome = tiny.command("train", dataset=data, workdir=run, **flags)
    assert "mean IoU" in outcome.stdout, outcome.stderr
    assert tiny.command("compare", str(run), output=tmp_path / "c.html").status == 0
    assert tiny.command("export", workdir=run, output=tmp_path / "m.onnx").status == 0

    (new := tmp_path / "new").mkdir()
    images, masks = scenes(1, seed=1)
    Image.fromarray(images[0]).resize((54, 42), Image.Resampling.NEAREST).save(new / "a.png")
    Image.fromarray(images[0]).save(new / "a.bmp")
    for _ in range(2):  # It knows its own folder.
        assert tiny.command("predict", workdir=run, inputs=new, output=output).status == 0
    assert len(list(output.glob("*/*.png"))) == 6
    assert Image.open(output / "uncertainty" / "a_2.png").size == (54, 42)
    found = np.asarray(Image.open(output / "classes" / "a_2.png"))[1::3, 1::3]
    assert (found == np.where(masks[0] == 2, 9, masks[0]))[1:].mean() > 0.85
    assert (
        "no output of this command"
        in tiny.command("predict", workdir=run, inputs=new, output=data).message
    )
    assert (
        "overlaps the inputs"
        in tiny.command("predict", workdir=run, inputs=new, output=new / "maps").message
    )
