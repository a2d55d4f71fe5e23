"""Seeded properties of the readers."""

import contextlib
import csv
import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import uqjax
from tests import tiny
from tests.tiny import KEY
from uqjax import InputError
from uqjax.data.dataset import load_dataset
from uqjax.data.options import DataOptions
from uqjax.evaluation.predictions import read_predictions
from uqjax.faces.pairs import read_pairs
from uqjax.storage.table_sources import read_table
from uqjax.storage.text import TextFormat

pytestmark = pytest.mark.filterwarnings("ignore")
TRIES = 200
WORDS = ["a b", 'say "hi"', "x,y", "x;y", "café", "€5", "two\nlines", "NA", "007", "#1", "a|b"]


def frame(random, rows=30):
    return pd.DataFrame(
        {
            "size": random.normal(size=rows) * 10.0 ** random.integers(-5, 6),
            "colour": random.choice(["red", "blue"], rows),
            "y": random.normal(size=rows),
        }
    )


@pytest.mark.parametrize("seed", range(40))
def test_a_written_table_reads_back_equal(seed, tmp_path):
    random = np.random.default_rng(seed)
    written = frame(random).assign(note=random.choice(WORDS, 30))
    separator = random.choice([",", ";", "\t", "|"])
    written.to_csv(
        path := tmp_path / "table.csv",
        sep=separator,
        index=False,
        decimal=random.choice([".", ","]),
        encoding=random.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
        lineterminator=random.choice(["\n", "\r\n"]),
        quoting=int(random.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    table = read_table(path, ["y"], TextFormat())
    assert table.names == list(written)
    for column in (0, 2):
        np.testing.assert_array_equal(table.numbers(column), written.iloc[:, column])
    assert table.columns[3].to_pylist() == written["note"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_shuffling_rows_or_columns_changes_no_figure(seed, tmp_path):
    random = np.random.default_rng(seed)
    scores = pd.DataFrame(random.dirichlet([1, 1, 1], 30), columns=["a", "b", "c"])
    scores["label"], data = random.choice(["a", "b", "c"], 30), frame(random)
    ensemble = uqjax.fit("det", "mlp", data, key=KEY, epochs=1, target="y", progress=False)
    for table, score in (
        (scores, uqjax.score),
        (data, lambda path: uqjax.evaluate(ensemble, path, key=KEY, test_split="all")),
    ):
        table.to_csv(tmp_path / "plain.csv", index=False)
        shuffled = table.sample(frac=1, random_state=seed).sample(frac=1, random_state=seed, axis=1)
        shuffled.to_csv(tmp_path / "shuffled.csv", index=False)
        first, second = (score(tmp_path / name) for name in ("plain.csv", "shuffled.csv"))
        # That one figure is simulated, with a random number for each row in turn.
        names = [n for n, v in first.items() if isinstance(v, float) and n != "ece_if_calibrated"]
        assert [second[n] for n in names] == pytest.approx([first[n] for n in names], 1e-4, 1e-6)
        assert second.get("overlap") == first.get("overlap")


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def read_data(path):
    return load_dataset(path, None, DataOptions(target="y" if path.suffix != ".npz" else None))


def read_image(path):
    return uqjax.inputs.decoding.decode(path.read_bytes(), path.name)


FRAME = frame(np.random.default_rng(0), 12)
READERS = {
    "table.csv": (saved(FRAME.to_csv), read_data),
    "excel.txt": (
        FRAME.to_csv(sep=";", decimal=",", quoting=csv.QUOTE_ALL).encode("utf-16"),
        read_data,
    ),
    "table.parquet": (saved(FRAME.to_parquet), read_data),
    "scores.csv": (
        b"id,label,p_0,p_1\n1,0,0.75,0.25\n2,1,0.5,0.5\n3,1,0.1,0.9\n",
        read_predictions,
    ),
    "pairs.txt": (b"1\t1\nAnn_Lee\t1\t2\nAnn_Lee\t1\tBo\t3\n", read_pairs),
    "arrays.npz": (
        saved(lambda file: np.savez(file, x=np.eye(12), y=np.arange(12) % 2)),
        read_data,
    ),
    "image.png": (
        saved(lambda f: Image.fromarray(tiny.images()["x_test"][0, ..., 0]).save(f, "PNG")),
        read_image,
    ),
}


@pytest.mark.parametrize("name", READERS)
def test_a_truncated_or_mutated_file_gives_an_input_error_and_nothing_else(name, tmp_path):
    (content, read), path = READERS[name], tmp_path / name
    random, read_anyway = np.random.default_rng(0), 0
    path.write_bytes(content)
    read(path)
    for attempt in range(TRIES):
        damaged = bytearray(
            content[: random.integers(len(content))] if attempt % 4 == 0 else content
        )
        for place in random.integers(len(content), size=attempt % 4):
            damaged[place] = random.choice([*b'",;\n\r\0#.-e% ', *random.integers(256, size=12)])
        path.write_bytes(damaged)
        with contextlib.suppress(InputError):
            read(path)
            read_anyway += 1
    assert read_anyway < TRIES
