"""Mixed precision on a CPU."""

import pytest
import torch
from torch import nn

from fedward.training.device import Device


@pytest.mark.parametrize(
    ("sides", "stride"), [((2, 2, 2), 1), ((2, 8, 8), 1), ((8, 1, 4), 2), ((4, 1), 2), ((4, 4), 1)]
)
def test_a_thin_maps_gradient_does_not_depend_on_what_memory_held(sides, stride):
    torch.manual_seed(0)
    layer, device = (nn.Conv3d if sides[2:] else nn.Conv2d)(64, 64, 3, stride, 1), Device.best("auto")
    device.place(layer)
    images = device.images(torch.randn(2, 64, *sides).numpy())
    [exact] = torch.autograd.grad(layer(images).square().sum(), layer.weight)
    for _ in range(3):
        with device.computing():
            loss = layer(images).float().square().sum()
        assert [torch.full((2**power,), torch.nan) for power in range(8, 20) for _ in range(3)]
        assert (torch.autograd.grad(loss, layer.weight)[0] - exact).norm() < 0.02 * exact.norm()
