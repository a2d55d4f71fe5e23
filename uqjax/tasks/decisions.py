"""Decisions: the rules that are fitted on validation rows, and what a user asks them to achieve."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np
from flax import struct
from jax.typing import ArrayLike

from uqjax.errors import InputError
from uqjax.options import check_options, option

# The entries of `fitted` that were asked for, as opposed to found.
_GOALS = ("coverage", "score", "per_class", "risk", "rate")
# The OOD score of a model that has no distances to its training data.
UNCERTAINTY = "uncertainty"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Goals:
    """Which decisions to fit. What is None stays as the model has it."""

    calibrate: bool | None = option(
        None,
        "fit the temperatures, or a variance scale, again; false uses no stored decision",
    )
    scale_samples: bool | None = option(
        None, "false fits no temperature for the samples before they are averaged"
    )
    coverage: float | None = option(
        None, "fit conformal sets or intervals that hold the truth this often", low=0.01, below=1
    )
    conformal_score: Literal["lac", "aps", "raps"] | None = option(
        None, "for conformal sets; by default lac"
    )
    per_class: bool | None = option(
        None, "false covers all classes together, and not each one; the sets are then smaller"
    )
    target_risk: float | None = option(
        None,
        "abstain so that the answers have at most this error rate, with 90% probability",
        low=0,
        below=1,
    )
    unfamiliar_rate: float | None = option(
        None, "flag this share of familiar inputs as unfamiliar; 0 flags nothing", low=0, below=1
    )

    def __post_init__(self) -> None:
        check_options(self)
        if self.scale_samples and self.calibrate is False:
            raise InputError("scale_samples needs calibrate.")
        if self.conformal_score not in (None, "lac") and self.coverage is None:
            raise InputError("conformal_score needs a coverage, such as 0.9.")
        if self.per_class is not None and self.coverage is None:
            raise InputError("per_class needs a coverage, such as 0.9.")

    @property
    def fits_scaling(self) -> bool:
        return bool(self.calibrate or self.scale_samples)

    @property
    def fits_thresholds(self) -> bool:
        return any(x is not None for x in (self.coverage, self.target_risk, self.unfamiliar_rate))

    def __bool__(self) -> bool:
        return self.fits_scaling or self.fits_thresholds

    def added_to(self, earlier: Self) -> Self:
        """Returns these goals, with the `earlier` ones wherever these say nothing."""
        given = {name: value for name, value in vars(self).items() if value is not None}
        if self.fits_scaling:
            given |= {"calibrate": True, "scale_samples": self.scale_samples}
        if self.coverage is not None:
            given |= {"conformal_score": self.conformal_score, "per_class": self.per_class}
        return dataclasses.replace(earlier, **given)


class Source(NamedTuple):
    """The rows that a decision was fitted on.

    Attributes:
        folds: With cross-validation, the number of folds. Otherwise it is 0.
        given: Whether the user gave the rows, so that the model's own data does not have them.
    """

    num_examples: int
    folds: int = 0
    given: bool = False


class Decision(struct.PyTreeNode):
    """One fitted rule. `decision[name]` is one of its `values`, or of its `goals`."""

    values: dict[str, ArrayLike]
    goals: tuple[tuple[str, Any], ...] = struct.field(pytree_node=False)
    source: Source = struct.field(pytree_node=False)

    @classmethod
    def of(cls, fitted: Mapping[str, Any], source: Source) -> Self:
        """Builds a decision from the form of `fitted`. None is infinity, which JSON lacks."""
        values = {name: np.array(x, np.float32) for name, x in fitted.items() if name not in _GOALS}
        return cls(
            {name: np.where(np.isnan(x), np.float32(np.inf), x) for name, x in values.items()},
            tuple((name, fitted[name]) for name in _GOALS if name in fitted),
            source,
        )

    @property
    def fitted(self) -> dict[str, Any]:
        """The goals and the values, as plain numbers."""
        values = sorted(jax.device_get(self.values).items())
        return dict(self.goals) | {name: np.asarray(x).tolist() for name, x in values}

    def __getitem__(self, name: str) -> Any:
        return (dict(self.goals) | self.values)[name]


class Decisions(NamedTuple):
    """A model's decisions. Scaling applies first. Any of them may be missing."""

    scaling: Decision | None = None
    conformal: Decision | None = None
    abstention: Decision | None = None
    unfamiliar: Decision | None = None

    @classmethod
    def of_entries(cls, entries: Mapping[str, Any]) -> Self:
        """Builds decisions from the form of `entries`."""

        def decision(entry: Mapping[str, Any]) -> Decision:
            source = {name: entry[name] for name in Source._fields if name in entry}
            return Decision.of(entry["fitted"], Source(0)._replace(**source))

        return cls(**{name: decision(entry) for name, entry in entries.items()})

    @property
    def named(self) -> dict[str, Decision]:
        return {name: each for name, each in self._asdict().items() if each is not None}

    @property
    def entries(self) -> dict[str, Any]:
        """The decisions in the form that results and `decisions.json` have."""
        return {
            name: {n: x for n, x in each.source._asdict().items() if x} | {"fitted": each.fitted}
            for name, each in self.named.items()
        }

    @property
    def goals(self) -> Goals:
        """What these decisions were fitted for."""
        found: dict[str, Any] = {}
        if self.scaling:
            found = {
                "calibrate": True,
                "scale_samples": "sample_temperature" in self.scaling.values,
            }
        if self.conformal:
            found["coverage"] = self.conformal["coverage"]
            found["conformal_score"] = dict(self.conformal.goals).get("score")
            if found["conformal_score"]:
                found["per_class"] = dict(self.conformal.goals).get("per_class", False)
        if self.unfamiliar:
            found["unfamiliar_rate"] = self.unfamiliar["rate"]
        if self.abstention:
            found["target_risk"] = self.abstention["risk"]
        return Goals(**found)

    @property
    def distance(self) -> str | None:
        """The name of the distance from the training data that these decisions need, if any."""
        name = self.unfamiliar["score"] if self.unfamiliar else None
        return None if name == UNCERTAINTY else name

    def flags(self, distance: Any, uncertainty: Any) -> Any:
        """Says which inputs are unfamiliar, by whichever of their two scores the decision uses."""
        if self.unfamiliar is None:
            return None
        return (distance if self.distance else uncertainty) > self.unfamiliar["threshold"]

    def __bool__(self) -> bool:
        return bool(self.named)
