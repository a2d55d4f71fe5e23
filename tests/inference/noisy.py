"""Data on which a model makes mistakes, so that there is something to calibrate."""

import numpy as np
import pandas as pd
from scipy import special

CLASSES = np.array(["cat", "dog", "owl"])
QUICK = {"epochs": 4, "learning_rate": 0.02, "progress": False}


def table(count=1500, seed=0):
    """Two numbers, a column of text, and a label that is drawn from known probabilities."""
    random = np.random.default_rng(seed)
    x, home = random.normal(size=(count, 2)), random.integers(0, 3, count)
    logits = 1.5 * np.c_[x, -x.sum(axis=1)] + np.eye(3)[home]
    labels = (logits + random.gumbel(size=(count, 3))).argmax(axis=1)
    homes = np.array(["barn", "flat", "wood"])[home]
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "home": homes, "kind": CLASSES[labels]})


def arrays(regression=False):
    """400 rows to train on, 240 to validate on and 200 to test on."""
    random = np.random.default_rng(0)
    x = random.normal(size=(840, 4))
    y = (2 * x[:, :3] + random.gumbel(size=(840, 3))).argmax(axis=1)
    if regression:
        y = 50 + 5 * x[:, :2] + random.normal(size=(840, 2))
    parts = zip(("train", "val", "test"), *(np.split(a, [400, 640]) for a in (x, y)), strict=True)
    return {f"{n}_{split}": a for split, *both in parts for n, a in zip("xy", both, strict=True)}


def scaled(samples, sample_temperature, temperature):
    """The manual's formula, in float64."""
    mean = special.softmax(np.float64(samples) / sample_temperature, axis=-1).mean(axis=0)
    return special.softmax(np.log(mean) / temperature, axis=-1)


def probabilities(columns):
    return np.stack([x for name, x in columns.items() if name.startswith("p_")], axis=1)


def fitted(model):
    return {name: each.fitted for name, each in model.calibration.decisions.named.items()}
