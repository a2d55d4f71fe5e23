"""Holds each family of text models against transformers, and times the features of one.

It needs torch and transformers.
"""

import argparse
import csv
import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import transformers

import uqjax
from evaluate import hardware
from evaluate.experiments.report import write_report
from uqjax.core.trunk_features import CachedFeatures
from uqjax.storage import row_cache

MODELS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-mpnet-base-v2",
    "google-bert/bert-base-uncased",
    "FacebookAI/roberta-base",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
)
_TURNS = 3


def main(argv: Sequence[str] | None = None) -> None:
    prog = "python -m evaluate.experiments.text_models"
    parser = argparse.ArgumentParser(prog, description=__doc__)
    parser.add_argument("--texts", type=Path, required=True, help="a CSV file with a column text")
    parser.add_argument("--output", type=Path, default=Path("runs/text_models"))
    flags = parser.parse_args(argv)
    with flags.texts.open(encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    os.environ[row_cache.VARIABLE] = "0"  # A cache would leave nothing to time.
    # The last is cut at any model's limit.
    mixed = [*texts[:6], "Ünïcode, 東京 and 🙂!", " ".join(texts[:5]), " ".join(texts[:100])]
    gaps = {name: _largest_difference(name, mixed) for name in MODELS}
    seconds = _race(MODELS[0], texts)
    tables = [
        [["Model", "Largest difference"], *([name, f"{gap:.1e}"] for name, gap in gaps.items())],
        [
            [f"Features of {len(texts):,} texts", "Seconds"],
            *([n, f"{x:.1f}"] for n, x in seconds.items()),
        ],
    ]
    contents = {"hardware": hardware.describe(), "transformers": transformers.__version__}
    write_report(flags.output, contents | {"differences": gaps, "seconds": seconds}, tables, {})


def _ours(name: str, texts: list[str]) -> uqjax.Ensemble:
    """Returns the model with its own output layer, or else with its layers frozen."""
    options: dict[str, Any] = {"epochs": 0} if "sst-2" in name else {"head_depth": 0, "epochs": 1}
    options |= {"calibrate": False, "feature_scores": False, "validation_fraction": 0}
    data = texts[:4], ["negative", "positive"] * 2
    key = jax.random.key(0)
    return uqjax.fit("deterministic", None, data, key=key, init=name, progress=False, **options)


def _theirs(name: str, length: int) -> Callable[[list[str]], np.ndarray]:
    """Returns a function from one batch to its logits, or to its mean tokens."""
    classifies, tokenizer = "sst-2" in name, transformers.AutoTokenizer.from_pretrained(name)
    kind = transformers.AutoModelForSequenceClassification if classifies else transformers.AutoModel
    model = kind.from_pretrained(name).eval()

    @torch.inference_mode()
    def run(texts: list[str]) -> np.ndarray:
        how = {"padding": True, "truncation": True, "max_length": length, "return_tensors": "pt"}
        outputs = model(**(batch := tokenizer(texts, **how)))
        if classifies:
            return outputs.logits.numpy()
        mask = batch["attention_mask"][..., None]
        return ((outputs.last_hidden_state * mask).sum(1) / mask.sum(1)).numpy()

    return run


def _largest_difference(name: str, texts: list[str]) -> float:
    model = _ours(name, texts)
    theirs = _theirs(name, model.scaling.shape[0])
    if "sst-2" in name:
        ours = np.asarray(uqjax.sample(model, texts, key=jax.random.key(0))[0])
    else:
        ours = uqjax.features(model, texts, progress=False)
    return float(abs(ours - np.concatenate([theirs(texts[:-1]), theirs(texts[-1:])])).max())


def _race(name: str, texts: list[str]) -> dict[str, float]:
    """Returns the median seconds from texts to features. A first turn compiles."""
    model: Any = _ours(name, texts)
    scaling, run = model.scaling, _theirs(name, model.scaling.shape[0])

    def ours() -> None:
        ids = scaling.tokenizer(texts, scaling.shape[0], scaling.pad_id)
        CachedFeatures(model.spec, model.trunk, ids)[np.arange(len(ids))]

    def theirs(size: int) -> None:
        ordered = sorted(texts, key=len)  # As sentence-transformers does.
        for start in range(0, len(texts), size):
            run(ordered[start : start + size])

    entrants: dict[str, Callable[[], None]] = {"uqjax": ours}
    entrants |= {f"PyTorch, batch {size}": functools.partial(theirs, size) for size in (32, 128)}
    turns: dict[str, list[float]] = {title: [] for title in entrants}
    with tempfile.TemporaryDirectory() as os.environ["UQJAX_CACHE_DIR"]:
        for _ in range(1 + _TURNS):
            for title, entrant in entrants.items():
                began = time.perf_counter()
                entrant()
                turns[title].append(time.perf_counter() - began)
    found = {title: statistics.median(each[1:]) for title, each in turns.items()}
    return found | {"uqjax, while it compiles": turns["uqjax"][0]}


if __name__ == "__main__":
    main()
