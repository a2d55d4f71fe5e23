import gzip
import os
import struct
import subprocess
import sys
import tarfile
import zlib

import numpy as np
import pytest
import scipy.io

from tests.data.published import formats
from tests.data.published.formats import assert_holds, everything, sample, tar, write
from uqjax.data import npz
from uqjax.data.published import idx
from uqjax.data.published.catalogue import open_named
from uqjax.data.published.folders import open_published
from uqjax.errors import InputError

IMAGES, LABELS = sample(15)
GREY = sample(15, (6, 4, 1))[0]
CIFAR10 = formats.cifar10_files(IMAGES, LABELS)
CIFAR10_C = {
    "CIFAR-10-C/fog.npy": formats.npy(IMAGES),
    "CIFAR-10-C/glass_blur.npy": formats.npy(np.asfortranarray(255 - IMAGES)),
    "CIFAR-10-C/labels.npy": formats.npy(LABELS.astype(np.uint8)),
}
IDX = formats.idx_files(GREY, LABELS)
SVHN = {"test_32x32.mat": formats.svhn_mat(IMAGES, LABELS)}
FORMS = {
    "cifar-10-batches-bin/test_batch.bin": CIFAR10,
    "cifar-10-binary.tar.gz": {"cifar-10-binary.tar.gz": tar(CIFAR10)},
    "t10k-images-idx3-ubyte.gz": IDX,
    "t10k-labels-idx1-ubyte.gz": IDX,
    "test_32x32.mat": SVHN,
    "CIFAR-10-C/fog.npy": CIFAR10_C,
    "CIFAR-10-C.tar": {"CIFAR-10-C.tar": tar(CIFAR10_C, "w")},
}


def read_all(path):
    return [read(everything) for read in open_published(path).splits.values()]


@pytest.mark.parametrize(
    ("files", "path"),
    [
        (CIFAR10, "."),
        (CIFAR10, "cifar-10-batches-bin"),
        ({"cifar-10-binary.tar.gz": tar(CIFAR10)}, "."),
        ({"renamed (1).tgz": tar(CIFAR10)}, "renamed (1).tgz"),
    ],
)
def test_cifar10(tmp_path, files, path):
    stored = open_published(write(tmp_path, files) / path)
    assert stored.name == str(tmp_path / path)
    assert stored.classes[:2] == ("airplane", "automobile")
    assert_holds(stored.splits["train"](lambda size: slice(3, size)), IMAGES[3:10], LABELS[3:10])
    assert_holds(stored.splits["test"](everything), IMAGES[10:], LABELS[10:])


def test_cifar100_has_fine_labels_and_the_names_in_its_files(tmp_path):
    batch = formats.cifar_batch(IMAGES, LABELS, coarse=b"\x13")
    stored = open_published(
        write(tmp_path, {"test.bin": batch, "fine_label_names.txt": b"a\nb\n\n"})
    )
    assert (list(stored.splits), stored.classes) == (["test"], ("a", "b"))
    assert_holds(stored.splits["test"](everything), IMAGES, LABELS)


def test_an_archive_is_never_extracted(tmp_path):
    path = write(tmp_path / "a", {"x.tgz": tar({"../escaped": b"!", **CIFAR10})}) / "x.tgz"
    assert len(read_all(path)) == 2
    assert sorted(tmp_path.rglob("*")) == [path.parent, path]


@pytest.mark.parametrize("dash", ["-", "."])
@pytest.mark.parametrize(
    ("suffix", "unpack"), [(".gz", bytes), ("", gzip.decompress), (".gz", gzip.decompress)]
)
def test_idx(tmp_path, dash, suffix, unpack):
    files = {n.replace("-idx", f"{dash}idx")[:-3] + suffix: unpack(d) for n, d in IDX.items()}
    for path in (write(tmp_path, files), tmp_path / next(iter(files))):
        assert_holds(open_published(path).splits["test"](everything), GREY, LABELS)


def test_idx_files_must_agree(tmp_path):
    write(tmp_path, {**IDX, "t10k-labels-idx1-ubyte.gz": formats.idx(LABELS[1:])})
    with pytest.raises(InputError, match=r"15 images, but .* 14 labels"):
        read_all(tmp_path)


def test_fashion_mnist_is_told_from_mnist_by_its_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(idx, "_FASHION_LABELS_CRC", (zlib.crc32(bytes(LABELS.tolist())),))
    write(tmp_path, IDX)
    assert open_published(tmp_path).classes == open_named("fashion_mnist", tmp_path).classes
    assert open_published(tmp_path).classes[1] == "Trouser"
    with pytest.raises(pytest.fail.Exception, match="downloaded mnist"):
        open_named("mnist", tmp_path).splits["test"](everything)


def test_svhn(tmp_path):
    assert 0 in LABELS
    for path in (write(tmp_path, SVHN), tmp_path / "test_32x32.mat"):
        part = open_published(path).splits["test"](lambda size: slice(2, size))
        assert_holds(part, IMAGES[2:], LABELS[2:])


def test_a_mat_file_of_something_else(tmp_path):
    scipy.io.savemat(tmp_path / "test_32x32.mat", {"digitStruct": np.eye(2)})
    with pytest.raises(InputError, match="holds digitStruct"):
        read_all(tmp_path)


@pytest.mark.parametrize("form", ["CIFAR-10-C/fog.npy", "CIFAR-10-C.tar"])
def test_cifar10_c(tmp_path, monkeypatch, form):
    stored = open_published(write(tmp_path, FORMS[form]))
    monkeypatch.setattr(tarfile, "open", lambda *_, **__: pytest.fail("scanned the tar again"))
    assert set(stored.splits) == {f"{c}_{s}" for c in ("fog", "glass_blur") for s in range(1, 6)}
    assert stored.classes[-1] == "truck"
    assert_holds(stored.splits["fog_3"](everything), IMAGES[6:9], LABELS[6:9])
    part = stored.splits["glass_blur_5"](lambda size: slice(1, size))
    assert_holds(part, 255 - IMAGES[13:], LABELS[13:])


def test_cifar10_c_is_never_unpickled(tmp_path):
    write(tmp_path, {**CIFAR10_C, "CIFAR-10-C/labels.npy": formats.npy(LABELS.astype(object))})
    with pytest.raises(InputError, match=r"labels\.npy .*holds object"):
        read_all(tmp_path)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("share", [0, 0.01, 0.55])
def test_a_cut_off_file_is_named(tmp_path, name, share):
    data = FORMS[name][name]
    write(tmp_path, {**FORMS[name], name: data[: int(share * len(data))]})
    with pytest.raises(InputError, match=name):
        read_all(tmp_path)


@pytest.mark.parametrize("name", [name for name in FORMS if name.endswith((".gz", ".mat"))])
def test_a_changed_byte_in_a_compressed_file_is_noticed(tmp_path, name):
    data = bytearray(FORMS[name][name])
    data[len(data) // 2] ^= 1
    with pytest.raises(InputError, match=f"{name} is damaged"):
        read_all(write(tmp_path, {**FORMS[name], name: data}))


@pytest.mark.parametrize(
    ("files", "name"), [(CIFAR10, "data_batch_3.bin"), (CIFAR10_C, "labels.npy")]
)
def test_a_missing_file_is_named(tmp_path, files, name):
    with pytest.raises(InputError, match=f"lacks {name}"):
        read_all(write(tmp_path, {n: d for n, d in files.items() if not n.endswith(name)}))


@pytest.mark.parametrize("name", FORMS)
def test_the_size_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(npz, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="the limit is"):
        read_all(write(tmp_path, FORMS[name]))


def test_the_size_limit_is_checked_from_the_header(tmp_path):
    write(tmp_path, {"t10k-images-idx3-ubyte": struct.pack(">4I", 0x803, 2**20, 2**10, 2**10)})
    with pytest.raises(InputError, match=r"1024\.0 GiB, and the limit is 16 GiB"):
        read_all(tmp_path)


@pytest.mark.parametrize(
    ("files", "path"),
    [
        ({"cifar-10-batches-py/data_batch_1": b"?"}, "."),
        ({"cifar-10-batches-py/data_batch_1": b"?"}, "cifar-10-batches-py"),
        ({"meta": b"?", "train": b"?", "test": b"?"}, "."),
        ({"cifar-100-python.tar.gz": b"?"}, "."),
        ({"x.tar.gz": tar({"cifar-100-python/train": b"?"})}, "x.tar.gz"),
    ],
)
def test_pickled_cifar_is_refused(tmp_path, files, path):
    with pytest.raises(InputError, match="Use the binary version"):
        open_published(write(tmp_path, files) / path)


def test_several_sets_are_told_apart_by_name(tmp_path):
    write(tmp_path, {**IDX, **SVHN, **CIFAR10, **CIFAR10_C})
    with pytest.raises(InputError, match=r"cifar10, svhn, mnist, cifar10_c\. .*--data_dir"):
        open_published(tmp_path)
    for name, split, images, labels in [
        ("mnist", "test", GREY, LABELS),
        ("svhn", "test", IMAGES, LABELS),
        ("cifar10", "test", IMAGES[10:], LABELS[10:]),
        ("cifar10_c", "fog_1", IMAGES[:3], LABELS[:3]),
    ]:
        stored = open_named(name, tmp_path)
        assert stored.name == name
        assert_holds(stored.splits[split](everything), images, labels)


def test_other_paths_are_left_alone(tmp_path):
    files = {"cat/1.png": b"", "test_batch/1.png": b"", "a.npz": b"", "b.tar": b"?", "c.mat": b""}
    write(tmp_path, {**files, "d.tgz": tar({"cat/1.png": b""})})
    for path in (tmp_path, tmp_path / "absent", *tmp_path.iterdir()):
        assert open_published(path) is None


def test_a_large_folder_is_not_listed(tmp_path, monkeypatch):
    seen = []

    class Endless:
        def __enter__(self):
            return iter(lambda: seen.append(1) or len(seen), 10**6)

        def __exit__(self, *_):
            pass

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda _: Endless())
        assert open_published(tmp_path) is None
    assert 0 < len(seen) < 2000


@pytest.mark.slow
def test_importing_is_light():
    code = "import sys, uqjax.data.published.catalogue; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"tenacity", "requests", "scipy", "tensorflow_datasets"}.isdisjoint(loaded)


@pytest.mark.parametrize("name", ["cifar100", "mnist", "svhn"])
def test_three_forms_hold_the_same(reference_dir, name):
    def contents(form):
        stored = open_named(name, reference_dir / "formats" / form)
        rows = {}
        for split, read in stored.splits.items():
            images, labels, *_ = read(everything)
            pairs = zip(formats.pixels(images), labels, strict=True)
            rows[split] = sorted((image.shape, image.tobytes(), label) for image, label in pairs)
        return stored.classes, rows

    classes, rows = contents("original")
    assert len(rows["test"]) == 20
    assert contents("tfds_tfrecord") == contents("tfds_array_record") == (classes, rows)
