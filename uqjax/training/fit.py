"""`uqjax.fit`."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from jax import Array

from uqjax.core.ensemble import Ensemble
from uqjax.data.arrays import TaskName
from uqjax.data.sources import DataLike
from uqjax.errors import InputError
from uqjax.methods.base import Method
from uqjax.methods.table import make_method, method_options
from uqjax.models.architecture import Architecture
from uqjax.models.own import OwnArchitecture
from uqjax.sampling.sample import as_key
from uqjax.training import loop
from uqjax.training.own_job import make_own_job
from uqjax.training.request import InitLike, make_job


def fit(
    method: Method | str,
    network: Architecture | str | Callable[..., Any] | None,
    data: DataLike,
    *,
    key: Array,
    task: TaskName | None = None,
    init: InitLike | None = None,
    trunk: Callable[[Array], Array] | None = None,
    input_mean: Sequence[float] | None = None,
    input_std: Sequence[float] | None = None,
    progress: bool = True,
    **options: Any,
) -> Ensemble:
    """Trains in memory, and returns an `Ensemble`. For a run directory, use `uqjax train`.

    With `key=jax.random.key(seed)` it trains as `uqjax train --seed=seed` does.

    Args:
        method: One of `uqjax.methods`, or its name as for `--method`, such as `"sub_ensemble"`.
        network: An `Architecture`, a model's name, or None for that of `init` or one that
            suits the data. Or your own, ending in the outputs: a Linen module, or an NNX class or
            function that is called with `rngs=`.
        data: A pair `(inputs, targets)`, a dict like an .npz file, or anything `--dataset` takes.
        key: The PRNG key of initialisation, data order, augmentation and noise.
        task: `"classification"` or `"regression"`. Needed only where the targets do not tell:
            integers are labels, and fractions are values.
        init: A trained ensemble, a safetensors path or a Hugging Face name. Its members are
            fine-tuned, unless `method` has more: then they stay as they are, and only the new
            ones train.
        trunk: For a sub-ensemble of your own `network`, a trained function from raw inputs, as
            float32, to features. It stays frozen. An NNX module or a `jax.tree_util.Partial`
            keeps its weights out of the compiled programs.
        input_mean: Per channel, of pixels / 255. By default the training data's, or `init`'s.
        input_std: Likewise.
        progress: Whether to show progress on stderr.
        **options: The options of `method`, and the data and training flags of `uqjax train`, such
            as `epochs`. Their defaults suit the data. The model's flags go in an `Architecture`.
    """
    key = as_key(key)
    method = make_method(method, options)
    options = {name: value for name, value in options.items() if name not in method_options()}
    if isinstance(init, Ensemble) and isinstance(init.architecture, OwnArchitecture):
        raise InputError("An ensemble of your own modules cannot be an init. Fit it anew.")
    if isinstance(network, Architecture | str | None):
        if trunk is not None:
            raise InputError("trunk goes with a head of your own as the network.")
        model = {"model": network} if isinstance(network, str) else network or {}
        moments = {"input_mean": input_mean, "input_std": input_std}
        job = make_job(method, model, data, options, task=task, init=init, **moments)
    elif any(argument is not None for argument in (init, input_mean, input_std)):
        raise InputError("init, input_mean and input_std are for the built-in networks.")
    else:
        job = make_own_job(method, OwnArchitecture(network, trunk), data, options, task)
    first = loop.initial_state(job, key)
    last = deque(loop.train(job, key, first, progress=progress), maxlen=1)
    return loop.finish(job, key, last[0] if last else first)
