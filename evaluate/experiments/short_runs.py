"""Which drop rate a short run of MCSD can afford, on validation data and over several seeds.

Every network trains from scratch with its default recipe. The same command again reuses the runs
that have finished.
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

RATES, _SAMPLES = (0.02, 0.05, 0.1), 16


def main(argv: Sequence[str] | None = None) -> None:
    flags = parser_of_cases("short_runs", __doc__).parse_args(argv)
    nlls = [["Case", "Plain NLL", *(f"MCSD at {rate:g}, over plain" for rate in RATES)]]
    aurocs = [["AUROC of `epistemic` for errors", *(f"MCSD at {rate:g}" for rate in RATES)]]
    results = {}
    with keeping_programs():
        for name, folder, options in cases(flags):
            losses = {}
            aurocs.append([name])
            for rate in (0, *RATES):
                models = [_trained(options, rate, seed, folder) for seed in range(flags.seeds)]
                losses[rate] = np.array([validation_losses(x, _SAMPLES) for x in models])
                if rate:
                    auroc = np.mean([auroc_for_errors(x, _SAMPLES) for x in models])
                    aurocs[-1].append(f"{auroc:.3f}")
            nlls.append([name, f"{losses[0].mean():.3f}"])
            nlls[-1] += [ratio_cell(losses[rate], losses[0]) for rate in RATES]
            results[name] = {f"{rate:g}": x.mean(1).tolist() for rate, x in losses.items()}
    contents = {"hardware": hardware.describe(), "calibrated_validation_nll": results}
    write_report(flags.output or flags.workdir, contents, [nlls, aurocs], {})


def _trained(options: dict[str, Any], rate: float, seed: int, folder: Path) -> uqjax.Ensemble:
    """Trains or loads a model. The rate 0 stands for the plain network."""
    options = options | {"workdir": folder / f"rate{rate:g}-seed{seed}"}
    options |= {"drop_rate": rate, "num_samples": _SAMPLES} if rate else {}
    return uqjax.fit("mcsd" if rate else "deterministic", key=jax.random.key(seed), **options)


if __name__ == "__main__":
    main()
