"""Images in every form, and calls from Python."""

import dataclasses
import functools
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax
from scipy.stats import entropy

import uqjax
from tests import tiny
from tests.tiny import KEY, ROOT, command
from uqjax import InputError
from uqjax.data.dataset import load_dataset
from uqjax.faces.pairs import ListedPair, resolve_pairs
from uqjax.inputs import lazy

fit = functools.partial(uqjax.fit, "det", "mlp", key=KEY, epochs=1, progress=False)
DATA = tiny.images(channels=3)


def folder_of(root, images, labels):
    paths = [root / str(label) / f"{i:03}.png" for i, label in enumerate(labels)]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(exist_ok=True, parents=True)
        Image.fromarray(image).save(path)
    return paths


@pytest.mark.parametrize("side", [8, 12])
def test_the_same_pixels_in_any_form_give_the_same_predictions(side, tmp_path):
    ensemble, x = fit(DATA), tiny.images(side=side, channels=3)["x_test"][:4]
    cropping = dataclasses.replace(ensemble.scaling, crop=0.75)  # As pretrained weights have it.
    ensemble = ensemble.replace(spec=dataclasses.replace(ensemble.spec, scaling=cropping))
    paths, pictures = folder_of(tmp_path, x, "aaaa"), list(map(Image.fromarray, x))
    expected = uqjax.predict(ensemble, x, key=KEY)["total"]
    for several in (
        tmp_path,
        paths,
        list(map(str, paths)),
        pictures,
        tuple(pictures),
        list(x),
        [x[0], *pictures[1:]],
    ):
        np.testing.assert_allclose(
            uqjax.predict(ensemble, several, key=KEY)["total"], expected, 1e-5
        )
    for one in (x[0], pictures[0], paths[0], np.asarray(pictures[0].convert("RGBA"))):
        np.testing.assert_allclose(
            uqjax.predict(ensemble, one, key=KEY)["total"], expected[:1], 1e-5
        )


def test_training_takes_a_list_of_pictures():
    pair = DATA["x_train"], DATA["y_train"]
    from_pictures = load_dataset((list(map(Image.fromarray, pair[0])), pair[1]))
    np.testing.assert_array_equal(from_pictures.train.inputs[:], pair[0])


@pytest.mark.slow
def test_12_bit_scans_train_as_their_8_bit_versions(tmp_path):
    x, y = tiny.images()["x_train"][..., 0], tiny.images()["y_train"]
    deep = folder_of(tmp_path / "deep", (x * (4095 / 255)).round().astype(np.uint16), y)
    plain = folder_of(tmp_path / "plain", x, y)
    flags = {"method": "det", "model": "mlp", "epochs": 1, "workdir": tmp_path / "run"}
    assert "12-bit images" in command("train", dataset=tmp_path / "deep", **flags).stderr
    darkest = x.max(axis=(1, 2)).argmin()  # Alone, this one would pass for an 11-bit image.
    ours = uqjax.predict(uqjax.load(tmp_path / "run"), deep[darkest], key=KEY)["total"]
    as_array = np.asarray(Image.open(deep[darkest]))
    assert ours == uqjax.predict(uqjax.load(tmp_path / "run"), as_array, key=KEY)["total"]
    assert ours == uqjax.predict(fit(tmp_path / "plain"), plain[darkest], key=KEY)["total"]


def test_pairs_match_names_with_a_further_number():
    names = ["Ann_Lee/Ann_Lee_0001_0.png", "Ann_Lee/Ann_Lee_0002_0.png"]
    listed = [ListedPair(("Ann_Lee", 2), ("Ann_Lee", 1), "line 1")]
    assert np.ravel(resolve_pairs(listed, names)[:2]).tolist() == [1, 0]
    with pytest.raises(InputError, match="could be"):
        resolve_pairs(listed, [*names, "Ann_Lee/Ann_Lee_0001_1.png"])


def test_tiny_imagenets_validation_folder(tmp_path):
    folder_of(tmp_path / "train", DATA["x_train"], DATA["y_train"])
    folder_of(tmp_path / "val", DATA["x_test"], ["images"] * 19)
    (tmp_path / "val/val_annotations.txt").write_text("000.png\t0\n")
    with pytest.raises(InputError, match=r"no class folders.*one folder for each class"):
        load_dataset(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("masks", [False, True])
def test_the_scale_of_uint8_inputs_depends_on_no_other_image(masks):
    x = (DATA["x_train"] > 128).astype(np.uint8) if masks else DATA["x_train"] / 255
    ensemble = fit((x, DATA["y_train"]))
    batch = np.ones((2, 8, 8, 3), np.uint8) * np.uint8([1, 1 if masks else 200]).reshape(2, 1, 1, 1)
    expected = uqjax.sample(ensemble, batch / (1 if masks else 255), key=KEY)
    for size in (1, 2):
        np.testing.assert_allclose(
            uqjax.sample(ensemble, batch[:size], key=KEY), expected[:, :size], 1e-5, atol=1e-7
        )
        total = uqjax.predict(ensemble, batch[:size], key=KEY)["total"]
        np.testing.assert_allclose(total, entropy(softmax(expected[0, :size], 1), axis=1), 1e-4)


def test_smoothed_labels_are_not_silently_a_regression():
    with pytest.raises(InputError, match=r"soft labels.*set task"):
        fit((DATA["x_train"], 0.85 * np.eye(3)[DATA["y_train"]] + 0.05))


@pytest.mark.slow
def test_importing_the_reader_leaves_pillows_warning_on():
    code = "import warnings, uqjax.inputs.decoding; print('Bomb' in repr(warnings.filters))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"False"


def test_a_preset_works_from_python():
    ensemble = fit(tiny.images(side=12), recipe="faces")
    assert (ensemble.spec.training.shift, ensemble.spec.training.flip) == (8, True)


@pytest.mark.parametrize(
    ("call", "wrong", "right"),
    [
        (functools.partial(fit, DATA), "learningrate", "learning_rate"),
        (functools.partial(uqjax.evaluate, None, DATA, key=KEY), "num_sample", "num_samples"),
        (functools.partial(uqjax.predict, None, DATA, key=KEY), "decision", "decisions"),
        (functools.partial(uqjax.verify, None, DATA, key=KEY), "treshold", "threshold"),
        (functools.partial(uqjax.score, {}), "calibrated", "calibrate"),
        (functools.partial(uqjax.compare, []), "ood_splits", "ood_split"),
    ],
)
def test_a_misspelt_keyword_gets_the_nearest_name(call, wrong, right):
    with pytest.raises(InputError, match=f"'{wrong}'. Did you mean {right}\\?"):
        call(**{wrong: 1})


def test_predict_applies_a_runs_decisions_as_the_command_does(tmp_path):
    run = ROOT / "tests/runs/stored/v1/table"
    header, *rows = np.loadtxt(run / "expected.csv", str, delimiter=",")
    uqjax.save(uqjax.load(run), tmp_path)
    for ensemble in map(uqjax.load, (run, tmp_path)):
        columns = uqjax.predict(ensemble, run / "inputs.csv", key=KEY)
        assert list(columns) == [*header, *(f"p_{name}" for name in ensemble.classes)]
        np.testing.assert_allclose(
            columns["confidence"], np.float64(np.array(rows)[:, 2]), atol=1e-4
        )
    assert "set" not in uqjax.predict(ensemble, run / "inputs.csv", key=KEY, decisions={})
    with pytest.raises(InputError, match="hold for num_samples=4, not 3"):
        uqjax.predict(ensemble, run / "inputs.csv", key=KEY, num_samples=3)


def test_the_sample_axis_of_an_ood_score_is_the_one_given():
    probs = np.random.default_rng(0).dirichlet(np.ones(7), (4, 6))
    for axis, mean in [(None, probs), (0, probs.mean(axis=0)), (1, probs.mean(axis=1))]:
        scores = uqjax.metrics.ood_score(probs, sample_axis=axis)
        np.testing.assert_allclose(scores, entropy(mean, axis=-1), 1e-5)


@pytest.mark.slow
def test_sbn_reads_a_streamed_set_a_few_batches_at_a_time(monkeypatch):
    sizes, read = [], lazy.LazyImages.__getitem__

    def counted(self, rows):
        sizes.append(np.size(rows))
        return read(self, rows)

    monkeypatch.setattr(lazy.LazyImages, "__getitem__", counted)
    uqjax.fit(
        "sbn", "resmlp", DATA, key=KEY, epochs=1, stream=True, image_size=4, stats_batch_size=8
    )
    assert sum(sizes) > 500 * 8
    assert max(sizes) <= 80


def test_a_huge_number_of_samples_is_refused():
    run = ROOT / "tests/runs/stored/v1/mc_dropout"
    assert "below 100001" in command("evaluate", workdir=run, num_samples=100_000_000).message
