"""Before training: settle the model's inputs and outputs, and see that every site has the same first model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from fedward.compression.lossless import pack_exactly
from fedward.errors import RunError
from fedward.ledger import Agreed, Joined, Trouble
from fedward.messages import Counts, Describe, Described, Ready, Reply, Setup, Task
from fedward.server.session import Session
from fedward.study.signature import Signature, agree
from fedward.training.network import Network


@dataclass(frozen=True)
class Enrolment:
    signature: Signature
    network: Network
    counts: dict[str, Counts]


def settle(session: Session) -> Signature:
    described = _ask(session, session.sites, lambda site: Describe(session.run))
    return agree(
        session.study, {site: reply.offer for site, reply in described.items() if isinstance(reply, Described)}
    )


def enrol(session: Session, signature: Signature) -> Enrolment:
    study, run = session.study, session.run
    network = Network(study, signature)
    first = network.read(network.whole)
    setup = Setup(run, signature, first.digest())
    replies = _ask(session, session.sites, lambda site: setup)
    if lacking := [site for site, reply in replies.items() if reply == Ready(None)]:
        whole = setup._replace(first_model=pack_exactly(first.buffers))
        replies |= _ask(session, lacking, lambda site: whole)

    session.note_once(
        Agreed(outputs=list(signature.outputs), parameters=network.layout.size, per_patient=signature.per_patient)
    )
    counts = {}
    for site in session.sites:
        if not (isinstance(reply := replies[site], Ready) and reply.counts):
            raise RunError(f"Site {site} could not take the first model.")
        counts[site] = reply.counts._replace(core_cases=min(reply.counts.core_cases, reply.counts.cases))
        session.note_once(Joined(site=site, **counts[site]._asdict()))
        session.dispatcher.held[site] = {0}
    session.dispatcher.layout = network.layout
    return Enrolment(signature, network, counts)


def _ask(session: Session, sites: Iterable[str], task_for: Callable[[str], Task]) -> dict[str, Reply]:
    """A site that cannot be set up is left out of the run, where the quorum allows."""
    replies, asked = {}, len(session.sites)
    for answer in session.gather(list(sites), task_for, 0):
        if isinstance(answer.outcome, Trouble):
            session.sites.remove(answer.site)
            session.tolerate(answer.outcome, len(session.sites), asked)
        else:
            replies[answer.site] = answer.outcome
    return dict(sorted(replies.items()))
