import pytest

from uqjax.data.published import catalogue, download


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test sees the user's data or cache, or knows a real address to download from."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("UQJAX_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(catalogue, "SYSTEM_FOLDERS", {})
    monkeypatch.setattr(download, "remote_files", lambda name: pytest.fail(f"downloaded {name}"))
