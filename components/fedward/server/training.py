"""The steps that a run shares with its folds and baselines: open, train, choose a model and test it."""

from collections.abc import Mapping, Sequence
from functools import partial
from importlib.metadata import version
from typing import NamedTuple

from fedward.compression.downlink import Snapshot
from fedward.errors import InputError
from fedward.metrics.segmentation import means_of
from fedward.metrics.statistics import Statistics, total
from fedward.server.checkpoint import Checkpoint
from fedward.server.coordinator import Coordinator
from fedward.server.enrolment import Enrolment
from fedward.server.replies import Scores
from fedward.server.schedules import Schedule
from fedward.server.session import Session
from fedward.storage.ledger import ComponentsChosen, Resumed, Started
from fedward.study import Study
from fedward.study.statement import privacy_statement
from fedward.training.network import Network


class Chosen(NamedTuple):
    model: Snapshot
    round: int
    largest: tuple[int, ...]
    """The regions that keep only their largest component."""
    probe: Network | None
    """Validation preferred it to every round of the network."""


def open_run(session: Session) -> Checkpoint | None:
    if not session.earlier:
        versions = {package: version(package) for package in ("fedward", "nvflare", "torch", "monai")}
        study, statement = session.study.model_dump(mode="json"), vars(privacy_statement(session.study))
        stated = list(session.study.stated)
        session.record(Started(run=session.run, study=study, stated=stated, versions=versions, **statement))
        return None
    if not isinstance(started := session.earlier[0], Started) or Study.from_stored(started.study) != session.study:
        raise InputError(f"Run {session.run} began with another study, and cannot go on with this one.")
    require_same_release(started)
    checkpoint = Checkpoint.recover(session.folder, session.ledger)
    session.record(Resumed(round=checkpoint.progress.round if checkpoint else 0))
    return checkpoint


def require_same_release(started: Started) -> None:
    if (began := started.versions["fedward"]) != version("fedward"):
        raise InputError(
            f"Run {started.run} began under fedward {began}, and only that can finish it. Start a new run."
        )


def train(session: Session, enrolment: Enrolment, checkpoint: Checkpoint | None, schedule: Schedule) -> Coordinator:
    session.record()
    coordinator = Coordinator(session, enrolment, checkpoint)
    if enrolment.probe and not checkpoint:
        coordinator.consider(0, _validate(coordinator, (), enrolment.probe), coordinator.model.latest)
    if not coordinator.stopped_early:
        schedule(coordinator)
    return coordinator


def choose_model(coordinator: Coordinator) -> Chosen:
    last = coordinator.model.latest
    coordinator.validated(coordinator.progress.round, validation := _validate(coordinator, ()), last)
    by_validation = coordinator.study.prediction.largest_component == "validated"
    model, round_number = coordinator.selection.choose(last)
    if probe := None if round_number else coordinator.enrolment.probe:
        validation = _validate(coordinator, (), probe)
    return Chosen(
        model, round_number, _choose_components(coordinator, validation, probe) if by_validation else (), probe
    )


def final_scores(coordinator: Coordinator, chosen: Chosen, sites: Sequence[str]) -> dict[str, Scores]:
    task_for = partial(
        coordinator.evaluate_task, model=chosen.model, final=True, largest=chosen.largest, probe=chosen.probe
    )
    return coordinator.session.collect(sites, task_for, coordinator.replies.read_scores, coordinator.progress.round)


def _validate(
    coordinator: Coordinator, largest: tuple[int, ...], probe: Network | None = None
) -> dict[str, Statistics]:
    session, now = coordinator.session, coordinator.progress.round
    task_for = partial(
        coordinator.evaluate_task, model=coordinator.model.latest, final=False, largest=largest, probe=probe
    )
    by_site = session.collect(session.sites, task_for, coordinator.replies.read_scores, now)
    return {site: own.statistics[""] for site, own in by_site.items() if "" in own.statistics}


def _choose_components(
    coordinator: Coordinator, validation: Mapping[str, Statistics], probe: Network | None
) -> tuple[int, ...]:
    """Returns the regions for which the last model, or that probe, scores better with only their largest component."""
    names, gains = coordinator.scoring.outputs, {}
    # Noised scores cannot tell, and exact ones must not steer a private model.
    if validation and not coordinator.study.privacy.differential:
        again = _validate(coordinator, tuple(range(len(names))), probe)
        if sites := [site for site in validation if site in again]:
            before, after = (means_of(total(one[site] for site in sites))["dice"] for one in (validation, again))
            gains = {name: float(gain) for name, gain in zip(names, after - before, strict=True) if gain > 0}
    coordinator.session.note(ComponentsChosen(gains=gains))
    return tuple(map(names.index, gains))
