"""Whether MCSD's NLL suffers when training skips dropped branches, over many small runs.

Skipping changes two things: BatchNorm sees fewer examples, and a fixed share of each batch keeps a
branch. The other side draws independent masks and computes every branch.
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import uqjax
from evaluate import hardware
from evaluate.experiments.flags import count
from evaluate.experiments.report import ratio_cell, write_report
from evaluate.experiments.small_runs import ROWS, validation_losses
from uqjax import methods
from uqjax.cli.compilation_cache import keeping_programs
from uqjax.models.noise import BranchNoise, Noise

# Small batches of small images leave BatchNorm the fewest values, so any harm should show.
_OPTIONS: dict[str, Any] = (
    {"image_size": 8, "batch_size": 64, "shift": 1, "flip": True, "weight_decay": 2.5e-3}
    | ROWS
    | {"drop_rate": 0.4, "num_samples": 8, "views": 1, "feature_scores": False}
)


@dataclasses.dataclass(frozen=True)
class _MaskingNoise(BranchNoise):
    """Training skips branches only for `BranchNoise` itself."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskingMCSD(methods.MCSD):
    """MCSD that computes each dropped branch, and multiplies it by 0."""

    name = "masking_mcsd"

    def training_noise(self) -> Noise:
        return _MaskingNoise(**vars(super().training_noise()))


def main(argv: Sequence[str] | None = None) -> None:
    prog = "python -m evaluate.experiments.skipped_branches"
    parser = argparse.ArgumentParser(prog, description=__doc__)
    add = parser.add_argument
    text = "a ResNet, and images that keep their class in a mirror; may be repeated"
    add("--case", action="append", nargs=2, required=True, metavar=("MODEL", "DATA"), help=text)
    add("--seeds", type=count, default=8, help="by default 8")
    add("--epochs", type=count, default=40, help="by default 40")
    add("--workdir", type=Path, default=Path("runs/skipped_branches"))
    add("--output", type=Path, help="for the table and the JSON; by default the workdir")
    flags = parser.parse_args(argv)
    sides = ("mcsd", methods.register(MaskingMCSD).name)
    rows, results = [["Case", "Masking: raw NLL", "Skipping over it", "Calibrated", "Over it"]], {}
    with keeping_programs():
        for model, data in flags.case:
            # The axes are the kind of NLL, the side, the seed and the row.
            losses = np.array(
                [[_losses(x, model, data, n, flags) for n in range(flags.seeds)] for x in sides]
            ).transpose(2, 0, 1, 3)
            rows.append([name := f"{model} on {Path(data).stem}"])
            for kind, (ours, theirs) in zip(("raw", "calibrated"), losses, strict=True):
                rows[-1] += [f"{theirs.mean():.3f}", ratio_cell(ours, theirs)]
                means = {"skipping": ours.mean(1).tolist(), "masking": theirs.mean(1).tolist()}
                results[f"{name}, {kind}"] = means
    contents = {"hardware": hardware.describe(), "options": _OPTIONS | {"epochs": flags.epochs}}
    write_report(flags.output or flags.workdir, contents | {"validation_nll": results}, [rows], {})


def _losses(
    method: str, network: str, data: str, seed: int, flags: argparse.Namespace
) -> np.ndarray:
    """Trains or loads a model, and returns each validation row's raw and calibrated NLL."""
    workdir = flags.workdir / f"{network}-{Path(data).stem}-{method}-seed{seed}"
    options = _OPTIONS | {"epochs": flags.epochs, "workdir": workdir}
    model = uqjax.fit(method, network, data, key=jax.random.key(seed), **options)
    # Calibration may lower the sampling rate, which could hide a harm. The raw model cannot.
    both = model.uncalibrated(), model
    return np.array([validation_losses(each, _OPTIONS["num_samples"]) for each in both])


if __name__ == "__main__":
    main()
