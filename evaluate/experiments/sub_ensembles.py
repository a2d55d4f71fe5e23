"""Table 1 and Figures 1 and 4 to 8 of the sub-ensembles paper, one dataset at a time."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evaluate.experiments import sub_ensembles_report
from evaluate.experiments.flags import Parser, count
from evaluate.experiments.study import Entry, Study

_PLAIN = "--optimizer=adam --batch_size=32 --weight_decay=0 --shift=0 --flip=false"
# The flags of `uqjax train`, the epochs at full size, and the deepest SE-k.
SETUPS = {
    "mnist": (f"--model=cnn {_PLAIN}", 30, 2),
    "svhn": (f"--model=vgg {_PLAIN}", 30, 4),
    "cifar10": ("--model=resnet20 --shortcut=projection --optimizer=adam --batch_size=128", 100, 2),
}
SIZES: dict[str, dict[str, Any]] = {
    "full": {"num_members": 15, "trunks": 10, "epochs": None, "rates": [0.05, 0.1, 0.2, 0.3, 0.5]},
    # One training for each Monte Carlo method, so only the sampling rate is searched.
    "reduced": {"num_members": 5, "trunks": 1, "epochs": 2, "rates": [0.1]},
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("sub_ensembles", __doc__, "mnist")
    add = parser.add_argument
    add("--setup", choices=SETUPS, help="whose network and recipe; by default the dataset's")
    add("--num_members", type=count, help="the largest M; by default 5, or 15 at full size")
    add("--trunks", type=count, help="seeds of SE-1, for Figure 7; by default 1, or 10")
    add("--only", nargs="+", metavar="ROW", help="run only these rows and SE-1, such as SE-2")
    flags, training = parser.parse(argv)
    setup, size = flags.setup or Path(flags.dataset).stem, SIZES[flags.size]
    if setup not in SETUPS:
        parser.error(f"The paper has no {setup}. Choose a network with --setup.")

    recipe, epochs, deepest = SETUPS[setup]
    training = [*recipe.split(), f"--epochs={size['epochs'] or epochs}", *training]
    entries = _entries(training, flags.num_members or size["num_members"], deepest, size["rates"])
    rows = [name for name in entries if name != "single"]
    parser.check_only(flags.only, rows)
    data = flags.dataset, flags.ood, flags.ood_split
    study = Study(flags.workdir, entries, *data, criterion="error", curves=True)
    outcomes = {
        name: [study.outcome(name, seed) for seed in range(flags.seeds)]
        for name in rows
        if name in ("SE-1", *(flags.only or rows))
    }
    seeds = max(flags.trunks or size["trunks"], flags.seeds)
    trunks = [study.outcome("SE-1", seed) for seed in range(seeds)]
    settings = {"size": flags.size} | study.settings()
    sub_ensembles_report.write(flags.output, settings, outcomes, trunks)


def _entries(
    training: list[str], members: int, deepest: int, rates: list[float]
) -> dict[str, Entry]:
    """All ensembles share their first member, so they differ only in how they add to it."""
    ensemble = partial(Entry, num_members=members, base="single")
    factors = [0.5, 1.0, 2.0] if len(rates) == 1 else []
    dropping = partial(Entry, num_samples=members, drop_rates=rates, sampling_factors=factors)
    return {
        "single": Entry("deterministic", training),
        **{
            f"SE-{k}": ensemble(
                "sub_ensemble", [*training, f"--head_depth={k}", "--warm_heads=false"]
            )
            for k in range(1, deepest + 1)
        },
        "deep ensemble": ensemble("deep_ensemble", training),
        "dropout": dropping(
            "mc_dropout", [*training, "--dropout=ordinary", "--drop_schedule=constant"]
        ),
        "DropConnect": dropping("mc_dropconnect", training),
    }


if __name__ == "__main__":
    main()
