import re

import numpy as np
import pytest

from tests.tiny import ROOT


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/metrics.md", "docs/extending.md"]
)
def test_examples_run(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page)), {"__name__": "__main__"})
    printed = capsys.readouterr().out
    assert re.search(r"\d", printed)
    assert "nan" not in printed
    if page == "docs/extending.md":  # Its last line prints an error rate.
        assert float(printed.split()[-1]) < 0.1


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("evaluate/results/*/table.md")), ids=lambda p: p.parent.name
)
def test_the_manuals_tables_are_the_experiments_own(path):
    manual = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    assert [t for t in path.read_text(encoding="utf-8").split("\n\n") if t not in manual] == []


def test_your_own_modules():
    names, blocks = {}, examples("docs/own-models.md")
    for kind in ("linen", "nnx"):
        exec("\n".join(b for b in blocks if ("nnx" in b) == (kind == "nnx")), names)
        samples = names[f"{kind}_samples"]
        assert 4 < len({row.round(4).tobytes() for row in np.array(samples)}) <= 16  # Of 4 blocks.
        assert (samples.mean(axis=0).argmax(axis=1) == names["y_test"]).mean() > 0.9
        results = names[f"{kind}_results"]
        assert results["error"] < 0.1
        assert results["mutual_information"] > 1e-3
