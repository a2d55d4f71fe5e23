"""Tables 1 to 3 and Figures 3 to 6 of the MCSD paper, one dataset at a time.

The same command again resumes, and reuses what has finished. Any further flags go to
`uqjax train` for every method, such as `--epochs=50`.
"""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluate.experiments.mcsd_report import LABELS, write_report
from evaluate.experiments.mcsd_runs import Protocol, outcome

SIZES: dict[str, dict[str, Any]] = {
    # The paper gives the network, the batch size and T. The rest is Huang et al.'s recipe.
    "full": {
        "training": "--model=resnet110 --epochs=500 --batch_size=32 --schedule=step",
        "drop_rates": {"mc_dropout": [0.05, 0.1, 0.2, 0.3], "mcsd": [0.1, 0.2, 0.3, 0.4, 0.5]},
        "sampling_factors": [1.0],
    },
    # One training for each method, so only the sampling rate is searched.
    "reduced": {
        "training": "--model=resnet110 --dtype=bfloat16 --epochs=55 --batch_size=256 "
        "--learning_rate=0.2 --weight_decay=5e-4",
        "drop_rates": {"mc_dropout": [0.1], "mcsd": [0.3]},
        "sampling_factors": [0.5, 1.0, 1.5],
    },
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--dataset", default="cifar10", help="as for `uqjax train`; by default cifar10")
    add("--ood", help="unfamiliar inputs, for the entropy CDF and AUROC")
    add("--size", choices=SIZES, default="reduced", help="by default reduced")
    add("--seeds", type=int, default=1, help="how many; by default 1")
    add("--methods", nargs="+", choices=LABELS, default=list(LABELS), help="by default all")
    add("--num_samples", type=int, default=50, help="T; by default 50")
    add("--workdir", type=Path, help="for the runs; by default runs/mcsd_tables/DATASET-SIZE")
    add("--output", type=Path, help="for the table, plots and JSON; by default the workdir")
    flags, training = parser.parse_known_args(argv)
    if flags.seeds < 1:
        parser.error("--seeds must be at least 1.")

    size = SIZES[flags.size] | {"training": SIZES[flags.size]["training"].split() + training}
    protocol = Protocol(flags.dataset, flags.ood, num_samples=flags.num_samples, **size)
    workdir = flags.workdir or Path("runs/mcsd_tables", f"{Path(flags.dataset).stem}-{flags.size}")
    outcomes = {
        LABELS[method]: [outcome(protocol, workdir, method, seed) for seed in range(flags.seeds)]
        for method in flags.methods
    }
    settings = {"size": flags.size} | dataclasses.asdict(protocol)
    print(write_report(flags.output or workdir, settings, outcomes))


if __name__ == "__main__":
    main()
