"""How many bytes the next payloads may take, in each direction."""

from fedward.compression.linear import exact_bytes
from fedward.compression.pacing import (
    CLOSING_BYTES,
    ENVELOPE_BYTES,
    Traffic,
    allowance,
    envelope_bytes,
    least_bytes,
    link_budget,
    schedule_of,
)
from fedward.errors import InputError
from fedward.privacy.secure_sum.cost import CERTIFICATE_BYTES, protocol_bytes
from fedward.study import Study
from fedward.wire.update import Layout

_FINGERPRINT_BYTES = 300


class ByteBudget:
    def __init__(self, study: Study, layout: Layout, sites: int) -> None:
        self._links, self._layout, self._sites = study.compression, layout, sites
        self._updates, self._steps = schedule_of(study, sites)
        self._envelope = envelope_bytes(layout)
        least = least_bytes(layout, self._updates, sites)
        for name, link in (("uplink", self._links.uplink), ("downlink", self._links.downlink)):
            if link.budget and link.budget <= least:
                raise InputError(
                    f"compression.{name}.budget: got {link.budget:,} bytes; envelopes and buffers take about {least:,}."
                )
        self.update((Traffic(), Traffic()), steps_taken=0)

    def update(self, totals: tuple[Traffic, Traffic], steps_taken: int) -> None:
        """A downlink delta is paid for by every site, as each will fetch it sooner or later."""
        up, down = totals
        left = max(self._updates - up.messages, 0)
        self.uplink = self._allowance("uplink", up, left, left)
        self.downlink = self._allowance(
            "downlink", down, (self._steps - steps_taken + self._lag) * self._sites, left + self._sites
        )

    @property
    def _lag(self) -> int:
        """Where not every site takes every step at once, deltas already made are still to be fetched."""
        return 0 if self._updates == self._steps * self._sites else 2

    def _allowance(self, direction: str, traffic: Traffic, payloads: int, messages: int) -> int:
        link = getattr(self._links, direction)
        if not (link.ratio or link.budget):
            return 0
        budget = link_budget(link, self._layout.nbytes, self._updates)
        envelope = traffic.envelope(2 * ENVELOPE_BYTES if link.projects else self._envelope)
        free = budget - traffic.total - messages * envelope - self._sites * CLOSING_BYTES
        # Each site is also described, measured, sent the plan and counted, which is not paced.
        free -= self._sites * (4 * ENVELOPE_BYTES + _FINGERPRINT_BYTES)
        if not self._links.uplink.projects:
            return allowance(link, free, payloads, budget // self._updates)
        # Each round has two secure sums, and the fingerprint one more.
        protocol = protocol_bytes(self._sites)[direction == "downlink"]
        free -= (2 * self._updates + self._sites) * protocol + self._sites**2 * CERTIFICATE_BYTES
        # A payload that is smaller than its protocol would ruin a small model, and save little.
        least = 2 * protocol + exact_bytes(self._layout) * link.projects
        return max(allowance(link, free, payloads, budget // self._updates), least)
