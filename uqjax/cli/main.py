"""Picks the command, and turns bad input into one message."""

import contextlib
import gc
import importlib
import logging
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import uqjax
from uqjax.errors import InputError
from uqjax.machine.console import TellingHandler, tell, telling_warnings
from uqjax.storage.buckets import is_bucket_error

# Each is a module here with `run(argv)`, imported on use so that `uqjax --help` needs no JAX.
COMMANDS = {
    "train": "train a model in a run directory, or resume it, and evaluate it",
    "evaluate": "score a finished run",
    "predict": "write each input's prediction and uncertainty to a CSV file",
    "label_issues": "rank a run's labelled rows by how likely their labels are wrong",
    "select": "pick the inputs to label next",
    "export": "write a run's model as an ONNX or StableHLO file that runs without uqjax",
    "tune": "search for the drop rate or the sampling rate on validation data",
    "score": "score predictions from any framework, in an .npz or CSV file",
    "compare": "set runs side by side, as a table or a page with figures",
    "compile": "compile a job for a TPU without one, and print the memory it takes",
    "verify": "verify faces with uncertainty, and run the morphing attack",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: 2 for bad input, and 128 plus the number of a signal."""
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        print("usage: uqjax COMMAND [--help] [--flag=value ...]\n")
        print(*(f"  {name:14}{summary}" for name, summary in COMMANDS.items()), sep="\n")
        return 0
    if command == "--version":
        print("uqjax", uqjax.__version__)
        return 0
    _route_logs()
    try:
        if command not in COMMANDS:
            raise InputError(f"Unknown command {command!r}. Use one of {', '.join(COMMANDS)}.")
        with telling_warnings():
            _run(command, rest)
    except BaseException as error:
        if (status := report_failure(error)) is None:
            raise
        return status
    return 0


def report_failure(error: BaseException) -> int | None:
    """Prints what the user can mend, and returns the exit status; None for anything else."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + getattr(error, "signal_number", 2)
    if is_bucket_error(error):
        error = InputError(f"The bucket refused ({error}). Check your access, and try again.")
    if not isinstance(error, InputError | OSError):
        return None
    tell(f"error: {error}")
    return 2


def _run(command: str, argv: Sequence[str]) -> None:
    module = _import_command(command)
    from uqjax.cli.compilation_cache import keeping_programs  # It imports JAX.

    # `compile` makes programs for devices that are not here, so nothing could load them.
    with contextlib.nullcontext() if command == "compile" else keeping_programs():
        module.run(argv)


def _import_command(command: str) -> ModuleType:
    """Imports a command. In a new process, the garbage collector then leaves the modules alone."""
    if "jax" in sys.modules or not gc.isenabled():
        return importlib.import_module(f"uqjax.cli.{command}")
    # The imports make many objects and little garbage, and searching them takes half a second.
    gc.disable()
    try:
        return importlib.import_module(f"uqjax.cli.{command}")
    finally:
        gc.freeze()
        gc.enable()


def _route_logs() -> None:
    log = logging.getLogger("uqjax")
    log.handlers = [TellingHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
    for name in ("absl", "asyncio", "concurrent.futures"):  # Orbax repeats what we report.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.unraisablehook = _print_unless_late_read


def _print_unless_late_read(unraisable: Any) -> None:
    """Drops the traceback of a read that ends after Orbax has closed its event loop."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)
