"""Shares out a node's GPUs among its Slurm tasks. By itself, JAX gives each task only one."""

import os
import re

from uqjax.errors import InputError


def own_gpus() -> list[int] | None:
    """Returns this task's places among the GPUs that it sees, or None to leave that to JAX."""
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    if not (layout and visible) or "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    # The layout 2(x3),1 stands for three nodes with two tasks each, and one node with one.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)
    per_node = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
    tasks, gpus = per_node[int(os.environ["SLURM_NODEID"])], len(visible.split(","))
    asked = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # As in a100:2.
    on_node = int(os.environ.get("SLURM_GPUS_ON_NODE", gpus))
    if gpus == 1 or asked == str(gpus) or gpus < on_node:  # Slurm shows each task only its own.
        return list(range(gpus))
    if gpus % tasks:
        raise InputError(
            f"The {gpus} GPUs of this node cannot be shared equally among its {tasks} tasks. "
            "Use --ntasks-per-node=1, or name each task's GPUs in JAX_LOCAL_DEVICE_IDS."
        )
    first = int(os.environ["SLURM_LOCALID"]) * gpus // tasks
    return list(range(first, first + gpus // tasks))
