"""Dataclass fields that are checked, and that are also command-line flags."""

import dataclasses
import difflib
import inspect
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from uqjax.errors import InputError

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False)
class Custom:
    """The user's own code as the value of a setting, such as an optimiser or a loss.

    A run stores only that there was such code, so `value` is None after loading.
    """

    value: Any = None

    def __repr__(self) -> str:
        return "custom"


def option(
    default: T,
    help: str,
    *,
    low: float | None = None,
    below: float = math.inf,
    candidates: Sequence[float] = (),
) -> T:
    """Makes a dataclass field with the help text of its flag, and a range that is checked.

    Args:
        default: The value when the option is not given.
        help: What `--help` says about the option.
        low: The least value that is allowed. Without it, no range is checked.
        below: Every value must be less than this.
        candidates: The values that `uqjax tune` starts from; by default rates from 0.05 to 0.5.
    """
    metadata = {"help": help, "range": (low, below), "candidates": tuple(candidates)}
    return dataclasses.field(default=default, metadata=metadata)


def values_of(settings: Any) -> dict[str, Any]:
    """The fields of a dataclass by name. Unlike `dataclasses.asdict`, it copies nothing."""
    return {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}


def names_of(owner: Any) -> list[str]:
    """The names of a dataclass's fields."""
    return [field.name for field in dataclasses.fields(owner)]


def from_settings(owner: type[T], settings: Mapping[str, Any]) -> T:
    """Builds the dataclass `owner` from those `settings` that are its fields."""
    return owner(**{name: settings[name] for name in names_of(owner) if name in settings})


def check_options(settings: Any) -> None:
    """Checks each field of a dataclass against its range, or against its `Literal` choices."""
    hints = get_type_hints(type(settings))
    for field in dataclasses.fields(settings):
        if isinstance(given := getattr(settings, field.name), list | np.generic):
            # Settings are hashed and stored as JSON, which a list or a NumPy number would break.
            plain = tuple(given) if isinstance(given, list) else given.item()
            object.__setattr__(settings, field.name, plain)
        value, kinds = getattr(settings, field.name), kinds_of(hints[field.name])
        if value is None and type(None) in kinds:
            continue
        if bool in kinds and value not in (True, False):
            raise InputError(f"{field.name} must be True or False, not {value!r}.")
        low, below = field.metadata.get("range", (None, None))
        if low is not None:
            check_range(field.name, value, low, below, whole=int in kinds and float not in kinds)
        choices = choices_of(hints[field.name])
        is_other_kind = type(value) in (get_origin(kind) or kind for kind in kinds)
        if choices and not is_other_kind and value not in choices:
            listed = ", ".join(map(str, choices))
            raise InputError(f"{field.name} must be one of {listed}, not {value!r}.")


def check_keywords(given: Iterable[str], *owners: Any) -> None:
    """Refuses a keyword that none of `owners` has. Each is a dataclass, a function or a list."""
    known = sorted(
        {
            name
            for owner in owners
            for name in (inspect.signature(owner).parameters if callable(owner) else owner)
        }
    )
    for name in sorted(set(given) - set(known)):
        nearest = difflib.get_close_matches(name, known, 1)
        advice = (
            f"Did you mean {nearest[0]}?" if nearest else f"The options are {', '.join(known)}."
        )
        raise InputError(f"Unknown option {name!r}. {advice}")


def check_range(
    name: str, value: Any, low: float, below: float = math.inf, *, whole: bool = False
) -> None:
    """Refuses a value that is not a number from `low` up to, but not including, `below`."""
    if isinstance(value, numbers.Integral if whole else numbers.Real) and low <= value < below:  # type: ignore[operator]
        return
    kind = "a whole number" if whole else "a number"
    upper = f" and below {below}" if below < math.inf else ""
    raise InputError(f"{name} must be {kind} of at least {low}{upper}, not {value!r}.")


def kinds_of(hint: Any) -> tuple[Any, ...]:
    """The alternatives of a union, or the type alone."""
    return (hint,) if get_origin(hint) in (None, Literal, tuple) else get_args(hint)


def choices_of(hint: Any) -> tuple[Any, ...]:
    """The values that a `Literal` in a type hint allows."""
    return tuple(
        c for kind in kinds_of(hint) if get_origin(kind) is Literal for c in get_args(kind)
    )
