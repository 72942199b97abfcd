"""Spreads a study's byte budget over its messages, by what the earlier ones really took."""

import math
from dataclasses import dataclass

from fedward.study import Study
from fedward.study.compression import Link
from fedward.wire.update import Layout

ENVELOPE_BYTES = 850
"""What FLARE's headers and ours add to a message, until one has been measured."""
CLOSING_BYTES = 2500
"""Held back for each site's last validation and its test scores."""
# Where envelopes alone exceed a ratio's budget, starving the payload would ruin the model and gain little.
_LEAST_SHARE = 0.25


@dataclass
class Traffic:
    """What has moved in one direction."""

    total: int = 0
    messages: int = 0
    """Those of training."""
    around_payloads: int = 0

    def add(self, size: int, payload: int, training: bool) -> None:
        self.total += size
        if training:
            self.messages += 1
            self.around_payloads += max(size - payload, 0)

    def extend(self, size: int, payload: int) -> None:
        """Counts a round's second secure sum as a part of the message of its first."""
        self.total += size
        self.around_payloads += size - payload

    def envelope(self, guess: int) -> int:
        return self.around_payloads // self.messages if self.messages else guess


def schedule_of(study: Study, sites: int) -> tuple[int, int]:
    """A study's updates, and its server steps."""
    strategy, rounds = study.strategy, study.training.rounds
    if strategy.schedule == "buffer":
        return rounds * sites, math.ceil(rounds * (sites + study.browsers.awaited) / strategy.buffer_size)
    return rounds * min(strategy.sites_per_round or sites, sites), rounds


def envelope_bytes(layout: Layout) -> int:
    return ENVELOPE_BYTES + sum(spec.nbytes for spec in layout.buffers)


def least_bytes(layout: Layout, updates: int, sites: int) -> int:
    """What one direction takes with no payload at all."""
    return updates * envelope_bytes(layout) + sites * (3 * ENVELOPE_BYTES + CLOSING_BYTES)


def link_budget(link: Link, model_bytes: int, updates: int) -> int:
    return int(link.budget or updates * model_bytes / (link.ratio or 1))


def allowance(link: Link, free: int, payloads: int, per_message: int) -> int:
    least = 0 if link.budget else int(_LEAST_SHARE * per_message)
    return min(max(least, free // max(payloads, 1)), 2**31 - 1)
