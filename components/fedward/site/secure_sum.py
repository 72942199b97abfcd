"""A site's half of a secure sum of integer vectors. Its secrets live in memory, so a restart counts as a drop-out."""

from collections.abc import Iterable, Sequence

from fedward.privacy.secure_sum.protocol import Cohort, Party
from fedward.privacy.secure_sum.residues import Residues
from fedward.privacy.secure_sum.signing import ProtocolError, Signer, name_of
from fedward.study.privacy import hides_each
from fedward.wire.messages import (
    Advertise,
    Advertised,
    Confirm,
    Confirmed,
    Identified,
    Identify,
    SecureSumReply,
    Share,
    Shared,
    Unmask,
    Unmasked,
)


class SecureSumSite:
    """An update id names one sum. `weights` says how much each place in the cohort counts, which may be zero."""

    def __init__(self, signer: Signer) -> None:
        self._signer = signer
        self._certificates: tuple[bytes, ...] = ()
        self._parties: dict[int, Party] = {}
        """Holds only the latest sum's."""
        self._weights: Sequence[int] = ()

    def answer(self, task: Identify | Advertise | Share | Confirm | Unmask) -> SecureSumReply:
        match task:
            case Identify():
                return Identified(self._signer.credential)
            case Advertise():
                if task.cohort:
                    self._signer.vouch_for(task.cohort)
                certificates = task.cohort or self._certificates
                party = Party(Cohort.of_sum(certificates, task.run, task.update_id), self._signer)
                self._certificates, self._parties = certificates, {task.update_id: party}
                return Advertised(party.advert)
            case Share():
                # A key can be revoked after its site was listed in the cohort.
                listed = zip(self._certificates, task.adverts, strict=False)
                self._signer.refuse_revoked(certificate for certificate, advert in listed if advert)
                return Shared(self._party(task.update_id, "share").share(task.adverts))
            case Confirm():
                party = self._party(task.update_id, "confirm")
                if not hides_each([weight for place, weight in enumerate(self._weights) if place in task.survivors]):
                    raise ProtocolError("one site would make up nearly all of the sum")
                return Confirmed(party.confirm(task.survivors))
            case Unmask():
                return Unmasked(self._party(task.update_id, "reveal").reveal(task.boxes, task.signatures))

    @property
    def size(self) -> int:
        """Of the cohort."""
        return len(self._certificates)

    def place(self, update_id: int, weights: Sequence[int]) -> int:
        """The site's place in the cohort. Raises `ProtocolError` if it could not contribute to this sum now."""
        party = self._party(update_id, "mask")
        if len(weights) != len(self._certificates) or not weights[party.place]:
            raise ProtocolError("the task gives this site no weight in the sum")
        return party.place

    def contribute(self, update_id: int, values: Residues, weights: Sequence[int], terms: bytes) -> bytes:
        """The values, hidden. The server can open the sum only if all its sites were given the same `terms`.

        The caller has already scaled the values by its weight, and puts the weights in the terms if they differ.
        """
        self.place(update_id, weights)
        self._weights = weights
        members = [place for place, weight in enumerate(weights) if weight]
        return self._party(update_id, "mask").mask(values, members, terms).pack()

    def names(self, places: Iterable[int]) -> list[str]:
        """The sites at these places in the cohort. A site keeps its name when its certificate is renewed."""
        return [name_of(self._certificates[place]) for place in sorted(set(places))]

    def _party(self, update_id: int, step: str) -> Party:
        if not (party := self._parties.get(update_id)) or party.turn != step:
            raise ProtocolError(f"it is not the turn to {step} in round {update_id}")
        return party
