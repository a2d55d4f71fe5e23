"""`uqjax.fit`, and its two halves, which the commands use too: `prepare` and `train`."""

import contextlib
import dataclasses
import logging
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jax import Array

from uqjax.core.provenance import IN_MEMORY, OWN_TRUNK
from uqjax.data.arrays import TaskName
from uqjax.data.sources import DataLike
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.evaluation.feature_scores import known_features
from uqjax.machine import hosts
from uqjax.machine.console import tell
from uqjax.machine.progress import is_shown, showing_progress
from uqjax.machine.signals import Stopped, deferred_signals
from uqjax.methods.base import Method
from uqjax.methods.registry import method_named
from uqjax.models.architecture import Architecture
from uqjax.models.own import OwnArchitecture
from uqjax.models.weights import is_model_folder, open_weights
from uqjax.options import from_settings, names_of, values_of
from uqjax.runs import checkpoints
from uqjax.runs.config import is_run, read_config
from uqjax.runs.directory import claimed, load_finished, load_with, with_modules
from uqjax.runs.journal import Journal, Saving
from uqjax.runs.known_features import write_features
from uqjax.runs.rows import with_recovered_rows, with_stored_rows
from uqjax.sampling.sample import as_key
from uqjax.storage import buckets
from uqjax.training import loop
from uqjax.training.checks import check_same_job
from uqjax.training.job import Job
from uqjax.training.resolve import resolve
from uqjax.training.summary import describe_job

log = logging.getLogger(__name__)


def fit(
    method: Method | type[Method] | str,
    network: Any,
    data: DataLike | None,
    *,
    key: Array,
    workdir: str | os.PathLike[str] | None = None,
    task: TaskName | None = None,
    init: Ensemble | str | os.PathLike[str] | None = None,
    trunk: Callable[[Array], Array] | None = None,
    input_mean: Sequence[float] | None = None,
    input_std: Sequence[float] | None = None,
    progress: bool = True,
    **options: Any,
) -> Ensemble:
    """Trains a model, and returns it as an `Ensemble`.

    With `key=jax.random.key(seed)` it gives the weights that `uqjax train --seed=seed` gives.

    Args:
        method: One of `uqjax.methods` or your own, or its name, such as `"sub_ensemble"`.
        network: An `Architecture`, a model's name, or None for that of `init` or one that suits
            the data. Or your own, ending in the outputs: a Linen module, an NNX class or function
            that is called with `rngs=`, or a list of such modules as stages.
        data: A pair `(inputs, targets)`, a dict like an .npz file, a DataFrame, anything that
            `--dataset` takes, or None for the data of the run in `workdir` or of `init`.
        key: The PRNG key of initialisation, data order, augmentation and noise.
        workdir: A run directory to train in. The same call again resumes there, or loads the
            finished model. Without it, nothing is stored.
        task: `"classification"` or `"regression"`. Needed only where the targets do not tell:
            integers are labels, and fractions are values.
        init: A trained ensemble, a run directory, a safetensors path or a Hugging Face name. Its
            members are fine-tuned, unless `method` has more: then only the new ones train.
        trunk: A trained function from raw inputs, as float32, to the features that your own
            `network` takes. It stays frozen. An NNX module or a `jax.tree_util.Partial` keeps
            its weights out of the compiled programs.
        input_mean: Per channel, of pixels / 255. By default the training data's, or `init`'s.
        input_std: Likewise.
        progress: Whether to show a summary of the job, and then progress, on stderr.
        **options: The options of `method`, and the other flags of `uqjax train` for the data, the
            model, training and saving, such as `epochs`. Their defaults suit the data.
    """
    if taken := options.keys() & {"seed", "dataset", "model"}:
        raise InputError(f"fit takes key, data and network, and so no {min(taken)}.")
    if callable(options.get("learning_rate")) and "schedule" not in options:  # As optax has it.
        options["schedule"] = options.pop("learning_rate")
    if not (
        isinstance(method, str | Method)
        or (isinstance(method, type) and issubclass(method, Method))
    ):
        raise InputError(f"method must be a name such as 'mcsd', or a Method, not {method!r}.")
    given: dict[str, Any] = {"method": method}
    if isinstance(method, Method):
        given = {"method": type(method)} | values_of(method)
    # None asks for the default, but for an option of a method it can be a value.
    method_fields = names_of(method_named(method) if isinstance(method, str) else method)
    if isinstance(network, Architecture | str | None):
        if trunk is not None:
            raise InputError("trunk goes with a head of your own as the network.")
        given |= values_of(network) if isinstance(network, Architecture) else {"model": network}
    else:
        given["model"] = OwnArchitecture.of(network, trunk)
    given |= {"dataset": data, "key": as_key(key), "task": task, "init": init}
    given |= {"input_mean": input_mean, "input_std": input_std} | options
    given = {
        name: value for name, value in given.items() if value is not None or name in method_fields
    }
    saving = {name: given.pop(name) for name in names_of(Saving) if name in given}
    if saving and workdir is None:
        raise InputError(f"{min(saving)} needs a workdir.")
    path = None if workdir is None else buckets.as_path(workdir)
    with showing_progress(progress):
        job = prepare(given, path)
        if is_shown():
            tell(describe_job(job))
        return train(job, path, from_settings(Saving, saving))


def prepare(given: dict[str, Any], workdir: Path | None = None) -> Job:
    """Opens any run in `workdir` and any `init`, and resolves the job."""
    resumed, init = None, given.get("init")
    model = given.get("model", init.spec.architecture if isinstance(init, Ensemble) else None)
    own = model if isinstance(model, OwnArchitecture) else None
    # The leader answers for all, because it may be about to write the config.
    if workdir and hosts.from_leader(lambda: is_run(workdir)):
        resumed = with_stored_rows(with_modules(read_config(workdir), own), workdir)
        given = given | {"model": own} if own else given
        if init is None and (origin := resumed.provenance.init) and origin.source != OWN_TRUNK:
            init = origin.source
    if init == IN_MEMORY:
        raise InputError(f"The run in {workdir} began from an ensemble. Give that again as init.")
    if isinstance(init, str | os.PathLike) or buckets.is_remote(init):
        path = buckets.as_path(init)
        is_stored_run = path.is_dir() and not is_model_folder(path)
        init = load_with(path, own) if is_stored_run else open_weights(path)
    elif not isinstance(init, Ensemble | None):
        raise InputError(f"init must be an ensemble, a path or a name, not {type(init).__name__}.")
    if isinstance(init, Ensemble):
        init = init.replace(spec=with_recovered_rows(init.spec))
    return resolve(given, resumed, init)


def train(job: Job, workdir: Path | None, saving: Saving) -> Ensemble:
    """Trains a job. In a `workdir` it goes on from where the same job stopped, or finished.

    Every process reads the directory, and the leader alone writes to it.
    """
    if workdir is None:
        state = loop.initial_state(job)
        for state in loop.train(job, state):  # noqa: B007, B020
            pass
        return _finish(job, state)
    job = dataclasses.replace(job, spec=job.spec.with_provenance(workdir=buckets.absolute(workdir)))
    with contextlib.ExitStack() as held:
        locks = []

        def claim() -> list[int] | None:
            locks.append(held.enter_context(claimed(workdir, job.spec)))
            if not checkpoints.is_finished(workdir):
                return checkpoints.saved_steps(workdir)
            buckets.remove_tree(workdir / checkpoints.CHECKPOINTS)
            return None

        steps = hosts.from_leader(claim)
        if not hosts.is_leader():  # Its flags, or its copy of the data, may differ.
            check_same_job(read_config(workdir), job.spec)
        if steps is None:
            log.info("The run in %s has finished already.", workdir)
            if any(code.value for code in job.spec.training.custom.values()):
                warnings.warn(
                    f"{workdir} has finished, so your code does not run again.", stacklevel=2
                )
            return load_finished(workdir, job.spec)
        if missing := [
            name for name, code in job.spec.training.custom.items() if code.value is None
        ]:
            raise InputError(
                f"The run in {workdir} trains with your own {' and '.join(missing)}, and a run "
                f"stores no code. To resume, give uqjax.fit {'=, '.join(missing)}= again."
            )
        state = _first_state(job, workdir, steps)
        journal = Journal(workdir, state, saving, *locks) if locks else None
        ensemble = _finish(job, _train_until_stopped(job, state, journal))

        def save() -> None:
            locks[0]()
            write_features(workdir, ensemble.spec)
            checkpoints.save_model(workdir, ensemble)

        hosts.from_leader(save)
        return ensemble


def _finish(job: Job, state: loop.State) -> Ensemble:
    ensemble = loop.finish(job, state)
    if not job.spec.training.feature_scores:
        return ensemble
    known = known_features(ensemble, job.data.train)
    return ensemble.replace(spec=ensemble.spec.with_provenance(known_features=known))


def _first_state(job: Job, workdir: Path, steps: list[int]) -> loop.State:
    if (state := checkpoints.load_state(workdir, job.spec, steps)) is None:
        return loop.initial_state(job)
    if hosts.largest(state.step) != -hosts.largest(-state.step):
        raise InputError(
            f"The hosts could not all read the same checkpoint of {workdir}. Try again."
        )
    log.info("Resuming at step %d of %d.", state.step, job.num_steps)
    return state


def _train_until_stopped(job: Job, state: loop.State, journal: Journal | None) -> loop.State:
    stop = 0
    with deferred_signals() as received, journal or contextlib.nullcontext():
        for state in loop.train(job, state):  # noqa: B020
            # A signal to any process stops all, at the same step.
            stop = hosts.largest(received[0] if received else 0)
            if journal:
                journal.record(state, must_save=bool(stop) or state.step == job.num_steps)
            if stop:
                break
    # The others wait here until the leader's last checkpoint is written.
    if stop := hosts.largest(received[0] if received else stop):
        raise Stopped(stop)
    return state
