"""Runs the notebooks' install cell in a kernel like Colab's: `run_install_cell.py WHEEL`."""

import importlib.metadata
import re
import sys
from pathlib import Path

import nbclient
import nbformat

# Colab has loaded these before the first cell runs.
PRELOADED = "import matplotlib.pyplot, numpy, pandas, PIL.Image, requests"
USE = "from flax import nnx; import uqjax; uqjax.fit, uqjax.plots; print('uqjax imports.')"

notebook = nbformat.read(Path(__file__).parent.parent / "colabs/quick_start.ipynb", as_version=4)
cell = next(cell.source for cell in notebook.cells if cell.cell_type == "code")
cell = cell.replace('UQJAX_SOURCE = ""', f"UQJAX_SOURCE = {sys.argv[1]!r}")


def run_session() -> bool:
    """Returns whether the cell has asked for a restart."""
    cells = [nbformat.v4.new_code_cell(source) for source in (PRELOADED, cell, USE)]
    try:
        nbclient.execute(nbformat.v4.new_notebook(cells=cells), timeout=1800)
    except nbclient.exceptions.CellExecutionError as error:
        if error.ename != "SystemExit":
            raise
        print(error.evalue)
        return True
    print(*(output.get("text", "") for each in cells for output in each.outputs), sep="", end="")
    return False


numpy = importlib.metadata.version("numpy")
assert not (run_session() and run_session()), "One restart was not enough."
assert importlib.metadata.version("numpy") == numpy, "NumPy has moved."
of_jax = (d for d in importlib.metadata.distributions() if re.match("jax(lib|.cuda)", d.name))
assert len({package.version for package in of_jax}) == 1, "The plugin does not match jaxlib."
