import gc
import os
import time
from pathlib import Path

import jax
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from tests import OPTIMISED
from uqjax.data.published import catalogue, download
from uqjax.evaluation.batches import batch_sampler
from uqjax.machine import devices
from uqjax.machine.program_room import make_room
from uqjax.machine.small_programs import quick_options
from uqjax.methods import registry
from uqjax.training.steps import jit_for_platform

# Tests run tiny programs, so their time goes to compiling.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_default_matmul_precision", "highest")
# As flags, these also reach the processes that tests start.
_FLAGS = " ".join(f"--{name}={str(value).lower()}" for name, value in quick_options().items())
os.environ["XLA_FLAGS"] = f"{_FLAGS} {os.environ.get('XLA_FLAGS', '')}"


def pytest_collection_finish():
    gc.freeze()  # The imported modules are never garbage, so the collector can skip them.


@pytest.fixture(scope="session", autouse=True)
def _compilation_cache(tmp_path_factory):
    # pytest-xdist puts each of its processes' folders in one that they share.
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    jax.config.update("jax_compilation_cache_dir", str(shared / "xla"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # This covers the commands that fixtures of a wider scope run, before `_isolated` does.
    os.environ["UQJAX_CACHE_DIR"] = str(base / "cache")


@pytest.fixture(scope="session")
def jax_settings(_compilation_cache):
    """The settings of JAX that every test starts with."""
    return dict(jax.config.values)


@pytest.fixture(autouse=True)
def _jax_settings_stay_in_their_test(jax_settings):
    """Fails a test that leaves a setting changed, and puts it back so that no other test fails."""
    yield
    now = dict(jax.config.values)
    leaked = {name: now[name] for name, value in jax_settings.items() if now[name] != value}
    if leaked:
        for name in leaked:
            jax.config.update(name, jax_settings[name])
        reset_cache()  # JAX reads the cache's settings only once.
        pytest.fail(f"The test left these settings of JAX changed: {leaked}", pytrace=False)


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test sees the user's data or cache, or knows a real address to download from."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("UQJAX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(catalogue, "SYSTEM_FOLDERS", {})
    monkeypatch.setattr(download, "remote_files", lambda name: pytest.fail(f"downloaded {name}"))


@pytest.fixture(scope="session")
def reference_dir():
    """The folder with `reference/` and `data/` that CONTRIBUTING.md describes."""
    if not (path := os.environ.get("UQJAX_REFERENCE_DIR")):
        pytest.skip("UQJAX_REFERENCE_DIR is not set")
    return Path(path)


@pytest.fixture
def optimised_networks(monkeypatch):
    """Compiles training and evaluation as for users, for a test in which they run long."""
    usual = devices.compiler_options
    monkeypatch.setattr(devices, "compiler_options", lambda **kind: usual(**kind) | OPTIMISED)
    # These keep their first options, and optimised programs may round differently.
    builders = batch_sampler, jit_for_platform
    for builder in builders:
        builder.cache_clear()
    yield
    for builder in builders:
        builder.cache_clear()


@pytest.fixture(autouse=True)
def _own_methods_stay_in_their_test(monkeypatch):
    monkeypatch.setattr(registry, "_methods", dict(registry._methods))


_MAPS_COUNTED = pytest.StashKey[float]()


@pytest.fixture(autouse=True)
def _room_for_more_programs(pytestconfig):
    """Many tests compile programs without `fit` or `evaluate`, which would make room."""
    # Counting takes longer than most tests do, and two seconds of compiling add few maps.
    if time.monotonic() < pytestconfig.stash.get(_MAPS_COUNTED, 0) + 2:
        return
    pytestconfig.stash[_MAPS_COUNTED] = time.monotonic()
    make_room()
