"""Tiny foundation models with random weights, saved as published ones are."""

import torch
import transformers

_TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 14, "image_size": 28}


def write_backbone(folder, kind="dinov2", seed=0):
    sizes = _TRANSFORMER | {"intermediate_size": 32, "initializer_range": 0.2}
    if kind in ("convnext", "convnextv2", "resnet"):
        sizes = {"hidden_sizes": [8, 12], "depths": [1, 1], "num_stages": 2, "embedding_size": 8}
    elif kind in ("clip", "siglip"):
        text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        sizes = {"vision_config": sizes, "text_config": text}
    transformers.logging.disable_progress_bar()
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(transformers.CONFIG_MAPPING[kind](**sizes)).save_pretrained(folder)
    return folder


def probing(document, backbone):
    """The same study as a probe."""
    volumes = document.get("image", {}).get("dimensions") == 3
    image = {"dimensions": 3, "size": [28, 28, 8]} if volumes else {"size": 28}
    own = {"image": image, "model": {"pretrained": str(backbone)}, "strategy": {"name": "probe"}}
    return {key: value for key, value in document.items() if key not in ("training", "augment")} | own
