"""The limits on a file of predictions, within which scoring it takes under 2 GB of memory.

Samples are read a block of rows at a time, so only what is held at once needs a limit.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uqjax.data.npz_rows import with_three_axes
from uqjax.errors import InputError

MAX_EXAMPLES = 4_000_000
MAX_COLUMNS = 500_000
MAX_VALUES_OF_ONE_EXAMPLE = 10_000_000
# Of labels, targets or names of classes, which are read whole and may become float64.
MAX_BYTES_OF_TRUTH = 200_000_000
# Of the averaged prediction that decisions are fitted on or scored on.
MAX_VALUES_TO_DECIDE, MAX_GAUSSIANS_TO_DECIDE = 50_000_000, 10_000_000
MAX_CELLS, MAX_TABLE_COLUMNS = 30_000_000, 50_000
# Pyarrow keeps a piece of each column for every block of the file that it parses.
MAX_COLUMNS_TIMES_MIB = 500_000


def check_arrays(path: Path, arrays: Mapping[str, Any], for_decisions: bool) -> None:
    for key, array in arrays.items():
        name = f"{key} in {path}"
        if key.endswith(("labels", "targets", "classes")):
            size = array.size * max(array.dtype.itemsize, 8)
            _check(name, size, MAX_BYTES_OF_TRUTH, "bytes, at 8 or more for a value")
        elif 1 <= array.ndim <= 3:
            count, examples, columns = with_three_axes(array.shape)
            _check(name, examples, MAX_EXAMPLES, "examples")
            _check(name, columns, MAX_COLUMNS, "columns")
            _check(name, count * columns, MAX_VALUES_OF_ONE_EXAMPLE, "values for each example")
            if for_decisions and not key.startswith("ood_"):
                limit = MAX_GAUSSIANS_TO_DECIDE if "mean" in key else MAX_VALUES_TO_DECIDE
                _check(
                    name, examples * columns, limit, "values in each sample to make decisions with"
                )


def check_table(path: Path, rows: int, columns: int) -> None:
    _check(str(path), rows, MAX_EXAMPLES, "rows")
    _check(str(path), columns, MAX_TABLE_COLUMNS, "columns")
    _check(str(path), rows * columns, MAX_CELLS, "cells")
    size = path.stat().st_size // 2**20
    _check(str(path), size, MAX_COLUMNS_TIMES_MIB // columns, f"MiB in {columns:,} columns")


def _check(name: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(
            f"{name} has {size:,} {unit}, and the limit is {limit:,}, to stay under 2 GB of "
            "memory. Score a part of it, or pass its arrays as a dict to uqjax.score, which has "
            "no such limit."
        )
