"""Settings for the tests and for the scripts that they start, made before JAX is imported."""

import gc
import os

# JAX keeps millions of objects alive, and by default Python searches them all far too often.
gc.set_threshold(50_000, 10, 10)
# The arrays are tiny, so further threads for NumPy would only spin on the core of another test.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Users' programs have this option. Those of the tests compile faster, but run far more slowly.
OPTIMISED = {"xla_backend_optimization_level": 3}
