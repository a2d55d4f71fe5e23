"""PyTorch as an entrant: channels last, tuned cuDNN, TF32, and a fused optimiser."""

import functools
import gc
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import uqjax
from evaluate.benchmark.ours import STEPS_PER_TURN
from evaluate.benchmark.race import Runner
from evaluate.benchmark.torch_resnet import Block, ConvNorm, ResNet
from uqjax.training.job import Job

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True
torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")


def _with_peak_memory(build: Callable[..., Callable[[int], Any]]) -> Callable[..., Runner]:
    """Wraps a builder to return a `Runner` with a turn's peak memory, measured after tuning."""

    @functools.wraps(build)
    def measured(*arguments: Any, **options: Any) -> Runner:
        before = _settled_bytes() if DEVICE == "cuda" else 0
        run = build(*arguments, **options)
        # Training moves on, so its first output is kept for the comparison.
        unread = [run(0)]
        peak = (_gpu_peak if DEVICE == "cuda" else _cpu_peak)(run) - before
        return Runner(lambda turn: unread.pop() if unread else run(turn), peak)

    return measured


def _gpu_peak(run: Callable[[int], Any]) -> int:
    _settled_bytes()
    run(0)
    return int(torch.cuda.max_memory_reserved())


def _cpu_peak(run: Callable[[int], Any]) -> int:
    """Returns the peak of the bytes that a turn allocates, which leaves out the weights."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run(0)
    events: Any = profile.kineto_results
    changes = sorted((e.start_ns(), e.nbytes()) for e in events.events() if e.name() == "[memory]")
    return int(np.cumsum([size for _, size in changes]).max())


def _settled_bytes() -> int:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return int(torch.cuda.memory_reserved())


@_with_peak_memory
def training(
    job: Job, ensemble: uqjax.Ensemble, *, compiled: bool, rate: float = 0
) -> Callable[[int], float]:
    """Trains the ResNet. With a `rate`, a step skips blocks for the whole batch (Huang et al.)."""
    model, recipe = _on_device(ResNet(ensemble)), job.spec.training
    kernels, rest = ([p for p in model.parameters() if (p.ndim > 1) == k] for k in (True, False))
    optimizer = torch.optim.SGD(
        kernels,
        recipe.learning_rate,
        recipe.momentum,
        weight_decay=recipe.weight_decay,
        nesterov=True,
        fused=True,
    )
    optimizer.add_param_group({"params": rest, "weight_decay": 0})
    for weights in model.parameters():  # The fused step needs all of these, if a block is skipped.
        optimizer.state[weights]["momentum_buffer"] = torch.zeros_like(weights)
    images, labels = (torch.tensor(array, device=DEVICE) for array in job.data.train)
    labels, half = labels.long(), ensemble.network.dtype == "bfloat16"

    blocks, random = [x for x in model.blocks if isinstance(x, Block)], np.random.default_rng(0)
    keep = 1 - rate * np.arange(1, len(blocks) + 1) / len(blocks)
    factors = torch.tensor(1 / keep, dtype=getattr(torch, ensemble.network.dtype), device=DEVICE)

    def skipping(images: Tensor) -> Tensor:
        x, mask = model.enter(images), random.random(len(keep)) < keep
        for block, factor, kept in zip(blocks, factors, mask, strict=True):
            x = block(x, factor) if kept else block.shortcut(x)
        return model.leave(x)

    def objective(images: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=half):
            return functional.cross_entropy(skipping(images) if rate else model(images), labels)

    loss_of: Callable[..., Tensor] = objective
    if compiled and rate:
        _compile_each(blocks)
    elif compiled:  # This mode adds CUDA graphs, without which a deep network waits for Python.
        loss_of = torch.compile(objective, mode="reduce-overhead")

    def run(turn: int) -> float:
        for _ in range(STEPS_PER_TURN):
            optimizer.zero_grad()
            loss = loss_of(images, labels)
            loss.backward()
            optimizer.step()
        return loss.item()

    return run


@_with_peak_memory
def sampling_loop(
    ensemble: uqjax.Ensemble, images: np.ndarray, gates: np.ndarray, *, compiled: bool
) -> Callable[[int], np.ndarray]:
    """One pass at a time, skipping dropped blocks. `gates` is `[turns, passes, blocks]`."""
    model, blocks, inputs, factors = _for_inference(ensemble, images, gates, compiled)

    @torch.inference_mode()
    def run(turn: int) -> np.ndarray:
        stem, logits = model.enter(inputs), []
        for mask in gates[turn] != 0:
            x = stem
            for block, factor, kept in zip(blocks, factors, mask, strict=True):
                x = block(x, factor) if kept else block.shortcut(x)
            logits.append(model.leave(x))
        return torch.stack(logits).cpu().numpy()

    return run


@_with_peak_memory
def sampling_batched(
    ensemble: uqjax.Ensemble, images: np.ndarray, gates: np.ndarray, *, compiled: bool
) -> Callable[[int], np.ndarray]:
    """All passes as one batch, with dropped blocks masked."""
    model, blocks, inputs, _ = _for_inference(ensemble, images, gates, compiled)
    passes, factors = gates.shape[1], torch.tensor(gates).to(model.stem.conv.weight)

    @torch.inference_mode()
    def run(turn: int) -> np.ndarray:
        x = torch.cat([model.enter(inputs)] * passes)
        each = factors[turn].T.repeat_interleave(len(inputs), 1)[..., None, None, None]
        for block, gate in zip(blocks, each, strict=True):
            x = block(x, gate)
        return model.leave(x).view(passes, len(inputs), -1).cpu().numpy()

    return run


def _for_inference(
    ensemble: uqjax.Ensemble, images: np.ndarray, gates: np.ndarray, compiled: bool
) -> tuple[ResNet, list[Block], Tensor, list[Tensor]]:
    """The model, its blocks, the images, and the factor on each block's branch when it is kept."""
    model, dtype = ResNet(ensemble).eval(), getattr(torch, ensemble.network.dtype)
    for module in list(model.modules()):
        if isinstance(module, ConvNorm):
            module.fold()
            module.to(dtype)
    blocks = [block for block in _on_device(model).blocks if isinstance(block, Block)]
    if compiled:
        _compile_each(blocks)
    factors = [torch.tensor(f, dtype=dtype, device=DEVICE) for f in gates.max(axis=(0, 1))]
    return model, blocks, torch.tensor(images, device=DEVICE), factors


def _compile_each(blocks: list[Block]) -> None:
    """Compiles block by block, because each mask is another graph."""
    torch._dynamo.config.recompile_limit = 64
    for block in blocks:
        block.compile(dynamic=False)


def _on_device(model: ResNet) -> ResNet:
    return model.to(DEVICE, memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]
