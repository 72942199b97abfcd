"""The keys that give each site a model of its own, as FedBN (Li et al., 2021) and fine-tuning do."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedward.strategies.schedule import ScheduleSettings


class PersonalisationSettings(ScheduleSettings):
    keep_local: Literal["none", "norms", "all"] = "none"
    """Layers that each site trains for itself and never sends."""
    fine_tune_epochs: Annotated[int, Field(ge=0, le=1000)] = 0
    """Epochs for which each site fine-tunes the final model for itself."""

    @model_validator(mode="after")
    def _check_local_layers(self) -> Self:
        if self.keep_local == "all" and self.schedule != "rounds":
            raise ValueError("keep_local: all needs schedule: rounds")
        return self
