"""Which network a study trains, and how."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from fedward.settings import BelowOne, Choice, Count, Label, NonNegative, Positive, Section
from fedward.study.defaults import BACKBONES, VOXEL_PROBE


class Model(Section):
    name: Choice = "resnet18"
    """A built-in network, or plugin:NAME. Default: unet for segmentation; else resnet18, or small_cnn for volumes."""
    channels: Annotated[list[Annotated[int, Field(ge=2, le=2048)]], Field(min_length=2, max_length=7)] | None = None
    """unet, dynunet, segresnet: feature maps at each level. voxel_probe: hidden units in each stage."""
    norm: Literal["batch", "group", "instance"] | None = None
    """small_cnn (default group), unet and dynunet (default instance), segresnet (default group)."""
    pretrained: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    """A Hugging Face repository, or a folder, that holds model.safetensors."""
    head_only: bool = False
    """Train and send the last layer alone."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Handed to a plugin."""
    deep_supervision: bool = False
    """dynunet: put a loss on two coarser levels too."""
    priors: dict[Label, Annotated[float, Field(gt=0, lt=1)]] | None = None
    """Segmentation: the probability with which the untrained network predicts each region."""
    from_probe: bool = False
    """Foundation models: start from the head that `strategy.name: probe` finds. Default: on for them.

    Segmentation: fit the probe too, and keep it if validation prefers it to the network.
    """
    blocks: Annotated[int, Field(ge=1, le=100)] | None = None
    """Foundation models: train and send only the last so many blocks, and the head. Default: all."""
    lora: Annotated[int, Field(ge=1, le=256)] | None = None
    """Foundation models: leave those blocks frozen, and train and send adapters of this rank."""

    penalty: NonNegative | None = None
    """With `image: none`: the ridge on standardised coefficients, for each patient. Default: none, if data allow."""

    @property
    def is_backbone(self) -> bool:
        return self.name in BACKBONES

    @property
    def is_voxel_probe(self) -> bool:
        return self.name == VOXEL_PROBE

    @property
    def label(self) -> str:
        """A foundation model is whatever its weights are."""
        return f"{self.name} ({self.pretrained})" if self.is_backbone else self.name


class Training(Section):
    rounds: Count = 30
    local_epochs: Count = 1
    """Passes over a site's training cases in one round."""
    local_steps: Count | None = None
    """In place of epochs: the batches in one round, the same at every site. voxel_probe: the steps of each stage."""
    minutes: Annotated[float, Field(ge=0.1, le=100_000)] | None = None
    """recipe: auto plans for about this much training at the slowest site. Default: 20, or 480 on GPUs."""
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 32
    """Default: 32 pictures or 16 volumes; for segmentation, 8 pictures or 2 patches."""
    optimizer: Literal["sgd", "adam", "adamw"] = "adamw"
    lr: Positive = 0.001
    momentum: BelowOne = 0.9
    """Of sgd."""
    weight_decay: NonNegative = 0.0
    schedule: Literal["cosine", "constant"] = "cosine"
    """How the learning rate moves over the rounds."""
    loss: Choice = "cross_entropy"
    """cross_entropy, focal; ordinal: ce_rps; segmentation: dice_ce, dice, dice_focal, batch_dice_ce; plugin:NAME."""
    focal_gamma: NonNegative = 2.0
    class_weights: Literal["none", "balanced"] | dict[Label, Positive] = "none"
    """`balanced` follows each site's own class counts. A table gives weights by class, finding or region."""
    precision: Literal["auto", "float32"] = "auto"
    """`auto` uses mixed precision on a GPU, and on a CPU that has bfloat16 instructions."""
    select: Literal["best", "last"] = "best"
    """Which round's model is tested and kept. `best` goes by validation, and is not for `privacy.scores: exact`."""
    patience: Count | None = None
    """Stop early, once this many rounds in a row have not raised the validation score."""
