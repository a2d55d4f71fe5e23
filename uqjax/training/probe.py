"""The job that trains a new output layer on frozen features, before all layers are fine-tuned.

The learning rate of fine-tuning is too low for an untrained layer, and that layer's first gradients
would disturb the trained ones.
"""

import dataclasses
import math

from uqjax.core.spec import Spec
from uqjax.methods.base import Method
from uqjax.methods.deterministic import Deterministic
from uqjax.models.network import HIDDEN, OUTPUT
from uqjax.models.noise import Variables
from uqjax.settings import Training
from uqjax.training.job import Job

_STEPS, _LEAST_EPOCHS, _MOST_EPOCHS = 1000, 10, 300
_LEARNING_RATE = 3e-3
# Of a Gaussian prior on each weight, so the weight decay falls as the rows grow.
_PRIOR_PRECISION = 2.0


def has_new_hidden(spec: Spec) -> bool:
    """Whether a new hidden layer comes with the new output layer."""
    return spec.training.new_output and any(stage.name == HIDDEN for stage in spec.network.stages)


def probe_job(job: Job, start: Variables) -> Job:
    """Returns the job that gives the trained layers `start` the layers that they lack."""
    spec, own = job.spec, job.spec.training
    method: Method = spec.method if spec.method.overrides("output_layer") else Deterministic()
    method = dataclasses.replace(method, num_members=1, head_depth=int(has_new_hidden(spec)))
    training = Training(
        epochs=min(max(math.ceil(_STEPS / job.steps_per_epoch), _LEAST_EPOCHS), _MOST_EPOCHS),
        batch_size=own.batch_size,
        optimizer="adam",
        learning_rate=_LEARNING_RATE,
        weight_decay=_PRIOR_PRECISION / len(job.data.train.inputs),
        class_weight=own.class_weight,
        loss=own.loss,
        # A predicted variance shrinks for as long as the training rows are fitted better.
        keep_best=not job.data.classes and job.data.validation is not None,
        stopping_share=own.stopping_share,
        new_output=True,
    )
    spec = dataclasses.replace(spec, method=method, training=training, kept_members=0)
    body = {name: layer for name, layer in start.items() if name != OUTPUT}
    return Job(spec, job.data, job.key, inherited=[], body=body, finished=[])
