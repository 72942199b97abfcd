"""The `evaluation` keys of a study: sites that never train, and models that are scored and not trained."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from fedward.settings import Name, Positive, RunId, Section


class Evaluation(Section):
    sites: list[Name] | Literal["all"] = Field(default_factory=list)
    """Sites that never train. The final model is scored on all of their cases, and reported apart."""
    runs: Annotated[list[RunId], Field(max_length=2)] = Field(default_factory=list)
    """Train nothing, and score the models of these runs, by their ids. With two, the sites compare them."""
    nsd_tolerance: Positive = 2.0
    """Segmentation: how far apart two surfaces may lie and still agree, in mm, or in pixels for pictures."""

    @field_validator("sites", "runs", mode="before")
    @classmethod
    def _list_a_single_name(cls, given: Any) -> Any:
        return [] if given is None else [given] if isinstance(given, str) and given != "all" else given

    def trains_at(self, site: str) -> bool:
        return not (self.runs or self.only_at(site))

    def only_at(self, site: str) -> bool:
        return self.sites == "all" or site in self.sites
