"""fedward's `small_cnn` and the papers' U-Net, and a training loop, as plain PyTorch."""

from collections.abc import Callable

import torch
from torch import nn


class SmallCnn(nn.Sequential):
    def __init__(self) -> None:
        layers = []
        for before, after in ((3, 32), (32, 64), (64, 64)):
            layers += [nn.Conv2d(before, after, 3, padding=1), nn.MaxPool2d(2), nn.GroupNorm(8, after), nn.ReLU()]
        super().__init__(*layers, nn.Flatten(), nn.Linear(64 * 9, 8))


class UNet(nn.Sequential):
    def __init__(self) -> None:
        from monai.networks import nets

        super().__init__(nets.UNet(3, 4, 3, (16, 32, 64, 128, 256), (2, 2, 2, 2), num_res_units=2, norm="batch"))


NETWORKS = {network.__name__: network for network in (SmallCnn, UNet)}


def train_epoch(
    network: nn.Module,
    optimizer: torch.optim.Optimizer,
    images: torch.Tensor,
    targets: torch.Tensor,
    batch_size: int,
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = nn.functional.cross_entropy,
) -> None:
    network.train()
    for batch in torch.randperm(len(images)).split(batch_size):
        optimizer.zero_grad()
        loss(network(images[batch]), targets[batch]).backward()
        optimizer.step()
