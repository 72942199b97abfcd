"""The `strategy` keys of a study: a preset, and the parts that it is composed of."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fedward.settings import BelowOne, Count, NonNegative, Positive, Section, Share

StrategyName = Literal[
    "fedavg",
    "fedprox",
    "moon",
    "fedbn",
    "scaffold",
    "fedadam",
    "fedce",
    "fedbuff",
    "fedasync",
    "fedcmc",
    "fsf3a",
    "local",
]

PRESETS: dict[StrategyName, dict[str, Any]] = {
    "fedavg": {},
    "fedprox": {"proximal": 0.01},
    "moon": {"contrastive": 1.0},
    "fedbn": {"keep_local": "norms"},
    "scaffold": {"control_variates": True},
    "fedadam": {"server_optimizer": "adam"},
    "fedce": {"weights": "fedce"},
    "fedbuff": {"schedule": "buffer", "normalise_lr": True},
    "fedasync": {"schedule": "buffer", "buffer_size": 1, "mixing": True, "server_lr": 0.5},
    "fedcmc": {"weights": "size_quality", "core_set": True, "focal": True, "fine_tune_epochs": 3, "sbelm": True},
    "fsf3a": {"weights": "aswa", "structure": 1.0, "contrastive": 0.1},
    "local": {"keep_local": "all"},
}


class Strategy(Section):
    name: StrategyName = "fedavg"
    """A preset. Any key below overrides it."""

    schedule: Literal["rounds", "buffer"] = "rounds"
    """Wait for the sites each round, or step whenever a buffer of updates is full."""
    sites_per_round: Count | None = None
    """Sites drawn for each round. Default: all."""
    quorum: Count | None = None
    """Sites needed to go on. Default: a site that fails or misses the deadline ends the run."""
    deadline: Positive = 3600.0
    """Seconds that a site has for one task."""
    buffer_size: Count = 3
    """buffer: updates in one server step."""
    staleness: Literal["polynomial", "sqrt", "constant"] = "polynomial"
    """buffer: an update τ steps old counts 1/√(1+τ), 1/(1+√τ), or in full."""
    max_staleness: Annotated[int, Field(ge=0)] = 50
    """buffer: older updates are rejected."""
    rate_correction: bool = True
    """buffer: weigh each site down by how often it reports, so that a fast one cannot dominate."""
    even_work: bool = True
    """buffer: a small site trains more epochs for each update, so that it cannot use up the run's updates."""
    mixing: bool = False
    """buffer: move towards the site's model instead of adding its change, as FedAsync does."""
    normalise_lr: bool = False
    """Scale the learning rate of a short last batch by its share of a full one."""

    weights: Literal["cases", "uniform", "aswa", "size", "quality", "size_quality", "fedce"] = "cases"
    """What an update's weight follows. `size` is FedCMC's D and `quality` its Q."""
    max_weight: Share | None = None
    """The greatest weight of one site, whatever it claims. Default: 7/8 of two sites, down to 1/2 of five or more."""
    aswa_exponent: NonNegative = 0.5
    """aswa: weights follow cases to this power."""
    aswa_smoothing: BelowOne = 0.5
    """aswa: the share of last round's weight that is kept."""
    size_mix: Annotated[float, Field(ge=0, le=1)] | None = None
    """size_quality: use λ·D + (1−λ)·Q, each normalised, instead of the product D·Q."""
    quality_metric: Literal["balanced_accuracy", "accuracy"] = "balanced_accuracy"
    """What Q measures in classification. In segmentation it is Dice."""

    combine: Literal["mean", "clipped_mean", "trimmed_mean", "median", "majority_vote"] = "mean"
    """How weighted updates become one."""
    clip_norm: Positive | None = None
    """clipped_mean: the greatest norm of an update. Default: the round's median norm."""
    trim: Annotated[float, Field(gt=0, lt=0.5)] = 0.2
    """trimmed_mean: the share dropped at each end, and at least one update."""
    server_optimizer: Literal["sgd", "adam"] = "sgd"
    server_lr: Positive | None = None
    """Default: 1 for sgd, 0.01 for adam."""

    proximal: NonNegative = 0.0
    """FedProx's μ."""
    contrastive: NonNegative = 0.0
    """Weight of the model-contrastive term of MOON and CLSL."""
    temperature: Positive = 0.5
    """Of the contrastive term."""
    structure: NonNegative = 0.0
    """Segmentation: above 0, the loss is CLSL's soft Dice plus this weight of its boundary term."""
    focal: bool = False
    """Classification: train with focal loss, whatever `training.loss` says."""
    control_variates: bool = False
    """SCAFFOLD's correction of local steps."""

    keep_local: Literal["none", "norms", "all"] = "none"
    """Layers that each site trains for itself and never sends."""
    core_set: bool = False
    """Classification: drop redundant images at the site before training."""
    core_threshold: Annotated[float, Field(gt=0, lt=1)] = 0.3
    """core_set: a held-out image is redundant when 1 − p(its class) is below this."""
    core_floor: Share = 0.4
    """core_set: the least share of each class's distinct images that is kept."""
    core_epochs: Count = 5
    """core_set: epochs of training in each pass."""
    fine_tune_epochs: Annotated[int, Field(ge=0, le=1000)] = 0
    """Epochs for which each site fine-tunes the final model for itself."""
    sbelm: bool = False
    """Classification: each site fits a sparse Bayesian classifier on its model's convolutional features."""
    sbelm_hidden: Annotated[int, Field(ge=2, le=2000)] = 50
    """sbelm: random hidden units before pruning."""
    per_patient: bool | None = None
    """Score patients instead of images. Default: with sbelm, if no patient has images of two classes."""

    @model_validator(mode="before")
    @classmethod
    def _fill_preset(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("name"), str):
            return PRESETS.get(given["name"], {}) | given
        return given

    @model_validator(mode="after")
    def _refuse_impossible_parts(self) -> Self:
        if self.quorum and self.sites_per_round and self.quorum > self.sites_per_round:
            raise ValueError(f"quorum ({self.quorum}) cannot exceed sites_per_round ({self.sites_per_round})")
        averages = self.combine == "mean" and self.server_optimizer == "sgd" and self.server_lr in (None, 1)
        if self.control_variates and (self.sites_per_round or not averages):
            raise ValueError(
                "control_variates are derived from each round's plain average of all sites, "
                "so they exclude sites_per_round, another combine and a server optimiser"
            )
        if self.schedule == "rounds":
            if self.mixing:
                raise ValueError("mixing needs schedule: buffer")
            return self
        if self.sites_per_round:
            raise ValueError("sites_per_round needs schedule: rounds; with a buffer every site trains all the time")
        if self.control_variates:
            raise ValueError("control_variates need schedule: rounds, as stale variates would bias every step")
        if self.weights == "fedce" or self.keep_local == "all":
            raise ValueError("weights: fedce and keep_local: all need schedule: rounds")
        if self.combine != "mean" and self.buffer_size < 3:
            raise ValueError(f"combine: {self.combine} needs a buffer_size of 3 or more, not {self.buffer_size}")
        return self

    @property
    def personalised(self) -> bool:
        """Whether sites end with models of their own."""
        return self.keep_local != "none" or self.fine_tune_epochs > 0 or self.sbelm
