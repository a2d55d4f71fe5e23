"""Executes notebooks, each in an empty folder: `run_notebooks.py colabs/*.ipynb`.

They run offline, unless their metadata has `downloads`.
"""

import os
import re
import sys
import tempfile
import time
from pathlib import Path

import nbclient
import nbformat


def run(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), f"{path} is stored with its outputs."

    with tempfile.TemporaryDirectory() as folder:
        # Weights in this machine's cache would change what a notebook does.
        environment = os.environ | {"HF_HUB_CACHE": f"{folder}/hub"}
        if not notebook.metadata.get("downloads"):
            environment["HF_HUB_OFFLINE"] = "1"
        environment.pop("MPLBACKEND", None)  # The kernel's own backend is what shows figures.
        client = nbclient.NotebookClient(notebook, timeout=600)
        client.execute(cwd=folder, env=environment)

    outputs = [output for cell in cells for output in cell.outputs]
    shown = [output.get("data", {}) for output in outputs]
    text = "".join(output.get("text", "") for output in outputs)
    text += "\n".join(data.get("text/plain", "") for data in shown)
    # A failed `!command` raises nothing, so its message has to be found.
    found = re.search(r".*(\b(nan|NaN)\b|^error: |^Traceback ).*", text, re.MULTILINE)
    assert not found, f"{path} printed: {found[0]}"
    assert any("image/png" in data for data in shown), f"{path} shows no figure."


if not sys.argv[1:]:
    sys.exit(__doc__)
for name in sys.argv[1:]:
    start = time.monotonic()
    run(Path(name))
    print(f"{name} ran in {time.monotonic() - start:.0f} s.", flush=True)
