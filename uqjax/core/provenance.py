"""Where a model came from: its seed, its data, what it started from, and how training went."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from uqjax.data.options import DataOptions
from uqjax.data.sources import GIVEN

# The sources of starting weights that are in no file.
IN_MEMORY, OWN_TRUNK = "the given ensemble", "the given trunk"


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where some arrays came from. They may move, so only their content identifies them."""

    source: str
    sha256: str


@dataclasses.dataclass(frozen=True, eq=False)
class InMemory:
    """Objects of this process, which are referred to and never copied, stored or pickled.

    Attributes:
        data: The data of `fit`, if it is in no file.
        validation: The rows that `calibrate` was given.
        init: The `Spec` of the ensemble that training began from.
        folds: The cross-validation that calibrated it, so that it need not train again.
    """

    data: Any = None
    validation: Any = None
    init: Any = None
    folds: Any = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return InMemory, ()


@dataclasses.dataclass(frozen=True, eq=False)
class Provenance:
    """The facts about a training that no compiled program depends on.

    Attributes:
        reading: How the data set was read and split.
        earlier_classes: The classes that the runs behind `init` were trained on, besides its own.
        earlier_epochs: How long its first member trained in those runs, as far as they record it.
        preset: The value of `--recipe`, or "none". It is None for a run that did not record it.
        history: One row for each member's finished epoch. It is stored in a file of its own.
        rows: The hashes of its `validation` rows, and of the `training` rows of it and of the
            runs behind it. `stopping` has those that chose its epoch, and `before` those that the
            runs behind it learned. It is empty where they are not known.
        workdir: The run directory, if there is one. It is not stored, because a run may move.
        measured: The settings whose values were measured on `init`, and not chosen.
        init_outputs: For each class, the output of a weights file that it got. None if the file's
            output layer was replaced, or taken as it is.
        from_outside: Whether the chain of runs behind it begins with a weights file whose output
            layer was kept. It is None for a run that did not record that.
        sampling: The options of sampling that the user gave to training, such as `views`.
        in_memory: What came from Python, and is needed to fit decisions again.
    """

    seed: int
    dataset: Origin
    init: Origin | None
    reading: DataOptions
    earlier_classes: tuple[str, ...]
    preset: str | None
    earlier_epochs: int = 0
    history: tuple[dict[str, Any], ...] = ()
    rows: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    workdir: str | None = None
    measured: tuple[str, ...] = ()
    init_outputs: tuple[int, ...] | None = None
    from_outside: bool | None = None
    sampling: dict[str, Any] = dataclasses.field(default_factory=dict)
    in_memory: InMemory = InMemory()


# What is left of a provenance after a trip through `jit`.
UNKNOWN = Provenance(0, Origin(GIVEN, ""), None, DataOptions(), (), None)


def seed_of(key: Array) -> int:
    """Returns the number that stands for a key in a config: n for `jax.random.key(n)`."""
    words = np.asarray(jax.random.key_data(key))
    if np.array_equal(words, jax.random.key_data(jax.random.key(int(words[-1])))):
        return int(words[-1])
    return int.from_bytes(words.astype(">u4").tobytes())


def key_of(seed: int) -> Array:
    """Undoes `seed_of`."""
    if seed < 2**32:
        return jax.random.key(seed)
    size = jax.random.key_data(jax.random.key(0)).nbytes
    words = np.frombuffer((seed % 256**size).to_bytes(size), ">u4")
    return jax.random.wrap_key_data(jax.numpy.array(words.astype(np.uint32)))
