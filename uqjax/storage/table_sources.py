"""Makes a `Table` of delimited text, Parquet, a workbook or a DataFrame."""

import contextlib
import datetime
import decimal
import numbers
import uuid
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from uqjax.errors import InputError
from uqjax.resources import for_this_memory
from uqjax.storage import delimited
from uqjax.storage.table import Table, is_numeric
from uqjax.storage.text import (
    PARQUET,
    WORKBOOKS,
    TextFormat,
    check_table_size,
    folded,
    read_text,
    whole_number_text,
)

if TYPE_CHECKING:
    from pandas import DataFrame, Series

MAX_DECODED_BYTES = 2**30
_CELLS_IN_4_GIB = 30_000_000


def read_table(
    path: Path,
    keys: Collection[str],
    form: TextFormat,
    *,
    alone: bool = False,
    keeps_empty_rows: bool = False,
    is_prose: bool = False,
) -> Table:
    """Reads a file. Its header is the row that names one of `keys`, or without keys the first.

    `alone` admits a table of one column. A row of empty cells counts only with `keeps_empty_rows`.
    `is_prose` says that a column holds sentences.
    """
    if path.suffix.lower() in PARQUET:
        return read_parquet(path, [path])
    if path.suffix.lower() in WORKBOOKS:
        table = _read_workbook(path, keys, form)
    else:
        table = _read_text(path, keys, form, alone, is_prose)
    if not keeps_empty_rows:
        is_empty = np.ones(len(table.rows), bool)
        for column in table.columns:
            is_empty &= _is_empty(column)
        if is_empty.any():
            table = table.without_rows(is_empty)
    if not len(table.rows):
        raise InputError(f"{path} has a header but no rows.")
    return table


def _is_empty(column: pa.ChunkedArray) -> np.ndarray:
    return (pc.equal(column, "") if column.type == pa.string() else column.is_null()).to_numpy()


def _without_unused(names: Sequence[str], columns: list[Any]) -> tuple[list[str], list[Any]]:
    """Leaves out the columns that have neither a name nor a cell."""
    used = [
        i for i, own in enumerate(names[: len(columns)]) if own or not _is_empty(columns[i]).all()
    ]
    return [names[i] for i in used], [columns[i] for i in used]


def _read_text(
    path: Path, keys: Collection[str], form: TextFormat, alone: bool, is_prose: bool
) -> Table:
    name, text = str(path), read_text(path, form.encoding)
    if is_prose and not keys and form.header is not False:
        start = delimited.first_row_as_header(text, name)
    else:
        start = delimited.find_start(text, name, keys, form.header, alone)
    check_cells(path, max(text.count("\n"), text.count("\r")) * len(start.names))
    body = delimited.body_of(text, start)
    del text  # A large file must not be held three times.
    names, columns, rows = delimited.parse_rows(body, start, name)
    names, columns = _without_unused(names, columns)
    return Table(name, names, columns, rows, form.decimal, start.delimiter, form.header is None)


def _read_workbook(path: Path, keys: Collection[str], form: TextFormat) -> Table:
    """Reads the first sheet that has one of `keys` in a row near its top."""
    try:
        import python_calamine as calamine
    except ImportError as error:
        raise InputError(f"{path} is a workbook, which needs the extra uqjax[excel].") from error
    check_table_size(path, path.stat().st_size)
    wanted = set(map(folded, keys))
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                check_table_size(path, sum(each.file_size for each in archive.infolist()))
        book = calamine.CalamineWorkbook.from_path(path)
        for sheet in book.sheet_names:
            rows = book.get_sheet_by_name(sheet).to_python(skip_empty_area=False)
            if form.header is False and rows:
                return _of_sheet(path, list(map(str, range(len(rows[0])))), rows, 0, form)
            for number, row in enumerate(rows[: delimited.MAX_ROWS_ABOVE_HEADER], start=1):
                names = list(map(_as_text, row))
                if wanted & set(map(folded, names)) if wanted else sum(map(bool, names)) > 1:
                    return _of_sheet(path, names, rows[number:], number, form)
    except (calamine.CalamineError, zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{path} is damaged, or is no workbook ({error}).") from error
    named = f" with a column named {next(iter(keys))!r}" if keys else ""
    raise InputError(f"No sheet of {path} has a header{named}.")


def _of_sheet(
    path: Path, names: list[str], rows: list[list[Any]], above: int, form: TextFormat
) -> Table:
    columns = [_from_cells([row[i] for row in rows]) for i in range(len(names))]
    numbers = above + np.arange(1, len(rows) + 1)
    return Table(str(path), *_without_unused(names, columns), numbers, form.decimal or "point")


def _from_cells(cells: list[Any]) -> pa.ChunkedArray:
    """Gives a column the type that all its filled cells have. A mixed column becomes text."""
    values = [None if isinstance(cell, str) and not cell else cell for cell in cells]
    kinds = set(map(type, values)) - {type(None)}
    if kinds and all(issubclass(kind, datetime.date) for kind in kinds):
        local = (x.replace(tzinfo=None) if isinstance(x, datetime.datetime) else x for x in values)
        return pa.chunked_array([np.array(list(local), "datetime64[us]")])
    if kinds == {bool}:
        return pa.chunked_array([values])
    # Whole numbers alone may be ids with more digits than a float has.
    if kinds - {int} and all(issubclass(kind, numbers.Real | decimal.Decimal) for kind in kinds):
        return pa.chunked_array([pa.array(np.array(values, float), from_pandas=True)])
    return pa.chunked_array([list(map(_as_text, values))], pa.string())


def _as_text(cell: Any) -> str:
    if isinstance(cell, np.ndarray | tuple | set):  # pandas gives a Parquet list as an array.
        cell = np.array(sorted(cell) if isinstance(cell, set) else cell).tolist()
    text = "" if cell is None else str(cell).strip(delimited.BLANKS)
    return whole_number_text(text) if isinstance(cell, float) else text


@contextlib.contextmanager
def reading_parquet(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is damaged, or is no Parquet file ({error}).") from error


def check_cells(path: Path, count: int) -> None:
    if count > (limit := for_this_memory(_CELLS_IN_4_GIB)):
        raise InputError(
            f"{path} has {count:,} cells, and the limit for this job's memory is {limit:,}. "
            "Save fewer rows or columns, or use an .npz file."
        )


def read_parquet(path: Path, files: Sequence[Path], without: str | None = None) -> Table:
    """Reads the `files` that make up the table `path`, apart from the column `without`."""
    from pyarrow import dataset

    def check_size(size: int) -> None:
        if size > MAX_DECODED_BYTES:
            raise InputError(
                f"{path} decodes to over the limit of {MAX_DECODED_BYTES // 2**30} GiB. "
                "Save fewer rows or columns, or use an .npz file."
            )

    def opened(**options: Any) -> Any:
        form = dataset.ParquetFileFormat(**options)
        inside = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
        return dataset.dataset(list(map(str, files)), format=form, **inside)

    with reading_parquet(path):
        schema = (found := opened()).schema
        wanted = [name for name in schema.names if name != without]
        groups = [group for part in found.get_fragments() for group in part.row_groups]
        check_cells(path, len(wanted) * sum(group.num_rows for group in groups))
        chunks = (g.metadata.column(i) for g in groups for i in range(g.metadata.num_columns))
        own = (x for x in chunks if x.path_in_schema.partition(".")[0] != without)
        check_size(size := sum(chunk.total_uncompressed_size for chunk in own))
        # A text that repeats is stored once, so its full size shows only in its dictionary.
        stored = opened(dictionary_columns=wanted).to_table(columns=wanted if without else None)
        stored.validate(full=True)
        check_size(size + sum(_text_bytes(part) for x in stored.columns for part in x.chunks))
        columns = [_from_arrow(column) for column in stored.columns]
        described = (schema.pandas_metadata or {}).get("columns", ())
        names = {x.get("field_name") for x in described if x.get("pandas_type") == "categorical"}
    if not stored.num_rows:
        raise InputError(f"{path} has no rows.")
    names |= {field.name for field in schema if pa.types.is_dictionary(field.type)}
    categories = frozenset(i for i, name in enumerate(stored.column_names) if name in names)
    rows = np.arange(1, stored.num_rows + 1)
    return Table(str(path), stored.column_names, columns, rows, "point", categories=categories)


def _text_bytes(cells: pa.Array) -> int:
    if not pa.types.is_dictionary(cells.type) or pa.types.is_primitive(cells.type.value_type):
        return 0
    return pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0


def _from_arrow(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Keeps numbers, booleans and times as they are. Any other value counts by its text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    kind = column.type
    if kind == pa.float16() or pa.types.is_decimal(kind):  # pyarrow computes little on these.
        return column.cast(pa.float32() if kind == pa.float16() else pa.float64())
    if is_numeric(kind) or kind == pa.bool_():
        return column
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        local = pc.local_timestamp(column) if getattr(kind, "tz", None) else column
        return local.cast(pa.timestamp("us"), safe=False)
    if getattr(kind, "storage_type", kind) == pa.binary(16):
        ids = (uuid.UUID(bytes=x) if isinstance(x, bytes) else x for x in column.to_pylist())
        return _from_cells(list(ids))
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    text_types = (pa.string(), pa.large_string())
    if is_list and (kind.value_type in text_types or pa.types.is_integer(kind.value_type)):
        return _from_cells(column.to_pylist())  # They may be labels.
    is_bytes = kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)
    if pa.types.is_nested(kind) or is_bytes or isinstance(kind, pa.BaseExtensionType):
        return pa.chunked_array([pa.repeat("(no plain value)", len(column))])
    return pc.utf8_trim(pc.cast(column, pa.string()).fill_null(""), delimited.BLANKS)


def frame_table(frame: "DataFrame", name: str) -> Table:
    """Takes over a DataFrame's columns. An index that has a name becomes the column `index`."""
    if not len(frame):
        raise InputError(f"{name} has no rows.")
    named = [(str(label).strip(delimited.BLANKS), series) for label, series in frame.items()]
    if frame.index.name is not None and "index" not in (folded(label) for label, _ in named):
        named.insert(0, ("index", frame.index.to_series()))
    names, columns = [label for label, _ in named], [_from_series(series) for _, series in named]
    categories = frozenset(i for i, (_, series) in enumerate(named) if series.dtype == "category")
    return Table(name, names, columns, np.arange(len(frame)), "point", categories=categories)


def _from_series(series: "Series") -> pa.ChunkedArray:
    from pandas import SparseDtype

    if isinstance(series.dtype, SparseDtype):
        series = series.sparse.to_dense()
    if series.dtype in ("category", object):
        series = series.astype(object).infer_objects()
    if series.dtype.kind in "biufM" or series.dtype == "string":
        cells = pa.array(series)
        return _from_arrow(
            cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
        )
    return _from_cells(series.astype(object).where(series.notna(), None).tolist())
