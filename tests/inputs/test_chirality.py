"""Training flips colour images by default, unless a mirror changes their class."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from tests import tiny
from uqjax import methods


@pytest.mark.parametrize("face_both_ways", [False, True])
def test_coloured_digits_are_flipped_only_if_they_face_both_ways(face_both_ways):
    digits, random = load_digits(), np.random.default_rng(0)
    x = np.uint8(15 * digits.images[:400, ..., None] * random.uniform(0.3, 1, (400, 1, 1, 3)))
    if face_both_ways:
        x[::2] = x[::2, :, ::-1].copy()
    data = x, digits.target[:400]
    assert tiny.job(methods.Deterministic(), "mlp", data).spec.training.flip == face_both_ways
    assert tiny.job(methods.Deterministic(), "mlp", data, flip=True).spec.training.flip
