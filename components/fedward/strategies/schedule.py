"""The keys that say when the server steps: after a round, or when a buffer is full."""

from typing import Literal, Self

from pydantic import model_validator

from fedward.settings import Count, Positive, Section


class ScheduleSettings(Section):
    schedule: Literal["rounds", "buffer"] = "rounds"
    """Wait for the sites each round, or step whenever a buffer of updates is full."""
    sites_per_round: Count | None = None
    """Sites drawn for each round. Default: all."""
    quorum: Count | None = None
    """Sites needed to go on. Default: a site that fails or misses the deadline ends the run."""
    deadline: Positive = 3600.0
    """Seconds that a site has for one task."""

    @model_validator(mode="after")
    def _check_schedule(self) -> Self:
        if self.quorum and self.sites_per_round and self.quorum > self.sites_per_round:
            raise ValueError(f"quorum ({self.quorum}) cannot exceed sites_per_round ({self.sites_per_round})")
        if self.sites_per_round and self.schedule != "rounds":
            raise ValueError("sites_per_round needs schedule: rounds; with a buffer every site trains all the time")
        return self
