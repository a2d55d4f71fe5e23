"""Describes a TPU that need not be there, so that programs can be compiled for it."""

import importlib.util
import os
import re
from typing import Any

import jax
from jax.experimental import topologies

from uqjax.errors import InputError

# The memory of one device in GiB, as Cloud TPU has it.
_MEMORY = {"v4": 32, "v5e": 16, "v5p": 95, "v6e": 32}
# Without these, libtpu looks for a real TPU and for Google's metadata server.
_WITHOUT_A_TPU = {
    "TPU_SKIP_MDS_QUERY": "1",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
}


def describe_tpu(topology: str) -> tuple[list[Any], int]:
    """Returns the devices of a topology such as v5e:2x2, and the bytes of memory of each."""
    match = re.fullmatch(rf"({'|'.join(_MEMORY)}):\d{{1,2}}(x\d{{1,2}}){{1,2}}", topology)
    if not match:
        raise InputError(
            f"tpu must be one of {', '.join(_MEMORY)} and a grid of chips, like v5e:2x2 or "
            f"v4:2x2x1, not {topology!r}."
        )
    if importlib.util.find_spec("libtpu") is None:
        raise InputError("Compiling for a TPU needs its compiler: pip install 'jax[tpu]'.")
    os.environ.update(_WITHOUT_A_TPU)
    jax.config.update("jax_platforms", "cpu")
    # On Cloud TPU, the two cores of these chips act as one device.
    options = {"chip_config_name": "megacore"} if match[1] in ("v4", "v5p") else {}
    try:
        chips = topologies.get_topology_desc(topology, "tpu", **options).devices
    except RuntimeError as error:
        raise InputError(f"There is no TPU {topology}: {str(error).splitlines()[0]}") from error
    return chips, _MEMORY[match[1]] * 2**30
