"""The picture of a run on the built-in digits, which shows a newcomer what uqjax is for.

Other runs get none, because a run may be shared and a user's images may be private.
"""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from uqjax.data.dataset import Dataset
from uqjax.ensemble import Ensemble
from uqjax.evaluation.features import ood_score
from uqjax.evaluation.predictions import Predictions
from uqjax.inputs.lazy import in_memory
from uqjax.storage.files import replacing

_FILE = "examples.png"
_NO_DIGITS = "AEHKNTVXY+"


def write_picture(run: Path, model: Ensemble, data: Dataset, predictions: Predictions) -> Path:
    """Draws the surest test image of each class, the most doubtful ones, and some letters."""
    if (run / _FILE).exists():
        return run / _FILE
    from uqjax.plots._axes import to_png  # It loads matplotlib.
    from uqjax.plots._examples import titled_rows

    images, labels = in_memory(data.require_test().inputs), predictions.targets
    probs = np.exp(predictions.calibrated[0])
    answers, order = probs.argmax(axis=1), np.argsort(-probs.max(axis=1))

    def captioned(rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
        verdicts = ("" if answers[i] == labels[i] else f"\nreally {labels[i]}" for i in rows)
        texts = (f"{answers[i]}, {probs[i].max():.0%}" for i in rows)
        return images[rows], list(map(str.__add__, texts, verdicts))

    surest = order[np.unique(answers[order], return_index=True)[1]]
    rows: dict[str, Any] = {
        "Sure: the answer, and its probability": captioned(surest),
        "Doubtful: the least confident test images": captioned(order[::-1][: len(_NO_DIGITS)]),
    }
    if (decisions := model.calibration.decisions).distance:
        letters = np.stack([_drawn(letter, images.shape[1:]) for letter in _NO_DIGITS])
        views = model.calibration.scheme.views
        far = ood_score(model, letters, decisions.distance, views, pad_to=len(images))
        flags, rate = decisions.flags(far, None), decisions.named["unfamiliar"]["rate"]
        title = f"No digits: flagged as unfamiliar, as only {rate:.0%} of digits are"
        rows[title] = letters, ["flagged" if flag else "missed" for flag in flags]
    with replacing(run / _FILE) as file:
        file.write(to_png([functools.partial(titled_rows, rows)], size=(8, 4.2)))
    return run / _FILE


def _drawn(letter: str, shape: tuple[int, ...]) -> np.ndarray:
    """Draws a character about as large and as thick as the digits are."""
    canvas, font = Image.new("L", (64, 64)), ImageFont.load_default(48)
    ImageDraw.Draw(canvas).text((32, 32), letter, 255, font, "mm", stroke_width=1)
    inked = np.asarray(canvas.crop(canvas.getbbox()).resize((48, 64)))
    inked = np.pad(inked, ((0, 0), (8, 8)))
    small = Image.fromarray(inked).resize((shape[1], shape[0]), Image.Resampling.BOX)
    return np.broadcast_to(np.asarray(small)[..., None], shape)
