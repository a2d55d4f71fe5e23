"""Lists what programs may rely on: public names, their arguments, and the commands' flags.

`python -m tests.release.surface` prints the list, one entry to a line.
"""

import contextlib
import dataclasses
import inspect
import io
import re
import typing
from unittest import mock

import uqjax
from uqjax.cli.flags import Parser
from uqjax.cli.main import COMMANDS, main

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def surface():
    return sorted({*_names("uqjax", uqjax), *_flags()})


def _names(path, item):
    yield path
    if inspect.ismodule(item):
        for name in item.__all__:
            with contextlib.suppress(ImportError):  # flax.nnx does not load under every JAX.
                yield from _names(f"{path}.{name}", getattr(item, name))
    elif item is uqjax.Ensemble:
        yield from (f"{path}.{name}" for name in ("classes", "num_members") if hasattr(item, name))
    elif item is not uqjax.InputError and not typing.get_origin(item):
        yield from _arguments(path, item)
        if inspect.isclass(item) and path.startswith("uqjax.metrics"):
            yield from (f"{path}.{name}" for name in dir(item) if not name.startswith("_"))


def _arguments(path, item):
    for position, parameter in enumerate(inspect.signature(item).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from (f"{path}({name}=)" for name in _further_keywords(item))
            continue
        yield f"{path}({parameter.name}=)"
        if parameter.kind in _POSITIONAL:
            yield f"{path}({parameter.name}) is argument {position}"
        if parameter.default is not parameter.empty:
            yield f"{path}({parameter.name}) is optional"


def _further_keywords(function):
    """The keywords that a function's docstring lists, and the settings that it passes on."""
    from uqjax.data.options import DataOptions
    from uqjax.faces.protocol import Protocol
    from uqjax.settings import Training
    from uqjax.tasks.decisions import Goals

    owners = {"evaluate": [Goals], "fit": [DataOptions, Training], "score": [Goals]}
    for owner in (owners | {"verify": [Protocol]}).get(function.__name__, ()):
        yield from (field.name for field in dataclasses.fields(owner))
    listed = (inspect.getdoc(function) or "").partition("Keyword Args:")[2]
    yield from re.findall(r"^    (\w+): ", listed, re.MULTILINE)


def _flags():
    for command in COMMANDS:
        with (
            mock.patch.object(Parser, "parse", autospec=True, side_effect=SystemExit) as parse,
            contextlib.suppress(SystemExit),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            main([command])
        for action in parse.call_args.args[0]._actions:
            for flag in action.option_strings:
                yield f"uqjax {command} {flag}"
                yield from (f"uqjax {command} {flag}={choice}" for choice in action.choices or ())
                if not action.required:
                    yield f"uqjax {command} {flag} is optional"


if __name__ == "__main__":
    print(*surface(), sep="\n")
