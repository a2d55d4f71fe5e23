"""Writes small data sets in the true formats, from the formats' own descriptions."""

import gzip
import io
import json
import struct
import tarfile

import numpy as np
import pytest
import scipy.io
from PIL import Image


def everything(size):
    return slice(0, size)


def sample(count, shape=(32, 32, 3), seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(256, size=(count, *shape), dtype=np.uint8), rng.integers(10, size=count)


def pixels(inputs):
    if isinstance(inputs, np.ndarray):
        return inputs
    images = (Image.open(io.BytesIO(inputs.read(row))) for row in range(len(inputs)))
    return np.stack([np.atleast_3d(np.asarray(image)) for image in images])


def assert_holds(part, images, labels):
    np.testing.assert_array_equal(pixels(part.inputs), images, strict=True)
    np.testing.assert_array_equal(part.targets, labels, strict=True)


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def tar(files, mode="w:gz"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def cifar_batch(images, labels, coarse=b""):
    return b"".join(
        coarse + bytes([label]) + b"".join(image[..., channel].tobytes() for channel in range(3))
        for image, label in zip(images, labels, strict=True)
    )


def cifar10_files(images, labels):
    """Five training batches of two images, and the rest as the test batch."""
    files = {
        f"data_batch_{i + 1}.bin": cifar_batch(images[2 * i :][:2], labels[2 * i :][:2])
        for i in range(5)
    }
    files["test_batch.bin"] = cifar_batch(images[10:], labels[10:])
    return {f"cifar-10-batches-bin/{name}": data for name, data in files.items()}


def idx(array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def idx_files(images, labels, prefix="t10k"):
    return {
        f"{prefix}-images-idx3-ubyte.gz": gzip.compress(idx(images[..., 0])),
        f"{prefix}-labels-idx1-ubyte.gz": gzip.compress(idx(labels)),
    }


def svhn_mat(images, labels):
    arrays = {"X": np.stack(list(images), -1), "y": np.where(labels, labels, 10)[:, None]}
    scipy.io.savemat(buffer := io.BytesIO(), arrays, do_compression=True)
    return buffer.getvalue()


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def prepare(folder, splits, *, features=None, supervised=("image", "label"), kind="tfrecord"):
    """A TFDS version folder. `splits` holds a list of shards, each a list of examples."""
    import tensorflow_datasets as tfds

    features = tfds.features.FeaturesDict(
        features
        or {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(num_classes=10)}
    )
    folder.mkdir(parents=True)
    features.save_config(folder)
    info = {"name": "things", "version": folder.name, "fileFormat": kind, "splits": []}
    if supervised:
        info["supervisedKeys"] = {"tuple": {"items": [{"featureKey": key} for key in supervised]}}
    if (folder.parents[1] / ".config").is_dir():
        info["configName"] = folder.parent.name
    for split, shards in splits.items():
        info["splits"].append({"name": split, "shardLengths": [len(shard) for shard in shards]})
        for number, shard in enumerate(shards):
            path = folder / f"things-{split}.{kind}-{number:05}-of-{len(shards):05}"
            write_shard = _write_array_record if kind == "array_record" else _write_tfrecord
            write_shard(path, map(_example, shard))
    (folder / "dataset_info.json").write_text(json.dumps(info))
    return folder


def examples(images, labels, **others):
    return [{"image": i, "label": n, **others} for i, n in zip(images, labels, strict=True)]


def _example(values):
    from tensorflow_datasets.proto import tf_example_pb2

    example = tf_example_pb2.Example()
    for key, value in values.items():
        feature = example.features.feature[key]
        if isinstance(value, np.ndarray):
            Image.fromarray(value.squeeze()).save(buffer := io.BytesIO(), "PNG")
            feature.bytes_list.value.append(buffer.getvalue())
        elif isinstance(value, str):
            feature.bytes_list.value.append(value.encode())
        else:
            feature.int64_list.value.append(value)
    return example.SerializeToString()


def _write_array_record(path, records):
    module = pytest.importorskip("array_record.python.array_record_module")
    writer = module.ArrayRecordWriter(str(path), "group_size:1")
    for record in records:
        writer.write(record)
    writer.close()


def _write_tfrecord(path, records):
    with path.open("wb") as file:
        for record in records:
            for field in (struct.pack("<Q", len(record)), record):
                file.write(field + _masked_crc32c(field))


def _masked_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
