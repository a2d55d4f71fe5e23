"""`uqjax.export`: one file that predicts without uqjax."""

import dataclasses
import importlib
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from uqjax.core.provenance import seed_of
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.predict import Columns, with_stored_decisions
from uqjax.exporting.agreement import check_agreement
from uqjax.exporting.limits import check_size
from uqjax.exporting.metadata import describe
from uqjax.exporting.outputs import output_names, summarise
from uqjax.exporting.passes import fixed_sampler
from uqjax.models.architecture import Architecture
from uqjax.runs.results import files_of
from uqjax.sampling.sample import as_key, check_mirror, count_samples, with_noise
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
    decisions: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes a model as one file, which predicts for a raw batch of any size without uqjax.

    The file gives the mean probabilities, or in regression the mean, and then the uncertainties.
    It is run and compared with `predict` first, and is written only if they agree within 1e-4.

    Args:
        ensemble: From `fit` or `load`.
        output: A name that ends in `.onnx`, which needs the extra `onnx`, or in `.stablehlo`.
        key: The PRNG key of the noise, which is fixed in the file. By default it is that of the
            run's decisions, or else of its training.
        num_samples: As in `predict`.
        sampling_rate: As in `predict`.
        mirror: As in `predict`.
        decisions: As in `predict`: by default those of the model's run, and `{}` for none.
        overwrite: Whether to replace a file that is no earlier export.

    Returns:
        The file's `metadata`, its size in `bytes`, and its largest `difference` from `predict`.
    """
    if not isinstance(ensemble, Ensemble):
        raise InputError(
            f"export takes an ensemble from fit or load, not {type(ensemble).__name__}."
        )
    path = as_path(output)
    writer = _writer_of(path)
    check_output(path, writer.is_ours, files_of(ensemble.spec), overwrite)
    asked = {"key": key, "num_samples": num_samples, "sampling_rate": sampling_rate}
    options = with_stored_decisions(ensemble, asked | {"mirror": mirror, "decisions": decisions})
    ensemble = _in_float32(ensemble)
    # An accelerator's default precision would differ from a CPU's by more than the tolerance.
    with jax.default_matmul_precision("highest"):
        function, batch, metadata = _program(ensemble, **options)
        content = writer.serialise(function, batch, metadata)
        model = writer.load(content)

        def run(x: np.ndarray) -> Columns:
            return dict(zip(metadata["outputs"], map(np.asarray, model(x)), strict=True))

        with warnings.catch_warnings():  # It has been given once.
            warnings.filterwarnings("ignore", "This model was trained without flips")
            difference = check_agreement(run, ensemble, options)
    with replacing(path) as file:
        file.write(content)
    return {"metadata": metadata, "bytes": len(content), "difference": difference}


def _program(
    ensemble: Ensemble,
    *,
    key: Array,
    decisions: Mapping[str, Any],
    num_samples: int | None = None,
    sampling_rate: float | None = None,
    mirror: bool = False,
) -> tuple[Any, jax.ShapeDtypeStruct, dict[str, Any]]:
    """Returns the function to export, the form of its input, and its metadata."""
    check_mirror(ensemble.spec, mirror)
    # The whole is measured later, when it has taken several times its size in memory.
    params = [layer["params"] for layer in (ensemble.trunk | ensemble.heads).values()]
    check_size(sum(leaf.nbytes for leaf in jax.tree.leaves(params)))
    ensemble, key = with_noise(ensemble, sampling_rate), as_key(key)
    num_samples = count_samples(ensemble.num_members, ensemble.noise, num_samples, mirror)
    (size,) = jax.export.symbolic_shape("batch")
    batch = jax.ShapeDtypeStruct((size, *ensemble.scaling.shape), np.float32)
    sample = fixed_sampler(ensemble, batch, key, num_samples, mirror)
    task, fitted = ensemble.task, {name: entry["fitted"] for name, entry in decisions.items()}
    names = output_names(task, fitted)

    def uqjax_model(inputs: Array) -> tuple[Array, ...]:
        return tuple(summarise(task, sample(inputs), fitted).values())

    sampling = {
        "num_samples": int(num_samples),
        "sampling_rate": getattr(ensemble.noise, "rate", None),
        "mirror": bool(mirror),
        "seed": seed_of(key),
    }
    return uqjax_model, batch, describe(ensemble.spec, names, sampling, fitted)


def _writer_of(path: Path) -> Any:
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
    """Returns the same weights with float32 activations. Two runtimes round bfloat16 apart."""
    architecture = ensemble.spec.architecture
    if not isinstance(architecture, Architecture) or architecture.dtype == "float32":
        return ensemble
    warnings.warn(
        f"This model computes in {architecture.dtype} and its export in float32, so they differ by "
        f"the rounding of {architecture.dtype}. The export is checked against predict in float32.",
        stacklevel=3,
    )
    architecture = dataclasses.replace(architecture, dtype="float32")
    return ensemble.replace(spec=dataclasses.replace(ensemble.spec, architecture=architecture))
