"""The methods by name: the built-in ones, registered ones, and those of installed packages."""

import dataclasses
import functools
import importlib.metadata
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar, get_origin, get_type_hints

from uqjax.errors import InputError
from uqjax.methods.base import Method
from uqjax.options import kinds_of, names_of
from uqjax.settings import GENERAL_SETTINGS

MethodClass = TypeVar("MethodClass", bound=type[Method])

RATES = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
_GROUP = "uqjax.methods"
_PAPER_NAMES = {"det": "deterministic", "mcdo": "mc_dropout"}
_STORABLE = (bool, int, float, str, type(None), tuple, Literal)
# The flags of `train`, `tune` and `compile` that are no settings, and the keywords of `fit`.
_COMMAND_WORDS = {
    *("workdir", "seeds", "ood", "ood_split", "num_samples", "json", "help", "tpu", "name"),
    *("search", "rates", "criterion", "checkpoint_seconds", "tensorboard", "distributed"),
    *("coordinator", "num_processes", "process_id", "network", "data", "progress", "overwrite"),
    *("mirror", "views", "scale_samples", "all_figures", "help_all"),
}

_methods: dict[str, type[Method]] = {}
_packages: dict[str, str] = {}


def register(method: MethodClass) -> MethodClass:
    """Makes a subclass of `Method` known by its `name`, so that its runs can be stored and loaded.

    Use it as a decorator, above `dataclasses.dataclass`. For the commands to find the method,
    name its class in your package's entry point group `uqjax.methods`.
    """
    _check_definition(method)
    # Running a notebook's cell again defines the same class anew.
    if _import_path(known := _methods.get(method.name, method)) != _import_path(method):
        raise InputError(
            f"The name {method.name!r} belongs to {_import_path(known)}. Choose another for "
            f"{method.__name__}."
        )
    _methods[method.name] = method
    return method


def all_methods() -> dict[str, type[Method]]:
    _load_entry_points()
    return dict(_methods)


def method_named(name: str) -> type[Method]:
    key = name.lower().replace("-", "_")
    key = _PAPER_NAMES.get(key, key)
    if method := _methods.get(key) or all_methods().get(key):
        return method
    raise InputError(
        f"Unknown method {name!r}. Use one of {', '.join(_methods)}, or install the package that "
        "provides it."
    )


def stored_method(name: str, options: Mapping[str, Any], package: str | None) -> Method:
    """Builds the method that a run names. `package` is only for the message, and never imported."""
    if (method := _methods.get(name) or all_methods().get(name)) is None:
        remedy = f"Install the package {package!r}, which provided it"
        if package is None:
            remedy = "Import the module that registers it, or install it with an entry point"
        elif package == "uqjax":
            remedy = "Upgrade uqjax"
        raise InputError(f"Its method, {name!r}, is not known here. {remedy}.")
    if unknown := options.keys() - names_of(method):
        raise InputError(
            f"It has the option {min(unknown)!r}, and {name} here does not. Use the version of "
            "the method that trained the run."
        )
    return method(**options)


def method_options() -> dict[str, list[type[Method]]]:
    """Maps each option's name to the methods that have it."""
    owners: dict[str, list[type[Method]]] = {}
    for method in all_methods().values():
        for name in names_of(method):
            owners.setdefault(name, []).append(method)
    return owners


def searchable_values(
    method: type[Method], name: str | None, values: Sequence[float] | None
) -> tuple[str, list[Any], float]:
    """Returns the option that `tune` searches, its checked values, and its upper limit."""
    kinds = {field: kinds_of(hint) for field, hint in get_type_hints(method).items()}
    floats = [field for field in names_of(method) if float in kinds[field]]
    numbers = [field for field in names_of(method) if field in floats or int in kinds[field]]
    if (name := name or next(iter(floats), None)) not in numbers:
        raise InputError(
            f"tune searches a number, such as the drop_rate of mcsd, mc_dropout or mc_dropconnect. "
            f"For {method.name}, give one of {', '.join(numbers)} as --search."
        )
    about = next(field.metadata for field in dataclasses.fields(method) if field.name == name)
    if name not in floats and not (values or about.get("candidates")):
        raise InputError(f"{name} is a whole number, so give the values to try as --rates.")
    values = sorted(set(map(float, values or about.get("candidates") or RATES)))
    typed = [int(value) if name not in floats and value.is_integer() else value for value in values]
    try:
        for value in typed:
            method(**{name: value})  # type: ignore[arg-type]
    except InputError as error:
        raise InputError(f"Each of rates is a value of {name}. {error}") from error
    # An option without candidates of its own is taken to be a rate.
    return name, typed, about["range"][1] if about.get("candidates") else 1


def package_of(method: type[Method]) -> str | None:
    """Returns the installed package that provides a method, or None for a user's own script.

    It refuses a method that is not registered, because a run of it could not be opened again.
    """
    known = all_methods().get(getattr(method, "name", ""))
    if known is None or _import_path(known) != _import_path(method):
        raise InputError(
            f"A run stores its method by name, and {method.__name__} is not registered. Give it a "
            "name of its own, and put @uqjax.methods.register above it."
        )
    return "uqjax" if method.__module__.startswith("uqjax.") else _packages.get(method.name)


@functools.cache
def _load_entry_points() -> None:
    for entry in importlib.metadata.entry_points(group=_GROUP):
        try:
            method = register(entry.load())
        except Exception as error:  # One broken package must not take the other methods with it.
            warnings.warn(f"The method {entry.value} cannot be loaded: {error!r}", stacklevel=2)
        else:
            _packages[method.name] = entry.dist.name if entry.dist else entry.module


def _import_path(method: type) -> str:
    return f"{method.__module__}.{method.__qualname__}"


def _check_definition(method: type) -> None:
    """Refuses a class that could not be given flags, or be stored and read back."""
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise InputError(f"register takes a subclass of uqjax.methods.Method, not {method!r}.")
    if "__dataclass_fields__" not in vars(method):
        raise InputError(
            f"Put @dataclasses.dataclass(frozen=True, kw_only=True) between register and "
            f"{method.__name__}."
        )
    name = vars(method).get("name")
    if not (isinstance(name, str) and re.fullmatch(r"[a-z]\w*", name) and name.islower()):
        raise InputError(
            f"{method.__name__} needs a name in lower case with underscores: name = 'my_method'."
        )
    if name in _PAPER_NAMES:
        raise InputError(f"The name {name!r} stands for {_PAPER_NAMES[name]}. Choose another.")
    hints = get_type_hints(method)
    for field in dataclasses.fields(method):
        kinds = (get_origin(kind) or kind for kind in kinds_of(hints[field.name]))
        if field.name in GENERAL_SETTINGS | _COMMAND_WORDS:
            raise InputError(
                f"{method.__name__} has the option {field.name}, and uqjax uses that word "
                "already. Rename the option, or drop its type annotation if it is no option."
            )
        if field.default is dataclasses.MISSING or not all(kind in _STORABLE for kind in kinds):
            raise InputError(
                f"The option {field.name} of {method.__name__} needs a default, and a type that a "
                "flag can give: bool, int, float, str, a Literal, or a tuple of one of these."
            )
