"""A plain PyTorch client for stock FLARE. It knows nothing of fedward, and notes when each round begins.

Its one argument is a plan in JSON: the network, the training keys, and each site's files and labels.
"""

import json
import math
import sys
import time
from pathlib import Path

import numpy as np
import nvflare.client as flare
import torch
from networks import NETWORKS, train_epoch
from PIL import Image


def load(pairs: list[tuple[str, int]], size: int) -> tuple[torch.Tensor, torch.Tensor]:
    pictures = [Image.open(path).convert("RGB").resize((size, size), Image.Resampling.BILINEAR) for path, _ in pairs]
    scaled = (np.stack(pictures) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    images = torch.tensor(scaled, dtype=torch.float32).permute(0, 3, 1, 2).contiguous()
    return images, torch.tensor([label for _, label in pairs])


@torch.no_grad()
def accuracy(network: torch.nn.Module, images: torch.Tensor, labels: torch.Tensor) -> float:
    outputs = torch.cat([network.eval()(batch) for batch in images.split(32)])
    return (outputs.argmax(dim=1) == labels).float().mean().item()


def main(plan_file: Path) -> None:
    plan = json.loads(plan_file.read_text())
    flare.init()
    site, network = flare.get_site_name(), NETWORKS[plan["network"]]()
    if plan["network"] == "UNet":
        parts = {"train": (torch.randn(1, 4, 32, 32, 32), torch.randint(3, (1, 32, 32, 32)))}
    else:
        parts = {part: load(pairs, plan["size"]) for part, pairs in plan["sites"][site].items()}
    while flare.is_running():
        shared = flare.receive()
        with (plan_file.parent / f"{site}.times").open("a") as times:
            times.write(f"{time.time()}\n")
        network.load_state_dict(shared.params)
        metrics = {"accuracy": accuracy(network, *parts["validation"])} if "validation" in parts else {}
        lr = plan["lr"] * (1 + math.cos(math.pi * shared.current_round / plan["rounds"])) / 2
        optimizer = torch.optim.SGD(network.parameters(), lr, momentum=0.9)
        train_epoch(network, optimizer, *parts["train"], plan["batch_size"])
        steps = {"NUM_STEPS_CURRENT_ROUND": len(parts["train"][1])}
        flare.send(flare.FLModel(params=network.state_dict(), metrics=metrics, meta=steps))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
