"""`uqjax.export`: one file that predicts without uqjax."""

import dataclasses
import importlib
import os
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import numpy as np
from jax import Array

from uqjax.core.calibration import KNN
from uqjax.core.provenance import seed_of
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.exporting.agreement import check_agreement
from uqjax.exporting.limits import check_size
from uqjax.exporting.metadata import describe
from uqjax.exporting.passes import fixed_sampler
from uqjax.inference.calibrate import check_model, ready_to_predict
from uqjax.inputs.numbers import centred
from uqjax.runs.results import files_of
from uqjax.storage.buckets import as_path
from uqjax.storage.files import replacing
from uqjax.storage.outputs import check_output


def export(
    ensemble: Ensemble,
    output: str | os.PathLike[str],
    *,
    key: Array | None = None,
    num_samples: int | None = None,
    sampling_rate: float | None = None,
    mirror: bool | None = None,
    views: int | None = None,
    calibrate: bool | None = None,
    decisions: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes a model as one file, which predicts for a raw batch of any size without uqjax.

    The file gives what `Ensemble.apply` gives, with all of the model's decisions.
    It is run and compared with `predict` first, and is written only if they agree within 1e-4.

    Args:
        ensemble: From `fit` or `load`.
        output: A name that ends in `.onnx`, which needs the extra `onnx`, or in `.stablehlo`.
        key: The PRNG key of the noise, which is fixed in the file. By default it is the one of
            the model's calibration.
        num_samples: As in `predict`.
        sampling_rate: As in `predict`.
        mirror: As in `predict`.
        views: As in `predict`.
        calibrate: As in `predict`.
        decisions: As in `predict`.
        overwrite: Whether to replace a file that is no earlier export.

    Returns:
        The file's `metadata`, its size in `bytes`, and its largest `difference` from `predict`.
    """
    check_model(ensemble, "export")
    path = as_path(output)
    writer = _writer_of(path)
    check_output(path, writer.is_ours, files_of(ensemble.spec), overwrite)
    asked: dict[str, Any] = {"key": key, "num_samples": num_samples, "sampling_rate": sampling_rate}
    asked |= {"mirror": mirror, "views": views, "calibrate": calibrate, "decisions": decisions}
    ensemble = _in_float32(ready_to_predict(ensemble, asked))
    # An accelerator's default precision would differ from a CPU's by more than the tolerance.
    with jax.default_matmul_precision("highest"):
        function, batch, metadata = _program(ensemble)
        metadata = writer.NEEDS | metadata
        content = writer.serialise(function, batch, metadata)
        model = writer.load(content)

        def run(x: np.ndarray) -> dict[str, np.ndarray]:
            return dict(zip(metadata["outputs"], map(np.asarray, model(x)), strict=True))

        difference = check_agreement(run, ensemble)
    with replacing(path) as file:
        file.write(content)
    return {"metadata": metadata, "bytes": len(content), "difference": difference}


def _program(ensemble: Ensemble) -> tuple[Callable[..., Any], jax.ShapeDtypeStruct, dict[str, Any]]:
    """Returns the function to export, the form of its input, and its metadata."""
    # Check the weights first: building the file takes several times its size in memory.
    params = [layer["params"] for layer in (ensemble.trunk | ensemble.heads).values()]
    check_size(sum(leaf.nbytes for leaf in jax.tree.leaves(params)))
    (size,) = jax.export.symbolic_shape("batch")
    batch = jax.ShapeDtypeStruct((size, *ensemble.scaling.shape), ensemble.scaling.dtype)
    task, sampling, scaling = ensemble.task, ensemble.calibration.sampling, ensemble.scaling
    decisions = ensemble.calibration.decisions
    sample = fixed_sampler(ensemble, batch, sampling, with_features=decisions.distance == KNN)
    if scaling.offset or scaling.target_offset:
        warnings.warn(
            "Some features or targets vary too little for their size to be told apart in float32, "
            "which the file takes and gives. Subtract a constant from them before training.",
            stacklevel=3,
        )

    def outputs(samples: Array, distance: Array | None) -> dict[str, Array]:
        prediction = task.predict(task.decode(samples), decisions, distance)
        # JAX would sort the keys of a plain dict.
        return OrderedDict(task.outputs(task.moved(prediction, scaling.target_offset)))

    def uqjax_model(inputs: Array) -> tuple[Array, ...]:
        inputs = centred(inputs, scaling.offset)
        samples, features = sample(inputs)
        return tuple(outputs(samples, ensemble.distance(inputs, features)).values())

    one = jax.ShapeDtypeStruct((1, 1, *task.output_shape), np.float32)
    names = jax.eval_shape(lambda x: outputs(x, x.ravel()[:1]), one)
    fitted = {name: decision.fitted for name, decision in decisions.named.items()}
    how = sampling.scheme.options | {"seed": seed_of(sampling.key)}
    return uqjax_model, batch, describe(ensemble.spec, list(names), how, fitted)


def _writer_of(path: Path) -> ModuleType:
    """Returns the module of the format that the file's name asks for."""
    if (suffix := path.suffix.lower()) not in (".onnx", ".stablehlo"):
        raise InputError(
            f"The name of the file chooses its format, so use {path.stem}.onnx or "
            f"{path.stem}.stablehlo, and not {path.name}."
        )
    try:
        return importlib.import_module(f"uqjax.exporting.{suffix[1:]}_file")
    except ModuleNotFoundError as error:
        raise InputError(
            f"ONNX needs the package {error.name}. Install uqjax with its extra, uqjax[onnx], or "
            "export as .stablehlo."
        ) from error


def _in_float32(ensemble: Ensemble) -> Ensemble:
    """Returns the same weights with float32 activations. Runtimes round bfloat16 differently."""
    architecture = ensemble.spec.architecture.in_float32()
    if architecture == ensemble.spec.architecture:
        return ensemble
    dtype = ensemble.spec.settings["dtype"]
    warnings.warn(
        f"This model computes in {dtype} and its export in float32, so they differ by the rounding "
        f"of {dtype}. The export is checked against predict in float32.",
        stacklevel=3,
    )
    return ensemble.replace(spec=dataclasses.replace(ensemble.spec, architecture=architecture))
