"""The races of models that suit each device."""

from collections.abc import Callable
from functools import partial

from evaluate.benchmark import compiling, exported, heads, sampling, training, transformer
from evaluate.benchmark.race import Race

_HALF, _FULL = "bfloat16", "float32"
ON_GPU: dict[str, Callable[[], Race]] = {
    "train": partial(training.race, "resnet110", _HALF, 128),
    "train_512": partial(training.race, "resnet110", _HALF, 512),
    "train_mcsd": partial(training.with_stochastic_depth, "resnet56", _HALF, 512),
    "sample_1": partial(sampling.race, "resnet110", _HALF, 1, [(1, 10), (1, 50)]),
    "sample_128": partial(sampling.race, "resnet110", _HALF, 128, [(128, 50)]),
    "sample_512": partial(sampling.race, "resnet110", _HALF, 512, [(512, 10), (512, 50)]),
    "sample_1024": partial(sampling.race, "resnet110", _HALF, 1024, [(1024, 10)]),
    "vit_features": partial(transformer.features, _HALF, 224, 160),
    "sample_vit": partial(transformer.sampling, _HALF, 224, 20),
    "predict_resnet_heads_1": partial(heads.predicting, "resnet20", 1, _HALF, 1),
    "predict_resnet_heads": partial(heads.predicting, "resnet20", 1, _HALF, 512),
    "predict_dense_heads": partial(heads.predicting, "cnn", 1, _FULL, 512),
    "train_resnet_heads": partial(heads.training, "resnet20", 1, _HALF, 128),
    "train_dense_heads": partial(heads.training, "cnn", 1, _FULL, 32),
}
ON_CPU: dict[str, Callable[[], Race]] = {
    "train": partial(training.race, "resnet20", _FULL, 128),
    "train_mcsd": partial(training.with_stochastic_depth, "resnet56", _FULL, 128),
    "sample_resnet20": partial(sampling.race, "resnet20", _FULL, 16, [(16, 10)]),
    "sample_resnet20_1": partial(sampling.race, "resnet20", _FULL, 1, [(1, 50)]),
    "sample_resnet110": partial(sampling.race, "resnet110", _FULL, 16, [(16, 10)]),
    "export": partial(exported.race, "resnet20", 16),
    "vit_features": partial(transformer.features, _FULL, 224, 8),
    "sample_vit": partial(transformer.sampling, _FULL, 126, 1),
    "predict_resnet_heads": partial(heads.predicting, "resnet20", 1, _FULL, 128),
    "predict_dense_heads": partial(heads.predicting, "cnn", 1, _FULL, 128),
    "train_resnet_heads": partial(heads.training, "resnet20", 1, _FULL, 8),
    "train_dense_heads": partial(heads.training, "cnn", 1, _FULL, 32),
    "compile_sampling": partial(compiling.race, "sampling"),
    "compile_training": partial(compiling.race, "training"),
}
# One of each kind, to rehearse with.
TINY: dict[str, Callable[[], Race]] = {
    "train": partial(training.race, "resnet8", _FULL, 8),
    "sample": partial(sampling.race, "resnet8", _FULL, 2, [(2, 10)]),
    "predict_heads": partial(heads.predicting, "mlp", 2, _FULL, 8),
    "train_heads": partial(heads.training, "mlp", 2, _FULL, 8),
}
