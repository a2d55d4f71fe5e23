"""The first points of the unscrambled Sobol' sequence."""

import numpy as np

BITS = 24  # As many as float32 holds.


def sobol_points(count: int, dimensions: int) -> np.ndarray:
    """Returns the points `[count, dimensions]`, as whole numbers below `2**BITS`."""
    from scipy.stats import qmc  # It is slow to import.

    sequence = qmc.Sobol(dimensions, scramble=False, bits=BITS)
    points = sequence.random_base2((count - 1).bit_length())[:count]
    return (points * 2**BITS).astype(np.uint32)
