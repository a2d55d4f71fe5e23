"""What the rest of uqjax may ask about a kind of input."""

import abc
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from jax import Array

from uqjax.errors import InputError
from uqjax.inputs.augmentation import Augmentation
from uqjax.inputs.layout import Layout, wrong_shape
from uqjax.inputs.lazy import EncodedImages, Inputs
from uqjax.inputs.scaling import Scaling


class Kind(abc.ABC):
    """A kind of input, such as images or the rows of a table.

    The methods follow the order of use: reading, training, then prediction and export.
    """

    name: ClassVar[str]
    """What a `Layout`, and so a run, calls this kind."""
    noun: ClassVar[str]
    """What messages call such data."""
    form: ClassVar[str]
    """The axes of a batch, for messages."""
    scaling: ClassVar[type[Scaling]]
    """The class that checks raw batches, and turns them into what a network sees."""
    default_method: ClassVar[str] = "mcsd"
    """The name of the method that trains from scratch on such inputs, unless another is given."""
    max_views: ClassVar[int] = 1
    """How many views of one input, for test-time augmentation, a prediction can average over."""
    least_steps: ClassVar[int] = 0
    """By default, a small data set trains for at least so many steps."""
    suits_warm_heads: ClassVar[bool] = False
    """Whether further heads of a classifier start from the first one by default."""
    has_prototypes: ClassVar[bool] = False
    """Whether the inputs themselves, and not a network's features, show what is unfamiliar."""
    caches_features: ClassVar[bool] = False
    """Whether a costly frozen trunk's features go to the cache on disk."""

    @abc.abstractmethod
    def recognises(self, inputs: np.ndarray | EncodedImages) -> bool:
        """Whether stored inputs are of this kind, both before and after `read`."""

    @abc.abstractmethod
    def read(self, inputs: np.ndarray, name: str) -> np.ndarray:
        """Checks a stored array, and gives it this kind's axes and dtype."""

    def layout(self, inputs: np.ndarray | EncodedImages, like: Layout | None = None) -> Layout:
        """Returns the layout for the inputs: that of the model `like`, or else their own."""
        if like is not None:
            return Layout(**like.layout_fields())
        return Layout(np.asarray(inputs).shape[1:], kind=self.name)

    def resized(self, layout: Layout, image_size: tuple[int, ...], name: str) -> Layout:
        """Applies the option `image_size`."""
        raise InputError(f"image_size is for images, but {name} is {self.noun}.")

    def conform(self, inputs: np.ndarray | EncodedImages, layout: Layout, name: str) -> Inputs:
        """Brings inputs that have been read into a layout of this kind, or refuses them."""
        if not isinstance(inputs, np.ndarray):
            raise InputError(f"{name} holds images, but the model takes rows of {layout.shape}.")
        if not np.can_cast(inputs.dtype, np.float64, "same_kind"):
            what = "a dict of arrays" if inputs.dtype.names else "strings"
            raise InputError(
                f"{name} holds {what}, but must hold numbers. Paths of images go in a list."
            )
        if inputs.shape[1:] != layout.shape:
            raise wrong_shape(inputs.shape, layout, name)
        return inputs

    def as_batch(self, data: Any, layout: Layout) -> Any:
        """Makes a batch of one out of a single example, and leaves a batch as it is."""
        return [data] if getattr(data, "shape", ()) == layout.shape != (1,) else data

    def summary(
        self, layout: Layout, target: str | None, splits: Sequence[Inputs]
    ) -> dict[str, Sequence[str]]:
        """Returns what was guessed about the data, as lists by title, to show before training."""
        return {}

    @abc.abstractmethod
    def default_model(self, layout: Layout) -> str:
        """Names the built-in model that suits such inputs."""

    def training_defaults(self, inputs: Inputs) -> dict[str, Any]:
        """Returns the training settings that suit these training inputs."""
        return {}

    def suits_flips(self, inputs: Inputs, labels: np.ndarray) -> bool:
        """Whether these training inputs keep their labels when they are flipped."""
        return False

    def usual_cutout(self, layout: Layout) -> int:
        """Returns the value of `cutout` when it is only switched on."""
        return 1

    def check_augmentation(self, augmentation: Augmentation, layout: Layout) -> None:
        """Refuses an augmentation that such inputs cannot have."""
        if augmentation.shift or augmentation.flip or augmentation.cutout:
            raise InputError(
                f"shift, flip and cutout are for images, so leave them out for {self.noun}."
            )
        if augmentation.mixup and not np.issubdtype(self.scaling.dtype, np.floating):
            raise InputError(f"mixup cannot blend {self.noun}, so leave it out.")

    def augment(
        self, key: Array, x: Array, augmentation: Augmentation, scaling: Scaling
    ) -> tuple[Array, Array | None]:
        """Augments a raw batch. Returns the batch, and the mixup weights if there are any."""
        return augmentation.apply_mixup(key, augmentation.apply_own(key, x, scaling.dtype))

    def view(self, x: Array, number: int) -> Array:
        """Returns view `number`, below `max_views`, of a raw batch. View 0 is the batch itself."""
        return x

    def moved_masks(self, key: Array, masks: Array, augmentation: Augmentation) -> Array:
        """Moves masks as `augment` moves their inputs under the same key."""
        return masks

    def view_back(self, maps: Array, number: int) -> Array:
        """Moves the maps `[..., height, width, C]` of a view back onto the input itself."""
        return maps

    def corrupted_sets(self, inputs: Inputs) -> Iterator[tuple[str, int, Any]]:
        """Returns the name, the severity and the inputs of each corruption of some test inputs."""
        raise InputError(f"corruptions is for images, so leave it out for {self.noun}.")

    def metadata(self, scaling: Scaling) -> dict[str, Any]:
        """Tells the caller of an exported model how to make its inputs."""
        return {"shape": [None, *scaling.shape], "dtype": np.dtype(scaling.dtype).name}
