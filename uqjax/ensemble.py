"""The one trained object, whatever the method."""

from typing import Self

from uqjax.core.members import Members


class Ensemble(Members):
    """A trained model of any method, which only `fit` and `load` make: a trunk and M heads."""

    calibration: None = None

    @classmethod
    def of(cls, members: Members) -> Self:
        return cls(members.trunk, members.heads, members.spec, members.noise)
