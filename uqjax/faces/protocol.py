"""The options of a verification."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from uqjax.errors import InputError
from uqjax.options import check_options, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol:
    """What to verify, and where the threshold comes from."""

    classes: str | None = option(None, "the people to use, as slices of their sorted names: :100")
    pairs: str | None = option(None, "a file like LFW's pairs.txt; by default all pairs")
    far: float = option(
        1e-3, "the false accept rate to set the threshold at; by default 0.001", low=1e-6, below=1
    )
    threshold_dataset: Any = option(
        None, "other people to set the threshold on; by default half of the unseen ones"
    )
    threshold_classes: str | None = option(None, "the people of threshold_dataset to use")
    threshold: float | None = option(None, "a cosine score to accept from", low=-1, below=1.001)
    attack: bool = option(False, "morph pairs of test people, at blending factors 0.1 to 0.9")
    num_morphs: int = option(100, "the most pairs of people to morph; by default 100", low=1)
    landmarks: str | None = option(None, "a CSV file of facial landmarks, for better morphs")
    morphs: str | None = option(None, "a folder of morphs made elsewhere, to attack with")
    encoding: str | None = option(
        None, "of pairs and landmarks; by default UTF-8, UTF-16 or cp1252"
    )

    def __post_init__(self) -> None:
        check_options(self)

    @classmethod
    def of(cls, given: Mapping[str, Any], *, two_images: bool) -> Self:
        """Builds the protocol from a user's options, and refuses any that would have no effect."""
        self = cls(**given)
        has_others = self.threshold_dataset is not None
        makes_morphs = self.attack and not self.morphs
        sets_no_threshold = not has_others and (two_images or self.threshold is not None)
        for name, is_idle, why in (
            ("threshold", has_others, "threshold_dataset sets one"),
            ("threshold_classes", not has_others, "there is no threshold_dataset"),
            ("far", sets_no_threshold, "no threshold is set here without a threshold_dataset"),
            ("landmarks", not makes_morphs, "morphs are made only by attack"),
            ("num_morphs", not makes_morphs, "morphs are made only by attack"),
            *(
                (n, two_images, "it is for a dataset")
                for n in ("attack", "morphs", "pairs", "classes")
            ),
        ):
            if is_idle and given.get(name) is not None and given[name] is not False:
                raise InputError(f"Leave out {name}, because {why}.")
        return self
