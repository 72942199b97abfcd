"""Before training: settle the model's inputs and outputs, and see that every site has the same first model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from fedward.compression.lossless import pack_exactly
from fedward.errors import RunError
from fedward.ledger import Agreed, Joined, Trouble, UnusableGpu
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
    described = ask_all(session, session.sites, lambda site: Describe(session.run))
    return agree(
        session.study, {site: reply.offer for site, reply in described.items() if isinstance(reply, Described)}
    )


def enrol(session: Session, signature: Signature, network: Network, head: bytes) -> Enrolment:
    first = network.read(network.whole)
    setup = Setup(session.run, signature, first.digest(), head=head)
    replies = ask_all(session, session.sites, lambda site: setup)
    if lacking := [site for site, reply in replies.items() if isinstance(reply, Ready) and not reply.counts]:
        whole = setup._replace(first_model=pack_exactly(first.buffers))
        replies |= ask_all(session, lacking, lambda site: whole)

    session.note_once(
        Agreed(outputs=list(signature.outputs), parameters=network.layout.size, per_patient=signature.per_patient)
    )
    counts = {}
    for site in session.sites:
        if not (isinstance(reply := replies[site], Ready) and reply.counts):
            raise RunError(f"Site {site} could not take the first model.")
        cases, core = reply.counts.cases, reply.counts.core_cases
        counts[site] = reply.counts._replace(core_cases=cases and core and min(core, cases))
        session.note_once(Joined(site=site, **counts[site]._asdict()))
        if reply.unusable_gpu:
            session.note_once(UnusableGpu(site=site))
        session.dispatcher.held[site] = {0}
    session.dispatcher.layout = network.layout
    return Enrolment(signature, network, counts)


def ask_all(session: Session, sites: Iterable[str], task_for: Callable[[str], Task]) -> dict[str, Reply]:
    """A site that cannot be set up is left out of the run, where the quorum allows."""
    # Ask every site, because a site shows a study to its steward only once it has been asked.
    outcomes = dict(sorted((answer.site, answer.outcome) for answer in session.gather(list(sites), task_for, 0)))
    leave_out(session, [outcome for outcome in outcomes.values() if isinstance(outcome, Trouble)])
    return {site: outcome for site, outcome in outcomes.items() if not isinstance(outcome, Trouble)}


def leave_out(session: Session, troubles: Sequence[Trouble]) -> None:
    """Every trouble is noted, even where the first ends the run."""
    asked = len(session.sites)
    for trouble in troubles:
        session.sites.remove(trouble.site)
    ordered = sorted(troubles, key=lambda trouble: trouble.outcome == "rejected")
    for trouble in ordered[1:]:
        session.note(trouble)
    if ordered:
        session.tolerate(ordered[0], len(session.sites), asked)
