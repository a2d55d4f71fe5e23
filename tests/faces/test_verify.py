"""The protocol on drawn faces, against the same figures worked out pair by pair in NumPy."""

import csv
import itertools
import json

import numpy as np
import pytest
from PIL import Image
from scipy.special import entr

import uqjax
from tests import tiny
from tests.faces.test_morphs import face
from tests.tiny import KEY, command
from uqjax import InputError, methods
from uqjax.faces.decisions import set_threshold
from uqjax.faces.embedding import draw_twice
from uqjax.faces.pairs import Pairs
from uqjax.faces.people import Faces, open_faces
from uqjax.faces.scoring import PairEmbeddings
from uqjax.inputs.image import ImageScaling

SAMPLING = {"num_samples": 4}


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """s1 to s9, with four images each."""
    folder, random = tmp_path_factory.mktemp("people"), np.random.default_rng(0)
    for person, number in itertools.product(range(1, 10), range(1, 5)):
        looks = {"eyes": 12 + person, "skin": 110 + 12 * person, "moustache": person % 2}
        pixels = face(**looks, shift=int(random.integers(-4, 5)))[0][..., 0]
        (folder / f"s{person}").mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"s{person}/{number}.pgm")
    return folder


@pytest.fixture(scope="module")
def run(people, tmp_path_factory):
    """Trained on s1 and s2, and then on s2 and s3."""
    first, second = (tmp_path_factory.mktemp("run") for _ in range(2))
    flags = {"recipe": "faces", "dataset": people, "epochs": 1, "batch_size": 4, "shift": 0}
    flags |= {"model": "resmlp", "image_size": 12, "drop_rate": 0.5}
    assert command("train", **flags, classes=":2", workdir=first).status == 0
    again = command("train", "--new_output", **flags, classes="1:3", init=first, workdir=second)
    assert again.status == 0, again.stderr
    return second


@pytest.fixture(scope="module")
def verified(people, run, tmp_path_factory):
    output = tmp_path_factory.mktemp("report")
    flags = {"workdir": run, "dataset": people, "far": 0.1, "num_morphs": 2, **SAMPLING}
    results = command("verify", "--json", "--attack", output=output, **flags).json
    with (output / "pairs.csv").open(newline="") as file:
        return results, list(csv.DictReader(file)), output


def all_scores(run, people):
    """`[T, T, left, right]`; image 4 (p - 1) + n - 1 is sP/N.pgm."""
    embeddings = uqjax.embed(uqjax.load(run), people, key=KEY, num_samples=8)
    return np.einsum("sid,tjd->stij", embeddings[:4], embeddings[4:])


def median(scores):
    return np.sort(scores, axis=None)[8]


def row_of(name):
    return 4 * (int(name[1]) - 1) + int(name[3]) - 1


def test_identities_never_overlap(verified):
    results, rows, _ = verified
    assert results["threshold_people"] == ["s4", "s5", "s6"]
    assert results["test_people"] == ["s7", "s8", "s9"]
    assert {row[side][:2] for row in rows for side in ("left", "right")} == {"s7", "s8", "s9"}
    assert (results["num_genuine"], results["num_impostor"]) == (18, 48)


def test_figures_follow_from_the_embeddings(verified, run, people):
    (results, rows, _), scores = verified, all_scores(run, people)
    impostors = [(i, j) for i, j in itertools.combinations(range(12, 24), 2) if i // 4 != j // 4]
    ranked = sorted((median(scores[:, :, i, j]) for i, j in impostors), reverse=True)
    assert results["threshold"] == pytest.approx(ranked[4], abs=1e-5)  # 4 of 48 may be accepted.

    ours = np.array([scores[:, :, row_of(row["left"]), row_of(row["right"])] for row in rows])
    fractions = (ours >= results["threshold"]).mean(axis=(1, 2))
    entropies = (entr(fractions) + entr(1 - fractions)) / np.log(2)
    assert entropies.max() > 0.5
    np.testing.assert_allclose([float(row["entropy"]) for row in rows], entropies, atol=1e-5)
    accepted = fractions >= 0.5
    genuine = np.array([row["left"][:2] == row["right"][:2] for row in rows])
    assert results["far"] == pytest.approx(accepted[~genuine].mean())
    assert results["frr"] == pytest.approx(1 - accepted[genuine].mean())


def test_a_threshold_from_another_folder(verified, run, people):
    options = {"threshold_dataset": people, "threshold_classes": "3:6", "far": 0.1, **SAMPLING}
    results = command("verify", "--json", workdir=run, dataset=people, **options).json
    assert results["threshold"] == pytest.approx(verified[0]["threshold"], abs=1e-6)
    assert (results["test_people"], results["frr"]) == (["s7", "s8", "s9"], verified[0]["frr"])


def test_two_images_use_the_stored_threshold(verified, run, people):
    results, rows, _ = verified
    images = (str(people / rows[0][side]) for side in ("left", "right"))
    pair = command("verify", "--json", "--images", *images, workdir=run).json
    assert pair["threshold"] == pytest.approx(results["threshold"], abs=1e-6)
    assert pair["accepted_fraction"] == pytest.approx(float(rows[0]["accepted_fraction"]))
    assert str(pair["accepted"]).lower() == rows[0]["accepted"]


def test_the_attack_and_its_figures(verified):
    results, _, output = verified
    assert [point["factor"] for point in results["attack"]] == pytest.approx(np.arange(1, 10) / 10)
    for point in results["attack"]:
        assert point["num_attempts"] == 6  # The three images of each that were not morphed.
        assert (
            point["success_rate"] <= min(1 - point["accuracy"], point["accomplice_accepted"]) + 1e-6
        )
    assert json.loads((output / "verification.json").read_text()) == results
    for name in ("morph", "attack", "scores"):
        assert np.asarray(Image.open(output / f"{name}.png")).std() > 10


def test_listed_pairs_and_morphs_from_elsewhere(run, people, tmp_path):
    (listing := tmp_path / "pairs.txt").write_text("s4 1 2\ns4 1 s5 1\ns5 2 3\ns1 1 s4 1\n")
    (morphs := tmp_path / "morphs").mkdir()
    (morphs / "s4+s5+1.0.pgm").write_bytes((people / "s5/1.pgm").read_bytes())
    options = {"pairs": listing, "morphs": morphs, "threshold": 0.9, **SAMPLING}
    results = uqjax.verify(uqjax.load(run), people, key=KEY, **options)
    # Only its init was trained on s1, and the ensemble knows that as the command does.
    assert (results["num_genuine"], results["num_impostor"]) == (2, 1)
    expected = np.mean([median(all_scores(run, people)[:, :, 16, probe]) for probe in (16, 17)])
    assert results["attack"][0]["impostor_score"] == pytest.approx(expected, abs=1e-5)
    pairs = results.pop("pairs")
    assert command("verify", "--json", workdir=run, dataset=people, **options).json == results
    assert list(zip(pairs["left"], pairs["right"], pairs["genuine"], strict=True)) == [
        ("s4/1.pgm", "s4/2.pgm", True),
        ("s4/1.pgm", "s5/1.pgm", False),
        ("s5/2.pgm", "s5/3.pgm", True),
    ]
    assert pairs["accepted"] == [score >= 0.9 for score in pairs["score"]]
    assert pairs["score"][1] == pytest.approx(
        median(all_scores(run, people)[:, :, 12, 16]), abs=1e-5
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "needs at least 1,000 impostor pairs, and there are 48"),
        ({"classes": ":3"}, "only people who the model was trained on"),
        ({"threshold_dataset": "same"}, "only people who set the threshold"),
        ({"threshold": 0.5, "far": 0.1}, "Leave out far"),
        ({"threshold": 0.5, "classes": "3:4"}, "lack one kind"),
    ],
)
def test_what_cannot_be_verified(run, people, flags, message):
    flags = {name: people if value == "same" else value for name, value in flags.items()}
    assert message in command("verify", workdir=run, dataset=people, **flags).message


def test_an_embedding_is_what_the_output_layer_sees():
    data = tiny.images()
    ensemble = tiny.random_ensemble(methods.MCSD(drop_rate=0.5, num_members=2), "resnet8", data)
    embeddings = uqjax.embed(ensemble, data["x_test"], key=KEY, num_samples=4)
    logits = uqjax.sample(ensemble, data["x_test"], key=KEY, num_samples=4, stratified=False)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=2), 1, rtol=1e-5)
    for sample, (embedding, expected) in enumerate(zip(embeddings, logits, strict=True)):
        layer = ensemble.member(sample % 2)["output"]["params"]["linear"]
        ratios = (expected - layer["bias"][0]) / (embedding @ layer["kernel"][0])
        np.testing.assert_allclose(ratios, ratios[:, :1] * np.ones(3), rtol=1e-2)


def test_members_are_compared_only_with_themselves():
    data = tiny.blobs()
    ensemble = tiny.random_ensemble(methods.DeepEnsemble(num_members=2), "mlp", data)
    draws, same = (
        draw_twice(ensemble, data["x_test"], ensemble.calibration.scheme, key=KEY),
        np.arange(5),
    )
    np.testing.assert_allclose(draws.scores(Pairs(same, same, same >= 0)), 1, rtol=1e-5)


def test_two_images_need_a_threshold(run):
    with pytest.raises(InputError, match="need a threshold"):
        uqjax.verify(uqjax.load(run), key=KEY, images=[face()[0], face()[0]])


@pytest.mark.parametrize(
    ("people", "images", "is_supported"), [(5, 100, False), (46, 2, False), (46, 6, True)]
)
def test_a_threshold_from_few_pairs_or_people_is_flagged(people, images, is_supported, caplog):
    labels = np.repeat(np.arange(people), images).astype(str)
    embeddings = np.random.default_rng(0).normal(size=(1, 1, len(labels), 2))
    faces, draws = Faces("", labels, labels, labels), PairEmbeddings(embeddings, embeddings)
    assert set_threshold(faces, draws, 0.001)["threshold_is_supported"] == is_supported
    assert ("at least 30,000 pairs and 46 people" in caplog.text) != is_supported


@pytest.mark.parametrize("labels", [[1, 0], ["bo", "al"], [[0, 1], [1, 0]], [[1], [0]]])
def test_faces_in_arrays_are_read_as_other_test_data_is(labels):
    deep = np.full((2, 4, 4, 1), 4095, np.uint16)
    data = {"x": deep, "y": np.array(labels), "classes": ["al", "bo"]}
    faces = open_faces(
        data,
        None,
        ImageScaling((4, 4, 1), kind="image", divisor=255, mean=(0,), std=(1,), bit_depth=12),
    )
    assert faces.labels.tolist() == ["bo", "al"]
    assert (faces.images == 255).all()
