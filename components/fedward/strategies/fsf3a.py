"""FSF3A, reconstructed from its paper: adaptive weights (ASWA), and a loss for structure and contrast (CLSL).

CLSL's contrastive term is MOON's. Its boundary term is among the losses of `training`, and
`training.network` starts the head at the background for it.
"""

from collections.abc import Mapping

from fedward.settings import BelowOne, NonNegative
from fedward.strategies.method import Method
from fedward.strategies.shares import Claim, Shares, normalised
from fedward.strategies.weighting import WeightingSettings


class Fsf3aSettings(WeightingSettings):
    aswa_exponent: NonNegative = 0.5
    """aswa: weights follow cases to this power."""
    aswa_smoothing: BelowOne = 0.5
    """aswa: the share of last round's weight that is kept."""
    structure: NonNegative = 0.0
    """Segmentation: above 0, the loss is CLSL's soft Dice plus this weight of its boundary term."""


class Fsf3a(Method[Fsf3aSettings]):
    @property
    def enabled(self) -> bool:
        return self.settings.weights == "aswa"

    def shares(self, claims: Mapping[str, Claim], previous: Shares) -> Shares:
        """u ∝ n^α, then w ← β·w + (1−β)·u. The weights start equal."""
        exponent, smoothing = self.settings.aswa_exponent, self.settings.aswa_smoothing
        most = max(claim.cases for claim in claims.values())
        target = normalised({site: (claim.cases / most) ** exponent for site, claim in claims.items()})
        before = normalised({site: previous.get(site, 1 / len(claims)) for site in claims})
        return {site: smoothing * before[site] + (1 - smoothing) * target[site] for site in claims}
