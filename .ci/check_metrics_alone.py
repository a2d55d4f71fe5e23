"""Runs the examples of the metrics where uqjax has none of its dependencies but JAX."""

import doctest
import importlib
import importlib.util
import pkgutil
import sys

from uqjax import calibration, metrics

if importlib.util.find_spec("flax"):
    sys.exit("Run this where uqjax was installed with --no-deps.")
outcomes = [
    doctest.testmod(importlib.import_module(module.name))
    for package in (metrics, calibration)
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
]
failed, attempted = map(sum, zip(*outcomes, strict=True))
if failed or not attempted:
    sys.exit(f"{failed} of {attempted} examples failed.")
print(f"All {attempted} examples of the metrics run beside JAX alone.")
