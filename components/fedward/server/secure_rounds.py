"""Rounds under secure aggregation. The server relays the sites' keys and shares, and learns only a sum."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from fedward.compression.linear import Grid
from fedward.compression.wire import require
from fedward.errors import PayloadError, RunError
from fedward.ledger import Trouble
from fedward.messages import (
    Advertise,
    Advertised,
    Confirm,
    Confirmed,
    GridTerms,
    Identified,
    Identify,
    Share,
    Shared,
    Task,
    Train,
    Trained,
    Unmask,
    Unmasked,
    terms_of,
)
from fedward.metrics.statistics import Statistics
from fedward.privacy.secure_sum.protocol import BOX_BYTES, Advert, Cohort, unmask
from fedward.privacy.secure_sum.residues import Residues
from fedward.privacy.secure_sum.shamir import SHARE_BYTES
from fedward.privacy.secure_sum.signing import ProtocolError, key_of, verify
from fedward.server.coordinator import Coordinator
from fedward.server.received import Report
from fedward.server.session import Session
from fedward.study.privacy import GREATEST_SUMMED_SHARE, LEAST_SUMMED_SITES, hides_each
from fedward.update import Update

T = TypeVar("T")
_WHOLE_WEIGHT = 2**16


def train_securely(coordinator: Coordinator) -> None:
    session = coordinator.session

    def certificate(site: str, task: Identify, reply: Identified) -> bytes:
        key_of(reply.certificate)
        return reply.certificate

    if len(session.sites) < LEAST_SUMMED_SITES:
        raise RunError(f"Secure aggregation needs {LEAST_SUMMED_SITES} sites, and {len(session.sites)} take part.")
    first = coordinator.progress.round + 1
    cohort = _Exchange(session, first, LEAST_SUMMED_SITES).ask(
        session.sites, lambda _: Identify(session.run), certificate
    )
    if not coordinator.progress.shares.keys() >= cohort.keys():
        coordinator.shares(list(cohort), {})
    introduced: set[str] = set()
    for round_number in range(first, coordinator.study.training.rounds + 1):
        _Round(coordinator, cohort, round_number).run(introduced)
        coordinator.commit()


class _Exchange:
    """The steps of one round, at each of which sites may be lost."""

    def __init__(self, session: Session, round_number: int, least: int) -> None:
        self._session, self._round, self._least = session, round_number, least

    def ask(
        self, sites: Iterable[str], task_for: Callable[[str], Task], read: Callable[[str, Any, Any], T]
    ) -> dict[str, T]:
        session, asked, replies = self._session, list(sites), {}
        remaining = len(asked)
        for answer in session.gather(asked, task_for, self._round):
            if not isinstance(trouble := answer.outcome, Trouble):
                try:
                    replies[answer.site] = read(answer.site, answer.task, answer.outcome)
                    continue
                except (PayloadError, ProtocolError) as error:
                    trouble = Trouble(round=self._round, site=answer.site, outcome="rejected", cause=str(error))
            remaining -= 1
            session.tolerate(trouble, remaining, len(session.sites))
            if remaining < self._least:
                raise RunError(
                    f"Site {answer.site} was lost in round {self._round}: {trouble.cause}. "
                    f"That leaves {remaining} of the {self._least} sites that secure aggregation needs."
                )
        return dict(sorted(replies.items()))


class _Round:
    def __init__(self, coordinator: Coordinator, cohort: dict[str, bytes], number: int) -> None:
        self._coordinator, self._run, self._number = coordinator, coordinator.session.run, number
        self._places = {site: place for place, site in enumerate(cohort)}
        self._cohort = Cohort(tuple(cohort.values()), f"{self._run} {number}")
        self._ask = _Exchange(coordinator.session, number, self._cohort.threshold).ask

    def run(self, introduced: set[str]) -> None:
        """`introduced` are the sites that have the cohort's certificates."""
        coordinator, study, model = self._coordinator, self._coordinator.study, self._coordinator.downlink.latest
        adverts = self._advertise(introduced)
        boxes = self._share(adverts)
        # A site weighs its own update, so the weights follow what was reported in the round before.
        weights = {site: max(1, round(coordinator.progress.shares[site] * _WHOLE_WEIGHT)) for site in boxes}
        grid_terms = GridTerms(self._listed(weights, 0), tuple(coordinator.progress.ranges))
        grid = Grid(study.compression.uplink, coordinator.layout, study.seed, self._number, *grid_terms)
        total, reports, tallies = self._collect(list(boxes), grid_terms, Residues.of(grid.bits, *grid.zeros()))
        if not hides_each([weights[site] for site in reports]):
            raise RunError(
                f"In round {self._number} one site would weigh more than {GREATEST_SUMMED_SHARE:.0%} of those that are"
                " left, so the sum would not hide it. Lower strategy.max_weight."
            )
        survivors = tuple(self._places[site] for site in reports)
        agreement = self._cohort.agreement(self._listed(adverts, None), terms_of(model.weights, grid_terms), survivors)
        revealed = self._reveal(boxes, self._confirm(list(reports), survivors, agreement))
        members = {self._places[site]: adverts[site] for site in boxes}
        mean = self._decode(grid, unmask(total, members, survivors, revealed), survivors)

        coordinator.validated(self._number - 1, tallies, model)
        for report in reports.values():
            coordinator.accept(report)
        shares = [weights[site] / sum(weights[other] for other in reports) for site in reports]
        coordinator.apply(self._number, mean.delta, mean.buffers, list(reports.values()), shares, [None] * len(shares))
        coordinator.shares(list(self._places), reports)

    def _advertise(self, introduced: set[str]) -> dict[str, Advert]:
        def read(site: str, task: Advertise, reply: Advertised) -> Advert:
            self._cohort.check_advert(self._places[site], reply.advert)
            introduced.add(site)
            return reply.advert

        cohort = tuple(self._cohort.certificates)
        return self._ask(
            self._places, lambda site: Advertise(self._run, self._number, () if site in introduced else cohort), read
        )

    def _share(self, adverts: dict[str, Advert]) -> dict[str, Sequence[bytes]]:
        def read(site: str, task: Share, reply: Shared) -> Sequence[bytes]:
            self._require_one_each(reply.boxes, adverts.keys() - {site}, BOX_BYTES)
            return reply.boxes

        return self._ask(adverts, lambda site: Share(self._run, self._number, self._listed(adverts, None)), read)

    def _collect(
        self, members: Sequence[str], grid_terms: GridTerms, total: Residues
    ) -> tuple[Residues, dict[str, Report], dict[str, Statistics]]:
        coordinator, tallies = self._coordinator, {}

        def read(site: str, task: Train, reply: Trained) -> Report:
            nonlocal total
            coordinator.note_spending(site, task, reply)
            require(len(reply.payload) == total.packed_size)
            if (tally := coordinator.read_tally(site, reply.validation, final=False)) is not None:
                tallies[site] = tally
            total += total.unpack(reply.payload)
            return Report(site, task, reply)

        reports = self._ask(
            members,
            lambda site: coordinator.train_task(site, self._number, self._number)._replace(grid_terms=grid_terms),
            read,
        )
        return total, reports, tallies

    def _confirm(self, sites: Sequence[str], survivors: tuple[int, ...], agreement: bytes) -> dict[str, bytes]:
        def read(site: str, task: Confirm, reply: Confirmed) -> bytes:
            verify(self._cohort.certificates[self._places[site]], reply.signature, agreement)
            return reply.signature

        return self._ask(sites, lambda site: Confirm(self._run, self._number, survivors), read)

    def _reveal(self, boxes: dict[str, Sequence[bytes]], signatures: dict[str, bytes]) -> dict[int, Sequence[bytes]]:
        def task_for(site: str) -> Unmask:
            own = {sender: sent[self._places[site]] for sender, sent in boxes.items()}
            return Unmask(self._run, self._number, self._listed(own, b""), self._listed(signatures, b""))

        def read(site: str, task: Unmask, reply: Unmasked) -> Sequence[bytes]:
            self._require_one_each(reply.shares, boxes, SHARE_BYTES)
            return reply.shares

        revealed = list(self._ask(signatures, task_for, read).items())[: self._cohort.threshold]
        return {self._places[site]: shares for site, shares in revealed}

    def _decode(self, grid: Grid, total: Residues, survivors: Sequence[int]) -> Update:
        short, long = total.signed()
        try:
            # Each site put a zero there.
            if long[0]:
                raise PayloadError("its masks do not cancel")
            mean, ranges = grid.decode(short, long, survivors)
            self._coordinator.layout.validate(mean)
        except PayloadError as error:
            raise RunError(
                f"The sum of round {self._number} is unusable, by an unknown site's fault: {error}."
            ) from None
        self._coordinator.progress.ranges = ranges
        return mean

    def _listed(self, by_site: dict[str, Any], absent: object) -> tuple[Any, ...]:
        return tuple(by_site.get(site, absent) for site in self._places)

    def _require_one_each(self, listed: Sequence[bytes], sites: Iterable[str], size: int) -> None:
        if tuple(map(len, listed)) != self._listed(dict.fromkeys(sites, size), 0):
            raise PayloadError("its shares do not fit the cohort")
