"""What a method may know of a job before it runs."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jax import Array

from uqjax.errors import InputError
from uqjax.machine import devices
from uqjax.models.noise import Variables

# The data, the activations and a second copy of the weights need room too.
_MEMORY_SHARE = 1 / 3


@dataclasses.dataclass(frozen=True)
class Plan:
    """A job with all its settings decided, for `Method.check_plan`. Only uqjax makes one.

    Args:
        settings: Every setting under the name of its flag, such as `batch_size`.
        num_steps: The training steps of the member that has the fewest.
        init_method: The method of the run that the job starts from. Without a run, it is None.
        shapes: Those of the head's variables, with the method's own layers.
        num_outputs: The number of classes, or in regression twice the number of targets.
        try_network: Runs a newly initialised network on a few training examples. It returns the
            head's variables, what the output layer saw, and the outputs.
    """

    settings: Mapping[str, Any]
    num_steps: int
    init_method: Any
    shapes: Variables
    num_outputs: int
    try_network: Callable[[], tuple[Variables, Array, Array]]

    def is_same_as_init(self, *options: str) -> bool:
        """Whether the job starts from a run of its own method, with the same head and `options`."""
        if getattr(self.init_method, "name", None) != self.settings["method"]:
            return False
        names = (*options, "head_depth")
        return all(getattr(self.init_method, name) == self.settings[name] for name in names)

    def require_memory(self, numbers: int, remedy: str) -> None:
        """Refuses the job if a device cannot hold so many float32 numbers for each member."""
        needed = 4 * numbers * self.settings["num_members"]
        if needed > (limit := _MEMORY_SHARE * devices.memory_bytes()):
            raise InputError(
                f"{self.settings['method']} would need {needed / 2**30:,.1f} GiB for this model, "
                f"and a device here can spare {limit / 2**30:,.1f} GiB. {remedy}"
            )
