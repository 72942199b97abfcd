"""A run from its first ledger row to its last."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from fedward.compression.downlink import Snapshot
from fedward.errors import InputError, PayloadError, RunError
from fedward.evaluation.fairness import assess_fairness
from fedward.ledger import MODEL_FILE, Ended, Resumed, Scored, Started, Trouble
from fedward.messages import Evaluated
from fedward.server.checkpoint import Checkpoint
from fedward.server.coordinator import Coordinator
from fedward.server.dispatcher import Transport
from fedward.server.enrolment import Enrolment, enrol, settle
from fedward.server.session import Session
from fedward.server.survey import survey
from fedward.storage import save_arrays
from fedward.study import Study
from fedward.update import Array

Schedule = Callable[[Coordinator], None]


class AbortedError(RunError):
    """Someone stopped the job."""


def conduct(study: Study, run: str, folder: Path, transport: Transport, schedule: Schedule) -> None:
    """Begin the run, or go on from the checkpoint in its folder. However it ends, the ledger says how."""
    session = Session(study, run, folder, transport)
    if any(isinstance(entry, Ended) and entry.status == "finished" for entry in session.earlier):
        return
    checkpoint = _open(session)
    try:
        session.require_sites()
        signature = checkpoint.progress.signature if checkpoint else settle(session)
        if study.readiness != "none" and not checkpoint:
            survey(session, signature)
        if study.readiness == "only":
            session.record(Ended(status="finished"))
            return
        enrolment = enrol(session, signature)
        session.record()
        coordinator = Coordinator(session, enrolment, checkpoint)
        schedule(coordinator)
        _conclude(coordinator, enrolment)
    except Exception as error:
        foreseen = isinstance(error, RunError | InputError)
        cause = str(error) if foreseen else f"The server met an unexpected {type(error).__name__}; see its log."
        session.give_up(Ended(status="aborted" if isinstance(error, AbortedError) else "failed", cause=cause))
        raise


def _open(session: Session) -> Checkpoint | None:
    if not session.earlier:
        versions = {package: version(package) for package in ("fedward", "nvflare", "torch", "monai")}
        session.record(Started(run=session.run, study=session.study.model_dump(mode="json"), versions=versions))
        return None
    if not isinstance(started := session.earlier[0], Started) or Study.model_validate(started.study) != session.study:
        raise InputError(f"Run {session.run} began with another study, and cannot go on with this one.")
    checkpoint = Checkpoint.recover(session.folder, session.ledger)
    session.record(Resumed(round=checkpoint.progress.round if checkpoint else 0))
    return checkpoint


def _conclude(coordinator: Coordinator, enrolment: Enrolment) -> None:
    session, study, scoring = coordinator.session, coordinator.study, coordinator.scoring
    rounds, last = study.training.rounds, coordinator.downlink.latest
    coordinator.validated(rounds, _evaluate(coordinator, last, final=False)[0], last)
    if not coordinator.progress.best_round:
        coordinator.best, coordinator.progress.best_round = last, rounds

    tensors = enrolment.network.tensors() | coordinator.layout.scatter(coordinator.best.weights)
    notes = {
        "study": study.model_dump(mode="json"),
        "signature": enrolment.signature._asdict(),
        "round": coordinator.progress.best_round,
    }
    save_arrays(session.folder / MODEL_FILE, tensors, notes)

    own, shared = _evaluate(coordinator, coordinator.best, final=True)
    scores = {site: scoring.score(tally) for site, tally in own.items()}
    if own:
        session.note(Scored(round=coordinator.progress.best_round, part="test", pooled=scoring.pool(own), sites=scores))
    if shared:
        sites = {site: scoring.score(tally) for site, tally in shared.items()}
        session.note(
            Scored(round=coordinator.progress.best_round, part="shared_test", pooled=scoring.pool(shared), sites=sites)
        )
    fairness = assess_fairness(study.task, scores, coordinator.contributions())
    session.record(fairness, Ended(status="finished", selected_round=coordinator.progress.best_round))


def _evaluate(coordinator: Coordinator, model: Snapshot, final: bool) -> tuple[dict[str, Array], dict[str, Array]]:
    """The tallies of the sites' models and, where those are personalised, of the shared one."""
    session, rounds = coordinator.session, coordinator.study.training.rounds
    own, shared, remaining = {}, {}, len(session.sites)
    for answer in session.gather(session.sites, lambda site: coordinator.evaluate_task(site, model, final), rounds):
        site, outcome = answer.site, answer.outcome
        if isinstance(outcome, Evaluated):
            try:
                coded = (outcome.tally, outcome.shared_tally)
                own[site], shared[site] = (coordinator.read_tally(site, one, final) for one in coded)
            except PayloadError as error:
                outcome = Trouble(round=rounds, site=site, outcome="rejected", cause=str(error))
        if isinstance(outcome, Trouble):
            remaining -= 1
            session.tolerate(outcome, remaining, len(session.sites))
    return _present(own), _present(shared)


def _present(tallies: dict[str, Array | None]) -> dict[str, Array]:
    return {site: tally for site, tally in sorted(tallies.items()) if tally is not None}
