import numpy as np
import pytest

from tests.tiny import KEY
from uqjax.inputs.image import shift_and_flip


@pytest.mark.parametrize("flip", [False, True])
def test_gives_every_padded_crop_and_nothing_else(flip):
    image = np.arange(1, 61, dtype=np.uint8).reshape(4, 5, 3)
    padded = np.pad(image, ((2, 2), (2, 2), (0, 0)))
    crops = [padded[i : i + 4, j : j + 5] for i in range(5) for j in range(5)]
    crops += [crop[:, ::-1] for crop in crops if flip]
    augmented = np.asarray(shift_and_flip(KEY, np.stack([image] * 1000), shift=2, flip=flip))
    assert {tuple(x.ravel()) for x in augmented} == {tuple(crop.ravel()) for crop in crops}
