"""No file is lost: what an output may replace, two writers, and damaged weights."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import uqjax
from tests import tiny
from tests.tiny import ROOT, command
from uqjax import InputError
from uqjax.storage import arrays
from uqjax.storage.files import replacing

STORED = ROOT / "tests/runs/stored/v1"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its data has arrays that saved samples have too."""
    folder = tmp_path_factory.mktemp("outputs")
    data = tiny.saved(folder / "data.npz", tiny.blobs() | {"logits": np.zeros((1, 2, 3))})
    command("train", method="det", model="mlp", epochs=1, dataset=data, workdir=folder / "run")
    return folder / "run"


def test_no_input_is_replaced_even_with_overwrite(run, tmp_path):
    (link := tmp_path / "link.npz").symlink_to(run.parent / "data.npz")
    (table := tmp_path / "rows.csv").write_bytes((STORED / "prices/inputs.csv").read_bytes())
    (scores := tmp_path / "scores.csv").write_text("label,a,b\n0,0.5,0.5\n")
    before = tiny.contents(run.parent) | tiny.contents(tmp_path)
    for outcome in (
        *(
            command("evaluate", "--overwrite", workdir=run, save_samples=path)
            for path in (run.parent / "data.npz", link, run / "predictions.npz")
        ),
        command("predict", "--overwrite", workdir=STORED / "prices", inputs=table, output=table),
        command("compare", str(scores), "--overwrite", output=scores),
    ):
        assert "is an input" in outcome.message
    assert tiny.contents(run.parent) | tiny.contents(tmp_path) == before


PAPER = "\\documentclass{article}\n\\begin{tabular}{ll}\n\\toprule\nmethod & NLL \\\\\n"


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("paper.tex", PAPER),
        ("page.html", '<p>Look for <meta name="generator" content="uqjax compare">'),
        ("table.csv", "name,model,seeds,my notes\n"),
        ("predictions.csv", "name,class,confidence,total,aleatoric,epistemic,my notes\n"),
        ("samples.npz", {"logits": np.zeros((1, 2, 3), np.float32), "labels": [0, 1]}),
    ],
)
def test_an_output_replaces_only_its_own_kind_or_an_empty_file(run, tmp_path, name, theirs):
    def write(*flags):
        if name == "samples.npz":
            return command("evaluate", *flags, workdir=run, save_samples=path)
        if name == "predictions.csv":
            return command(
                "predict", *flags, workdir=run, inputs=run.parent / "data.npz", output=path
            )
        return command("compare", str(run), *flags, output=path)

    path = tmp_path / name
    path.write_text(theirs) if isinstance(theirs, str) else np.savez(path, **theirs)
    before = path.read_bytes()
    assert "--overwrite" in write().message
    assert path.read_bytes() == before
    assert [write("--overwrite").status, write().status] == [0, 0]
    path.write_bytes(b"")
    assert write().status == 0
    assert path.stat().st_size > 100


@pytest.mark.slow
@pytest.mark.parametrize("name", ["prices", "table"])
def test_the_outputs_of_the_release_are_known_as_ours(name, tmp_path):
    run, output = STORED / name, shutil.copy(STORED / name / "expected.csv", tmp_path)
    assert command("predict", workdir=run, inputs=run / "inputs.csv", output=output).status == 0
    samples = shutil.copy(STORED / "mc_dropout/predictions.npz", tmp_path)
    assert command("evaluate", workdir=STORED / "mc_dropout", save_samples=samples).status == 0


def test_two_writers_give_one_whole_file(tmp_path):
    with replacing(path := tmp_path / "out.csv") as first, replacing(path) as second:
        for _ in range(3):
            first.write(b"a" * 10_000)
            second.write(b"b" * 20_000)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"a" * 30_000, [path])


def test_one_flipped_bit_is_refused(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("model"))
    stored = {name: np.array(a) for name, a in arrays.ocp.load(run / "model").items()}
    stored["heads.output.params.linear.bias"].view(np.uint8).flat[0] ^= 1
    arrays.ocp.save(copy / "model", stored)
    with pytest.raises(InputError, match="checksum is wrong"):
        uqjax.load(copy)


@pytest.mark.slow
def test_reads_that_outlive_their_event_loop_print_no_traceback(tmp_path):
    run = shutil.copytree(STORED / "mcsd", tmp_path / "run")
    for path in (run / "model").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:15_000])
    argv = [sys.executable, "-m", "uqjax", "evaluate", f"--workdir={run}"]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
