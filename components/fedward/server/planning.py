"""`recipe: auto` at the server: it adds up the sites' fingerprints, makes the plan, and sees that all have the same."""

import math
from collections.abc import Sequence

from fedward.compression.wire import require
from fedward.errors import PayloadError, RunError
from fedward.ledger import Planned
from fedward.messages import (
    FINGERPRINT_TICKET,
    Adopted,
    Measure,
    Measured,
    Plan,
    decode_message,
    decode_statistics,
    encode_message,
)
from fedward.metrics.fingerprint import fingerprint_layouts, summarise
from fedward.metrics.statistics import Schema, Statistics, total
from fedward.privacy.secure_sum.residues import Residues
from fedward.server.enrolment import ask_all
from fedward.server.secure_sum import SecureSumServer
from fedward.server.session import Session
from fedward.signed_terms import terms_of_fingerprint
from fedward.study import Study, parse_study, study_hash
from fedward.study.recipe import make_plan
from fedward.study.signature import Signature, dimensions_of, for_images_of


def adopt_plan(session: Session, signature: Signature) -> Signature:
    """From here on the session's study is the plan, whose signature is returned. A resumed run keeps its plan."""
    if not (planned := next((row for row in session.earlier if isinstance(row, Planned)), None)):
        session.record(planned := _plan(session, signature))
    task, session.study = decode_message(bytes.fromhex(planned.task)), Study.model_validate(planned.study)
    assert isinstance(task, Plan)
    for site, reply in ask_all(session, session.sites, lambda site: task).items():
        if reply != Adopted(study_hash(session.study)):
            raise RunError(f"Site {site} made another plan than the server. Both must run the same release.")
    return for_images_of(session.study, signature)


def _plan(session: Session, signature: Signature) -> Planned:
    study, dimensions = session.study, dimensions_of(session.study, signature)
    layouts = fingerprint_layouts(dimensions, len(signature.mask_values))
    gather = _summed_securely if study.privacy.secure_aggregation else _summed
    replies, summed = gather(session, Measure(session.run, signature), layouts)
    task = Plan(session.run, signature, summarise(summed, dimensions), tuple(sorted(one.machine for one in replies)))
    plan = make_plan(study, signature, task.fingerprint, task.machines)
    document = parse_study(plan.study.model_dump(mode="json"), "The plan").model_dump(mode="json")
    return Planned(study=document, reasons=plan.reasons, task=encode_message(task).hex(), **plan.needs._asdict())


def _summed(session: Session, task: Measure, layouts: Sequence[Schema]) -> tuple[list[Measured], Statistics]:
    nothing = Statistics(layouts[session.study.privacy.differential])

    def read(site: str, task: Measure, reply: Measured) -> tuple[Measured, Statistics]:
        if isinstance(reply.statistics, bytes):
            raise PayloadError("its fingerprint is meant for a secure sum")
        statistics = decode_statistics(reply.statistics, layouts) or nothing
        require(statistics.schema == nothing.schema)
        return reply, statistics

    replies, statistics = zip(*session.collect(session.sites, lambda site: task, read, 0).values(), strict=True)
    return list(replies), total(statistics)


def _summed_securely(session: Session, task: Measure, layouts: Sequence[Schema]) -> tuple[list[Measured], Statistics]:
    secure_sum = SecureSumServer(session, 0).begin(FINGERPRINT_TICKET, 0)
    task = task._replace(members=secure_sum.by_place(dict.fromkeys(secure_sum.members, 1), 0))
    nothing = Statistics(layouts[session.study.privacy.differential])

    def read(site: str, task: Measure, reply: Measured) -> tuple[bytes, Measured]:
        if not isinstance(reply.statistics, bytes):
            raise PayloadError("its fingerprint is not hidden")
        return reply.statistics, reply

    replies = list(secure_sum.collect(Residues.of_counts(nothing.table), lambda site: task, read).values())
    counts = secure_sum.reveal(terms_of_fingerprint(study_hash(session.study), task)).signed()[1]
    noise = math.hypot(*(reply.noise for reply in replies))
    return replies, Statistics(nothing.schema, counts.reshape(nothing.table.shape), noise)
