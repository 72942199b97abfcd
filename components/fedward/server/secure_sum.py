"""The server's half of a secure sum of integer vectors: it relays keys and shares, and learns only the total.

A caller takes four steps:

    sums = SecureSumServer(session, round_number)       # once for each job
    secure_sum = sums.begin(update_id, round_number)       # the sites exchange keys and shares
    secure_sum.collect(zero, task_for, read)            # the caller's own task; each reply carries a hidden vector
    total = secure_sum.reveal(terms)                    # the sites sign the terms and help to open the total
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from fedward.compression.wire import require
from fedward.errors import PayloadError, RunError
from fedward.privacy.secure_sum.protocol import BOX_BYTES, Advert, Cohort, unmask
from fedward.privacy.secure_sum.residues import Residues
from fedward.privacy.secure_sum.shamir import SHARE_BYTES
from fedward.privacy.secure_sum.signing import key_of, verify
from fedward.server.session import Session
from fedward.storage.files import load_arrays, save_arrays
from fedward.storage.ledger import Trouble
from fedward.study.privacy import LEAST_SUMMED_SITES
from fedward.wire.messages import (
    Advertise,
    Advertised,
    Confirm,
    Confirmed,
    Identified,
    Identify,
    Share,
    Shared,
    Task,
    Unmask,
    Unmasked,
)
from fedward.wire.signed_terms import in_subrun

T = TypeVar("T")


class SecureSumServer:
    def __init__(self, session: Session, round_number: int) -> None:
        """Asks the session's sites for their certificates. Those that answer are the cohort of every sum."""

        def certificate(site: str, task: Identify, reply: Identified) -> bytes:
            key_of(reply.certificate)
            return reply.certificate

        if len(session.sites) < LEAST_SUMMED_SITES:
            raise RunError(f"Secure aggregation needs {LEAST_SUMMED_SITES} sites, and {len(session.sites)} take part.")
        self._session = session
        self._certificates = _ask(
            session, round_number, LEAST_SUMMED_SITES, session.sites, lambda _: Identify(session.run), certificate
        )
        self._introduced: set[str] = set()
        self._absent: set[str] = set()

    @property
    def sites(self) -> list[str]:
        return list(self._certificates)

    def keep_cohort(self, file: Path) -> None:
        """That of the first job to call this. A site that has gone since counts as having dropped out."""
        if file.exists():
            first = {site: bytes.fromhex(certificate) for site, certificate in load_arrays(file)[1]["cohort"]}
            self._absent = first.keys() - self._certificates.keys()
            self._certificates = {site: self._certificates.get(site, own) for site, own in first.items()}
        save_arrays(file, {}, {"cohort": [[site, own.hex()] for site, own in self._certificates.items()]})

    def begin(self, update_id: int, round_number: int, among: Iterable[str] | None = None) -> "SecureSum":
        """`update_id` names the sum to the sites, and `round_number` is for the ledger."""
        absent = self._absent if among is None else self._certificates.keys() - set(among)
        return SecureSum(self._session, self._certificates, self._introduced, absent, update_id, round_number)


class SecureSum:
    """Sites may drop out at any step, as long as the quorum and more than half of the cohort remain."""

    def __init__(
        self,
        session: Session,
        certificates: Mapping[str, bytes],
        introduced: set[str],
        absent: set[str],
        update_id: int,
        round_number: int,
    ) -> None:
        """`introduced` are the sites that already have the cohort's certificates."""
        self._run, self._update_id = session.run, update_id
        self._places = {site: place for place, site in enumerate(certificates)}
        self._cohort = Cohort.of_sum(list(certificates.values()), session.run, update_id)
        self._session, self._round = session, round_number
        self._adverts = self._advertise([site for site in certificates if site not in absent], introduced)
        self._boxes = self._share(self._adverts)
        self.members = list(self._boxes)
        """The sites that may contribute."""

    def by_place(self, by_site: Mapping[str, Any], absent: object) -> tuple[Any, ...]:
        """The form in which sites get a value for each site of the cohort."""
        return tuple(by_site.get(site, absent) for site in self._places)

    def collect(
        self, zero: Residues, task_for: Callable[[str], Task], read: Callable[[str, Any, Any], tuple[bytes, T]]
    ) -> dict[str, T]:
        """Add up the members' vectors, which have the sizes of `zero`.

        `read(site, task, reply)` gives the hidden vector and whatever else the caller wants of the reply.
        """
        self._total = zero

        def add(site: str, task: Task, reply: Any) -> T:
            hidden, rest = read(site, task, reply)
            require(len(hidden) == zero.packed_size)
            self._total += zero.unpack(hidden)
            return rest

        replies = self._ask(self.members, task_for, add)
        self._contributors = list(replies)
        self.survivors = tuple(self._places[site] for site in replies)
        """The places of the sites that are in the total."""
        return replies

    def reveal(self, terms: bytes) -> Residues:
        """The total. It cannot be had if a site contributed under other terms."""
        terms = in_subrun(self._session.subrun, terms)
        agreement = self._cohort.agreement(self.by_place(self._adverts, None), terms, self.survivors)
        shares = self._unmask(self._boxes, self._confirm(self._contributors, self.survivors, agreement))
        members = {self._places[site]: self._adverts[site] for site in self.members}
        return unmask(self._total, members, self.survivors, shares, terms)

    def _advertise(self, sites: Sequence[str], introduced: set[str]) -> dict[str, Advert]:
        def read(site: str, task: Advertise, reply: Advertised) -> Advert:
            self._cohort.check_advert(self._places[site], reply.advert)
            introduced.add(site)
            return reply.advert

        cohort = tuple(self._cohort.certificates)
        return self._ask(
            sites, lambda site: Advertise(self._run, self._update_id, () if site in introduced else cohort), read
        )

    def _share(self, adverts: dict[str, Advert]) -> dict[str, Sequence[bytes]]:
        def read(site: str, task: Share, reply: Shared) -> Sequence[bytes]:
            self._require_one_each(reply.boxes, adverts.keys() - {site}, BOX_BYTES)
            return reply.boxes

        return self._ask(adverts, lambda site: Share(self._run, self._update_id, self.by_place(adverts, None)), read)

    def _confirm(self, sites: Sequence[str], survivors: tuple[int, ...], agreement: bytes) -> dict[str, bytes]:
        def read(site: str, task: Confirm, reply: Confirmed) -> bytes:
            signed.append(site)
            verify(self._cohort.certificates[self._places[site]], reply.signature, agreement)
            return reply.signature

        signed: list[str] = []
        signatures = self._ask(sites, lambda site: Confirm(self._run, self._update_id, survivors), read)
        for site in (site for site in signed if site not in signatures):
            raise RunError(f"Site {site} signed other terms than the rest, so its masks do not cancel in the sum.")
        return signatures

    def _unmask(self, boxes: dict[str, Sequence[bytes]], signatures: dict[str, bytes]) -> dict[int, Sequence[bytes]]:
        def task_for(site: str) -> Unmask:
            own = {sender: sent[self._places[site]] for sender, sent in boxes.items()}
            return Unmask(self._run, self._update_id, self.by_place(own, b""), self.by_place(signatures, b""))

        def read(site: str, task: Unmask, reply: Unmasked) -> Sequence[bytes]:
            self._require_one_each(reply.shares, boxes, SHARE_BYTES)
            return reply.shares

        replies = self._ask(signatures, task_for, read)
        self.stayed = list(replies)
        """The sites that helped to open the total."""
        revealed = list(replies.items())[: self._cohort.threshold]
        return {self._places[site]: shares for site, shares in revealed}

    def _require_one_each(self, listed: Sequence[bytes], sites: Iterable[str], size: int) -> None:
        if tuple(map(len, listed)) != self.by_place(dict.fromkeys(sites, size), 0):
            raise PayloadError("its shares do not fit the cohort")

    def _ask(
        self, sites: Iterable[str], task_for: Callable[[str], Task], read: Callable[[str, Any, Any], T]
    ) -> dict[str, T]:
        return _ask(self._session, self._round, self._cohort.threshold, sites, task_for, read)


def _ask(
    session: Session,
    round_number: int,
    least: int,
    sites: Iterable[str],
    task_for: Callable[[str], Task],
    read: Callable[[str, Any, Any], T],
) -> dict[str, T]:
    def require_enough(trouble: Trouble, remaining: int) -> None:
        if remaining < least:
            raise RunError(
                f"Site {trouble.site} was lost in round {round_number}: {trouble.cause}. "
                f"That leaves {remaining} of the {least} sites that secure aggregation needs."
            )

    return session.collect(sites, task_for, read, round_number, len(session.sites), require_enough)
