"""What every reader returns: named splits, each read only when it is asked for."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

# From the size of a split to the consecutive rows of it that are wanted.
Rows = Callable[[int], slice]


@dataclasses.dataclass(frozen=True)
class EncodedImages:
    """Image files or records, not yet decoded. `read(i)` may be called from several threads."""

    names: Sequence[str]
    read: Callable[[int], bytes]

    def __len__(self) -> int:
        return len(self.names)


class Part(NamedTuple):
    """Rows of one split, as they are stored and not yet checked.

    Attributes:
        inputs: An array, or `EncodedImages`.
        targets: Class numbers, class names or values; None if the split has none.
        names: What `predict` calls the rows, if not their numbers.
    """

    inputs: Any
    targets: Any = None
    names: Sequence[str] | None = None


@dataclasses.dataclass(frozen=True)
class Stored:
    """A data set.

    Attributes:
        name: A name or absolute path that opens it again.
        splits: Readers by name. `train`, `validation`, `test` and `ood` are used by default.
        classes: The names that class numbers stand for, if it has them.
    """

    name: str
    splits: Mapping[str, Callable[[Rows], Part]]
    classes: tuple[str, ...] | None = None


def in_one_piece(read: Callable[[], Part]) -> Callable[[Rows], Part]:
    """The reader of a split of arrays that can only be read whole."""

    def read_rows(rows: Rows) -> Part:
        part = read()
        wanted = rows(len(part.inputs))
        return Part._make(None if field is None else field[wanted] for field in part)

    return read_rows
