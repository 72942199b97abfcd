"""The `evaluation` keys of a study: sites that never train, and models that are scored and not trained."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, field_validator

from fedward.settings import Name, RunId, Section

if TYPE_CHECKING:
    from fedward.study.model import Study


class Evaluation(Section):
    sites: list[Name] | Literal["all"] = Field(default_factory=list)
    """Sites that never train. The final model is scored on all of their cases, and reported apart."""
    runs: Annotated[list[RunId], Field(max_length=2)] = Field(default_factory=list)
    """Train nothing, and score the models of these runs, by their ids. With two, the sites compare them."""

    @field_validator("sites", "runs", mode="before")
    @classmethod
    def _list_a_single_name(cls, given: Any) -> Any:
        return [] if given is None else [given] if isinstance(given, str) and given != "all" else given

    def only_at(self, site: str) -> bool:
        return self.sites == "all" or site in self.sites


def evaluation_conflicts(study: "Study") -> Iterator[str]:
    evaluation = study.evaluation
    if evaluation.sites == "all" and not evaluation.runs:
        yield "evaluation.sites: with 'all' no site would train; it is for `fedward evaluate`"
    if len(set(evaluation.runs)) < len(evaluation.runs):
        yield "evaluation.runs: both are the same run"
    if evaluation.runs and (study.browsers.sites or study.readiness != "none"):
        yield "evaluation.runs: it scores finished models, and so takes neither browsers nor readiness"
    if set(study.browsers.sites) & set(evaluation.sites) or (study.browsers.alone and evaluation.sites):
        yield "evaluation.sites: they must be FLARE sites, in a study that FLARE sites take part in"
    if evaluation.sites and study.strategy.keep_local != "none":
        yield "evaluation.sites: under strategy.keep_local there is no whole model for them to score"
    if study.training.patience and (not study.holdout.validation or study.browsers.alone):
        yield "training.patience: it goes by the sites' validation cases, and this study has none"
