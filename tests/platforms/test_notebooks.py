import json

from tests.tiny import ROOT


def test_all_notebooks_have_the_install_cell_that_is_tested():
    notebooks = [json.loads(path.read_bytes()) for path in ROOT.glob("colabs/*.ipynb")]
    firsts = [next(c for c in each["cells"] if c["cell_type"] == "code") for each in notebooks]
    (cell,) = {"".join(cell["source"]) for cell in firsts}
    assert "UQJAX_SOURCE" in cell
    assert all(first["metadata"]["cellView"] == "form" for first in firsts)  # Colab folds it away.
