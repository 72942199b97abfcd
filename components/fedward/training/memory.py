"""The memory that a study will take, worked out on torch's `meta` device, where tensors have shapes and no values.

`benchmarks/limits.py` compares the estimates with what training really takes.
"""

import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fedward.study import Study
from fedward.training.device import Device
from fedward.training.network import Network

PICTURES_AT_ONCE = 32
"""Under DP-SGD. Memory must not grow with a sample's size or a patient's images, or running out would tell of them."""
COPIES_OF_WEIGHTS = 10
"""Gradients, Adam's moments, the shared model, the update, and the messages that carry them."""
_LIVE_MAPS = 2
"""Of the largest feature map: a layer's input and its output, or their gradients."""
_COPIES_OF_BATCH = 3
_BYTES_PER_LOGIT = 40
"""Its truth, and what the loss keeps of both."""
_BYTES_PER_VISIT, _BYTES_PER_STEP = 24, 64
"""A round's order of cases is drawn before it begins."""

logger = logging.getLogger(__name__)


class MemoryNeeds(NamedTuple):
    """In bytes, beyond what the process and one copy of the network already take."""

    weights: int
    one_image: int
    batch: int
    order: int


def memory_needs(study: Study, network: Network, inputs: int, device: Device, cases: int, trains: bool) -> MemoryNeeds:
    """Of a site with so many cases in its largest part."""
    training, dense = study.training, study.target.dense
    kept, largest, logits = _activations(network, (inputs, *study.shape), trains)
    batch = _COPIES_OF_BATCH * 4 * inputs * math.prod(study.shape)
    scoring = batch + _LIVE_MAPS * largest
    learning = batch + _BYTES_PER_LOGIT * logits + (kept + _LIVE_MAPS * largest) // (2 if device.half else 1)
    scored = 1 if dense or study.strategy.probe_only else min(training.batch_size, cases)
    if not trains:
        return MemoryNeeds(0, scoring, scored * scoring, 0)
    at_once = training.batch_size if training.local_steps else min(training.batch_size, cases)
    steps = training.local_epochs * (training.local_steps or math.ceil(cases / training.batch_size))
    if study.privacy.in_training:
        at_once, steps = min(at_once, PICTURES_AT_ONCE if study.dimensions == 2 and not dense else 1), 0
    weights = COPIES_OF_WEIGHTS * (network.layout.nbytes + network.local.nbytes)
    order = steps * (at_once * _BYTES_PER_VISIT + _BYTES_PER_STEP)
    return MemoryNeeds(weights, max(learning, scoring), max(at_once * learning, scored * scoring), order)


class _LargestOutput(TorchFunctionMode):
    largest = 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.scaled_dot_product_attention and len(args) > 2:
            # Here it would make the whole matrix of attention, which the real kernels never do.
            return args[0] * args[1].mean() * args[2].mean()
        output = func(*args, **(kwargs or {}))
        if isinstance(output, Tensor) and output.shape[:1] == (2,):
            self.largest = max(self.largest, output.nbytes)
        return output


def _activations(network: Network, shape: tuple[int, ...], trains: bool) -> tuple[int, int, int]:
    """For one image: the bytes that training keeps for the gradient, those of the largest map, and the logits."""
    module, was_training = network.module, network.module.training
    tensors = {
        name: torch.empty_like(tensor, device="meta").requires_grad_(tensor.requires_grad)
        for name, tensor in (*module.named_parameters(), *module.named_buffers())
    }
    kept: dict[int, torch.UntypedStorage] = {}

    def keep(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        kept[id(storage)] = storage

    network.train() if trains else module.eval()
    try:
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)), _LargestOutput() as outputs:
            # Two images, since BatchNorm cannot train on one.
            logits = torch.func.functional_call(module, tensors, torch.empty(2, *shape, device="meta"))
    except Exception as error:  # a plugin's forward pass may need real values
        logger.info("Cannot estimate the network's memory (%s).", type(error).__name__)
        return 0, 0, 0
    finally:
        network.train() if was_training else module.eval()
    for tensor in tensors.values():
        kept.pop(id(tensor.untyped_storage()), None)
    finest = logits[0] if isinstance(logits, list) else logits
    return sum(storage.nbytes() for storage in kept.values()) // 2, outputs.largest // 2, finest.numel() // 2
