import numpy as np
import pytest

from uqjax.inputs.corruptions import CORRUPTIONS, corrupted_sets

RANDOM = np.random.default_rng(0)
# Waves, so that each corruption has something to destroy.
ROWS, COLUMNS = np.mgrid[:32, :40, :3][:2]
PHASES = RANDOM.uniform(0, 6, (6, 1, 1, 3))
IMAGES = (127.5 + 127.5 * np.sin(ROWS / 3 + PHASES) * np.cos(COLUMNS / 4)).round().astype(np.uint8)


def made(images):
    return {(name, severity): each for name, severity, each in corrupted_sets(images)}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_each_severity_changes_the_images_more(name):
    sets = made(IMAGES)
    changes = [abs(sets[name, s][:] - IMAGES.astype(int)).mean() for s in range(1, 6)]
    assert changes[0] > 0
    assert changes == sorted(set(changes))
    assert (sets[name, 5][:].shape, sets[name, 5][:].dtype) == (IMAGES.shape, np.uint8)


def test_values_worked_out_by_hand():
    image = np.zeros((1, 32, 32, 1), np.float32)
    image[:, :, 1::2] = 1
    sets = made(image)
    np.testing.assert_allclose(sets["contrast", 3][:][0, 0, :2, 0], [0.3, 0.7], atol=1e-6)
    np.testing.assert_allclose(sets["brightness", 2][:][0, 0, :2, 0], [0.2, 1], atol=1e-6)
    np.testing.assert_allclose(sets["pixelate", 3][:], 0.5)  # Blocks of 2 x 2 pixels.
    np.testing.assert_allclose(sets["blur", 5][:][:, :, 8:-8], 0.5, atol=1e-3)
    # Half of the noise on a black pixel is clipped, which leaves a mean of std / sqrt(2 pi).
    assert sets["noise", 5][:][:, :, ::2].mean() == pytest.approx(0.2 / 2.507, rel=0.15)


def test_an_image_is_corrupted_alike_in_any_batch():
    whole, backwards = made(IMAGES), made(IMAGES[::-1])
    for key, images in whole.items():
        np.testing.assert_array_equal(images[np.array([4])], backwards[key][:][1:2])


def test_the_units_of_the_pixels_do_not_matter():
    in_bytes, normalised = made(IMAGES), made((IMAGES / 64 - 2).astype(np.float32))
    for key in (key for key in in_bytes if key[0] != "noise"):
        np.testing.assert_allclose((normalised[key][:] + 2) * 64, in_bytes[key][:], atol=0.51)
