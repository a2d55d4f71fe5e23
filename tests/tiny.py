"""Tiny data sets, models and commands for the tests."""

import contextlib
import dataclasses
import io
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import optimize, special

import uqjax
from tests import OPTIMISED
from uqjax.cli.main import main
from uqjax.core.members import Members
from uqjax.core.sampling import Sampling
from uqjax.options import values_of
from uqjax.training import loop
from uqjax.training.resolve import resolve

KEY = jax.random.key(0)
ROOT = Path(__file__).parent.parent


def optimised(function):
    """Does what `jax.jit` does outside the tests, for a computation that runs long."""
    return jax.jit(function, compiler_options=OPTIMISED)


def slow_except(cases, *quick):
    """The cases for `parametrize`, marked as slow but for those in `quick`. A tuple is one case."""
    cases = list(cases)
    assert all(case in cases for case in quick)
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=() if case in quick else pytest.mark.slow,
        )
        for case in cases
    ]


def with_test_split(inputs, targets, num_test):
    return {
        "x_train": inputs[num_test:],
        "y_train": targets[num_test:],
        "x_test": inputs[:num_test],
        "y_test": targets[:num_test],
    }


def images(count=90, side=8, channels=1):
    """Three classes, told apart by brightness."""
    labels = np.arange(count) % 3
    noise = np.random.default_rng(0).integers(0, 100, (count, side, side, channels))
    return with_test_split((noise + 70 * labels[:, None, None, None]).astype(np.uint8), labels, 19)


def blobs():
    """Three classes of four features."""
    labels = np.arange(200) % 3
    return with_test_split(
        np.random.default_rng(0).normal(size=(200, 4)) + 5 * np.eye(4)[labels], labels, 40
    )


def lines():
    """Two targets, far from zero and on different scales."""
    random = np.random.default_rng(0)
    inputs = random.normal(size=(200, 4))
    targets = inputs[:, :2] + 0.1 * random.normal(size=(200, 2))
    return with_test_split(targets=targets * [50, 5] + [1000, -20], inputs=inputs, num_test=40)


def job(method, model, data, init=None, **training):
    given = {"method": type(method), "model": model, "dataset": data} | values_of(method)
    if isinstance(model, uqjax.Architecture):
        given |= {name: value for name, value in values_of(model).items() if value is not None}
    return resolve(given | training, init=init)


def random_variables(shapes, seed=0):
    """Every leaf random, so that no branch or statistic can be ignored unnoticed."""
    random = np.random.default_rng(seed)

    def draw(path, leaf):
        if path[-1].key == "kernel":
            value = random.normal(size=leaf.shape) / np.sqrt(np.prod(leaf.shape[1:-1]))
        elif path[-1].key in ("var", "scale"):
            value = random.uniform(0.5, 1.0, leaf.shape)
        else:
            value = random.normal(0, 0.1, leaf.shape)
        return value.astype(np.float32)

    return jax.tree.map_with_path(draw, shapes)


def ensemble_of(spec, members):
    return uqjax.Ensemble.of(Members.of_members(spec, members))


def sampling(model, key=KEY, **options):
    return Sampling.default(model.spec, key).changed(model.spec, **options)


def with_noise(model, noise):
    """The same weights under a method that samples with `noise`."""
    kind = type("Changed", (type(model.spec.method),), {"sampling_noise": lambda self: noise})
    spec = dataclasses.replace(model.spec, method=kind(**values_of(model.spec.method)))
    return uqjax.Ensemble.of(model.weights.replace(spec=spec))


def best_temperature(log_probs, labels):
    """Minimises the summed NLL plus the manual's prior, by SciPy."""

    def loss(log_t):
        scaled = special.log_softmax(np.float64(log_probs) / np.exp(log_t), axis=1)
        return -scaled[np.arange(len(labels)), labels].sum() + (log_t / 0.5) ** 2 / 2

    return np.exp(optimize.minimize_scalar(loss, bounds=(-4.6, 4.6), method="bounded").x)


def random_ensemble(method, model, data):
    spec = job(method, model, data).spec
    members = [random_variables(spec.variable_shapes(), m) for m in range(method.num_members)]
    return ensemble_of(spec, members)


@dataclasses.dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def message(self):
        """The one error message of a refused command."""
        assert self.status == 2
        assert self.stdout == ""
        assert self.stderr.count("error: ") == 1
        return self.stderr.splitlines()[-1]


def command(name, *arguments, **flags):
    argv = _argv(name, *arguments, **flags)
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        status = main(argv)
    return Outcome(status, stdout.getvalue(), stderr.getvalue())


def start(name, *arguments, devices=1, **flags):
    """A command in a process of its own."""
    argv = [sys.executable, "-m", "uqjax", *_argv(name, *arguments, **flags)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(argv, cwd=ROOT, env=environment(devices), text=True, **pipes)


def environment(devices):
    """With the compiler settings of this process, so that results can be bit-identical."""
    return os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
        "JAX_DEFAULT_MATMUL_PRECISION": "highest",
        "JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }


def _argv(name, *arguments, **flags):
    return [name, *arguments, *(f"--{flag}={value}" for flag, value in flags.items())]


def saved(path, arrays):
    np.savez(path, **arrays)
    return path


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def interrupt_at(epoch):
    """A callback that presses Ctrl-C when an epoch ends."""
    return lambda row: signal.raise_signal(signal.SIGINT) if row["epoch"] == epoch else None


def interrupt_after(monkeypatch, rows):
    """Sends this process SIGTERM once so many epochs have ended."""
    make_rows, ended = loop._history_rows, itertools.count(1)

    def signal_and_make_rows(*arguments):
        if next(ended) == rows:
            signal.raise_signal(signal.SIGTERM)
        return make_rows(*arguments)

    monkeypatch.setattr(loop, "_history_rows", signal_and_make_rows)
