"""Which networks the experiment `from_scratch` trains. Later ones depend on earlier results."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

PLAIN, MCSD, DROPOUT = "plain", "MCSD", "MC dropout"
SBN, HEADS, ENSEMBLE = "SBN", "sub-ensemble", "deep ensemble"
RISING, DAMAGE, MCSD_HEADS = "MCSD, rising rate", "MCSD, rates by damage", "MCSD with heads"
AVERAGED = {PLAIN: "plain, averaged weights", MCSD: "MCSD, averaged weights"}
SEEDS = (0, 1, 2)
# Every method gets three trials at a length. The plain network searches its weight decay, and the
# others search their rate at that decay.
_DECAY_FACTORS = (1, 3, 1 / 3)
_RATES = {MCSD: (0.25, 0.1, 0.5), DROPOUT: (0.05, 0.02, 0.15)}
# The shortest training underfits, and higher rates only do harm.
_SHORTEST_MCSD_RATES = (0.05, 0.02, 0.1)
# For each number of epochs, the weight decay in the middle of the search.
Lengths = Mapping[int, float]
Record = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Job:
    """One model. SBN, the ensembles and some variants start from the network of the same fields."""

    kind: str
    epochs: int
    weight_decay: float
    drop_rate: float | None = None
    seed: int = 0
    on_second_data: bool = False

    @property
    def name(self) -> str:
        kind = self.kind.lower().replace(",", "").replace(" ", "_")
        parts = [kind, f"epochs{self.epochs}", f"decay{self.weight_decay:g}"]
        parts += [f"rate{self.drop_rate:g}"] if self.drop_rate else []
        return "-".join([*["second"] * self.on_second_data, *parts, f"seed{self.seed}"])

    @property
    def base(self) -> Self:
        """The plain or MCSD network of the same fields."""
        return self.but(kind=MCSD if self.drop_rate else PLAIN)

    def but(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)


Records = Mapping[Job, Record]


def trials(kind: str, epochs: int, lengths: Lengths, records: Records) -> list[Job]:
    """Returns a method's search at one length, or nothing while it waits for the plain one."""
    if kind == PLAIN:
        decays = (float(f"{factor * lengths[epochs]:.2g}") for factor in _DECAY_FACTORS)
        return [Job(kind, epochs, decay) for decay in decays]
    plain = winner(PLAIN, epochs, lengths, records)
    rates = _SHORTEST_MCSD_RATES if (kind, epochs) == (MCSD, min(lengths)) else _RATES[kind]
    return [plain.but(kind=kind, drop_rate=rate) for rate in rates] if plain else []


def winner(
    kind: str, epochs: int, lengths: Lengths, records: Records, *, so_far: bool = False
) -> Job | None:
    """With `so_far`, waits for no further rate. The baseline always gets its whole search."""
    jobs = trials(kind, epochs, lengths, records)
    return _best([j for j in jobs if j in records] if so_far and kind != PLAIN else jobs, records)


def validation_nll(record: Record) -> float:
    return float(record["default"]["validation_nll"])


def _best(jobs: Sequence[Job | None], records: Records) -> Job | None:
    """Returns the job with the lowest calibrated validation NLL, once all have their records."""
    finished = [job for job in jobs if job and job in records]
    if not finished or len(finished) < len(jobs):
        return None
    return min(finished, key=lambda job: validation_nll(records[job]))


def finalists(lengths: Lengths, records: Records, *, so_far: bool = False) -> dict[str, list[Job]]:
    """Returns the seeds of each method at its best length, once it has a winner at each."""
    best_of = functools.partial(winner, lengths=lengths, records=records, so_far=so_far)
    found = {
        kind: _best([best_of(kind, epochs) for epochs in lengths], records)
        for kind in (PLAIN, MCSD)
    }
    if mcsd := found[MCSD]:
        found[DROPOUT] = best_of(DROPOUT, mcsd.epochs)
    if plain := found[PLAIN]:
        found |= {kind: plain.but(kind=kind) for kind in (SBN, ENSEMBLE, HEADS)}
    return {
        kind: [job] if kind == ENSEMBLE else [job.but(seed=seed) for seed in SEEDS]
        for kind, job in found.items()
        if job
    }


def variants(lengths: Lengths, records: Records) -> list[Job]:
    """Returns the best plain and MCSD networks of the middle length, and changes to them."""
    plain, mcsd = (winner(kind, [*lengths][1], lengths, records) for kind in (PLAIN, MCSD))
    if not (plain and mcsd):
        return []
    changed = [mcsd.but(kind=kind) for kind in (RISING, DAMAGE, AVERAGED[MCSD], MCSD_HEADS)]
    return [plain, plain.but(kind=AVERAGED[PLAIN]), plain.but(kind=HEADS), mcsd, *changed]


def _promising(jobs: Sequence[Job], records: Records) -> list[Job]:
    """Returns the variants that beat their unchanged network, and the unchanged networks."""
    if any(job not in records for job in jobs):
        return []
    nll = {job: validation_nll(records[job]) for job in jobs}
    return [job for job in jobs if nll[job] <= nll[job.base]]


def plan(lengths: Lengths, records: Records, *, has_second_data: bool) -> Iterator[Job]:
    """Yields every job that is known so far, in the order of training. Some come twice."""
    for epochs in lengths:
        for kind in (PLAIN, MCSD):
            yield from trials(kind, epochs, lengths, records)
    chosen = finalists(lengths, records)
    yield from (job for jobs in chosen.values() for job in jobs)
    if MCSD in chosen:
        yield from trials(DROPOUT, chosen[MCSD][0].epochs, lengths, records)
    yield from (changed := variants(lengths, records))
    # A variant must win on both data sets, so one that lost on the first needs no second try.
    if has_second_data:
        yield from (job.but(on_second_data=True) for job in _promising(changed, records))
