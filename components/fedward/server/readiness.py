"""The readiness summary: every site checks its data and gives its counts, before anything is trained."""

from fedward.causes import Cause
from fedward.data.checks.readiness import SiteCounts, label_divergence
from fedward.ledger import Readiness, SiteReadiness, Trouble
from fedward.messages import Survey, Surveyed
from fedward.server.enrolment import leave_out
from fedward.server.session import Session
from fedward.study.signature import Signature


def survey(session: Session, signature: Signature) -> None:
    """Waits for every site, so that one report names all that are not ready."""
    task = Survey(session.run, signature)
    sites, counts, troubles = {}, {}, []
    for answer in sorted(session.gather(session.sites, lambda site: task, 0), key=lambda answer: answer.site):
        site, reply = answer.site, answer.outcome
        if isinstance(reply, Surveyed) and len(reply.labels) == len(signature.outputs):
            counts[site] = SiteCounts(
                reply.cases, reply.patients, dict(zip(signature.outputs, reply.labels, strict=True))
            )
            sites[site] = SiteReadiness(ready=reply.ready, **vars(counts[site]))
            if reply.ready:
                continue
        unfit = Trouble.of(site, 0, Cause.BAD_DATA)
        troubles.append(reply if isinstance(reply, Trouble) else unfit)
    # It compares the shares of classes that exclude each other.
    target = session.study.target
    divergence = {} if target.dense or target.several else label_divergence(counts)
    session.note_once(Readiness(sites=sites, divergence=divergence))
    leave_out(session, troubles)
