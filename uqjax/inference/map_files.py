"""Writes each image's class map, its uncertainty map and a picture of both, at its own size."""

import collections
import io
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image
from scipy import special

from uqjax.data import masks
from uqjax.data.stored import Part
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.inference.predict import predictions_of
from uqjax.inputs import lazy
from uqjax.storage import buckets
from uqjax.storage.files import replacing, write_csv
from uqjax.storage.outputs import begins_like
from uqjax.tasks.base import Arrays

_TABLE, _HEADER = "predictions.csv", r"name,maps,confidence,uncertainty,epistemic\b"
_FOLDERS = ("classes", "uncertainty", "pictures")


def check_folder(folder: Path, inputs: Any, overwrite: bool) -> None:
    """Refuses a folder that holds the inputs, or anything but earlier maps."""
    if folder.is_file() or folder.suffix.lower() == ".csv":
        raise InputError(f"This model writes maps, so name a folder as output, and not {folder}.")
    source = buckets.as_path(inputs)
    paths = [Path(buckets.absolute(path)) for path in (folder, source)]
    if source.exists() and (paths[0].is_relative_to(paths[1]) or paths[1].is_relative_to(paths[0])):
        raise InputError(f"{folder} overlaps the inputs. Choose a folder apart from {source}.")
    is_ours = (folder / _TABLE).is_file() and begins_like(_HEADER)(folder / _TABLE)
    if not (overwrite or is_ours) and any(folder.glob("[!.]*")):
        raise InputError(
            f"{folder} has files that are no output of this command. Choose another folder, or add "
            "--overwrite."
        )


def write_maps(folder: Path, model: Ensemble, part: Part, batch_size: int | None = None) -> int:
    """Writes three PNG files for each image, and a table with a row for each. Returns how many."""
    from uqjax.plots._maps import class_colours, map_picture  # It loads matplotlib.

    names, classes = list(map(str, part.names)), model.classes or ()
    files, values = _file_names(names), np.array(masks.values_of(classes))
    palette = np.zeros((256, 3), np.uint8)
    palette[values[values < 256]] = class_colours(len(classes))[values < 256]
    source = getattr(part.inputs, "source", part.inputs)

    def rows() -> Iterator[Arrays]:
        done = 0
        for prediction, distances in predictions_of(model, part.inputs, batch_size, True):
            prediction = jax.device_get(prediction)
            some = slice(done, done + len(prediction.total))
            done = some.stop
            for row, log_probs in enumerate(prediction.log_probs, start=some.start):
                image = lazy.original(source, row)
                numbers, entropy = _resized_maps(np.exp(log_probs), image.shape[:2])
                share = (entropy / math.log(len(classes))).clip(0, 1)
                picture = io.BytesIO()
                map_picture(image, numbers, share, classes).save(picture, "PNG")
                maps = masks.as_png(values[numbers], palette), masks.as_png((255 * share).round())
                for kind, content in zip(_FOLDERS, (*maps, picture.getvalue()), strict=True):
                    path = folder / kind / files[row]
                    buckets.make_folder(path.parent)
                    with replacing(path) as file:
                        file.write(content)
            columns = model.task.columns(prediction, distances, False)
            means = {n: x.mean(axis=(1, 2)) if x.ndim > 1 else x for n, x in columns.items()}
            del means["class"]
            yield {"name": np.array(names[some]), "maps": np.array(files[some])} | means

    buckets.make_folder(folder)
    # The header comes first, so that `check_folder` recognises the folder after an interruption.
    write_csv(folder / _TABLE, [dict.fromkeys(_HEADER.removesuffix(r"\b").split(","), ())])
    return write_csv(folder / _TABLE, rows())


def _resized_maps(probs: np.ndarray, size: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the likeliest class and the entropy at `size`, resizing one class at a time."""
    best, entropy, numbers = np.zeros(size, np.float32), np.zeros(size), np.zeros(size, np.int16)
    for number, plane in enumerate(np.moveaxis(probs, -1, 0)):
        scaled = Image.fromarray(plane).resize((size[1], size[0]), Image.Resampling.BILINEAR)
        plane = np.asarray(scaled)
        numbers[plane > best] = number
        best, entropy = np.maximum(best, plane), entropy + special.entr(plane)
    return numbers, entropy


def _file_names(names: Iterable[str]) -> list[str]:
    """Returns a different relative path for each name, which stays inside the output folder."""
    files, taken = [], collections.Counter[str]()
    for name in names:
        parts = [part for part in re.split(r"[/\\:]", name) if part.strip(". ")] or ["image"]
        stem = "/".join([*parts[:-1], parts[-1].rpartition(".")[0] or parts[-1]])
        while taken[stem.casefold()]:
            taken[stem.casefold()] += 1
            stem = f"{stem}_{taken[stem.casefold()]}"
        taken[stem.casefold()] = 1
        files.append(f"{stem}.png")
    return files
