import re
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import special, stats

import uqjax
from docs import flag_reference
from tests.tiny import ROOT


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    """Gives a function that runs a page, and returns its variables and the values it printed."""
    monkeypatch.chdir(tmp_path)

    def run_examples(page):
        printed = []
        names = {"__name__": "__main__", "print": lambda *values: printed.extend(values)}
        exec("\n".join(examples(page)), names)
        return names, printed

    return run_examples


def binned_ece(probs, labels):
    confidence, correct = probs.max(axis=1), probs.argmax(axis=1) == labels
    bins = np.searchsorted(np.arange(1, 15) / 15, confidence)
    return abs(np.bincount(bins, correct - confidence)).sum() / len(labels)


def mutual_information(probs):
    return stats.entropy(probs.mean(axis=0), axis=-1) - stats.entropy(probs, axis=-1).mean(axis=0)


@pytest.mark.slow
def test_the_readmes_example(run_examples):
    names, (probs, in_set, most_disputed) = run_examples("README.md")
    sets, labels = names["prediction"].set, names["labels"][:300]
    assert in_set[probs.argmax()]
    assert sets[np.arange(300), labels].mean() > 0.85
    logits = uqjax.sample(names["model"], names["images"][:300], key=jax.random.key(0))
    assert logits.shape == (50, 300, 10)
    assert most_disputed == mutual_information(special.softmax(logits, axis=-1)).argmax()


@pytest.mark.slow
def test_the_examples_of_training_from_python(run_examples):
    _, printed = run_examples("docs/python.md")
    auroc, (inside, outside), nll, p_1, probs, sets, last_epoch = printed
    assert nll < 0.3
    np.testing.assert_allclose(probs[:, 1], p_1, atol=1e-5)
    assert sets.tolist() == [[True, False]] * 3
    assert auroc > 0.8
    assert 0 < 100 * inside < outside
    assert last_epoch["epoch"] < 5  # The callback has stopped the training.
    assert last_epoch["validation_error"] < 0.05


@pytest.mark.slow
def test_the_examples_of_metrics(run_examples):
    names, printed = run_examples("docs/metrics.md")
    ece, information, gain, count, streamed_ece, (sharded, temperature) = printed
    probs, labels = special.softmax(names["samples"], axis=-1), np.array(names["labels"])
    expected = binned_ece(probs.mean(axis=0), labels)
    np.testing.assert_allclose([ece, streamed_ece, sharded["ece"]], expected, atol=1e-4)
    np.testing.assert_allclose(information, mutual_information(probs)[:3], atol=1e-5)
    assert count == 1000
    assert temperature == pytest.approx(2, abs=0.3)  # The page doubles the true logits.
    assert 0 < gain.low < gain.value < gain.high
    assert Path("reliability.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_examples_of_extending(run_examples):
    _, (*compared, last_epoch) = run_examples("docs/extending.md")
    nll = dict(zip(compared[::2], compared[1::2], strict=True))
    assert nll.keys() == {"noisy_weights", "deterministic"}
    assert nll["noisy_weights"] != nll["deterministic"]
    assert all(value < 0.2 for value in nll.values())
    assert last_epoch["validation_error"] < 0.1


def figures(row):
    return set(re.findall(r"(?<![\w.-])\d[\d,]*(?:\.\d+)?", row))


def test_the_manuals_short_tables_have_the_figures_of_the_result_files():
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    linked = re.findall(r"^\[`.*\]\(\.\./(.*)\)\n\n((?:\|.*\n)+)", page, re.MULTILINE)
    assert len(linked) == page.count("\n|---")
    for path, table in linked:
        whole = (ROOT / path).read_text(encoding="utf-8").splitlines()
        for row in table.splitlines()[2:]:
            name = row.split("|")[1]
            same = [other for other in whole if other.startswith(f"|{name}|")]
            assert any(figures(row) <= figures(other) for other in same), (path, row)


def test_the_reference_of_flags_is_current():
    written = flag_reference.PATH.read_text(encoding="utf-8")
    assert written == flag_reference.page(), "Run `python -m docs.flag_reference`."
    assert "\n- `--coverage=X`: fit conformal sets or intervals" in written


@pytest.mark.slow
def test_your_own_modules(run_examples):
    names, _ = run_examples("docs/own-models.md")
    for kind in ("linen", "nnx"):
        samples = names[f"{kind}_samples"]
        assert 4 < len({row.round(4).tobytes() for row in np.array(samples)}) <= 16  # Of 4 blocks.
        assert (samples.mean(axis=0).argmax(axis=1) == names["y_test"]).mean() > 0.9
    for kind in ("own", "linen", "nnx", "imported"):
        assert names[f"{kind}_results"]["error"] < 0.1
        assert names[f"{kind}_results"]["mutual_information"] > 1e-3
