"""DINOv2 in PyTorch, as timm runs it: one product for query, key and value, and fused attention."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import uqjax
from evaluate.benchmark.pytorch import DEVICE
from evaluate.benchmark.race import Runner
from uqjax.models.vit_design import EPSILON, Design


def features(
    ensemble: uqjax.Ensemble, images: np.ndarray, batch_size: int, *, compiled: bool
) -> Runner:
    design = Design.named(ensemble.spec.architecture.model)
    dtype = getattr(torch, ensemble.network.dtype)

    def tensor(array: Any) -> Tensor:
        return torch.tensor(np.array(array), dtype=dtype, device=DEVICE)

    params = jax.tree.map(tensor, ensemble.member_variables(0)["params"])
    blocks = [
        _block(params[f"block{i}_0"], params[f"block{i}_1"], design.heads)
        for i in range(1, design.blocks + 1)
    ]
    stem, side, scaling = params["stem"], design.patch, ensemble.scaling
    kernel = stem["proj"]["kernel"].view(side, side, 3, -1).permute(3, 2, 0, 1).contiguous()
    mean, std = tensor(scaling.mean), tensor(scaling.std)

    def network(x: Tensor) -> Tensor:
        x = ((x.to(dtype) / scaling.divisor - mean) / std).permute(0, 3, 1, 2)
        x = functional.conv2d(x, kernel, stem["proj"]["bias"], side).permute(0, 2, 3, 1)
        first = stem["class_token"].expand(len(x), 1, -1)
        x = torch.cat([first, (x + stem["positions"]).flatten(1, 2)], 1)
        for block in blocks:
            x = block(x)
        return _norm(x[:, 0], params[f"block{design.blocks}_2"]).float()

    run = torch.inference_mode()(torch.compile(network) if compiled else network)
    batches = torch.tensor(images, device=DEVICE).split(batch_size)
    return Runner(lambda turn: torch.cat([run(batch) for batch in batches]).cpu().numpy())


def _norm(x: Tensor, layer: Any) -> Tensor:
    scale, bias = layer["norm"]["scale"], layer["norm"]["bias"]
    return functional.layer_norm(x, scale.shape, scale, bias, EPSILON)


def _linear(branch: Any, *names: str) -> Callable[[Tensor], Tensor]:
    weight = torch.cat([branch[name]["kernel"].T for name in names])
    bias = torch.cat([branch[name]["bias"] for name in names])
    return lambda x: functional.linear(x, weight, bias)


def _block(attention: Any, mlp: Any, heads: int) -> Callable[[Tensor], Tensor]:
    qkv = _linear(attention["branch"], "query", "key", "value")
    proj = _linear(attention["branch"], "proj")
    fc1, fc2 = (_linear(mlp["branch"], name) for name in ("fc1", "fc2"))

    def block(x: Tensor) -> Tensor:
        q, k, v = qkv(_norm(x, attention)).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = x + attention["gamma"] * proj(mixed)
        return x + mlp["gamma"] * fc2(functional.gelu(fc1(_norm(x, mlp))))

    return block
