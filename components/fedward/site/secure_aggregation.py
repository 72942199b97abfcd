"""A site's side of secure aggregation. A round's secrets live in memory alone, so a restart counts as a drop."""

from functools import cached_property
from pathlib import Path

from fedward.compression.linear import Grid
from fedward.messages import (
    Advertise,
    Advertised,
    Confirm,
    Confirmed,
    Identified,
    Identify,
    Reply,
    SecureSumTask,
    Share,
    Shared,
    Train,
    Unmask,
    Unmasked,
    terms_of,
)
from fedward.privacy.secure_sum.protocol import Cohort, Party
from fedward.privacy.secure_sum.residues import Residues
from fedward.privacy.secure_sum.signing import ProtocolError, Signer
from fedward.study import Study
from fedward.study.privacy import hides_each
from fedward.update import Layout, Update, Vector, Weights


class SecureAggregation:
    def __init__(self, site: str, study: Study, startup: Path | None) -> None:
        self._site, self._study, self._startup = site, study, startup
        self._cohort: tuple[bytes, ...] = ()
        self._parties: dict[int, Party] = {}
        """That of the latest round alone."""
        self._weights: tuple[int, ...] = ()
        self._terms = b""

    def answer(self, task: SecureSumTask) -> Reply:
        if not self._study.privacy.secure_aggregation:
            raise ProtocolError("the study has no secure aggregation")
        match task:
            case Identify():
                return Identified(self._signer.credential)
            case Advertise():
                if task.cohort:
                    self._signer.vouch_for(task.cohort)
                    self._cohort = task.cohort
                self._parties = {task.ticket: Party(Cohort(self._cohort, f"{task.run} {task.ticket}"), self._signer)}
                return Advertised(self._parties[task.ticket].advert)
            case Share():
                return Shared(self._party(task.ticket, "share").share(task.adverts))
            case Confirm():
                party = self._party(task.ticket, "confirm")
                if not hides_each([weight for place, weight in enumerate(self._weights) if place in task.survivors]):
                    raise ProtocolError("one site would make up nearly all of the sum")
                return Confirmed(party.confirm(task.survivors))
            case Unmask():
                return Unmasked(self._party(task.ticket, "reveal").reveal(task.boxes, task.signatures))

    def prepare(self, task: Train, model: Weights) -> None:
        """Before training, so that nothing is spent on an update that could not leave."""
        party = self._party(task.ticket, "mask")
        if not (
            task.grid_terms
            and len(task.grid_terms.weights) == len(self._cohort)
            and task.grid_terms.weights[party.place]
        ):
            raise ProtocolError("the task gives this site no weight in a masked sum")
        self._terms = terms_of(model, task.grid_terms)

    def mask(self, task: Train, update: Update, layout: Layout) -> tuple[bytes, Vector]:
        """The payload, and what of the update it carries."""
        assert task.grid_terms
        party, self._weights = self._party(task.ticket, "mask"), task.grid_terms.weights
        grid = Grid(self._study.compression.uplink, layout, self._study.seed, task.ticket, *task.grid_terms)
        short, long, sent = grid.encode(update, party.place)
        members = [place for place, weight in enumerate(self._weights) if weight]
        return party.mask(Residues.of(grid.bits, short, long), members, self._terms).pack(), sent

    def _party(self, ticket: int, step: str) -> Party:
        if not (party := self._parties.get(ticket)) or party.turn != step:
            raise ProtocolError(f"it is not the turn to {step} in round {ticket}")
        return party

    @cached_property
    def _signer(self) -> Signer:
        """A provisioned site cannot connect without its key, so only a simulated one has none."""
        provisioned = self._startup and (self._startup / "client.key").exists()
        return Signer.of_kit(self._startup) if self._startup and provisioned else Signer.throw_away(self._site)
