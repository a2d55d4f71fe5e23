"""The first points of the Sobol' sequence, as `scipy.stats.qmc.Sobol` gives them unscrambled.

Importing `scipy.stats` would take a fifth of a short command's time. So the points are computed
here, from the table of Joe and Kuo (2008) that SciPy ships.
"""

from importlib import resources

import numpy as np

BITS = 24  # As many as float32 holds.
_TABLE = "stats/_sobol_direction_numbers.npz"


def sobol_points(count: int, dimensions: int) -> np.ndarray:
    """Returns the points `[count, dimensions]`, as whole numbers below `2**BITS`."""
    used_bits, table = (count - 1).bit_length(), resources.files("scipy") / _TABLE
    if not table.is_file():  # SciPy does not promise to keep it there.
        from scipy.stats import qmc

        points = qmc.Sobol(dimensions, scramble=False, bits=BITS).random_base2(used_bits)
        return (points[:count] * 2**BITS).astype(np.uint32)

    with table.open("rb") as file, np.load(file) as arrays:
        polynomials, starts = (arrays[name][:dimensions].tolist() for name in ("poly", "vinit"))
    directions = np.array(list(map(_direction_numbers, polynomials, starts)), np.uint32)
    points = np.zeros((1, dimensions), np.uint32)
    for bit in range(used_bits):  # In Gray code order, each half mirrors the one before.
        points = np.concatenate([points, points[::-1] ^ directions[:, bit]])
    return points[:count]


def _direction_numbers(polynomial: int, start: list[int]) -> list[int]:
    """Continues one dimension's first numbers by the recurrence that its polynomial defines."""
    degree = polynomial.bit_length() - 1
    numbers = start[:degree] if degree else [1] * BITS
    while len(numbers) < BITS:
        following = numbers[-degree]
        for back in range(1, degree + 1):
            following ^= (polynomial >> (degree - back) & 1) * numbers[-back] << back
        numbers.append(following)
    return [number << (BITS - 1 - bit) for bit, number in enumerate(numbers)]
