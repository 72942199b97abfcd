"""One site's noise for a whole study, fixed before it trains."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from fedward.privacy.accounting import Steps, calibrate, spending_curve
from fedward.study import Study
from fedward.study.privacy import Privacy


@dataclass(frozen=True)
class PrivacyPlan:
    privacy: Privacy
    release: Steps
    """What one update spends."""
    releases: int
    """The most updates that a site makes, under any schedule."""
    expected_batch: float

    @property
    def whole(self) -> Steps:
        return self.release._replace(number=self.release.number * self.releases)

    @property
    def deviation(self) -> float:
        """Of the noise on each coordinate. Two datasets can give a site's clipped update opposite directions."""
        return self.release.noise * self.privacy.clip * (2 if self.privacy.unit == "site" else 1)

    def epsilon_after(self, releases: int) -> float:
        return self._curve(releases * self.release.number)

    @cached_property
    def _curve(self) -> Callable[[int], float]:
        return spending_curve(self.whole, self.privacy.delta)


def plan_privacy(study: Study, units: int = 1) -> PrivacyPlan:
    """`units` is how many images or patients the site trains on. The unit `site` does not depend on it."""
    privacy, training = study.privacy, study.training
    assert privacy.epsilon
    per_epoch = math.ceil(units / training.batch_size) if privacy.in_training else 1
    steps = per_epoch * training.local_epochs if privacy.in_training else 1
    noise = calibrate(privacy.epsilon, privacy.delta, 1 / per_epoch, steps * training.rounds)
    return PrivacyPlan(privacy, Steps(noise, 1 / per_epoch, steps), training.rounds, units / per_epoch)
