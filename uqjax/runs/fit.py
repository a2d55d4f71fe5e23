"""`uqjax.fit`, and its two halves, which the commands use too: `prepare` and `train`."""

import contextlib
import dataclasses
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jax import Array

from uqjax.core.provenance import IN_MEMORY, OWN_TRUNK
from uqjax.core.sampling import as_key
from uqjax.core.spec import Spec
from uqjax.data.arrays import TaskName
from uqjax.data.sources import GIVEN, DataLike
from uqjax.ensemble import Ensemble
from uqjax.errors import InputError
from uqjax.machine import hosts
from uqjax.machine.console import tell
from uqjax.machine.program_room import make_room
from uqjax.machine.progress import is_shown, showing_progress
from uqjax.machine.signals import Stopped, deferred_signals
from uqjax.methods.base import Method
from uqjax.methods.registry import method_named
from uqjax.models.architecture import Architecture
from uqjax.models.own import OwnArchitecture
from uqjax.models.weights import is_model_folder, open_weights
from uqjax.options import check_range, from_settings, names_of, values_of
from uqjax.runs import checkpoints, unseen_rows
from uqjax.runs.config import is_run, read_config
from uqjax.runs.directory import (
    claimed,
    load_finished,
    load_with,
    runs_in,
    store_finished,
    with_modules,
)
from uqjax.runs.finishing import asked_sampling, calibrate_trained
from uqjax.runs.journal import Journal, Saving
from uqjax.runs.own_weights import from_own_weights
from uqjax.runs.rows import with_recovered_rows, with_stored_rows
from uqjax.storage import buckets
from uqjax.training import loop
from uqjax.training.checks import NoFoldsError, check_folds, check_same_job
from uqjax.training.job import Job
from uqjax.training.resolve import resolve
from uqjax.training.summary import describe_job

log = logging.getLogger(__name__)


def fit(
    method: Method | type[Method] | str | None,
    network: Any,
    data: DataLike | None,
    *,
    key: Array,
    workdir: str | os.PathLike[str] | None = None,
    task: TaskName | None = None,
    init: Any = None,
    trunk: Callable[[Array], Array] | None = None,
    input_mean: Sequence[float] | None = None,
    input_std: Sequence[float] | None = None,
    seeds: int | None = None,
    num_samples: int | None = None,
    mirror: bool | None = None,
    views: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Any:
    """Trains a model, calibrates it on its validation rows, and returns it as an `Ensemble`.

    With `key=jax.random.key(seed)` it gives the weights that `uqjax train --seed=seed` gives.

    Args:
        method: One of `uqjax.methods` or your own, or its name, such as `"sub_ensemble"`. None
            gives the method that suits the data and `init`.
        network: An `Architecture`, a model's name, or None for that of `init` or one that suits
            the data. Or your own, ending in the outputs: a Linen module, an NNX class or function
            that is called with `rngs=`, or a list of such modules as stages.
        data: A pair `(inputs, targets)`, a dict like an .npz file, a DataFrame, anything that
            `--dataset` takes, or None for the data of the run in `workdir` or of `init`.
        key: The PRNG key of initialisation, data order, augmentation and noise.
        workdir: A run directory to train in. The same call again resumes there, or loads the
            finished model. Without it, nothing is stored.
        task: `"classification"`, `"regression"`, `"multilabel"` or `"segmentation"`. Needed only
            where the targets do not tell: integers are labels, and fractions are values.
        init: A trained ensemble, a run directory, a safetensors path or a Hugging Face name. Its
            members are fine-tuned, unless `method` has more: then only the new ones train.
            With your own `network`, also its Linen variables or NNX module, or a list of those.
        trunk: A trained function from raw inputs, as float32, to the features that your own
            `network` takes. It stays frozen. An NNX module or a `jax.tree_util.Partial` keeps
            its weights out of the compiled programs.
        input_mean: Per channel, of pixels / 255. By default the training data's, or `init`'s.
        input_std: Likewise.
        seeds: Train so many models, with consecutive seeds from that of `key`, and return them as
            a list. Their runs are `seed-0` and so on in `workdir`.
        num_samples: As in `sample`. The model is calibrated for it, and it becomes its default.
        mirror: Likewise.
        views: Likewise. By default there are two if that clearly helps on the validation rows.
        progress: Whether to show a summary of the job, and then progress, on stderr.
        **options: The options of `method`, and the other flags of `uqjax train` for the data, the
            model, training and saving, such as `epochs`. Their defaults suit the data. With
            `calibrate=False`, the model is not calibrated.
    """
    saving = {name: x for name in names_of(Saving) if (x := options.pop(name, None)) is not None}
    if saving and workdir is None:
        raise InputError(f"{min(saving)} needs a workdir.")
    options |= {"task": task, "init": init, "trunk": trunk}
    options |= {"input_mean": input_mean, "input_std": input_std}
    given = request(method, network, data, as_key(key), options)
    path = None if workdir is None else buckets.as_path(workdir)
    with showing_progress(progress):
        first = prepare(given, run_to_resume(path, seeds))
        asked = {"num_samples": num_samples, "mirror": mirror, "views": views}
        asked_sampling(first, asked)
        if is_shown():
            tell(describe_job(first))
        models = [
            train(job, run, from_settings(Saving, saving), asked)
            for job, run in jobs_by_seed(first, path, seeds)
        ]
    if first.spec.training.calibrate:
        for model in models:
            _check_sampling(model, asked)
    return models[0] if seeds is None else models


def _check_sampling(model: Ensemble, asked: Mapping[str, Any]) -> None:
    """Refuses to return a finished run that is calibrated for another sampling."""
    sampling = model.calibration.sampling
    if sampling.changed(model.spec, **asked).scheme != sampling.scheme:
        raise InputError(
            f"{model.spec.provenance.workdir} has finished, with other num_samples or views. "
            "Load it, and give them to uqjax.calibrate."
        )


def request(
    method: Any, network: Any, data: Any, key: Array | None, options: dict[str, Any]
) -> dict[str, Any]:
    """Turns the arguments of `fit` into settings under the names of the flags."""
    options = dict(options)
    trunk = options.pop("trunk", None)
    if taken := options.keys() & {"seed", "dataset", "model"}:
        raise InputError(f"fit takes key, data and network, and so no {min(taken)}.")
    if callable(options.get("learning_rate")) and "schedule" not in options:  # As optax has it.
        options["schedule"] = options.pop("learning_rate")
    if not (
        isinstance(method, str | Method | None)
        or (isinstance(method, type) and issubclass(method, Method))
    ):
        raise InputError(f"method must be a name such as 'mcsd', or a Method, not {method!r}.")
    given: dict[str, Any] = {"method": method}
    if isinstance(method, Method):
        given = {"method": type(method)} | values_of(method)
    # None asks for the default, but for an option of a method it can be a value.
    kind = method_named(method) if isinstance(method, str) else method
    method_fields = names_of(kind) if kind else []
    if isinstance(network, Architecture | str | None):
        if trunk is not None:
            raise InputError("trunk goes with a head of your own as the network.")
        given |= values_of(network) if isinstance(network, Architecture) else {"model": network}
    else:
        given["model"] = OwnArchitecture.of(network, trunk)
    given |= {"dataset": data, "key": key if key is None else as_key(key)} | options
    return {name: x for name, x in given.items() if x is not None or name in method_fields}


def run_to_resume(workdir: Path | None, seeds: int | None) -> Path | None:
    """Returns the run to read stored settings from. With `seeds`, it is the lowest seed's."""
    if seeds is None:
        return workdir
    check_range("seeds", seeds, 1, 1001, whole=True)
    return next(iter(runs_in(workdir, "seed").values()), None)


def jobs_by_seed(
    job: Job, workdir: Path | None, seeds: int | None
) -> Iterator[tuple[Job, Path | None]]:
    """Yields the job and the run of each seed. Without `seeds`, they are the given ones."""
    if seeds is None:
        yield job, workdir
        return
    first = job.spec.provenance.seed
    for seed in range(first, first + seeds):
        yield job.with_seed(seed), workdir and workdir / f"seed-{seed}"


def prepare(given: dict[str, Any], workdir: Path | None = None) -> Job:
    """Opens any run in `workdir` and any `init`, and resolves the job."""
    resumed, init = None, given.get("init")
    model = given.get("model", init.spec.architecture if isinstance(init, Ensemble) else None)
    own = model if isinstance(model, OwnArchitecture) else None
    # The leader answers for all, because it may be about to write the config.
    if workdir and hosts.from_leader(lambda: is_run(workdir)):
        resumed = with_stored_rows(with_modules(read_config(workdir), own), workdir)
        given = given | {"model": own} if own else given
    return _resolve_with_init(given, resumed, own)


def prepare_again(
    spec: Spec, moved_to: Any = None, data_dir: str | None = None, stream: bool | None = None
) -> Job:
    """Resolves the job that trained a model, whose data may have moved."""
    check_folds(spec, has_trained_members=False)
    if spec.provenance.init and spec.provenance.init.source == IN_MEMORY:
        raise NoFoldsError("needs the run's init, which was an ensemble that no run stores")
    places = {"dataset": moved_to, "data_dir": data_dir, "stream": stream}
    return _resolve_with_init({name: x for name, x in places.items() if x is not None}, spec, None)


def _resolve_with_init(
    given: dict[str, Any], resumed: Spec | None, own: OwnArchitecture | None
) -> Job:
    """Opens the starting weights, resolves the job, and records the rows that they have learned."""
    init = given.get("init")
    if init is None and resumed and (origin := resumed.provenance.init):
        init = None if origin.source == OWN_TRUNK else origin.source
    if init == IN_MEMORY:
        run = resumed and resumed.provenance.workdir
        raise InputError(f"The run in {run} began from an ensemble. Give that again as init.")
    if isinstance(init, str | os.PathLike) or buckets.is_remote(init):
        path = buckets.as_path(init)
        is_stored_run = path.is_dir() and not is_model_folder(path)
        began = resumed.provenance.init.source if resumed and resumed.provenance.init else ""
        init = load_with(path, own) if is_stored_run else open_weights(path, began)
    elif own and not isinstance(init, Ensemble | None):
        init = from_own_weights(given, own, init)
    elif not isinstance(init, Ensemble | None):
        raise InputError(f"init must be an ensemble, a path or a name, not {type(init).__name__}.")
    earlier = None
    if isinstance(init, Ensemble):
        earlier = with_recovered_rows(init.spec)
        init = init.replace(spec=earlier).weights
    job = resolve(given, resumed, init)
    sources = (each.provenance.in_memory.data for each in (resumed, earlier) if each)
    data = given.get("dataset", next(sources, None)) if job.data.name == GIVEN else None
    spec = job.spec.remembering(data=data, init=earlier)
    if earlier:
        rows = spec.provenance.rows | {"before": unseen_rows.learned_before(spec)}
        spec = spec.with_provenance(rows=rows)
    spec = spec.with_provenance(from_outside=unseen_rows.is_from_outside(spec))
    if resumed:
        spec = spec.with_provenance(sampling=resumed.provenance.sampling)
    return unseen_rows.with_unseen_rows(dataclasses.replace(job, spec=spec))


def train(
    job: Job, workdir: Path | None, saving: Saving, asked: Mapping[str, Any] = {}
) -> Ensemble:
    """Trains a job, and calibrates it for the sampling options in `asked`.

    In a `workdir` it resumes the same job, or loads it if it has finished. Every process reads
    the directory, and the leader alone writes to it.
    """
    make_room()
    asked = {n: x for n, x in asked.items() if x is not None} or job.spec.provenance.sampling
    job = dataclasses.replace(job, spec=job.spec.with_provenance(sampling=asked))
    if workdir is None:
        return calibrate_trained(loop.train_to_end(job), job, asked)
    job = dataclasses.replace(job, spec=job.spec.with_provenance(workdir=buckets.absolute(workdir)))
    with contextlib.ExitStack() as held:
        lock_checks = []  # The leader gets one, and the other processes none.

        def claim() -> list[int] | None:
            """Locks the run, and returns its saved steps, or None if it has finished."""
            lock_checks.append(held.enter_context(claimed(workdir, job.spec)))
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
        journal = Journal(workdir, state, saving, lock_checks[0]) if lock_checks else None
        state = _train_until_stopped(job, state, journal)
        ensemble = calibrate_trained(loop.finish(job, state), job, asked)

        def save() -> None:
            lock_checks[0]()
            store_finished(workdir, ensemble)

        hosts.from_leader(save)
        return ensemble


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
