"""How long a sub-ensemble's further heads should train, on validation data and over several seeds.

Each seed's plain network gets heads of every length. The same command again reuses the runs that
have finished.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import uqjax
from evaluate import hardware
from evaluate.experiments.report import ratio_cell, write_report
from evaluate.experiments.small_runs import cases, parser_of_cases, validation_losses
from uqjax.cli.compilation_cache import keeping_programs

LENGTHS = (2, 5, 10)


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser_of_cases("head_lengths", __doc__).parse_args(argv)
    titles = [*(f"Heads of {epochs} epochs" for epochs in LENGTHS), "As long as the trunk"]
    table, results = [["Case", "Plain NLL", *titles]], {}
    with keeping_programs():
        for name, folder, options in cases(flags):
            lengths = (*LENGTHS, options["epochs"])
            losses = {
                epochs: np.array([_losses(options, epochs, s, folder) for s in range(flags.seeds)])
                for epochs in (0, *lengths)
            }
            table.append([name, f"{losses[0].mean():.3f}"])
            table[-1] += [ratio_cell(losses[epochs], losses[0]) for epochs in lengths]
            results[name] = {str(epochs): x.mean(1).tolist() for epochs, x in losses.items()}
    contents = {"hardware": hardware.describe(), "calibrated_validation_nll": results}
    write_report(flags.output or flags.workdir, contents, [table], {})


def _losses(options: dict[str, Any], head_epochs: int, seed: int, folder: Path) -> np.ndarray:
    """Trains or loads a model, and scores it. Heads of 0 epochs stand for the plain network."""
    options = options | {"key": jax.random.key(seed)}
    model = uqjax.fit("deterministic", workdir=folder / f"plain-seed{seed}", **options)
    if head_epochs:
        options |= {"init": model, "epochs": head_epochs}
        workdir = folder / f"heads{head_epochs}-seed{seed}"
        model = uqjax.fit("sub_ensemble", workdir=workdir, **options)
    return validation_losses(model, 1)


if __name__ == "__main__":
    main()
