"""Tiny random transformers in the files of timm and of transformers, and their forward pass."""

import json
import re

import numpy as np
from safetensors.numpy import save_file
from scipy.special import erf, expit, softmax

FEATURES, HEADS, PATCH, GRID, BLOCKS = 16, 2, 4, 3, 2
PIXELS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}


def random_tensors(*, layer_scale=False, swiglu=False):
    """Under timm's names."""
    random, wide = np.random.default_rng(0), 4 * FEATURES
    shapes = {"patch_embed.proj": (FEATURES, 3, PATCH, PATCH), "norm": (FEATURES,)}
    shapes |= {} if layer_scale else {"head": (3, FEATURES)}
    tensors = {
        "cls_token": random.normal(size=(1, 1, FEATURES)),
        "pos_embed": random.normal(size=(1, 1 + GRID**2, FEATURES)),
    }
    for block in (f"blocks.{number}" for number in range(BLOCKS)):
        shapes[f"{block}.attn.qkv"] = (3 * FEATURES, FEATURES)
        shapes[f"{block}.attn.proj"] = (FEATURES, FEATURES)
        shapes[f"{block}.mlp.fc1"] = (wide * (1 + swiglu), FEATURES)
        shapes[f"{block}.mlp.fc2"] = (FEATURES, wide)
        for i in (1, 2):
            shapes[f"{block}.norm{i}"] = (FEATURES,)
            tensors |= {f"{block}.ls{i}.gamma": random.normal(size=FEATURES)} if layer_scale else {}
    for name, shape in shapes.items():
        tensors[f"{name}.weight"] = random.normal(size=shape) / np.prod(shape[1:]) ** 0.5
        tensors[f"{name}.bias"] = random.normal(size=shape[0]) / 3
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def forward(tensors, x, epsilon, gates=None):
    """Returns the class token's features. As in the papers, all tokens pass every block."""
    gates = iter(np.ones(2 * BLOCKS) if gates is None else gates)

    def linear(x, name):
        weight = tensors[f"{name}.weight"]
        return x @ weight.reshape(len(weight), -1).T + tensors[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
        return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    patches = x.reshape(-1, GRID, PATCH, GRID, PATCH, 3).transpose(0, 1, 3, 5, 2, 4)
    x = linear(patches.reshape(len(x), GRID**2, -1), "patch_embed.proj")
    x = np.concatenate([tensors["cls_token"].repeat(len(x), 0), x], 1) + tensors["pos_embed"]
    for block in (f"blocks.{number}" for number in range(BLOCKS)):
        qkv = linear(norm(x, f"{block}.norm1"), f"{block}.attn.qkv")
        q, k, v = qkv.reshape(*x.shape[:2], 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        y = softmax(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[-1]), axis=-1) @ v
        y = linear(y.swapaxes(1, 2).reshape(x.shape), f"{block}.attn.proj")
        x = x + next(gates) * tensors.get(f"{block}.ls1.gamma", 1) * y
        y = linear(norm(x, f"{block}.norm2"), f"{block}.mlp.fc1")
        if y.shape[-1] > 4 * FEATURES:
            first, second = np.split(y, 2, axis=-1)
            y = first * expit(first) * second
        else:
            y = y * (1 + erf(y / np.sqrt(2))) / 2
        x = x + next(gates) * tensors.get(f"{block}.ls2.gamma", 1) * linear(y, f"{block}.mlp.fc2")
    return norm(x, "norm")[:, 0]


def save_as_timm(folder, tensors, arguments=(), **pixels):
    config = {
        "architecture": "vit_tiny_patch16_224",
        "global_pool": "token",
        "model_args": {"num_heads": HEADS, "img_size": PATCH * GRID, "depth": BLOCKS},
        "pretrained_cfg": {"input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 1},
    }
    config["model_args"].update(arguments)
    config["pretrained_cfg"] |= {"mean": PIXELS["image_mean"], "std": PIXELS["image_std"]} | pixels
    return _save(folder, tensors, config=config)


def save_as_transformers(folder, tensors, settings=(), **pixels):
    is_dinov2, side = "head.weight" not in tensors, PATCH * GRID
    names = {
        "^cls_token": "embeddings.cls_token",
        "^pos_embed": "embeddings.position_embeddings",
        r"^patch_embed\.proj": "embeddings.patch_embeddings.projection",
        "^norm": "layernorm",
        "^blocks": "encoder.layer",
        r"attn\.proj": "attention.output.dense",
        r"attn\.": "attention.attention.",
        r"ls(.)\.gamma": r"layer_scale\1.lambda1",
    }
    config = {"model_type": "dinov2", "architectures": ["Dinov2Model"], "layer_norm_eps": 0.1}
    processor = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": side + 2}}
    processor |= {"crop_size": {"height": side, "width": side}}
    if not is_dinov2:
        names |= {"norm1": "layernorm_before", "norm2": "layernorm_after"}
        names |= {r"mlp\.fc1": "intermediate.dense", r"mlp\.fc2": "output.dense"}
        names |= {"^": "vit.", r"^vit\.head": "classifier"}
        config |= {"model_type": "vit", "architectures": ["ViTForImageClassification"]}
        processor = {"size": side}
    elif len(tensors["blocks.0.mlp.fc1.bias"]) > 4 * FEATURES:
        names |= {"fc1": "weights_in", "fc2": "weights_out"}
    theirs = {"embeddings.mask_token": np.ones((1, FEATURES), np.float32)} if is_dinov2 else {}
    for name, tensor in tensors.items():
        for pattern, replacement in names.items():
            name = re.sub(pattern, replacement, name)
        parts = ("query", "key", "value") if "qkv" in name else ("",)
        for part, rows in zip(parts, np.split(tensor, len(parts)), strict=True):
            theirs[name.replace("qkv", part)] = rows
    config |= {"num_attention_heads": HEADS, **dict(settings)}
    return _save(folder, theirs, config=config, preprocessor_config=processor | PIXELS | pixels)


def _save(folder, tensors, **configs):
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    for name, config in configs.items():
        (folder / f"{name}.json").write_text(json.dumps(config))
    return folder
