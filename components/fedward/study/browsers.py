"""The `browsers` keys of a study: clinics that take part from a web page, and what they cannot do."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from fedward.settings import Count, Name, Positive, Section

if TYPE_CHECKING:
    from fedward.study.model import Study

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


def browser_conflicts(study: "Study") -> Iterator[str]:
    if not study.browsers.sites:
        return
    strategy, privacy, links = study.strategy, study.privacy, study.compression
    refusals = {
        "a browser labels and trains on 2D pictures, so the task must be classification": study.task == "segmentation",
        "no one waits in step with a browser, so the strategy must be fedbuff or fedasync": (
            strategy.schedule != "buffer"
        ),
        "a browser trains the last layer alone, so model.head_only must be true": not study.model.head_only,
        "a browser offers the study's own classes, so `classes` must list them": not study.classes,
        "a browser cannot run a plugin's model or loss": ":" in study.model.name + study.training.loss,
        "a browser holds no certificate to sign masks with, so it cannot meet privacy.secure_aggregation": (
            privacy.secure_aggregation
        ),
        f"a browser cannot meet privacy.unit: {privacy.unit}; it can meet site": privacy.unit in ("sample", "patient"),
        "simulation.staleness has the sites take turns, which browsers do not": bool(study.simulation.staleness),
    }
    yield from (f"browsers.sites: {reason}" for reason, applies in refusals.items() if applies)
    for_sites = {
        "readiness": study.readiness != "none",
        "strategy.quorum": strategy.quorum,
        "compression": {links.uplink.codec, links.downlink.codec} != {"none"},
    }
    for key in (key for key, value in for_sites.items() if value and study.browsers.alone):
        yield f"browsers.alone: {key} is for FLARE sites, and none takes part"
