"""Trains, tunes and scores the models of an experiment, each once."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import log_softmax

import uqjax
from evaluate import hardware
from evaluate.experiments.commands import run
from uqjax import metrics
from uqjax.runs.config import read_config
from uqjax.storage.files import write_json

_SCORES = ("error", "brier_top_label", "ece", "nll", "brier", "disagreement", "correlation")
_KEPT = ("num_examples", "num_members", "num_samples", "stratified", *_SCORES, "cost")


@dataclasses.dataclass(frozen=True)
class Entry:
    """One row of a table.

    Attributes:
        flags: Of `uqjax train`.
        num_samples: For tuning and scoring; by default the method's own number.
        base: The entry whose run this one starts from.
        drop_rates: Those to train with. The first seed chooses for all.
        sampling_factors: The sampling rates to try, as multiples of the drop rate.
    """

    method: str
    flags: Sequence[str] = ()
    num_members: int = 1
    num_samples: int | None = None
    base: str | None = None
    drop_rates: Sequence[float] = ()
    sampling_factors: Sequence[float] = ()


class Outcome(NamedTuple):
    """Row i of `logits` and `ood_logits` is the average of the first `counts[i]` samples."""

    figures: dict[str, Any]
    run: Path
    counts: np.ndarray
    labels: np.ndarray
    logits: np.ndarray
    ood_logits: np.ndarray | None = None

    @property
    def sampling(self) -> dict[str, Any]:
        """The options of `uqjax.sample` with which the run was scored."""
        return {name: self.figures.get(name) for name in ("num_samples", "sampling_rate")}


@dataclasses.dataclass(frozen=True)
class Study:
    """Rates are chosen on validation data by `criterion`.

    Samples are large, so only their average is kept, or with `curves` that of every prefix.
    """

    workdir: Path
    entries: Mapping[str, Entry]
    dataset: str
    ood: str | None = None
    ood_split: str | None = None
    criterion: str = "nll"
    curves: bool = False

    def settings(self) -> dict[str, Any]:
        return {name: v for name, v in dataclasses.asdict(self).items() if name != "workdir"}

    def outcome(self, name: str, seed: int) -> Outcome:
        """Does whatever is still missing in `workdir`."""
        folder = self._folder(name, seed)
        record, arrays = folder / "outcome.json", folder / "predictions.npz"
        settings = json.loads(json.dumps(self.settings() | {"entries": self._lineage(name)}))
        settings["files"] = self._file_stamps()
        if not record.exists() or json.loads(record.read_bytes())["settings"] != settings:
            trained, choices = self._train(name, seed)
            figures = self._score(self.entries[name], trained, choices.get("sampling_rate"), arrays)
            figures = {"seed": seed} | figures | choices | {"hardware": hardware.describe()}
            place = str(trained.relative_to(folder))
            write_json(record, {"settings": settings, "run": place, "figures": figures})
        stored = json.loads(record.read_bytes())
        with np.load(arrays) as predictions:
            return Outcome(stored["figures"], folder / stored["run"], **predictions)

    def _folder(self, name: str, seed: int) -> Path:
        return self.workdir / f"{name.lower().replace(' ', '_')}-seed{seed}"

    def _file_stamps(self) -> list[list[float]]:
        """So that a replaced file reaches the commands again, which check its content."""
        flags = [flag for entry in self.entries.values() for flag in entry.flags]
        inits = {flag.removeprefix("--init=") for flag in flags if flag.startswith("--init=")}
        paths = (Path(name).expanduser() for name in (self.dataset, self.ood, *inits) if name)
        return [[path.stat().st_size, path.stat().st_mtime] for path in paths if path.is_file()]

    def _lineage(self, name: str | None) -> list[dict[str, Any]]:
        """All that an entry's outcome depends on, so that a change to another one leaves it be."""
        if name is None:
            return []
        return [dataclasses.asdict(self.entries[name]), *self._lineage(self.entries[name].base)]

    def _train(self, name: str, seed: int) -> tuple[Path, dict[str, Any]]:
        """The finished run, and the rates that were chosen for it."""
        entry, trained, trials = self.entries[name], self._folder(name, seed) / "run", []
        flags = {"method": entry.method, "dataset": self.dataset, "seed": seed, "workdir": trained}
        init = entry.base and self.outcome(entry.base, seed).run
        flags |= {"init": init, "num_members": entry.num_members, "calibrate": False}
        search = {"criterion": self.criterion, "num_samples": entry.num_samples}
        search["scale_samples"] = False

        rates = entry.drop_rates
        if rates and seed:
            rates = [self.outcome(name, 0).figures["drop_rate"]]
        if len(rates) > 1:
            found = run("tune", *entry.flags, "--rates", *rates, **flags, **search)
            trained, trials = Path(found["workdir"]), found["trials"]
        else:
            # The run's own scoring is not used, so it takes the fewest samples.
            flags |= {"drop_rate": min(rates, default=None), "num_samples": entry.num_members}
            run("train", *entry.flags, **flags)

        drop_rate = sampling_rate = _drop_rate(trained)
        if drop_rate is None:
            return trained, {}
        if entry.sampling_factors:
            rates = [round(factor * drop_rate, 6) for factor in entry.sampling_factors]
            found = run("tune", "--rates", *rates, workdir=trained, **search)
            sampling_rate, trials = found["sampling_rate"], trials + found["trials"]
        trials = [
            {key: value for key, value in trial.items() if key.endswith(("rate", "error", "nll"))}
            for trial in trials
        ]
        return trained, {
            "drop_rate": drop_rate,
            "sampling_rate": sampling_rate,
            "validation": trials,
        }

    def _score(
        self, entry: Entry, trained: Path, sampling_rate: float | None, arrays: Path
    ) -> dict[str, Any]:
        if read_config(trained).task.classes is None:
            raise SystemExit(f"This experiment is for classification, and {self.dataset} is not.")
        samples = arrays.with_name("samples.npz")
        flags = {"ood": self.ood, "ood_split": self.ood_split, "sampling_rate": sampling_rate}
        results = run(
            "evaluate",
            calibrate=False,
            workdir=trained,
            num_samples=entry.num_samples,
            save_samples=samples,
            **flags,
        )
        # The papers scale by one temperature. Fitted here, it leaves the run as it is.
        results["scaled"] = uqjax.score(samples, calibrate=True, scale_samples=False)["decisions"]
        kept = slice(None if self.curves else -1, None)
        counts = np.arange(1, results["num_samples"] + 1)
        with np.load(samples) as saved:
            labels = saved["labels"]
            means: dict[str, Any] = {
                name: _running_means(saved[name])[kept]
                for name in ("logits", "ood_logits")
                if name in saved
            }
        np.savez(arrays, counts=counts[kept], labels=labels, **means)
        samples.unlink()
        return _figures(results, means["logits"][-1], labels)


def _drop_rate(trained: Path) -> float | None:
    return getattr(read_config(trained).method, "drop_rate", None)


def _running_means(logits: np.ndarray) -> np.ndarray:
    """The log of the mean probabilities of the first 1, 2, ... samples."""
    sums = np.logaddexp.accumulate(log_softmax(logits, axis=-1))
    return sums - np.log(np.arange(1, len(sums) + 1, dtype=sums.dtype))[:, None, None]


def _figures(results: dict[str, Any], logits: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    def interval(metric: Any, **options: Any) -> list[float]:
        options |= {"key": jax.random.key(0), "from_logits": True}
        return list(map(float, metrics.bootstrap(metric, logits, labels, **options)[1:]))

    figures = {name: results[name] for name in _KEPT if name in results}
    figures["intervals"] = results["intervals"] | {
        "brier_top_label": interval(metrics.brier_score, top_label=True),
        "ece": interval(metrics.expected_calibration_error),
    }
    scaling = results["scaled"]["scaling"]
    figures |= scaling["fitted"] | {f"scaled_{name}": v for name, v in scaling["test"].items()}
    if "ood" in results:
        figures |= {"ood_auroc": results["ood"]["auroc"], "ood_entropy": results["ood"]["entropy"]}
    if "noise_free" in results:
        figures["noise_free"] = {n: results["noise_free"][n] for n in ("error", "ece", "nll")}
    return figures
