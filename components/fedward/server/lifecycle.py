"""A run from its first ledger row to its last."""

import logging
from collections.abc import Mapping
from pathlib import Path

import safetensors.numpy

from fedward.errors import InputError, RunError
from fedward.evaluation.cohorts import stored_thresholds
from fedward.evaluation.fairness import assess_fairness
from fedward.evaluation.record import RunRecord
from fedward.machine.resources import is_out_of_memory
from fedward.metrics.fingerprint import TrainedOn
from fedward.metrics.operating_points import Thresholds
from fedward.probe.foreign import familiar_tensors
from fedward.server.browsers.endpoint import BrowserEndpoint
from fedward.server.checkpoint import Checkpoint
from fedward.server.cohort import count_cohort
from fedward.server.coordinator import Coordinator
from fedward.server.counting import SiteCounts, count_cases
from fedward.server.dispatcher import Transport
from fedward.server.enrolment import describe, enrol
from fedward.server.evaluation_sites import (
    evaluate_finished,
    final_rows,
    note_evaluators,
    require_named_sites,
    score_finished,
)
from fedward.server.exploring import explore
from fedward.server.first_model import first_model
from fedward.server.planning import adopt_plan
from fedward.server.predictors import scale_predictors
from fedward.server.probing import HEAD_FILE
from fedward.server.profiling import profile_latecomers, profile_sites
from fedward.server.replies import Scores
from fedward.server.schedules import schedule_of
from fedward.server.session import Session
from fedward.server.subruns import name_fold_sites, run_subruns
from fedward.server.thresholds import choose_thresholds
from fedward.server.training import choose_model, final_scores, open_run, train
from fedward.storage.disk import is_full
from fedward.storage.files import load_arrays, save_arrays, sha256_of
from fedward.storage.ledger import (
    MODEL_FILE,
    Ended,
    Entry,
    Fairness,
    Grouped,
    PairedErrors,
    Probed,
    ScoredPart,
    SubrunScored,
)
from fedward.study import Study
from fedward.study.earlier_runs import started_from
from fedward.study.model_spec import agree, with_largest_components
from fedward.study.probe_rules import probe_of
from fedward.wire.causes import SERVER_DISK_FULL
from fedward.wire.messages import FinishedModel

_PARTS_OF_A_REPLY: tuple[ScoredPart, ...] = ("test", "shared_test", "validation")

logger = logging.getLogger(__name__)


class AbortedError(RunError):
    """Someone stopped the job."""


def run_study(
    study: Study, run: str, folder: Path, transport: Transport, endpoint: BrowserEndpoint | None = None
) -> None:
    """Begin the run, or go on from the checkpoint in its folder. However it ends, the ledger says how."""
    session = Session(study, run, folder, transport)
    if any(isinstance(entry, Ended) and entry.status == "finished" for entry in session.earlier):
        return
    checkpoint = open_run(session)
    try:
        require_named_sites(session)
        if study.evaluation.runs:
            evaluate_finished(session)
        else:
            _train(session, checkpoint, endpoint)
    except Exception as error:
        status = "aborted" if isinstance(error, AbortedError) else "failed"
        session.record_failure(Ended.model_validate({"status": status, "cause": _cause_of(error)}))
        raise


def _cause_of(error: Exception) -> str:
    if isinstance(error, RunError | InputError):
        return str(error)
    # The server holds nothing of any patient, so its log may have the whole exception.
    logger.error("The job met an error.", exc_info=error)
    if is_full(error):
        return SERVER_DISK_FULL
    if is_out_of_memory(error):
        return "The server ran out of memory. Use a smaller model."
    return f"The server met an unexpected {type(error).__name__}; see its log."


def _train(session: Session, checkpoint: Checkpoint | None, endpoint: BrowserEndpoint | None) -> None:
    study = session.study
    session.require_sites()
    # It refuses a study that would be tested on what its first model has learned, before any site spends anything.
    started_from(study)
    described = {} if checkpoint else describe(session)
    offers = {
        site: reply.offer for site, reply in described.items() if reply.offer and study.evaluation.trains_at(site)
    }
    spec = checkpoint.progress.spec if checkpoint else agree(study, offers)
    if study.has_subruns:
        with session.trainers_only():
            name_fold_sites(session)
    if not checkpoint:
        profiled = profile_sites(session, spec)
        if study.readiness != "none":
            explore(session, spec, profiled)
    if study.readiness == "only":
        count_cohort(session)
        return session.record(Ended(status="finished"))
    with session.trainers_only():
        spec, trained_on = adopt_plan(session, spec, described)
        spec = scale_predictors(session, spec, offers.values())
    if checkpoint:
        profile_latecomers(session, spec)
    # The run's own counts come before those of its folds, so that its own sets are the first to be answered.
    counts = count_cases(session, spec)
    with session.trainers_only() as evaluators:
        note_evaluators(session, {site: counts[site] for site in evaluators})
        first = first_model(session, spec)
        # The sites can then compare the run's own model with these, and the run ends with it.
        if not checkpoint:
            run_subruns(session, spec)
        enrolment = enrol(session, spec, counts, first)
        coordinator = train(session, enrolment, checkpoint, schedule_of(session.study, endpoint))
        return _conclude(coordinator, {site: counts[site] for site in evaluators}, trained_on)


def _conclude(coordinator: Coordinator, evaluators: Mapping[str, SiteCounts], trained_on: TrainedOn) -> None:
    session, scoring, enrolment = coordinator.session, coordinator.scoring, coordinator.enrolment
    spec, chosen = enrolment.spec, choose_model(coordinator)
    study = with_largest_components(
        probe_of(coordinator.study) if chosen.probe else coordinator.study, spec, chosen.largest
    )

    replies = final_scores(coordinator, chosen, session.sites)
    cuts = choose_thresholds(coordinator, replies) if study.target.stores_thresholds else None
    thresholds = stored_thresholds(cuts)

    tensors = enrolment.network.tensors() | coordinator.model.layout.scatter(chosen.model.weights)
    tensors = chosen.probe.tensors() if chosen.probe else tensors
    tensors |= familiar_tensors(session.folder / HEAD_FILE)
    notes = {"study": study.model_dump(mode="json"), "signature": spec._asdict(), "round": chosen.round}
    notes |= {"trained_on": trained_on.as_json()} | ({"thresholds": cuts.shared} if cuts else {})
    save_arrays(session.folder / MODEL_FILE, tensors, notes)

    rows: list[Entry] = [cuts] if cuts else []
    for part in _PARTS_OF_A_REPLY:
        scored = {site: own.statistics[part] for site, own in replies.items() if part in own.statistics}
        # A personalised model's thresholds are not the shared one's.
        rows += final_rows(scoring, scored, part, chosen.round, Thresholds() if part == "shared_test" else thresholds)
    if groups := [group for own in replies.values() for group in own.groups]:
        rows.append(Grouped(groups=groups))
    if paired_errors := {site: own.paired_errors for site, own in replies.items() if own.paired_errors}:
        rows.append(PairedErrors(sites=paired_errors))
    if evaluators:
        whole = safetensors.numpy.save(load_arrays(session.folder / MODEL_FILE)[0])
        sent = FinishedModel(session.run, study.model_dump_json(), spec.channels, whole, False, thresholds.shared)
        sent = sent._replace(predictors=spec.predictors)
        rows += score_finished(
            session, evaluators, spec, lambda site: (sent,), [chosen.round], [thresholds], coordinator.progress.round
        )
    ending = Ended(
        status="finished",
        selected_round=chosen.round,
        stopped_early=coordinator.stopped_early,
        model_sha256=sha256_of(session.folder / MODEL_FILE),
    )
    session.record(*rows, _fairness(coordinator, replies), ending)


def _fairness(coordinator: Coordinator, replies: Mapping[str, Scores]) -> Fairness:
    study, scoring, record = coordinator.study, coordinator.scoring, RunRecord(coordinator.session.folder)
    scores = {site: scoring.score(own.statistics["test"]) for site, own in replies.items() if "test" in own.statistics}
    shapley = (probed := record.last(Probed)) and probed.shapley if study.strategy.probe_only else None
    local = next((row.sites for row in record.entries(SubrunScored) if row.name == "local"), {})
    alone = {site: scoring.score(scoring.from_ledger(tally)) for site, tally in local.items()}
    contributions = shapley or coordinator.contributions.scores()
    lower = study.metrics[key := study.target.fairness_metric].lower_is_better
    return assess_fairness(key, scores, contributions, alone or None, record.weights(), lower)
