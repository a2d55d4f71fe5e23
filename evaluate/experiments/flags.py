"""The flags that the experiments share."""

import argparse
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from uqjax import InputError
from uqjax.cli import flags as flag_tools
from uqjax.cli.job_flags import add_job_flags

_EPILOG = """The same command again resumes, and reuses what has finished. Further flags of
`uqjax train` for the data, model or training go to every run, such as --epochs=50."""
_OF_METHODS = ("method", "num_members", "head_depth", "drop_rate", "sampling_rate", "stratified")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"use a whole number of at least 1, not {text!r}")
    return int(text)


class Parser(argparse.ArgumentParser):
    """Parses an experiment's own flags, and checks those that it passes on to `uqjax train`.

    Args:
        dataset: The default of `--dataset`. An experiment that has one takes any data set and
            OOD inputs, tunes on that data, and numbers its seeds itself.
        fixed: The flags of `uqjax train` that the experiment sets, and so refuses.
        seeds: Whether to offer `--seeds`, which takes the place of `--seed`.
    """

    def __init__(
        self,
        name: str,
        description: str | None,
        dataset: str | None = None,
        fixed: Sequence[str] = _OF_METHODS,
        seeds: bool = True,
    ) -> None:
        prog = f"python -m evaluate.experiments.{name}"
        super().__init__(prog, description=description, epilog=_EPILOG, allow_abbrev=False)
        self._name, self._tunes = name, bool(dataset)
        self._fixed = ("seed", *fixed) if seeds or dataset else fixed
        add = self.add_argument
        if dataset:
            add("--dataset", default=dataset, help=f"as for `uqjax train`; by default {dataset}")
            add("--ood", help="unfamiliar inputs to detect")
            add("--ood_split", help="such as test[:2000]")
        add("--size", choices=("reduced", "full"), default="reduced", help="by default reduced")
        if seeds:
            add("--seeds", type=count, default=1, help="how many; by default 1")
        add("--workdir", type=Path, help=f"for the runs; by default under runs/{name}")
        add("--output", type=Path, help="for the tables, plots and JSON; by default the workdir")

    def parse(self, argv: Sequence[str] | None) -> tuple[argparse.Namespace, list[str]]:
        """The experiment's flags, and those for `uqjax train`."""
        words = sys.argv[1:] if argv is None else argv
        flags, training = self.parse_known_args(flag_tools.with_underscores(words))
        flags.data_dir = self._checked(training, getattr(flags, "init", None)).get("data_dir")
        data = [Path(flags.dataset).stem] if "dataset" in flags else []
        default = Path("runs", self._name, "-".join([*data, flags.size]))
        flags.workdir = (flags.workdir or default).expanduser()
        flags.output = (flags.output or flags.workdir).expanduser()
        return flags, training

    def check_only(self, only: Sequence[str] | None, rows: Collection[str]) -> None:
        """Refuses a value of `--only` that names none of the `rows`."""
        if unknown := set(only or ()) - set(rows):
            self.error(f"There is no row {min(unknown)!r}. Use some of {list(rows)}.")

    def _checked(self, training: list[str], init: str | None) -> dict[str, Any]:
        """Parses the flags, and refuses at once what would fail hours later or be overridden."""
        job_parser = flag_tools.Parser("train", "")
        try:
            add_job_flags(job_parser, training)
            given = job_parser.parse(training)
        except InputError as error:
            self.error(str(error))
        if taken := sorted(set(given) & set(self._fixed)):
            self.error(f"The experiment sets --{taken[0]} itself.")
        has_own_splits = {"validation_split", "test_split"} <= set(given)
        if self._tunes and (init or "init" in given) and not has_own_splits:
            self.error(
                "Public weights have seen the training split, so rates and temperatures need other "
                "data, apart from the test rows: --validation_split='test[5000:]' "
                "--test_split='[:5000]', for example."
            )
        return given
