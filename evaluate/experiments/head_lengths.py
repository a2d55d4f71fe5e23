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
from evaluate.experiments.small_runs import (
    auroc_for_errors,
    cases,
    parser_of_cases,
    validation_losses,
)
from uqjax.cli.compilation_cache import keeping_programs

LENGTHS = (2, 5, 10)


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser_of_cases("head_lengths", __doc__).parse_args(argv)
    titles = [*(f"Heads of {epochs} epochs" for epochs in LENGTHS), "As long as the trunk"]
    nlls, aurocs = [["Case", "Plain NLL", *titles]], [["AUROC of `epistemic` for errors", *titles]]
    results = {}
    with keeping_programs():
        for name, folder, options in cases(flags):
            lengths, losses = (*LENGTHS, options["epochs"]), {}
            aurocs.append([name])
            for epochs in (0, *lengths):
                models = [_trained(options, epochs, seed, folder) for seed in range(flags.seeds)]
                losses[epochs] = np.array([validation_losses(x, 1) for x in models])
                if epochs:
                    aurocs[-1].append(f"{np.mean([auroc_for_errors(x, 1) for x in models]):.3f}")
            # Heads share their seed's trunk, so only the spread of their gains counts.
            plain = losses[0].mean(0, keepdims=True)
            nlls.append([name, f"{plain.mean():.3f}"])
            nlls[-1] += [ratio_cell(plain + losses[n] - losses[0], plain) for n in lengths]
            results[name] = {str(epochs): x.mean(1).tolist() for epochs, x in losses.items()}
    contents = {"hardware": hardware.describe(), "calibrated_validation_nll": results}
    write_report(flags.output or flags.workdir, contents, [nlls, aurocs], {})


def _trained(options: dict[str, Any], head_epochs: int, seed: int, folder: Path) -> uqjax.Ensemble:
    """Trains or loads a model. Heads of 0 epochs stand for the plain network."""
    options = options | {"key": jax.random.key(seed)}
    plain = uqjax.fit("deterministic", workdir=folder / f"plain-seed{seed}", **options)
    if not head_epochs:
        return plain
    options |= {"init": plain, "epochs": head_epochs}
    return uqjax.fit("sub_ensemble", workdir=folder / f"heads{head_epochs}-seed{seed}", **options)


if __name__ == "__main__":
    main()
