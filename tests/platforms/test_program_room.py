from pathlib import Path

import jax
import numpy as np
import pytest

import uqjax
from tests import tiny
from uqjax.machine import program_room

MAPS = Path("/proc/self/maps")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not MAPS.exists(), reason="Linux's limit")]


def count_maps():
    return MAPS.read_bytes().count(b"\n")


def test_programs_are_kept_until_their_maps_near_the_limit(monkeypatch):
    double = jax.jit(lambda x: 2 * x)
    for size in range(1, 51):
        double(np.ones(size))
    before = count_maps()
    monkeypatch.setattr(program_room, "_MOST_MAPS", before + 1000)
    program_room.make_room()
    assert count_maps() > before - 50
    monkeypatch.setattr(program_room, "_MOST_MAPS", before - 50)
    program_room.make_room()
    assert count_maps() <= before - 50


def test_training_and_evaluating_make_room(monkeypatch):
    traces = []
    probe = jax.jit(lambda: traces.append(None))
    monkeypatch.setattr(program_room, "_MOST_MAPS", 0)
    probe()
    model = uqjax.fit("deterministic", "mlp", tiny.blobs(), key=tiny.KEY, epochs=1, calibrate=False)
    probe()
    assert len(traces) == 2
    uqjax.evaluate(model)
    probe()
    assert len(traces) == 3
