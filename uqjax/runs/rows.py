"""`rows.npz`: the hashes of the rows that a run, and the runs it began from, have learned from."""

import contextlib
import warnings
from pathlib import Path

import numpy as np

from uqjax.core.rows import row_hashes
from uqjax.core.spec import Spec
from uqjax.data.dataset import Dataset
from uqjax.data.npz import read_npz
from uqjax.errors import InputError
from uqjax.runs.config import is_run, read_config
from uqjax.storage.buckets import as_path
from uqjax.storage.files import replacing
from uqjax.training.run_data import dataset_of

_ROWS = "rows.npz"
_SETS = ("training", "validation", "stopping", "before")


def write_rows(workdir: Path, spec: Spec) -> None:
    if spec.provenance.rows and not (workdir / _ROWS).exists():
        with replacing(workdir / _ROWS) as file:
            np.savez(file, **spec.provenance.rows)  # type: ignore[arg-type]


def with_stored_rows(spec: Spec, workdir: Path) -> Spec:
    if not (workdir / _ROWS).exists():
        return spec
    try:
        return spec.with_provenance(rows=read_npz(workdir / _ROWS, _SETS))
    except InputError:
        warnings.warn(f"{workdir / _ROWS} is damaged, so it is passed over.", stacklevel=2)
        return spec


def with_recovered_rows(
    spec: Spec, data: Dataset | None = None, seen: tuple[Path, ...] = ()
) -> Spec:
    """Recomputes the row hashes of a run that stored none, if its data is there and unchanged."""
    if spec.provenance.rows:
        return spec
    with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore"):
        data = data or dataset_of(spec)
    if data is None or data.sha256 != spec.provenance.dataset.sha256:
        return spec
    hashes = row_hashes(data.train.inputs)
    trained = [hashes if spec.training.epochs else hashes[:0]]
    if (init := spec.provenance.init) and is_run(path := as_path(init.source)) and path not in seen:
        earlier = with_recovered_rows(
            with_stored_rows(read_config(path), path), None, (*seen, path)
        )
        trained.append(earlier.provenance.rows.get("training", trained[0]))
    rows = {"validation": row_hashes(data.validation.inputs)} if data.validation else {}
    return spec.with_provenance(rows=rows | {"training": np.unique(np.concatenate(trained))})
