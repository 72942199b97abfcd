"""The `browsers` keys of a study: clinics that take part from a web page."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fedward.settings import Count, Name, Positive, Section

MAX_CLINICS = 200


class Browsers(Section):
    sites: Annotated[list[Name], Field(max_length=MAX_CLINICS)] = Field(default_factory=list)
    """The clinics whose members may label and train in a browser. With none, the study refuses browsers."""
    alone: bool = False
    """No FLARE site trains or scores."""
    per_round: Annotated[int, Field(ge=0, le=MAX_CLINICS)] = 1
    """Updates from browsers that each round waits for. With 0 the FLARE sites set the pace."""
    patience: Positive = 86_400.0
    """Seconds without an update from a browser, after which the run stops waiting for them."""
    min_cases: Count = 20
    """Labelled images that a browser needs before it sends an update."""
    max_norm: Positive = 10.0
    """A browser clips its update to this length, and the server refuses a longer one."""

    @model_validator(mode="after")
    def _refuse_what_cannot_run(self) -> Self:
        if repeated := next((site for site in self.sites if self.sites.count(site) > 1), None):
            raise ValueError(f"sites lists {repeated!r} twice")
        if self.alone and not (self.sites and self.per_round):
            raise ValueError("alone needs sites, and a per_round of 1 or more")
        if self.sites and self.per_round > len(self.sites):
            raise ValueError(f"per_round ({self.per_round}) cannot exceed the number of sites ({len(self.sites)})")
        return self

    @property
    def awaited(self) -> int:
        """Updates in each round."""
        return self.per_round if self.sites else 0
