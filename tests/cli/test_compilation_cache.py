"""The cache of commands, seen through a stand-in command that compiles one program."""

import collections
import errno
import os
import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest
from jax._src import lru_cache
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from tests import tiny
from uqjax import resources
from uqjax.cli import score
from uqjax.cli.compilation_cache import stop_keeping_programs


@pytest.fixture
def configure():
    """Sets JAX's options for one test, which starts without the session's cache."""
    before = {}

    def update(name, value):
        before.setdefault(name, jax.config.values[name])
        jax.config.update(name, value)
        reset_cache()

    update("jax_compilation_cache_dir", None)
    update("jax_persistent_cache_min_compile_time_secs", 1)
    yield update
    for name, value in before.items():
        update(name, value)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache" / "compiled" / f"{resources.schedulable_cores()}-cores"


@pytest.fixture
def run(configure, monkeypatch):
    """Runs the command, checks its result and its silence, and says whether it hit the cache."""
    events = collections.Counter()

    def listen(event, **_):
        events[event] += 1

    def run(factor=3, first=lambda: None, stderr=""):
        def command(argv):
            def scale(x):  # A new function each time, which JAX's memory cannot know.
                return factor * x

            first()
            print(jax.jit(scale)(np.arange(3)).tolist())

        monkeypatch.setattr(score, "run", command)
        events.clear()
        assert tiny.command("score") == tiny.Outcome(0, f"{[0, factor, 2 * factor]}\n", stderr)
        return events["/jax/compilation_cache/cache_hits"] == 1

    jax.monitoring.register_event_listener(listen)
    yield run
    jax.monitoring.unregister_event_listener(listen)


def test_a_second_command_loads_the_program_and_the_caller_keeps_its_settings(run, folder):
    before = dict(jax.config.values)
    assert [run(), run(), run(factor=4)] == [False, True, False]
    assert jax.config.values == before
    jax.jit(lambda x: x + 7)(1)
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b[:99] + bytes(99) + b[198:]]
)
def test_a_damaged_entry_is_replaced(run, folder, damage):
    run()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    with warnings.catch_warnings(action="error"):
        assert [run(), run()] == [False, True]


def test_other_warnings_are_still_shown(run):
    run(first=lambda: warnings.warn("Look out.", stacklevel=1), stderr="warning: Look out.\n")


def test_a_full_disk_leaves_no_half_entry(run, folder, monkeypatch):
    def put(cache, key, value):
        (folder / f"{key}-cache").write_bytes(value[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(lru_cache.LRUCache, "put", put)
    assert not run()
    assert not list(folder.iterdir())


def test_a_folder_that_cannot_be_made_is_done_without(run, folder):
    folder.parents[1].write_text("a file")
    assert [run(), run()] == [False, False]


def test_a_folder_that_others_can_write_to_is_not_read(run, folder, monkeypatch):
    assert [run(), run()] == [False, True]
    folder.chmod(0o777)
    assert not run()
    folder.chmod(0o700)
    monkeypatch.setattr(os, "getuid", lambda: folder.stat().st_uid + 1)
    assert not run()


def test_the_entries_read_longest_ago_go_first(run, folder, configure):
    run(factor=3)
    (old,) = folder.iterdir()
    os.utime(old, (0, 0))
    configure("jax_compilation_cache_max_size", int(2.5 * old.stat().st_size))
    assert [run(factor=5), run(factor=7)] == [False, False]
    assert not old.exists()
    assert [run(factor=5), run(factor=7)] == [True, True]


def test_jaxs_switch_turns_it_off(run, folder, configure):
    configure("jax_enable_compilation_cache", False)
    assert [run(), run()] == [False, False]
    assert not folder.exists()


def test_the_users_own_folder_is_used_even_on_several_hosts(run, folder, configure, tmp_path):
    assert not run(first=stop_keeping_programs)
    assert not list(folder.iterdir())
    configure("jax_compilation_cache_dir", str(tmp_path / "own"))
    configure("jax_persistent_cache_min_compile_time_secs", 0)
    assert [run(), run(first=stop_keeping_programs)] == [False, True]
    assert not list(folder.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="The flag is for x86.")
def test_a_processor_with_other_instructions_has_its_own_entries():
    """The cache relies on JAX's key for this. The flag makes XLA see an older processor."""
    code = (
        "import jax; from jax._src.lib import xla_client;"
        "print(xla_client.get_topology_for_devices(jax.devices('cpu')).fingerprint())"
    )
    flags = ({"XLA_FLAGS": f"--xla_cpu_max_isa={isa}"} for isa in ("SSE4_2", "AVX2"))
    keys = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | f) for f in flags
    }
    assert len(keys) == 2


def test_another_number_of_cores_has_programs_of_its_own(run, monkeypatch):
    assert [run(), run()] == [False, True]
    monkeypatch.setattr("uqjax.cli.compilation_cache.schedulable_cores", lambda: 999)
    assert [run(), run()] == [False, True]
