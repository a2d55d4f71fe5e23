import json
import tarfile

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_curve

from evaluate.experiments import lfw, lfw_figures, lfw_people
from tests.faces.test_morphs import face
from uqjax import InputError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """LFW as it is published. Al_0 to Al_3 are in the ninth fold, and Al_4 to Al_7 in the tenth."""
    folder = tmp_path_factory.mktemp("lfw")
    for person, count in enumerate([3] * 8 + [2, 4, 3, 1]):
        (album := folder / f"lfw/Al_{person}").mkdir(parents=True)
        for number in range(1, count + 1):
            pixels = face(eyes=12 + person, skin=110 + 10 * person, shift=number)[0][..., 0]
            image = Image.new("RGB", (250, 250), "red")
            image.paste(Image.fromarray(pixels).resize((140, 140)), (55, 55))
            image.save(album / f"Al_{person}_{number:04}.jpg")
        (album / f"._Al_{person}_0001.jpg").write_text("from macOS")
    with tarfile.open(folder / "lfw.tgz", "w:gz") as archive:
        archive.add(folder / "lfw", "lfw")
    lines = ["Al_8\t1\t2"] * 16 + [f"Al_{n}\t1\tAl_{n + 1}\t2" for n in (0, 2, 4, 6)]
    (folder / "pairs.txt").write_text("\n".join(["10\t1", *lines]))
    return folder


def test_the_archive_and_its_folder_give_the_same_disjoint_people(published):
    packed, unpacked = (
        lfw_people.divide(published / name, published / "pairs.txt", 16)
        for name in ("lfw.tgz", "lfw")
    )
    assert [each.people for each in packed.training] == [["al_9"], ["al_10"], ["al_8"]]
    assert packed.threshold.labels.tolist() == [f"al_{n // 2}" for n in range(8)]
    assert packed.test.people == ["al_4", "al_5", "al_6", "al_7"]
    np.testing.assert_array_equal(packed.test.images, unpacked.test.images)
    assert np.ptp(packed.test.images, axis=-1).max() < 40  # The red frame is cut off.


def test_a_wrong_file_is_named(published, tmp_path):
    (cut := tmp_path / "cut.tgz").write_bytes((published / "lfw.tgz").read_bytes()[:9000])
    with pytest.raises(InputError, match=r"cut\.tgz is neither a folder nor a whole archive"):
        lfw_people.divide(cut, published / "pairs.txt", 16)
    with pytest.raises(InputError, match="no image of al_0"):
        lfw_people.divide(tmp_path, published / "pairs.txt", 16)


def test_equal_steps_a_flagged_threshold_and_no_work_twice(
    published, tmp_path, monkeypatch, capsys
):
    # With no pretrained network, there is no output layer to replace.
    training = "--model=resmlp --new_output=false --epochs=1 --batch_size=3 --shift=0"
    size = {"training": training, "side": 24}
    monkeypatch.setitem(lfw.SIZES, "reduced", size | {"num_samples": 2, "num_morphs": 2})
    monkeypatch.setattr(lfw_figures, "_RESAMPLES", 20)
    argv = [f"--dataset={published}/lfw.tgz", f"--pairs={published}/pairs.txt"]
    argv += [f"--workdir={tmp_path}", "--people", "2", "3"]
    with pytest.raises(SystemExit):
        lfw.main(argv)
    assert "4 people set the threshold" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())

    lfw.main([*argv, "--far=0.1"])
    table = capsys.readouterr().out
    assert "False accept rate (too few pairs set the threshold)" in table
    for number in (2, 3):
        labels = np.load(tmp_path / f"{number}-people.npz")["y_train"]
        assert (len(labels), len(set(labels))) == (9, number)
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["pairs"] == {"genuine": 12, "impostor": 54}
    monkeypatch.setattr(lfw, "_decide", None)
    lfw.main([*argv, "--far=0.1"])
    assert capsys.readouterr().out == table


def outcome(left, right, score, entropy):
    left, right, score, entropy = map(np.array, (left, right, score, entropy))
    of_morphs = ("factor", *lfw_figures.OF_MORPHS)
    return (
        {"left": left, "right": right, "genuine": left == right, "threshold": 0.5}
        | {"score": score, "accepted": score >= 0.5, "entropy": entropy}
        | {f"morph_{name}": np.array([0.5, 0.5]) for name in of_morphs}
        | {"morph_entropy": np.array([0.2, 0.8]), "morph_impostor_person": np.array([0, 1])}
    )


def test_figures_worked_by_hand():
    # Two genuine pairs, one of them rejected, and three impostor pairs, one of them accepted.
    pairs = [0, 1, 0, 0, 1], [0, 1, 1, 2, 2]
    scores, entropies = [0.9, 0.2, 0.6, 0.45, 0], [0.2, 1, 0.5, 0, 0]
    figures = lfw_figures.figures_of(outcome(*pairs, scores, entropies), 1 / 30)
    found = figures(np.ones(3))
    names = "far", "frr", "entropy_near", "entropy_genuine_right", "entropy_genuine_wrong"
    assert [found[n] for n in names] == pytest.approx([1 / 3, 1 / 2, 0.5, 0.2, 1])
    # Declining a quarter of the genuine pairs removes half of the wrong one.
    assert found["frr_by_entropy"][[0, 5, 10]] == pytest.approx([1 / 2, 1 / 3, 0])
    # A third of the impostor pairs is the wrong one by entropy, and a right one by margin.
    assert [found[f"far_by_{n}"][-1] for n in ("entropy", "margin")] == pytest.approx([0, 1 / 2])
    twice_the_first = figures(np.array([2, 1, 1]))
    assert [twice_the_first[n] for n in ("far", "frr")] == pytest.approx([2 / 5, 1 / 3])
    assert twice_the_first["morph_entropy"] == pytest.approx([0.4])


def test_the_equal_error_rate_is_scikit_learns():
    random = np.random.default_rng(0)
    left, right = random.integers(5, size=(2, 300))
    score = (random.normal(size=300) + (left == right)).round(1)
    far, tpr, _ = roc_curve(left == right, score)
    found = lfw_figures.figures_of(outcome(left, right, score, score), 0.1)(np.ones(5))
    assert found["eer"] == pytest.approx(np.interp(0, far + tpr - 1, far))
