"""`gs://` paths, with the bucket in memory."""

import io
import sys

import chex
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from gcsfs.retry import HttpError
from PIL import Image

import uqjax
from tests import tiny
from tests.data.published import formats
from tests.runs.test_run import SETTINGS, interrupted
from tests.tiny import command
from uqjax import InputError
from uqjax.data.dataset import load_dataset
from uqjax.data.options import DataOptions
from uqjax.storage import buckets
from uqjax.storage.lock import only_writer


@pytest.fixture(autouse=True)
def bucket(monkeypatch):
    class Bucket(MemoryFileSystem):
        protocol, root_marker, cachable = "gs", "", False
        store, pseudo_dirs = {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            return str(path).removeprefix("gs://").strip("/")

        def find(self, *arguments, **options):
            found = super().find(*arguments, **options)
            for info in found.values() if isinstance(found, dict) else ():
                info["mtime"] = info.get("created", 0)
            return found

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "gs", Bucket)
    return Bucket()


def test_a_run_stops_resumes_and_predicts_in_a_bucket(bucket, tmp_path, monkeypatch):
    local = tiny.saved(tmp_path / "blobs.npz", tiny.blobs())
    bucket.pipe("b/blobs.npz", local.read_bytes())
    flags = SETTINGS | {"dataset": "gs://b/blobs.npz", "heads_together": False}
    assert interrupted("gs://b/run", flags, monkeypatch, after_records=3).status == 143
    bucket.pipe("b/run/checkpoints/16/state/_METADATA", b"an upload that was cut off")
    resumed = command("train", "--json", "--tensorboard", **flags, workdir="gs://b/run")
    assert "Resuming at step 12" in resumed.stderr
    assert not bucket.find("b/run/checkpoints")
    assert bucket.find("b/run/tensorboard")

    command("train", **flags | {"dataset": local}, workdir=tmp_path / "run")
    chex.assert_trees_all_equal(uqjax.load("gs://b/run"), uqjax.load(tmp_path / "run"))
    assert command("evaluate", "--json", workdir="gs://b/run").json == resumed.json
    command("predict", workdir="gs://b/run", inputs=local, output="gs://b/out.csv")
    assert len(bucket.cat("b/out.csv").splitlines()) == 41


def test_a_refusal_is_one_message(bucket, monkeypatch):
    def refuse(*arguments, **options):
        raise HttpError({"code": 401, "message": "Anonymous caller"})

    monkeypatch.setattr(type(bucket), "_open", refuse)
    assert (
        "bucket refused (Anonymous"
        in command("train", dataset="diabetes", workdir="gs://b/r").message
    )


def test_the_later_writer_takes_over():
    workdir = buckets.as_path("gs://b/run")
    with only_writer(workdir) as first, only_writer(workdir) as second:
        second()
        with pytest.raises(InputError, match="Another process has begun"):
            first()


def test_images_are_read_in_place(bucket, tmp_path):
    for shade, name in enumerate(["train/a/1.png", "train/b/1.png", "test/b/1.png"]):
        Image.new("L", (4, 4), shade).save(file := io.BytesIO(), "PNG")
        bucket.pipe(f"b/photos/{name}", file.getvalue())
    data = load_dataset("gs://b/photos/")
    assert (data.name, data.classes, data.test.targets) == ("gs://b/photos", ("a", "b"), [1])
    assert (data.test.inputs[:] == 2).all()
    assert not (tmp_path / "cache").exists()
    with pytest.raises(InputError, match="nothing at gs://b/fotos"):
        load_dataset("gs://b/fotos")


def test_a_data_directory_is_copied_and_kept_fresh(bucket):
    for seed, count in enumerate((4, 5)):
        images, _ = formats.sample(count, (28, 28, 1), seed)
        for name, content in formats.idx_files(images, np.arange(count), "train").items():
            bucket.pipe(f"b/tfds/mnist/{name}", content)
        data = load_dataset(
            "mnist", reading=DataOptions(data_dir="gs://b/tfds", test_split="train")
        )
        np.testing.assert_array_equal(data.train.inputs, images)
