"""Secure aggregation at a site: it puts an update on a grid of integers, and hands those to the secure sum."""

from functools import cached_property
from pathlib import Path

from fedward.compression.linear import Grid
from fedward.messages import SecureSumReply, SecureSumTask, Train, terms_of
from fedward.privacy.secure_sum.residues import Residues
from fedward.privacy.secure_sum.signing import ProtocolError, Signer
from fedward.site.secure_sum import SecureSumSite
from fedward.study import Study
from fedward.update import Layout, Update, Vector, Weights


class SecureAggregation:
    def __init__(self, site: str, study: Study, startup: Path | None) -> None:
        self._site, self._study, self._startup = site, study, startup
        self._terms = b""

    @cached_property
    def sum(self) -> SecureSumSite:
        if not self._study.privacy.secure_aggregation:
            raise ProtocolError("the study has no secure aggregation")
        # A provisioned site cannot connect without its key, so only a simulated one has none.
        if self._startup and (self._startup / "client.key").exists():
            return SecureSumSite(Signer.of_kit(self._startup))
        return SecureSumSite(Signer.throw_away(self._site))

    def answer(self, task: SecureSumTask) -> SecureSumReply:
        return self.sum.answer(task)

    def prepare(self, task: Train, model: Weights) -> None:
        """Call this before training, so that the site spends nothing on an update that could not leave."""
        if not task.grid_terms:
            raise ProtocolError("the task is not part of a secure sum")
        self.sum.place(task.ticket, task.grid_terms.weights)
        self._terms = terms_of(model, task.grid_terms)

    def encode(self, task: Train, update: Update, layout: Layout) -> tuple[bytes, Vector]:
        """The payload, and the part of the update that it carries."""
        assert task.grid_terms
        weights = task.grid_terms.weights
        grid = Grid(self._study.compression.uplink, layout, self._study.seed, task.ticket, *task.grid_terms)
        short, long, sent = grid.encode(update, self.sum.place(task.ticket, weights))
        return self.sum.contribute(task.ticket, Residues.of(grid.bits, short, long), weights, self._terms), sent
