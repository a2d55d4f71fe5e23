"""Every method as its paper has it: quality against measured cost, before and after scaling."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import Any

from evaluate.experiments import all_methods_report
from evaluate.experiments.flags import Parser, count
from evaluate.experiments.study import Entry, Study

SIZES: dict[str, dict[str, Any]] = {
    "full": {"members": 5, "samples": 50, "drop_rates": [0.05, 0.1, 0.2, 0.3]},
    "reduced": {"members": 4, "samples": 20, "drop_rates": [0.1]},
}
_FACTORS = [0.5, 1.0, 1.5]


def main(argv: Sequence[str] | None = None) -> None:
    flags, study, names = plan(Parser("all_methods", __doc__, "digits"), argv)
    settings = {"size": flags.size} | study.settings()
    earlier = all_methods_report.earlier_rows(flags.output, settings) if flags.only else None
    outcomes = {name: [study.outcome(name, s) for s in range(flags.seeds)] for name in names}
    all_methods_report.write(flags.output, settings, outcomes, earlier)


def plan(parser: Parser, argv: Sequence[str] | None) -> tuple[argparse.Namespace, Study, list[str]]:
    """Parses the flags, and returns them with a study of every method and the rows to run."""
    add = parser.add_argument
    add("--init", help="a ResNet's weights to fine-tune; this leaves out the deep ensemble")
    add("--num_members", type=count, help="M; by default 4, or 5 at full size")
    add("--num_samples", type=count, help="T, a multiple of M; by default 20, or 50 at full size")
    text = "run only these rows and the deterministic one; all_methods keeps its other rows"
    add("--only", nargs="+", metavar="ROW", help=text)
    flags, training = parser.parse(argv)
    size = SIZES[flags.size]
    members, samples = flags.num_members or size["members"], flags.num_samples or size["samples"]
    if samples % members:
        parser.error(f"--num_samples must be a multiple of the {members} members, not {samples}.")

    entries = _entries(training, flags.init, members, samples, size["drop_rates"])
    parser.check_only(flags.only, entries)
    names = list(dict.fromkeys(["deterministic", *(flags.only or entries)]))
    return flags, Study(flags.workdir, entries, flags.dataset, flags.ood, flags.ood_split), names


def _entries(
    training: list[str], init: str | None, members: int, samples: int, rates: list[float]
) -> dict[str, Entry]:
    if init and not any(flag.startswith("--epochs") for flag in training):
        training = [*training, "--epochs=10"]  # New heads get the budget of the fine-tuning.
    first = [*training, f"--init={init}"] if init else training
    # The published figures were measured with these.
    factors = ["--factor_std=0.1"] * bool(init)
    process = ["--length_scale=1", "--linear_probe=false"] * bool(init)
    # New heads start from scratch, so they do not take the lower rate of fine-tuning.
    heads = [
        "--head_depth=1",
        "--warm_heads=false",
        *["--learning_rate=0.1"] * bool(init),
        *training,
    ]
    dropping = partial(
        Entry, flags=first, num_samples=samples, drop_rates=rates, sampling_factors=_FACTORS
    )
    entries = {
        "deterministic": Entry("deterministic", first),
        "MCSD": dropping("mcsd"),
        "MC dropout": dropping("mc_dropout"),
        "MC DropConnect": dropping("mc_dropconnect"),
        "SBN": Entry("sbn", num_samples=samples, base="deterministic"),
        "sub-ensemble": Entry("sub_ensemble", heads, members, base="deterministic"),
        "MCSD heads": Entry("mcsd", heads, members, samples, "MCSD", sampling_factors=_FACTORS),
        "BatchEnsemble": Entry(
            "batch_ensemble", [*factors, *first, f"--ensemble_size={max(members, 2)}"]
        ),
        "SWAG": Entry("swag", [*first, f"--num_draws={samples}"]),
        # Their samples cost almost nothing, so they take the default number.
        "Laplace": Entry("laplace", base="deterministic"),
        "SNGP": Entry("sngp", [*process, *first]),
    }
    if not init:  # Members that start from the same weights are no deep ensemble.
        entries["deep ensemble"] = Entry("deep_ensemble", training, members, base="deterministic")
    return entries


if __name__ == "__main__":
    main()
