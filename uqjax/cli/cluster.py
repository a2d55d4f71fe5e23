"""The flags that spread one command over several processes."""

import contextlib
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator
from typing import Any

import jax

from uqjax.cli import flags as flag_tools
from uqjax.cli.compilation_cache import stop_keeping_programs
from uqjax.cli.main import report_failure
from uqjax.errors import InputError
from uqjax.machine import hosts
from uqjax.machine.signals import Stopped


def add_cluster_flags(parser: flag_tools.Parser) -> None:
    add = parser.add_argument_group("several hosts", "Run the same command on each.").add_argument
    add("--distributed", action="store_true", help="find the others on a TPU pod or under Slurm")
    add("--coordinator", metavar="HOST:PORT", help="or name the address of process 0")
    add("--num_processes", type=int, metavar="N", help="with --coordinator")
    add("--process_id", type=int, metavar="N", help="with --coordinator; from 0")


@contextlib.contextmanager
def in_cluster(flags: dict[str, Any]) -> Iterator[None]:
    """Connects to any other processes, and removes its `flags`. No device may be in use yet."""
    address, count, index = (
        flags.pop(n, None) for n in ("coordinator", "num_processes", "process_id")
    )
    given = [value is not None for value in (address, count, index)]
    if any(given) and not (all(given) and 0 <= index < count and ":" in address):
        raise InputError(
            "Give coordinator as HOST:PORT, num_processes, and a process_id below that, together."
        )
    if flags.pop("distributed", False) or address or hosts.on_tpu_pod():
        try:
            hosts.connect(address, count, index)
        except InputError:
            raise
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"The other processes were not found ({str(error).splitlines()[0]}). Start the "
                "same command on every host, with --coordinator if there is no cluster to detect."
            ) from error
    elif jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise InputError("These devices belong to several hosts, so add --distributed.")
    if jax.process_count() == 1:
        yield
        return
    # Only process 0 would fill the cache, and hosts that compile together wait for each other.
    stop_keeping_programs()
    _leave_reports_to_the_leader()
    try:
        yield
    except Stopped:  # All processes stop together.
        raise
    except BaseException as error:
        if not isinstance(error, InputError) and re.search("(closed|reset) by peer", str(error)):
            error = InputError("Another process has ended. Its own output says why.")
        if (status := report_failure(error)) is None:
            traceback.print_exc()
        # An ordinary exit would wait for the others, while they wait for this process.
        os._exit(status or 1)


def _leave_reports_to_the_leader() -> None:
    # The library behind CPU collectives writes to descriptor 1, which is for results alone.
    results = os.dup(1) if hosts.is_leader() else os.open(os.devnull, os.O_WRONLY)
    sys.stdout = os.fdopen(results, "w", buffering=1)
    os.dup2(2, 1)
    if not hosts.is_leader():
        logging.getLogger("uqjax").setLevel(logging.WARNING)
