"""The tables and plots of the experiment `from_scratch`, from whatever has finished."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from evaluate.experiments import from_scratch_plan as plan
from evaluate.experiments.from_scratch_plan import MCSD, PLAIN, Job, Lengths, Records
from evaluate.experiments.report import Rows, ratio_cell, write_report
from uqjax.plots._axes import axes, legend
from uqjax.storage.formatting import figure

# For each row, the figures of each seed.
Seeds = dict[str, list[dict[str, Any]]]
_WAYS = {"default": "", "sampled": ", at its training rate", "noise_free": ", at full depth"}


def report(output: Path, lengths: Lengths, records: Records) -> None:
    searched = {
        n: x for n, x in lengths.items() if plan.winner(MCSD, n, lengths, records, so_far=True)
    }
    if not searched:
        return
    finalists = plan.finalists(searched, records, so_far=True)
    seeds = dict(_rows(finalists, records))
    tables = [_by_length(searched, records), _by_method(seeds), _under_shift(seeds)]
    tables += [x for x in [_of_variants(plan.variants(lengths, records), records)] if len(x) > 3]
    contents = {
        "core_hours": round(sum(record["cpu_seconds"] for record in records.values()) / 3600, 1),
        "searched_lengths": list(searched),
        "finalists": {
            k: [job.name for job in jobs if job in records] for k, jobs in finalists.items()
        },
    }
    write_report(output, contents, tables, {"cost": [[functools.partial(_against_cost, seeds)]]})


def _rows(finalists: dict[str, list[Job]], records: Records) -> Iterator[tuple[str, Any]]:
    for kind, jobs in finalists.items():
        finished = [records[job] for job in jobs if job in records]
        for way in (_WAYS if kind == MCSD else ["default"]) if finished else ():
            yield kind + _WAYS[way], [record[way] for record in finished]


def _ratio(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> str:
    return ratio_cell(*(np.array([x["nll_by_part"] for x in each]) for each in (ours, theirs)))


def _mean(name: str, values: list[float]) -> str:
    spread = [np.std(values, ddof=1)] if len(values) > 1 else []
    parts = map(float, [np.mean(values), *spread])
    return " ± ".join(figure(name, x) if name == "error" else f"{x:.3f}" for x in parts)


def _by_length(lengths: Lengths, records: Records) -> Rows:
    """Shows every rate, and makes bold the one that validation chose."""
    rows = [["Epochs", "Weight decay", "Plain NLL", "MCSD's rate", "Over plain"]]
    for epochs in lengths:
        plain, mcsd = (plan.winner(x, epochs, lengths, records, so_far=True) for x in (PLAIN, MCSD))
        assert plain is not None
        theirs = records[plain]["default"]
        shared = [str(epochs), f"{plain.weight_decay:g}", f"{theirs['nll']:.3f}"]
        jobs = plan.trials(MCSD, epochs, lengths, records)
        for job in sorted(jobs, key=lambda x: x.drop_rate or 0):
            text = _ratio([records[job]["default"]], [theirs]) if job in records else "not run"
            rows.append([*shared, f"{job.drop_rate:g}", f"**{text}**" if job == mcsd else text])
    return rows


def _by_method(seeds: Seeds) -> Rows:
    rows = [["Method", "Seeds", "Error", "NLL", "Over plain", "Raw NLL", "Raw ECE", "Plain passes"]]
    for name, each in seeds.items():
        rows.append([name, str(len(each))])
        rows[-1] += [_mean(score, [x[score] for x in each]) for score in ("error", "nll")]
        rows[-1].append("" if name == PLAIN else _ratio(each, seeds[PLAIN]))
        rows[-1] += [_mean(score, [x["raw"][score] for x in each]) for score in ("nll", "ece")]
        rows[-1].append(f"{np.mean([x['curve'][-1]['plain_passes'] for x in each]):.1f}")
    return rows


def _under_shift(seeds: Seeds) -> Rows:
    scores, oods = ("error", "nll", "ece"), list(seeds[PLAIN][0]["ood"])
    rows = [["Method", "Corrupted: error", "NLL", "ECE", *(f"AUROC, {name}" for name in oods)]]
    for name, each in seeds.items():
        steps = [x["by_severity"].values() for x in each]
        rows.append([name])
        rows[-1] += [_mean(s, [np.mean([x[s] for x in own]) for own in steps]) for s in scores]
        rows[-1] += [_mean("auroc", [x["ood"][ood]["auroc"] for x in each]) for ood in oods]
    return rows


def _of_variants(jobs: list[Job], records: Records) -> Rows:
    both = [[job.but(on_second_data=is_second) for job in jobs] for is_second in (False, True)]
    both = [each for each in both if each and each[0] in records]
    rows = [["Calibrated validation NLL", *(records[each[0]]["dataset"] for each in both)]]
    for same in zip(*both, strict=True):
        cells = [f"{plan.validation_nll(records[x]):.3f}" if x in records else "" for x in same]
        rows += [[same[0].kind, *cells]] if any(cells) else []
    return rows


def _against_cost(seeds: Seeds, ax: Any) -> None:
    ax, lines = axes(ax, "work of a prediction, in plain passes", "calibrated NLL"), {}
    for name, each in seeds.items():
        # The default rate may differ between seeds, and MCSD's other two rows show both ends.
        if name != MCSD:
            count = min(len(x["curve"]) for x in each)
            points = [[(p["plain_passes"], p["nll"]) for p in x["curve"][:count]] for x in each]
            (x, y), std = np.mean(points, axis=0).T, np.std(points, axis=0, ddof=len(each) > 1)
            lines[name] = ax.errorbar(x, y, std[:, 1], marker="o", markersize=4, capsize=2)
    # Other methods crowd round the baseline's own point.
    ax.axhline(np.mean([x["nll"] for x in seeds[PLAIN]]), color="C0", linestyle=":", linewidth=1)
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}")
    legend(ax, lines)
