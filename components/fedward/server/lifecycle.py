"""A run from its first ledger row to its last."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib.metadata import version
from pathlib import Path

import safetensors.numpy

from fedward.compression.downlink import Snapshot
from fedward.errors import InputError, RunError
from fedward.evaluation.fairness import assess_fairness
from fedward.ledger import MODEL_FILE, ComponentsChosen, Ended, Probed, Resumed, ScoredPart, Started
from fedward.messages import EvaluatedModel
from fedward.metrics.segmentation import means_of
from fedward.metrics.statistics import Statistics, total
from fedward.server.checkpoint import Checkpoint
from fedward.server.coordinator import Coordinator
from fedward.server.dispatcher import Transport
from fedward.server.enrolment import Enrolment, enrol, settle
from fedward.server.evaluation_sites import EvaluationSites, evaluate_finished, final_rows
from fedward.server.first_model import first_model
from fedward.server.planning import adopt_plan
from fedward.server.probing import commit_probe
from fedward.server.readiness import survey
from fedward.server.session import Session
from fedward.storage import load_arrays, save_arrays, sha256_of
from fedward.study import Study
from fedward.study.signature import with_largest_components
from fedward.study.statement import privacy_statement

Schedule = Callable[[Coordinator], None]
_PARTS_OF_A_REPLY: tuple[ScoredPart, ...] = ("test", "shared_test", "validation")


class AbortedError(RunError):
    """Someone stopped the job."""


def run_study(study: Study, run: str, folder: Path, transport: Transport, schedule: Schedule) -> None:
    """Begin the run, or go on from the checkpoint in its folder. However it ends, the ledger says how."""
    session = Session(study, run, folder, transport)
    if any(isinstance(entry, Ended) and entry.status == "finished" for entry in session.earlier):
        return
    checkpoint = _open(session)
    try:
        evaluators = EvaluationSites(session)
        evaluators.require_sites()
        if study.evaluation.runs:
            evaluate_finished(session, evaluators)
        else:
            _train(session, evaluators, checkpoint, schedule)
    except Exception as error:
        foreseen = isinstance(error, RunError | InputError)
        cause = str(error) if foreseen else f"The server met an unexpected {type(error).__name__}; see its log."
        session.record_failure(Ended(status="aborted" if isinstance(error, AbortedError) else "failed", cause=cause))
        raise


def _open(session: Session) -> Checkpoint | None:
    if not session.earlier:
        versions = {package: version(package) for package in ("fedward", "nvflare", "torch", "monai")}
        study, statement = session.study.model_dump(mode="json"), vars(privacy_statement(session.study))
        stated = list(session.study.stated)
        session.record(Started(run=session.run, study=study, stated=stated, versions=versions, **statement))
        return None
    if not isinstance(started := session.earlier[0], Started) or Study.model_validate(started.study) != session.study:
        raise InputError(f"Run {session.run} began with another study, and cannot go on with this one.")
    checkpoint = Checkpoint.recover(session.folder, session.ledger)
    session.record(Resumed(round=checkpoint.progress.round if checkpoint else 0))
    return checkpoint


def _train(session: Session, evaluators: EvaluationSites, checkpoint: Checkpoint | None, schedule: Schedule) -> None:
    study = session.study
    session.require_sites()
    signature = checkpoint.progress.signature if checkpoint else settle(session)
    if study.readiness != "none" and not checkpoint:
        session.sites = sorted(session.sites + evaluators.sites)
        survey(session, signature)
        evaluators = EvaluationSites(session)
    if study.readiness == "only":
        return session.record(Ended(status="finished"))
    if study.open_keys:
        signature = adopt_plan(session, signature)
    evaluators.check_data(signature)
    enrolment = enrol(session, signature, *first_model(session, signature))
    session.record()
    coordinator = Coordinator(session, enrolment, checkpoint)
    if session.study.strategy.probe_only:
        commit_probe(coordinator)
    elif not coordinator.stopped_early:
        schedule(coordinator)
    return _conclude(coordinator, enrolment, evaluators)


def _conclude(coordinator: Coordinator, enrolment: Enrolment, evaluators: EvaluationSites) -> None:
    session, study, scoring = coordinator.session, coordinator.study, coordinator.scoring
    progress, signature, last = coordinator.progress, enrolment.signature, coordinator.model.latest
    coordinator.validated(progress.round, validation := _evaluate(coordinator, last, final=False)["test"], last)
    best, best_round = coordinator.selection.choose(last)
    largest = _choose_components(coordinator, validation) if study.prediction.largest_component == "validated" else ()
    study = with_largest_components(study, signature, largest)

    tensors = enrolment.network.tensors() | coordinator.model.layout.scatter(best.weights)
    notes = {"study": study.model_dump(mode="json"), "signature": signature._asdict(), "round": best_round}
    save_arrays(session.folder / MODEL_FILE, tensors, notes)

    scored = _evaluate(coordinator, best, True, largest)
    rows = [row for part, own in scored.items() for row in final_rows(scoring, own, part, best_round)]
    if evaluators.sites:
        whole = safetensors.numpy.save(load_arrays(session.folder / MODEL_FILE)[0])
        sent = EvaluatedModel(session.run, study.model_dump_json(), signature.channels, whole, personalised=False)
        rows += evaluators.evaluate(signature, lambda site: (sent,), [best_round], progress.round)
    scores = {site: scoring.score(statistics) for site, statistics in scored["test"].items()}
    shapley = (probed := session.last(Probed)) and probed.shapley if study.strategy.probe_only else None
    fairness = assess_fairness(study.target.fairness_metric, scores, shapley or coordinator.contributions.scores())
    ending = Ended(status="finished", selected_round=best_round, stopped_early=coordinator.stopped_early)
    session.record(*rows, fairness, ending.model_copy(update={"model_sha256": sha256_of(session.folder / MODEL_FILE)}))


def _choose_components(coordinator: Coordinator, validation: Mapping[str, Statistics]) -> tuple[int, ...]:
    """The regions for which the last model scores better with only their largest component. Noise cannot tell."""
    names, gains = coordinator.scoring.outputs, {}
    if exact := [site for site, statistics in validation.items() if not statistics.noise]:
        again = _evaluate(coordinator, coordinator.model.latest, False, tuple(range(len(names))))["test"]
        if sites := [site for site in exact if site in again and not again[site].noise]:
            before, after = (means_of(total(one[site] for site in sites))["dice"] for one in (validation, again))
            gains = {name: float(gain) for name, gain in zip(names, after - before, strict=True) if gain > 0}
    coordinator.session.note(ComponentsChosen(gains=gains))
    return tuple(map(names.index, gains))


def _evaluate(
    coordinator: Coordinator, model: Snapshot, final: bool, largest: tuple[int, ...] = ()
) -> dict[ScoredPart, dict[str, Statistics]]:
    """Each part's statistics, by site. Unless `final`, `test` holds those of the validation cases, and is alone."""
    session, now = coordinator.session, coordinator.progress.round
    task_for = partial(coordinator.evaluate_task, model=model, final=final, largest=largest)
    by_site = session.collect(session.sites, task_for, coordinator.replies.read_scores, now)
    return {
        part: {site: statistics for site, own in by_site.items() if (statistics := own[part]) is not None}
        for part in _PARTS_OF_A_REPLY
    }
