"""The flags that spread one command over several processes."""

import logging
import os
import sys
from typing import Any

import jax

from uqjax import hosts
from uqjax.cli import flags as flag_tools
from uqjax.errors import InputError


def add_cluster_flags(parser: flag_tools.Parser) -> None:
    add = parser.add_argument_group("several hosts", "Run the same command on each.").add_argument
    add("--distributed", action="store_true", help="find the others on a TPU pod or under Slurm")
    add("--coordinator", metavar="HOST:PORT", help="or name the address of process 0")
    add("--num_processes", type=int, metavar="N", help="with --coordinator")
    add("--process_id", type=int, metavar="N", help="with --coordinator; from 0")


def join_cluster(flags: dict[str, Any]) -> None:
    """Takes its flags out of `flags`. It must come before any use of a device."""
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
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"The other processes were not found ({str(error).splitlines()[0]}). Start the "
                "same command on every host, with --coordinator if there is no cluster to detect."
            ) from error
    elif jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise InputError("These devices belong to several hosts, so add --distributed.")
    if not hosts.is_leader():
        logging.getLogger("uqjax").setLevel(logging.WARNING)
        sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
