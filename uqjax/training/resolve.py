"""From what a user asks for to a checked job. This is the one place where defaults are decided."""

import dataclasses
import itertools
from collections import ChainMap
from typing import Any

import jax

from uqjax.core.members import Members
from uqjax.core.provenance import Origin, Provenance, key_of, seed_of
from uqjax.core.rows import count_overlap
from uqjax.core.spec import Spec
from uqjax.data.dataset import Dataset, load_dataset
from uqjax.data.options import DataOptions
from uqjax.errors import InputError
from uqjax.inputs.arrays import ArraysScaling
from uqjax.methods.base import Method
from uqjax.methods.registry import method_named
from uqjax.models.architecture import Architecture
from uqjax.models.model import Model
from uqjax.models.own import OwnArchitecture
from uqjax.models.weights import Weights
from uqjax.options import check_range, from_settings, names_of, values_of
from uqjax.settings import Training
from uqjax.tasks import task_of
from uqjax.tasks.class_weights import class_weights
from uqjax.training import checks, defaults, inheritance
from uqjax.training.default_method import choose_method
from uqjax.training.defaults import Settings
from uqjax.training.inheritance import Init
from uqjax.training.job import Job
from uqjax.training.measuring import with_measured_options
from uqjax.training.output_layer import Match, OutputLayer
from uqjax.training.run_data import data_source


def resolve(given: Settings, resumed: Spec | None = None, init: Init | None = None) -> Job:
    """Decides every setting, loads the data, and refuses what cannot work.

    Each setting comes from the first of these that has it: `given`, the run that is `resumed`,
    a preset, `init`, the method, the data, the model. `given` has the names of the flags.
    """
    preset = defaults.PRESETS.get(given.get("recipe", ""), {})
    kind = given.get("method", type(resumed.method) if resumed else preset.get("method"))
    kind = method_named(kind) if isinstance(kind, str) else kind
    checks.check_request(given, kind, resumed)
    if resumed:  # An option that the method fills in by itself keeps the value that it got then.
        filled_in = {name for name in names_of(kind) if getattr(kind, name) is None} - {
            "head_depth"
        }
        given = {n: v for n, v in given.items() if v is not None or n not in filled_in}
    stored = _stored_settings(resumed, given) if resumed else {}
    settings: Any = ChainMap(dict(given), stored, preset)
    if init and "epochs" in given:  # The first member is trained, so they are meant for the heads.
        settings.maps.append({"head_epochs": None})
    if isinstance(init, Members):
        settings.maps.append(inheritance.data_settings_from(init.spec, settings))
    data = _load_data(settings, resumed, init)
    settings.maps.append(defaults.model_for(data, init, settings))

    layer = OutputLayer(init, data, settings) if init else None
    match = _match(layer, init, settings, given, resumed)
    settings.maps.append({"new_output": bool(match.obstacle)})
    reasons = {"new_output": f"init {match.obstacle}"} if match.obstacle else {}
    if kind is None:
        name, reasons["method"] = choose_method(data, init, layer, settings)
        checks.check_method(given, kind := method_named(name))
    if isinstance(init, Members):
        settings.maps.append(inheritance.method_settings_from(init.spec, kind, settings))
    if isinstance(init, Weights) and match.order:
        init = init.with_outputs(match.order)

    method = from_settings(kind, settings)
    if settings["new_output"]:  # This comes before the hidden layer of init.
        settings.maps.insert(2, defaults.before_new_output(method))
    settings.maps.append(own := defaults.of_method(method, init, settings))
    unset = {name for name, value in values_of(method).items() if value is None}
    method = dataclasses.replace(method, **{name: own[name] for name in unset & own.keys()})
    spec = _spec_for_prediction(settings, method, data, resumed, init)
    if spec.architecture.traits.standardises_inputs:
        data = data.map_inputs(spec.scaling.accept)
    inherited, body = inheritance.starting_weights(init, spec, data, settings["new_output"])
    num_distinct = len(inherited)
    if inheritance.fine_tunes_copies(init, spec) and not (resumed and resumed.kept_members):
        inherited = list(itertools.islice(itertools.cycle(inherited), method.num_members))

    # Members that are there are fine-tuned, unless the point is to add more.
    all_trained = len(inherited) == method.num_members
    changes_output = inheritance.changes_output_layer(init, spec)
    earlier_epochs = inheritance.earlier_epochs(init, new_output=settings["new_output"])
    usual = defaults.training_for(
        data,
        spec,
        settings,
        num_trained=len(inherited),
        changes_output=changes_output,
        is_pretrained=isinstance(init, Weights),
        earlier_epochs=earlier_epochs,
    )
    settings.maps.append(usual)
    settings.maps.insert(-1, inheritance.augmentation_from(init, spec, settings))
    settings.update(defaults.usual_strengths(data, settings))
    settings["class_weight"] = class_weights(settings.get("class_weight"), data)
    key = settings["key"] if "key" in settings else key_of(settings.get("seed", 0))
    provenance = Provenance(
        seed=seed_of(key),
        dataset=Origin(data.name, data.sha256),
        init=inheritance.origin_of(init, (inherited, body)),
        init_outputs=match.order,
        reading=data.reading,
        earlier_classes=inheritance.earlier_classes(init, data),
        earlier_epochs=earlier_epochs,
        preset=settings.get("recipe", "none"),
    )
    training, kept = from_settings(Training, settings), 0 if all_trained else len(inherited)
    if kept and spec.trunk.stages and training.head_epochs:  # Only heads train.
        training = dataclasses.replace(training, epochs=training.head_epochs, head_epochs=None)
    spec = dataclasses.replace(spec, training=training, kept_members=kept, provenance=provenance)
    can_probe = usual.get("linear_probe", False)
    checks.check_training(spec, data, all_trained=all_trained, can_probe=can_probe)
    if training.epochs == 0 and num_distinct < method.num_members:
        raise InputError(
            "With 0 epochs some members would stay untrained. "
            "Use at least 1, or give an init that has them all."
        )
    job = Job(spec, data, key, inherited, body, finished=[], reasons=reasons)
    spec = with_measured_options(job, settings, resumed)
    checks.check_plan(spec, data, init.spec.method if isinstance(init, Members) else None)
    rows = (resumed and resumed.provenance.rows) or inheritance.known_rows(data, spec, init)
    count_overlap(rows)
    return dataclasses.replace(
        job,
        spec=spec.with_provenance(rows=rows),
        data=data.decoded_for_training(),
        finished=inheritance.finished_members(init, spec),
    )


def _match(
    layer: OutputLayer | None,
    init: Init | None,
    chosen: Settings,
    given: Settings,
    run: Spec | None,
) -> Match:
    """Decides what becomes of the output layer of `init`, as far as that is still open."""
    if run:
        return Match(order=run.provenance.init_outputs)
    if layer is None or chosen.get("new_output"):
        return Match()
    if "new_output" in chosen:  # The user keeps the layer, whatever it predicts.
        return Match(order=layer.match.order if isinstance(init, Weights) else None)
    if isinstance(init, Weights) and given.get("hidden"):
        return Match("has no hidden layer")
    if (obstacle := layer.match.obstacle) and chosen.get("epochs") == 0:
        raise InputError(
            f"init {obstacle}, so it needs a new output layer, which 0 epochs would leave "
            "untrained. Leave out epochs. To keep a layer of the right size anyway, set "
            "new_output to false."
        )
    return Match(obstacle) if obstacle else layer.match


def _stored_settings(run: Spec, given: Settings) -> dict[str, Any]:
    settings = run.settings
    rate = settings.get("drop_rate")
    if given.get("drop_rate", rate) != rate and settings.get("sampling_rate") == rate:
        settings.pop("sampling_rate", None)  # It followed the drop rate, and so it does again.
    return settings if "dataset" in given else settings | {"dataset": data_source(run)}


def _load_data(settings: Settings, resumed: Spec | None, init: Init | None) -> Dataset:
    source, reading = (
        settings.get("dataset", defaults.DATASET),
        from_settings(DataOptions, settings),
    )
    fraction = settings.get("validation_fraction", Training.validation_fraction)
    check_range("validation_fraction", fraction, 0, 1)
    model = resumed or init
    try:
        like = model.scaling if model else None
        data = load_dataset(source, settings.get("task"), reading, like, is_new_job=not resumed)
        if not like and _needs_integers(settings.get("model"), data):
            like = ArraysScaling.of_entries([(None, data.layout.shape, "int32")])
            data = load_dataset(source, settings.get("task"), reading, like, is_new_job=True)
    except InputError as error:
        if resumed and isinstance(source, str) and source != resumed.provenance.dataset.source:
            there = resumed.provenance.dataset.source
            raise InputError(
                f"The run's dataset is {there} there and {source} here. {error}"
            ) from error
        raise
    if resumed:
        checks.check_same_data(resumed, data)
    else:
        checks.check_no_new_columns(data)
    return data.hold_out(fraction)


def _needs_integers(model: Any, data: Dataset) -> bool:
    """Whether the inputs are whole numbers, for modules such as `nn.Embed` that take no floats."""
    is_array = data.layout.kind == "table" and not data.layout.features
    if not (isinstance(model, OwnArchitecture) and is_array and model.stages):
        return False
    return not (data.train.inputs % 1).any() and model.refuses_floats(data.layout.shape)


def _spec_for_prediction(
    settings: Settings, method: Method, data: Dataset, resumed: Spec | None, init: Init | None
) -> Spec:
    """Puts together the method, the architecture, the task and the scaling."""
    architecture = settings["model"]
    scaling = resumed.scaling if resumed else inheritance.scaling_from(init, data, settings)
    if not isinstance(architecture, Model):
        architecture = from_settings(Architecture, settings)
    architecture.check_inputs(data.layout)
    depth = architecture.head_depth(method.head_depth, default=type(method).head_depth)
    method = dataclasses.replace(method, head_depth=depth)
    if not (architecture.traits.standardises_inputs or resumed or init):
        scaling = scaling.unscaled()
    if architecture.traits.embeds_cells and not (resumed or init):
        scaling = scaling.for_embeddings(data.train.inputs)  # type: ignore[attr-defined]
    scaling = scaling.with_moments(settings.get("input_mean"), settings.get("input_std"))
    task = init.task if isinstance(init, Members) and not settings["new_output"] else task_of(data)
    if task.map_size and isinstance(init, Weights) and not resumed:
        scaling = dataclasses.replace(scaling, enlarged=architecture.enlarged_size(task.map_size))  # type: ignore[call-arg]
    spec = Spec(method, architecture, task, scaling)
    if method.head_depth is not None:  # A stage's name and its K are the same setting.
        method = dataclasses.replace(method, head_depth=len(spec.head.stages) - 1)
    shapes = jax.eval_shape(spec.head.to_flax, spec.variable_shapes(spec.plain_network))
    spec = dataclasses.replace(spec, method=method.adapt(shapes, spec.network.num_blocks))
    checks.check_network(spec)
    return spec
