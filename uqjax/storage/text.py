"""Text files as people save them, and how names in them are compared."""

import dataclasses
import gzip
import re
import unicodedata
import zlib
from pathlib import Path
from typing import Literal

from uqjax.errors import InputError
from uqjax.options import check_options, option

MAX_BYTES = 256 * 2**20
DELIMITED = (".csv", ".tsv", ".txt", ".tab", ".dat", ".data", ".test")
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextFormat:
    """The options for what cannot always be detected in a text table."""

    encoding: str | None = option(
        None, "of a text file, such as shift_jis or cp1251; by default UTF-8, UTF-16 or cp1252"
    )
    header: bool | None = option(
        None, "whether a table has a row of names; with false, its columns are numbered from 0"
    )
    decimal: Literal["point", "comma"] | None = option(
        None, "a table's decimal mark, where 1,200 or 1.200 could be read in two ways"
    )

    def __post_init__(self) -> None:
        check_options(self)


def check_table_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB. Use an .npz file.")


def read_text(path: Path, encoding: str | None) -> str:
    """Reads a text file in the given encoding, or else in a detected one."""
    import chardet

    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    check_table_size(path, path.stat().st_size)
    data = _unpacked(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    # Left to choose among all encodings, chardet takes many Western tables for Thai or Chinese.
    usual = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
    if not encoding:
        encoding = chardet.detect(data, include_encodings=usual, max_bytes=MAX_BYTES)["encoding"]
        if (encoding or "").lower() in ("cp1252", "windows-1252"):
            _check_is_western(path, data)
    try:
        return data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read as text ({error}). If it is a workbook, end its name in .xlsx. "
            "Otherwise name its encoding, such as --encoding=shift_jis or --encoding=cp1251."
        ) from error


def _check_is_western(path: Path, data: bytes) -> None:
    """Western words mix accented and plain letters. Those of other scripts have no plain ones."""
    foreign = re.findall(rb"(?<![A-Za-z\x80-\xff])[\x80-\xff]{2,}", data)
    if 3 * sum(map(len, foreign)) > len(data.translate(None, bytes(range(128)))):
        raise InputError(
            f"{path} is neither Unicode nor Western text. Name its encoding, such as "
            "--encoding=shift_jis, --encoding=cp1251 or --encoding=cp1252."
        )


def _unpacked(path: Path) -> bytes:
    try:
        with gzip.open(path) as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged, or is no gzip file ({error}).") from error
    check_table_size(path, len(data))
    return data


def folded(text: str) -> str:
    """Returns text as it is compared: without case, outer spaces or differences in Unicode form."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


def whole_number_text(cell: str) -> str:
    """Drops the + or .0 with which programs write a whole number. Any other text stays."""
    if re.fullmatch(r"-?\d\.\d{6,18}e\+0\d", cell) and float(cell).is_integer():  # numpy.savetxt
        return str(int(float(cell)))
    return re.sub(r"^\+?(-?(0|[1-9]\d*))([.,]0+)?$", r"\1", cell)
