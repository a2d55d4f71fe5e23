"""What a pretrained model's config files say, in the form of timm or of transformers.

Tensors do not show an activation function or a stride. So a setting that uqjax does not know, or
cannot obey, is refused.
"""

import contextlib
import dataclasses
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from uqjax.errors import InputError
from uqjax.inputs.image import ImageScaling
from uqjax.inputs.scaling import Scaling
from uqjax.models import text_config
from uqjax.models.vit_design import SIZES

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
SUPPORTED = (
    "uqjax has plain ResNets, ViTs and DINOv2, such as facebook/dinov2-small and "
    "timm/resnet18.a1_in1k. For text it has BERT, DistilBERT, RoBERTa and MPNet, such as "
    "sentence-transformers/all-MiniLM-L6-v2."
)
_TIMM_NAMES = rf"resnet\d+|vit_({'|'.join(SIZES)})_patch\d+_(\d+|dinov2)"
# The `model_args` of timm that show in the tensors, or that act only in training.
_TIMM_FREE = (
    r"num_classes|in_chans|img_size|dynamic_img_size|layers|patch_size|embed_dim|depth|num_heads"
    r"|mlp_ratio|init_values|\w*drop_(path_|block_)?rate|zero_init_last|weight_init|fix_init"
)
# The settings that must have these values if they are given, by the kind of model.
_TIMM_FIXED: dict[str, dict[str, Any]] = {
    "resnet": {"global_pool": "avg", "act_layer": "relu", "output_stride": 32},
    "vit": {"global_pool": "token", "act_layer": "gelu", "qkv_bias": True, "class_token": True},
}
_TRANSFORMERS_FIXED: dict[str, dict[str, Any]] = {
    "resnet": {
        "hidden_act": "relu",
        "downsample_in_first_stage": False,
        "downsample_in_bottleneck": False,
    },
    "vit": {"hidden_act": "gelu", "qkv_bias": True},
    "dinov2": {"hidden_act": "gelu", "qkv_bias": True},
}
# Of these classes, uqjax computes the same features and logits.
_TRANSFORMERS_CLASSES = r"(ViT|ResNet)(Model|ForImageClassification)|Dinov2Model"
_PLAIN_PROCESSORS = r"(ViT|Bit|ConvNext)(ImageProcessor|FeatureExtractor)(Fast|Pil)?"
# From this size on, ConvNext's processor squashes an image where it otherwise crops it.
_SQUASHED_SIDE = 384


@dataclasses.dataclass(frozen=True)
class Config:
    """The facts of a pretrained model that its tensors do not show. None stands for unknown."""

    scaling: Scaling | None = None
    heads: int | None = None
    norm_epsilon: float | None = None
    classes: tuple[str, ...] | None = None
    text: text_config.TextConfig | None = None


def read_config(find: text_config.Find, name: str) -> Config:
    """Reads the config files of the model `name`."""
    if (path := find(CONFIG)) is None:
        return Config()
    with _parsed(path) as config:
        if config.get("model_type") in text_config.KINDS:
            _check_fixed(config, text_config.FIXED, name)
            text = text_config.read_text_config(config, find, name)
            epsilon = config.get("layer_norm_eps", 1e-12)
            return Config(text.scaling, None, epsilon, _class_names(config), text)
        is_timms = "architecture" in config
        found = (_of_timm if is_timms else _of_transformers)(config, name)
        found = dataclasses.replace(found, classes=_class_names(config))
    if is_timms or (path := find(PREPROCESSOR)) is None:
        return found
    with _parsed(path) as settings:
        scaling = _transformers_scaling(settings, config.get("num_channels", 3), name)
    return dataclasses.replace(found, scaling=scaling)


@contextlib.contextmanager
def _parsed(path: Path) -> Iterator[dict[str, Any]]:
    try:
        yield dict(json.loads(path.read_bytes()))
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"{path} is damaged, or is not from timm or transformers ({error!r})."
        ) from error


def _class_names(config: Mapping[str, Any]) -> tuple[str, ...] | None:
    """Returns the outputs' names. transformers makes up LABEL_0 and so on where it has none."""
    timms = config.get("pretrained_cfg") or {}
    names = config.get("id2label") or config.get("label_names") or timms.get("label_names") or ()
    if isinstance(names, Mapping):
        by_number = {int(number): name for number, name in names.items()}
        names = [by_number.get(number, "") for number in range(len(by_number))]
    is_made_up = all(name == f"LABEL_{number}" for number, name in enumerate(names))
    return None if is_made_up else tuple(map(str, names))


def _unsupported(name: str, what: str) -> InputError:
    return InputError(f"{name} {what}, which uqjax lacks. {SUPPORTED}")


def _check_fixed(settings: Mapping[str, Any], fixed: Mapping[str, Any], name: str) -> None:
    for key, value in fixed.items():
        if settings.get(key, value) != value:
            raise _unsupported(name, f"has {key}={settings[key]}")


def _of_timm(config: Mapping[str, Any], name: str) -> Config:
    kind, arguments = config["architecture"], config.get("model_args") or {}
    # Blurred and other variants have the same tensors as a plain ResNet, but compute otherwise.
    match = re.fullmatch(_TIMM_NAMES, kind)
    if not match or (match[1] == "giant" and match[2] != "dinov2"):  # That giant has other sizes.
        raise _unsupported(name, f"is a {kind}")
    fixed = _TIMM_FIXED["vit" if match[1] else "resnet"]
    _check_fixed({"global_pool": config.get("global_pool") or fixed["global_pool"]}, fixed, name)
    _check_fixed(arguments, fixed, name)
    for key in arguments:
        if key not in fixed and not re.fullmatch(_TIMM_FREE, key):
            raise _unsupported(name, f"has {key}={arguments[key]}")

    settings = config["pretrained_cfg"]
    channels, height, width = settings["input_size"]
    size = arguments.get("img_size", (height, width))
    height, width = (size, size) if isinstance(size, int) else size
    if match[1] and height != width:
        raise _unsupported(name, "has a grid of patches that is not square")
    if (mode := settings.get("crop_mode") or "center") not in ("center", "squash", "border"):
        raise _unsupported(name, f"has crop_mode={mode}")
    scaling = _scaling(
        (height, width, channels),
        settings["mean"],
        settings["std"],
        crop=settings["crop_pct"],
        crop_mode=mode,
        interpolation=Image.Resampling[settings["interpolation"].upper()],
    )
    if mode == "border":
        scaling = dataclasses.replace(scaling, border=tuple(round(255 * m) for m in scaling.mean))
    return Config(
        scaling, int(arguments.get("num_heads", SIZES[match[1]][2])) if match[1] else None
    )


def _of_transformers(config: Mapping[str, Any], name: str) -> Config:
    if (kind := config["model_type"]) not in _TRANSFORMERS_FIXED:
        raise _unsupported(name, f"is a {kind} model")
    for each in config.get("architectures") or ():
        if not re.fullmatch(_TRANSFORMERS_CLASSES, each):
            raise _unsupported(name, f"is a {each}")
    _check_fixed(config, _TRANSFORMERS_FIXED[kind], name)
    if kind == "resnet":
        return Config()
    if isinstance(size := config.get("image_size"), list) and len(set(size)) > 1:
        raise _unsupported(name, "has a grid of patches that is not square")
    return Config(None, int(config["num_attention_heads"]), config.get("layer_norm_eps"))


def _transformers_scaling(settings: Mapping[str, Any], channels: int, name: str) -> Scaling:
    # The oldest ViTs name no processor.
    kind = settings.get("image_processor_type") or settings.get("feature_extractor_type")
    kind = kind or "ViTImageProcessor"
    if not re.fullmatch(_PLAIN_PROCESSORS, kind):
        raise _unsupported(name, f"prepares images with {kind}")
    _check_fixed(settings, {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255}, name)
    is_vit = kind.startswith("ViT")
    resized, keeps_shape = _sides(settings["size"], square=is_vit)
    cropped = resized
    if kind.startswith("ConvNext"):
        keeps_shape = resized[0] < _SQUASHED_SIDE
        if keeps_shape:
            resized = (int(resized[0] / (settings.get("crop_pct") or 0.875)),) * 2
    elif settings.get("do_center_crop", not is_vit):
        cropped, _ = _sides(settings["crop_size"], square=True)
    elif keeps_shape:
        raise _unsupported(name, "takes images of varying shapes")
    crop = cropped[0] / resized[0]
    if math.floor(cropped[0] / crop) != resized[0]:  # The quotient was rounded up.
        crop = math.nextafter(crop, 0)
    if crop > 1 or math.floor(cropped[1] / crop) != resized[1]:
        raise _unsupported(name, f"crops {cropped} pixels out of {resized}")
    normalises = settings.get("do_normalize", True)
    return _scaling(
        (*cropped, channels),
        settings["image_mean"] if normalises else 0,
        settings["image_std"] if normalises else 1,
        crop=crop,
        crop_mode="center_floor" if keeps_shape else "squash_floor",
        interpolation=Image.Resampling(settings.get("resample", 2 if is_vit else 3)),
    )


def _sides(size: int | Mapping[str, int], *, square: bool) -> tuple[tuple[int, int], bool]:
    """Returns a height and a width, and whether they only stand for the shortest edge."""
    if isinstance(size, int):
        return (size, size), not square
    if "shortest_edge" in size:
        return (size["shortest_edge"],) * 2, True
    return (size["height"], size["width"]), False


def _scaling(
    shape: tuple[int, ...], mean: Any, std: Any, *, interpolation: Image.Resampling, **layout: Any
) -> Scaling:
    if min(shape) < 1 or not layout["crop"] > 0:
        raise ValueError(f"images of shape {shape}, cropped to {layout['crop']}")
    filter_name = interpolation.name.lower()
    plain = ImageScaling(shape, 255.0, (), (), kind="image", interpolation=filter_name, **layout)
    return plain.with_moments(mean, std)
