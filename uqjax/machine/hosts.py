"""Several processes that run one job. With one process, each function here is trivial."""

import json
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from uqjax.errors import InputError
from uqjax.machine import slurm

_LOOPBACK = ("127.0.0.1:", "localhost:")


def is_leader() -> bool:
    """Whether this is the one process that writes and reports."""
    return jax.process_index() == 0


def on_tpu_pod() -> bool:
    return "," in os.environ.get("TPU_WORKER_HOSTNAMES", "")


def connect(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Joins the other processes. Without arguments, JAX finds them from the TPU pod or cluster."""
    # JAX's own handler would swallow SIGTERM, and stop no process.
    jax.config.update("jax_enable_preemption_service", False)
    if coordinator is None:
        jax.distributed.initialize(local_device_ids=slurm.own_gpus())
        return
    jax.distributed.initialize(
        coordinator,
        num_processes,
        process_id,
        slurm.own_gpus(),
        cluster_detection_method="deactivate",
        # By default it listens on every interface.
        coordinator_bind_address=coordinator if coordinator.startswith(_LOOPBACK) else None,
    )


def largest(number: int) -> int:
    """The largest of all processes' numbers, so that all take the same next step."""
    if jax.process_count() == 1:
        return number
    return int(multihost_utils.process_allgather(np.int32(number)).max())


def from_leader(function: Callable[[], Any]) -> Any:
    """Runs `function` in the leader alone. All get its JSON result, or its error."""
    if jax.process_count() == 1:
        return function()
    outcome: dict[str, Any] = {}
    if is_leader():
        try:
            outcome["result"] = function()
        except (InputError, OSError) as error:
            outcome["error"] = str(error)
    data = np.frombuffer(json.dumps(outcome).encode(), np.uint8)
    data = np.pad(data, (0, largest(len(data)) - len(data)), constant_values=ord(" "))
    outcome = json.loads(np.asarray(multihost_utils.broadcast_one_to_all(data), np.uint8).tobytes())
    if "error" in outcome:
        raise InputError(outcome["error"])
    return outcome["result"]
