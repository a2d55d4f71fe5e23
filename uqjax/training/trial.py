"""Runs the weights that a job starts from on a few of its training rows."""

import functools

import jax
import numpy as np
from jax import Array

from uqjax.data.arrays import Split
from uqjax.data.dataset import Dataset
from uqjax.inputs.lazy import Inputs, spread_rows
from uqjax.inputs.scaling import Scaling
from uqjax.machine import devices
from uqjax.machine.stacking import map_chunks
from uqjax.models.network import Network
from uqjax.models.noise import Variables

_EXAMPLES = 256


def some_rows(data: Dataset) -> Split:
    """Returns evenly spaced training rows, which depend on no seed."""
    rows = spread_rows(len(data.train.inputs), _EXAMPLES)
    return Split(*(np.asarray(part[rows]) for part in data.train))


def rows_of_each_class(data: Dataset) -> Split:
    """Returns about as many rows, with the same number from each class, however rare."""
    labels = data.train.targets
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    count = -(-_EXAMPLES // len(members))
    rows = np.sort(np.concatenate([each[spread_rows(len(each), count)] for each in members]))
    return Split(*(np.asarray(part[rows]) for part in data.train))


def run_once(
    network: Network, scaling: Scaling, variables: Variables, inputs: Inputs
) -> np.ndarray:
    """Returns what the network gives for raw inputs, without noise, on this host alone."""
    function = functools.partial(_in_chunks, network, scaling)
    program = jax.jit(function, compiler_options=devices.compiler_options())
    return np.asarray(program(variables, scaling.trimmed(inputs)))


def _in_chunks(network: Network, scaling: Scaling, variables: Variables, inputs: Array) -> Array:
    def of_chunk(x: Array) -> Array:
        return network.apply(variables, scaling(x))[0]

    return map_chunks(of_chunk, inputs, devices.examples_per_chunk(scaling.work_shape))
