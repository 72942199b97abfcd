"""FedProx: Li et al., "Federated Optimization in Heterogeneous Networks" (2020).

A site pays for its distance from the shared model.
"""

from fedward.settings import NonNegative, Section
from fedward.strategies.method import Method, SiteRound


class FedProxSettings(Section):
    proximal: NonNegative = 0.0
    """FedProx's μ."""


class FedProx(Method[FedProxSettings]):
    @property
    def enabled(self) -> bool:
        return self.settings.proximal > 0

    def before_training(self, site: SiteRound) -> None:
        site.terms.proximal = self.settings.proximal
