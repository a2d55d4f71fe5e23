"""Opens one prepared TFDS version folder. No other module imports tensorflow_datasets."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from uqjax.data.published import records
from uqjax.data.published.damage import reporting_damage
from uqjax.data.stored import Part, Rows, Stored
from uqjax.errors import InputError
from uqjax.inputs.lazy import EncodedImages


def in_catalogue(name: str) -> bool:
    """Whether the installed TFDS has a data set of this name."""
    import tensorflow_datasets as tfds

    # The list of community data sets is on Google Cloud Storage.
    return name in tfds.list_builders(with_community_datasets=False)


def open_version(name: str, folder: Path) -> Stored:
    import tensorflow_datasets as tfds

    try:
        info = tfds.builder_from_directory(folder).info
        shards = {
            str(key): dict(zip(map(Path, split.filepaths), split.shard_lengths, strict=True))
            for key, split in info.splits.items()
        }
    except Exception as error:  # TFDS raises all kinds, depending on what is wrong.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"TFDS cannot read dataset_info.json and features.json in {folder} ({cause}). "
            "Copy or prepare the data set again."
        ) from error
    file_format = info.file_format.value if info.file_format else "tfrecord"
    if file_format not in records.FORMATS:
        raise InputError(
            f"{folder} is stored as {file_format}. Prepare it as tfrecord or array_record."
        )
    features = dict(sorted(_leaves(info.features)))  # Protobuf orders them at random.
    image, label = _image_and_label(folder, features, info.supervised_keys)
    splits = {
        split: functools.partial(_read, file_format, lengths, image, label)
        for split, lengths in shards.items()
    }
    is_class = isinstance(features[label], tfds.features.ClassLabel)
    return Stored(name, splits, (tuple(features[label].names) or None) if is_class else None)


def _leaves(feature: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the innermost features, each under its key in a record."""
    import tensorflow_datasets as tfds

    if isinstance(feature, tfds.features.FeaturesDict):
        for name, child in feature.items():
            yield from _leaves(child, f"{key}/{name}" if key else name)
    else:
        yield key, feature


def _image_and_label(folder: Path, features: dict[str, Any], supervised: Any) -> tuple[str, str]:
    """Returns the keys of the one image feature and the one label feature."""
    import tensorflow_datasets as tfds

    def keys(*kinds: type) -> list[str]:
        return [key for key, feature in features.items() if isinstance(feature, kinds)]

    def only(what: str, *preferences: list[str]) -> str:
        candidates = next(filter(None, preferences), [])
        if len(candidates) != 1:
            problem = f"several {what} features" if candidates else f"no {what} feature"
            raise InputError(
                f"{folder} has {problem} among {', '.join(candidates or features)}. Use a set with "
                "one image and one label, or name the two in its supervised keys."
            )
        return candidates[0]

    # Their order is not trusted: LFW's is (label, image).
    named = [key for key in supervised or () if isinstance(key, str)]
    images = keys(tfds.features.Image)
    # ClassLabel and Text are kinds of Tensor.
    scalars = [key for key in keys(tfds.features.Tensor) if features[key].shape == ()]
    image = only("image", [key for key in images if key in named], images)
    label = only(
        "label",
        [key for key in scalars if key in named],
        keys(tfds.features.ClassLabel),
        [key for key in scalars if key == "label"],
    )
    if np.issubdtype(features[image].np_dtype, np.floating):
        raise InputError(f"{image} in {folder} holds floats. Save the images in an .npz file.")
    return image, label


def _read(file_format: str, lengths: dict[Path, int], image: str, label: str, rows: Rows) -> Part:
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
    from tensorflow_datasets.proto import tf_example_pb2

    def value(key: str, shard: records.Shard, index: int) -> Any:
        with reporting_damage(shard.path, DecodeError):
            feature = tf_example_pb2.Example.FromString(shard.read(index)).features.feature[key]
            kind = feature.WhichOneof("kind")
            if kind is None or len(values := getattr(feature, kind).value) != 1:
                raise ValueError(f"record {index} has no {key}")
            return values[0]

    total = sum(lengths.values())
    places = list(records.locate(file_format, lengths, range(total)[rows(total)]))
    names = [f"{shard.path.name}#{index}" for shard, index in places]
    images = EncodedImages(names, lambda row: value(image, *places[row]))
    return Part(images, _targets([value(label, *place) for place in places]))


def _targets(labels: list[Any]) -> np.ndarray | None:
    if not labels:
        return np.empty(0, np.int64)
    if isinstance(labels[0], bytes):
        return np.array([label.decode(errors="replace") for label in labels])
    # TFDS marks withheld labels with -1.
    return None if set(labels) == {-1} else np.array(labels)
