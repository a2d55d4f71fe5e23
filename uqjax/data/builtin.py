"""Data sets that need no download, as the arrays that an .npz file would hold."""

from collections.abc import Callable

import numpy as np

Arrays = dict[str, np.ndarray]


def digits() -> Arrays:
    """Returns scikit-learn's 1,797 handwritten digits of 8 x 8 pixels (Alpaydin and Kaynak)."""
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    images = np.round(pixels.reshape(-1, 8, 8) * (255 / 16)).astype(np.uint8)
    return _every_fifth_for_test(images, labels.astype(np.int64)) | {"classes": np.arange(10)}


def diabetes() -> Arrays:
    """Returns scikit-learn's 442 patients and their disease progression (Efron et al.)."""
    from sklearn.datasets import load_diabetes

    return _every_fifth_for_test(*load_diabetes(return_X_y=True, scaled=False))


def toy() -> Arrays:
    """Draws the sub-ensembles paper's noisy sine on [-pi, pi], with OOD inputs out to 2 pi."""
    random = np.random.RandomState(0)  # Unlike Generator's, this stream never changes.
    arrays: Arrays = {}
    for split, size in (("train", 2000), ("test", 500)):
        x = random.uniform(-np.pi, np.pi, size)
        arrays |= {f"x_{split}": x, f"y_{split}": np.sin(x) + random.normal(0, toy_noise(x))}
    outside = np.linspace(np.pi, 2 * np.pi, 251)[1:]
    return arrays | {"x_ood": np.concatenate([-outside[::-1], outside])}


def toy_noise(x: np.ndarray) -> np.ndarray:
    """Returns the true standard deviation of the toy problem's noise."""
    return 0.15 / (1 + np.exp(-x))


def _every_fifth_for_test(inputs: np.ndarray, targets: np.ndarray) -> Arrays:
    # In order of the target, so that both splits get their share of each class or range.
    test = np.zeros(len(inputs), bool)
    test[np.argsort(targets, kind="stable")[::5]] = True
    return {
        "x_train": inputs[~test],
        "y_train": targets[~test],
        "x_test": inputs[test],
        "y_test": targets[test],
    }


BUILTIN: dict[str, Callable[[], Arrays]] = {"digits": digits, "diabetes": diabetes, "toy": toy}
# These sets have whole numbers as targets, from which the task cannot be inferred.
REGRESSION_SETS = {"diabetes"}
