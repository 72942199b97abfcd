"""The model that a run starts from: the pretrained weights at every site, and the probe's head on them."""

from fedward.errors import RunError
from fedward.ledger import Pretrained
from fedward.machine import free_memory
from fedward.messages import HasWeights, OfferWeights
from fedward.server.enrolment import ask_all
from fedward.server.probing import find_head
from fedward.server.session import Session
from fedward.study.signature import Signature
from fedward.training.network import Network
from fedward.training.pretrained import hash_of, read_files
from fedward.wording import byte_size

_COPIES = 6
"""At the least: the latest and the best model, a sum, an update, and a message each way."""


def first_model(session: Session, signature: Signature) -> tuple[Network, bytes]:
    """The network, and what the sites need beside their pretrained weights to build the same."""
    network, model = Network(session.study, signature), session.study.model
    if (needed := _COPIES * network.layout.nbytes) > (free := free_memory()):
        raise RunError(f"model: the server needs about {byte_size(needed)} for it, and has {byte_size(free)} free.")
    if not network.pretrained:
        return network, b""
    delivered = session.parent and session.parent.last(Pretrained)
    sha256 = (
        bytes.fromhex(delivered.sha256)
        if delivered
        else _deliver(session, read_files(network.pretrained, model.is_backbone))
    )
    # A site that trains alone finds its own head.
    if not model.from_probe or session.study.strategy.keep_local == "all":
        return network, b""
    head = find_head(session, signature, sha256, len(network.tensors()["centre"]))
    network.load(head.tensors())
    return network, head.pack()


def _deliver(session: Session, files: tuple[bytes, ...]) -> bytes:
    """Sends the files to each site that lacks them, and returns their hash."""
    offer, sent = OfferWeights(session.run, hash_of(files)), dict.fromkeys(session.sites, 0)
    earlier = [row for row in session.earlier if isinstance(row, Pretrained)]
    if earlier and earlier[0].sha256 != offer.sha256.hex():
        raise RunError(f"model.pretrained: {session.study.model.pretrained} has changed since this run began.")
    replies = ask_all(session, session.sites, lambda site: offer)
    # One at a time, so that the server's memory does not grow with the number of sites.
    for site in (site for site, reply in replies.items() if reply != HasWeights(True)):
        if HasWeights(False) in ask_all(session, [site], lambda site: offer._replace(files=files)).values():
            raise RunError(f"Site {site} could not keep the pretrained weights.")
        sent[site] = sum(map(len, files))
    if not earlier or any(sent.values()):
        session.record(Pretrained(sha256=offer.sha256.hex(), sent=sent))
    return offer.sha256
