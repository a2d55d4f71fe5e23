"""Runs tasks as processes of their own, several at a time, until a deadline."""

import contextlib
import dataclasses
import fcntl
import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from uqjax.errors import InputError

# A task's "seconds", with its "result", or with an "error" and the end of its "log".
Outcome = dict[str, Any]

_LOG_CHARACTERS, _PAUSE_SECONDS = 3000, 0.1
CLAIM_SECONDS = 30.0


@dataclasses.dataclass(frozen=True)
class Task:
    """A command to run, which gets one more argument: the JSON file for its result.

    It must save and end on SIGTERM, and also when its standard input closes, which means that
    the queue has been killed.
    """

    name: str
    command: Sequence[str]
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)


@contextlib.contextmanager
def claim(workdir: Path) -> Iterator[int]:
    """Yields a lock for tasks to inherit, so that a new queue waits for those of a killed one."""
    workdir.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + CLAIM_SECONDS
    with (workdir / ".lock").open("a") as lock:
        while True:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise InputError(f"Another queue is working in {workdir}.")
            time.sleep(_PAUSE_SECONDS)
        yield lock.fileno()


@dataclasses.dataclass(frozen=True)
class Queue:
    """Runs tasks. Those still running at `deadline` get `saving_seconds` to end, and no outcome."""

    workdir: Path
    lock: int
    deadline: float
    saving_seconds: float

    def run(
        self, tasks: Sequence[Task], lanes: int, record: Callable[[Task, Outcome], object]
    ) -> None:
        waiting = list(tasks)
        running: dict[subprocess.Popen[bytes], tuple[Task, float]] = {}
        try:
            while (waiting or running) and time.monotonic() < self.deadline:
                while waiting and len(running) < lanes:
                    task = waiting.pop(0)
                    running[self._start(task)] = task, time.monotonic()
                time.sleep(_PAUSE_SECONDS)
                for process in [each for each in running if each.poll() is not None]:
                    task, began = running.pop(process)
                    process.communicate()
                    seconds = {"seconds": time.monotonic() - began}
                    record(task, seconds | self._outcome(task, process.returncode))
        finally:
            self._stop(list(running))

    def _file(self, task: Task, suffix: str) -> Path:
        return self.workdir / "logs" / f"{task.name.replace('/', '-')}{suffix}"

    def _start(self, task: Task) -> subprocess.Popen[bytes]:
        result = self._file(task, ".json")
        result.parent.mkdir(exist_ok=True)
        result.unlink(missing_ok=True)
        shared = {
            "JAX_COMPILATION_CACHE_DIR": str(self.workdir / "compiled"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # The lanes share the device's memory.
        }
        with self._file(task, ".log").open("wb") as log:
            return subprocess.Popen(
                [*task.command, str(result)],
                env=os.environ | shared | dict(task.environment),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[self.lock],
                start_new_session=True,  # Ctrl-C reaches the queue alone, which then stops it.
            )

    def _outcome(self, task: Task, status: int) -> Outcome:
        if status == 0:
            return {"result": json.loads(self._file(task, ".json").read_bytes())}
        log = self._file(task, ".log").read_text(errors="replace").strip()[-_LOG_CHARACTERS:]
        last_line = log.rpartition("\n")[2]
        return {"error": f"failed with status {status}: {last_line}", "log": log}

    def _stop(self, processes: list[subprocess.Popen[bytes]]) -> None:
        end = time.monotonic() + self.saving_seconds
        for process in processes:
            process.terminate()
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(end - time.monotonic(), 0))
            process.kill()
            process.communicate()
