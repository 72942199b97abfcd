"""How much each site counts. Every rule gives shares that add up to one, and none above the cap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from fedward.settings import Section, Share
from fedward.strategies.method import Method
from fedward.strategies.shares import Claim, Shares, normalised


class WeightingSettings(Section):
    weights: Literal["cases", "uniform", "aswa", "size", "quality", "size_quality", "fedce"] = "cases"
    """What an update's weight follows. `size` is FedCMC's D and `quality` its Q."""
    max_weight: Share | None = None
    """The greatest weight of one site, whatever it claims. Default: 7/8 of two sites, down to 1/2 of five or more."""
    quality_metric: Literal["balanced_accuracy", "accuracy"] = "balanced_accuracy"
    """What Q measures in classification. In segmentation it is Dice."""


@dataclass
class Weighting:
    settings: WeightingSettings
    methods: Sequence[Method[Any]]
    previous: Shares = field(default_factory=dict)

    def shares(self, claims: Mapping[str, Claim]) -> Shares:
        shares = self._uncapped(claims)
        shares = capped(shares, self.settings.max_weight or default_cap(len(shares)))
        self.previous |= shares
        return shares

    def _uncapped(self, claims: Mapping[str, Claim]) -> Shares:
        for method in self.methods:
            if (shares := method.shares(claims, self.previous)) is not None:
                return shares
        uniform = self.settings.weights == "uniform"
        return normalised({site: 1 if uniform else claim.cases for site, claim in claims.items()})


def default_cap(sites: int) -> float:
    """The other sites keep an eighth each between them, until they hold half."""
    return max(0.5, 1 - (sites - 1) / 8)


def capped(shares: Shares, cap: float) -> Shares:
    """Cut shares down to the cap, and hand the excess to the others in proportion."""
    cap = max(cap, 1 / len(shares))
    full: Shares = {}
    while over := [site for site, share in shares.items() if share > cap + 1e-12]:
        full |= dict.fromkeys(over, cap)
        rest = normalised({site: share for site, share in shares.items() if site not in full})
        shares = {site: full.get(site) or rest[site] * (1 - cap * len(full)) for site in shares}
    return shares
