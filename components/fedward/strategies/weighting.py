"""How much each site counts. Every rule gives shares that add up to one, and none above the cap."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field

from fedward.study.strategy import Strategy

Shares = dict[str, float]


@dataclass(frozen=True)
class Claim:
    """What is known of a site. All but `agreement` is its own word."""

    cases: int
    size: int
    quality: float | None = None
    error_without: float | None = None
    agreement: float | None = None
    """Its mean over the run so far."""


@dataclass
class Weighting:
    strategy: Strategy
    previous: Shares = field(default_factory=dict)

    def shares(self, claims: Mapping[str, Claim]) -> Shares:
        shares = self._by_rule(claims)
        shares = capped(shares, self.strategy.max_weight or default_cap(len(shares)))
        self.previous |= shares
        return shares

    def _by_rule(self, claims: Mapping[str, Claim]) -> Shares:
        strategy = self.strategy
        sizes = normalised({site: claim.size for site, claim in claims.items()})
        qualities = _filled({site: claim.quality for site, claim in claims.items()})
        match strategy.weights:
            case "cases":
                return normalised({site: claim.cases for site, claim in claims.items()})
            case "uniform":
                return normalised(dict.fromkeys(claims, 1))
            case "size":
                return sizes
            case "quality":
                return qualities
            case "size_quality":
                return size_quality(sizes, qualities, strategy.size_mix)
            case "aswa":
                cases = {site: claim.cases for site, claim in claims.items()}
                return aswa(cases, self.previous, strategy.aswa_exponent, strategy.aswa_smoothing)
            case "fedce":
                return fedce(claims)


def size_quality(sizes: Shares, qualities: Shares, mix: float | None) -> Shares:
    """FedCMC's contribution-fair weights, reconstructed: D·Q, or λ·D + (1−λ)·Q."""
    if mix is None:
        return normalised({site: sizes[site] * qualities[site] for site in sizes})
    return {site: mix * sizes[site] + (1 - mix) * qualities[site] for site in sizes}


def aswa(cases: Mapping[str, int], previous: Shares, exponent: float, smoothing: float) -> Shares:
    """FSF3A's weights, reconstructed: u ∝ n^α, then w ← β·w + (1−β)·u. They start equal."""
    most = max(cases.values())
    target = normalised({site: (count / most) ** exponent for site, count in cases.items()})
    before = normalised({site: previous.get(site, 1 / len(cases)) for site in cases})
    return {site: smoothing * before[site] + (1 - smoothing) * target[site] for site in cases}


def fedce(claims: Mapping[str, Claim]) -> Shares:
    """FedCE (Jiang et al., 2023): how new a site's direction is, plus how badly the others' model does on its data."""
    novelty = _filled({site: None if c.agreement is None else 1 - c.agreement for site, c in claims.items()})
    errors = _filled({site: claim.error_without for site, claim in claims.items()})
    return {site: (novelty[site] + errors[site]) / 2 for site in claims}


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


def normalised(values: Mapping[str, float]) -> Shares:
    total = sum(values.values())
    return {site: value / total if total else 1 / len(values) for site, value in values.items()}


def _filled(values: Mapping[str, float | None]) -> Shares:
    """A site too small to measure gets the others' mean."""
    typical = statistics.fmean([value for value in values.values() if value is not None] or [1])
    return normalised({site: typical if value is None else value for site, value in values.items()})
