"""The memory and the cores that this job may use, which a container or a scheduler can limit."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")
GIB = 2**30


@functools.cache
def cores() -> int:
    import joblib  # It knows the affinity, and a container's quota.

    allotted = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return int(min([joblib.cpu_count(), *([int(allotted)] if allotted.isdecimal() else [])]))


def schedulable_cores() -> int:
    """Returns the count that XLA goes by. It knows nothing of quotas."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def memory_bytes() -> int:
    import psutil

    return min([psutil.virtual_memory().total, *_limits()])


def within_memory(limit: int, share: float = 0.75) -> int:
    """Returns a limit in bytes, lowered to a share of the job's memory."""
    return min(limit, int(share * memory_bytes()))


def for_this_memory(count: int) -> int:
    """Scales a limit that suits 4 GiB of memory to the job's."""
    return int(count * memory_bytes() / (4 * GIB))


def _limits() -> Iterator[int]:
    """Yields the memory limits of the process, of its control groups, and of Slurm."""
    with contextlib.suppress(ImportError):  # Windows has none.
        import resource

        limits = (
            resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
        )
        yield from (limit for limit in limits if limit > 0)
    if (megabytes := os.environ.get("SLURM_MEM_PER_NODE", "")).isdecimal() and int(megabytes):
        yield int(megabytes) * 2**20
    for line in _text(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):  # Version 2, or version 1.
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                if (
                    text := _text(ROOT / "sys/fs/cgroup" / controllers / folder / name)
                ).isdecimal():
                    yield int(text)


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
