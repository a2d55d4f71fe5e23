"""Compares uqjax with timm and transformers, from the same photos and the same weights files.

    pip install timm transformers
    python -m evaluate.agreement PHOTO [PHOTO ...]

It downloads the published models. The libraries make the others, with random weights, for forms
that are too large to fetch or that no small published model has.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import timm
import torch
import transformers
from PIL import Image

import uqjax

TOLERANCE = 1e-3
# Each with a second image size.
PUBLISHED = {
    "facebook/dinov2-small": 126,
    "facebook/dinov2-base": 294,
    "google/vit-base-patch16-224": 160,
    "microsoft/resnet-50": 128,
    "timm/vit_small_patch16_224.augreg_in21k_ft_in1k": 288,
    "timm/vit_small_patch14_dinov2.lvd142m": 126,
    "timm/resnet18.a1_in1k": 128,
}
_SMALL_VIT = {"depth": 2, "embed_dim": 48, "num_heads": 4}
# timm's architecture, its `model_args` and its `crop_mode`.
_RANDOM_TIMM: list[tuple[str, dict[str, Any], str]] = [
    ("resnet26", {}, "squash"),
    ("resnet18", {"layers": [1, 2, 1, 1]}, "border"),
    ("vit_tiny_patch16_224", _SMALL_VIT | {"mlp_ratio": 3, "img_size": 96}, "border"),
    ("vit_giant_patch14_dinov2", _SMALL_VIT | {"img_size": 56}, "center"),
]


def main(photos: list[str]) -> None:
    worst = 0.0
    print(
        "| Weights | Output | Largest difference at its own size | At another |\n|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, side in [*PUBLISHED.items(), *((n, 70) for n in _random_models(Path(folder)))]:
            (kind, own), (_, other) = (_difference(name, photos, size) for size in (None, side))
            worst, label = max(worst, own, other), name.replace(f"{folder}/", "random ")
            print(f"| {label} | {kind} | {own:.0e} | {other:.0e} at {side} |", flush=True)
    sys.exit(None if worst <= TOLERANCE else f"The largest difference is over {TOLERANCE}.")


def _difference(name: str, photos: list[str], side: int | None) -> tuple[str, float]:
    images = [Image.open(photo).convert("RGB") for photo in photos]
    with torch.inference_mode():
        of_library = _of_timm if Path(name).parent.name == "timm" else _of_transformers
        theirs, has_logits = of_library(name, images, side)
    count = theirs.shape[1] if has_logits else 2
    data = {
        "x_train": np.full((2, 8, 8, 3), 99, np.uint8),
        "y_train": [0, 1],
        "classes": range(count),
    }
    settings: dict[str, Any] = {"epochs": 0} if has_logits else {"epochs": 1, "head_depth": 0}
    settings["new_output"] = not has_logits  # These two made-up rows could not vouch for a layer.
    settings |= {"init": name, "image_size": side and (side,), "validation_fraction": 0}
    model = uqjax.fit(
        "deterministic", None, data, key=jax.random.key(0), progress=False, **settings
    )
    ours = uqjax.features(model, photos, progress=False)
    if has_logits:
        linear = model.member_variables(0)["params"]["output"]["linear"]
        ours = ours @ linear["kernel"] + linear["bias"]
    return "logits" if has_logits else "features", float(np.abs(ours - theirs.numpy()).max())


def _of_timm(name: str, images: list[Any], side: int | None) -> tuple[torch.Tensor, bool]:
    source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}"
    size = {"img_size": side} if side and "vit" in Path(name).name else {}
    model = timm.create_model(source, pretrained=True, **size).eval()
    config = timm.data.resolve_model_data_config(model)
    sides = (side, side) if side else getattr(getattr(model, "patch_embed", None), "img_size", None)
    prepare = timm.data.create_transform(**config | ({"input_size": (3, *sides)} if sides else {}))
    return model(torch.stack([prepare(image) for image in images])), model.num_classes > 0


def _of_transformers(name: str, images: list[Any], side: int | None) -> tuple[torch.Tensor, bool]:
    config = transformers.AutoConfig.from_pretrained(name)
    model = getattr(transformers, config.architectures[0]).from_pretrained(name).eval()
    prepare = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    square = {"height": side, "width": side}
    sizes: Any = {
        "vit": {"size": square},
        "resnet": {"size": {"shortest_edge": side}},
        "dinov2": {"size": {"shortest_edge": (side or 0) * 256 // 224}, "crop_size": square},
    }[config.model_type]
    inputs = prepare(images, return_tensors="pt", **(sizes if side else {}))
    options = {"interpolate_pos_encoding": True} if config.model_type == "vit" else {}
    outputs = model(**inputs, **options)
    return (outputs.logits, True) if "logits" in outputs else (outputs.pooler_output, False)


def _random_models(folder: Path) -> Iterator[str]:
    torch.manual_seed(0)
    for architecture, arguments, mode in _RANDOM_TIMM:
        model = _randomised(timm.create_model(architecture, **arguments))
        path = folder / "timm" / f"{architecture}, {mode}"
        timm.models._hub.save_for_hf(model, path, model_args=arguments, safe_serialization=True)
        config = json.loads((path / "config.json").read_bytes())
        config["pretrained_cfg"]["crop_mode"] = mode
        (path / "config.json").write_text(json.dumps(config))
        yield str(path)
    sizes = {"num_hidden_layers": 2, "hidden_size": 48, "num_attention_heads": 4}
    giant = transformers.Dinov2Model(transformers.Dinov2Config(use_swiglu_ffn=True, **sizes))
    _randomised(giant).save_pretrained(path := folder / "facebook" / "dinov2 with SwiGLU")
    transformers.AutoImageProcessor.from_pretrained("facebook/dinov2-small").save_pretrained(path)
    yield str(path)


def _randomised(model: Any) -> Any:
    """Moves every weight, because some start at a value that would hide a fault."""
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight) / (weight[0].numel() ** 0.25)
    return model


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
