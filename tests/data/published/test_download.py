import hashlib
import http.server
import re
import socket
import threading
import time
import types
from pathlib import Path

import numpy as np
import pytest

from tests.data.published import formats
from tests.data.published.formats import assert_holds, everything, sample, tar, write
from uqjax.data.published import cifar, cifar_c, download, idx, svhn
from uqjax.data.published.catalogue import open_named
from uqjax.data.published.download import remote_files
from uqjax.errors import InputError
from uqjax.machine import transfer

IMAGES, LABELS = sample(15)
PIECE = 2**14
ARCHIVE = "cifar-10-binary.tar.gz"
FILES = {
    ARCHIVE: tar(formats.cifar10_files(IMAGES, LABELS)),
    "CIFAR-10-C.tar": tar({"fog.npy": formats.npy(IMAGES), "labels.npy": formats.npy(LABELS)}, "w"),
    **dict.fromkeys(svhn.FILES.values(), formats.svhn_mat(IMAGES, LABELS)),
    **formats.idx_files(IMAGES, LABELS),
    "large": np.random.default_rng(0).bytes(20 * PIECE),
}


def point_at(port, monkeypatch):
    remotes = {
        name: download.Remote(
            f"http://127.0.0.1:{port}/{name}", len(data), hashlib.sha256(data).hexdigest()
        )
        for name, data in FILES.items()
    }
    monkeypatch.setattr(download, "remote_files", lambda _: remotes)


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(transfer, "FIRST_PAUSE_SECONDS", 0)


@pytest.fixture
def server(monkeypatch):
    """`reply` turns the part of a file that was asked for into a status, a length and a body.

    After a body that is too short, the server hangs for `stall` seconds and then breaks off.
    """
    state = types.SimpleNamespace(asked=[], starts=[], knows_ranges=True, stall=0)
    state.reply = lambda data: (200, len(data), data)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.headers.get("User-Agent", "").startswith("uqjax/"):
                return self.send_error(403)
            start = int(self.headers.get("Range", "0").strip("bytes=-")) * state.knows_ranges
            state.asked.append(self.path[1:])
            state.starts.append(start)
            status, length, body = state.reply(FILES[self.path[1:]][start:])
            self.send_response(206 if start and status == 200 else status)
            if length is not None:
                self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)
            return time.sleep(state.stall if len(body) != length else 0)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        point_at(httpd.server_port, monkeypatch)
        yield state
        httpd.shutdown()


def assert_fails(tmp_path, cause):
    remedy = rf"http://127\S+/{ARCHIVE} .*{re.escape(str(tmp_path / 'tfds' / 'cifar10' / ARCHIVE))}"
    with pytest.raises(InputError, match=f"{cause}.*{remedy}"):
        open_named("cifar10", None).splits["test"](everything)
    assert not (tmp_path / "cache" / "cifar10" / ARCHIVE).exists()


def fetched():
    return download.fetch("cifar10", "large", by_hand=Path()).read_bytes()


@pytest.mark.parametrize(
    ("name", "split", "rows", "images", "asked"),
    [
        ("cifar10", "train", slice(10), IMAGES, [ARCHIVE]),
        ("svhn", "test", slice(None), IMAGES, ["test_32x32.mat"]),
        ("svhn", "extra", slice(None), IMAGES, ["extra_32x32.mat"]),
        ("mnist", "test", slice(None), IMAGES[..., :1], list(idx.FILES["test"])),
        ("cifar10_c", "fog_2", slice(3, 6), IMAGES, ["CIFAR-10-C.tar"]),
    ],
)
def test_only_what_is_read_is_downloaded_and_only_once(server, name, split, rows, images, asked):
    first = open_named(name, None)
    assert server.asked == []
    for stored in (first, open_named(name, None)):
        assert_holds(stored.splits[split](everything), images[rows], LABELS[rows])
        assert server.asked == asked


@pytest.mark.parametrize(("folder", "downloads"), [("mnist", 1), (".", 2)])
def test_half_an_idx_pair_counts_only_in_the_sets_own_folder(server, tmp_path, folder, downloads):
    images = idx.FILES["test"][0]
    write(tmp_path / folder, {images: FILES[images]})
    assert_holds(open_named("mnist", tmp_path).splits["test"](everything), IMAGES[..., :1], LABELS)
    assert len(server.asked) == downloads


def test_progress_goes_to_stderr(server, capsys):
    open_named("cifar10", None).splits["test"](everything)
    out, err = capsys.readouterr()
    assert out == ""
    assert f"Downloading {ARCHIVE} 100%" in err


def test_a_spoilt_cache_is_replaced(server, tmp_path):
    write(tmp_path / "cache" / "cifar10", {ARCHIVE: b"spoilt"})
    assert_holds(open_named("cifar10", None).splits["test"](everything), IMAGES[10:], LABELS[10:])
    assert (tmp_path / "cache" / "cifar10" / ARCHIVE).read_bytes() == FILES[ARCHIVE]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda data: (200, len(data), b""), "cut off"),
        (lambda data: (200, len(data), data[::-1]), "checksum"),
        (lambda data: (200, len(data) + 1, data + b"!"), "other than the file"),
        (lambda data: (404, 0, b""), "404 Not Found"),
    ],
)
def test_bad_replies_are_never_cached(server, tmp_path, reply, cause):
    server.reply = reply
    assert_fails(tmp_path, cause)


def test_offline_the_remedy_works(tmp_path, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        point_at(deaf.getsockname()[1], monkeypatch)
        assert_fails(tmp_path, "cannot be reached")
        write(tmp_path / "tfds" / "cifar10", {ARCHIVE: FILES[ARCHIVE]})
        part = open_named("cifar10", None).splits["test"](everything)
    assert_holds(part, IMAGES[10:], LABELS[10:])


@pytest.mark.parametrize(("stall", "has_length"), [(0, True), (0, False), (0.3, True)])
def test_a_server_that_stalls_or_breaks_off_yields_the_file(server, monkeypatch, stall, has_length):
    """It takes more attempts than may fail in a row, so each piece must count as progress."""
    monkeypatch.setattr(transfer, "STALL_SECONDS", 0.1 if stall else 60)
    server.stall = stall
    server.reply = lambda data: (200, len(data) if has_length else None, data[: 2 * PIECE])
    assert fetched() == FILES["large"]
    assert sorted(set(server.starts)) == list(range(0, 20 * PIECE, 2 * PIECE))


def test_a_server_that_has_answered_gets_all_its_attempts(server, monkeypatch):
    monkeypatch.setattr(transfer, "STALL_SECONDS", 0.05)
    server.reply, server.stall = lambda data: (200, len(data), b""), 0.5
    with pytest.raises(InputError, match="does not answer"):
        fetched()
    assert len(server.asked) >= 7


def test_a_busy_server_that_knows_no_ranges(server):
    replies = iter([(503, 0), (200, PIECE), (429, 0), (200, None)])

    def reply(data):
        status, end = next(replies)
        return status, len(data), data[:end]

    server.reply, server.knows_ranges = reply, False
    assert fetched() == FILES["large"]


def test_the_next_command_goes_on_where_the_last_gave_up(server):
    whole = server.reply
    server.reply = lambda data: (200, len(data), data[: max(len(data) - 10 * PIECE, 0)])
    with pytest.raises(InputError, match=r"cut off.*goes on from the 0.2 MB"):
        fetched()
    server.reply, server.knows_ranges = lambda data: (200, 9, b"Back soon"), False
    with pytest.raises(InputError, match=r"other than the file.*goes on from the 0.2 MB"):
        fetched()
    server.reply, server.starts, server.knows_ranges = whole, [], True
    assert fetched() == FILES["large"]
    assert server.starts == [10 * PIECE]


def test_a_cache_that_cannot_be_written(server, tmp_path):
    (tmp_path / "cache").touch()
    assert_fails(tmp_path, "UQJAX_CACHE_DIR")


def test_every_file_that_we_ask_for_has_an_address():
    idx_files = {name for pair in idx.FILES.values() for name in pair}
    for name, files in {
        **{name: {edition.tar_file} for name, edition in cifar.EDITIONS.items()},
        "svhn_cropped": set(svhn.FILES.values()),
        "mnist": idx_files,
        "fashion_mnist": idx_files,
        "cifar10_corrupted": {cifar_c.ARCHIVE.name},
    }.items():
        remotes = remote_files(name)
        assert set(remotes) == files
        assert all(r.url.endswith(file) and len(r.sha256) == 64 for file, r in remotes.items())


def test_cifar10_c_has_all_95_splits_before_it_is_downloaded():
    assert len(open_named("cifar10_c", None).splits) == 95
