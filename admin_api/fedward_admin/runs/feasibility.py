"""Whether this consortium can run a study: its sites and their policies, its dataset, and the runs that it names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from sqlmodel import col, select

from fedward.errors import InputError
from fedward.evaluation.record import RunRecord
from fedward.privacy.shared_noise import margin_of
from fedward.server.finished_models import StoredModel, common_spec
from fedward.site.preview import fits_classes
from fedward.study import Study
from fedward.study.attributes import takes_data_for
from fedward.study.cautions import unused_at_real_sites
from fedward.study.model_spec import ModelSpec, agree
from fedward.study.privacy import LEAST_SUMMED_SITES
from fedward.supervisor import Supervision
from fedward.supervisor.approvals import can_run_without
from fedward.supervisor.supervisor import invite
from fedward.targets import TARGETS
from fedward.text.wording import listed
from fedward_admin.accounts.tables import Account
from fedward_admin.common.caller import SERVICE
from fedward_admin.common.errors import RequestError
from fedward_admin.runs import summaries
from fedward_admin.runs.patients import patients_in_words
from fedward_admin.runs.site_answers import joint_faults, refusals
from fedward_admin.runs.study_text import fault_of
from fedward_admin.runs.tables import StoredRun
from fedward_admin.schemas import Fault, Site
from fedward_admin.service import Service

_RECENT = 200


@dataclass
class Feasibility:
    invited: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    status: int = 422
    """For a refusal. Another than 422 says that the same study may be taken later."""

    def require(self) -> list[str]:
        if self.faults:
            raise RequestError.invalid(*self.faults, status=self.status)
        return self.invited


def assess(service: Service, study: Study, named: Sequence[str], connected: frozenset[str]) -> Feasibility:
    """It invites the named sites or, without names, all that are connected and offer the dataset."""
    sites = {site.name: site for site in service.monitor.sites(SERVICE)}
    asked = sorted(set(named) or connected)
    # With browsers alone, a FLARE site only carries the job, and its data is not used.
    offers = {} if study.browsers.alone else {name: sites[name].datasets for name in asked if name in sites}
    lacking = [name for name, offer in offers.items() if offer is not None and study.dataset not in offer]
    found = Feasibility(faults=[*_unknown_sites(study, named, sites), *_unusable_runs(service, study)])
    if lacking and (named or lacking == asked):
        offered = ", ".join(sorted({name for site in lacking for name in offers[site] or ()})) or "nothing"
        message = f"{study.dataset} is not on offer at {', '.join(lacking)}. On offer: {offered}"
        found.faults.append(Fault(key="dataset", message=message))
    elif set(named) <= sites.keys():
        try:
            found.invited = invite(study, sorted(connected - set(lacking)), named)
        except InputError as error:
            found.status = 422 if found.faults else 409
            found.faults.append(Fault(key="site", message=str(error)))
        else:
            _assess_invited(service, study, found, sites)
    found.faults += _unknown_classes(study)
    found.cautions += [*_memberless(service, study), *_misfits(study, [sites[name] for name in offers])]
    found.cautions += unused_at_real_sites(study)
    return found


def _assess_invited(service: Service, study: Study, found: Feasibility, sites: dict[str, Site]) -> None:
    invited = found.invited
    if study.evaluation.runs and not any(fault.key == "evaluation.runs" for fault in found.faults):
        found.faults += _unscorable(service, study, invited)
    found.faults += (misplaced := list(_misplaced_sites(study, invited, sites)))
    if study.browsers.alone:
        return
    answers = service.monitor.previews(study, invited)
    previews = {site: answers[site] for site in invited if site in answers}
    refused = list(refusals(study, previews))
    lost = {site for names, _ in refused for site in names}
    if can_run_without(Supervision(run="0" * 12, study=study, sites=invited), lost):
        found.cautions += [f"{fault.message}. The run has its quorum even so." for _, fault in refused]
        invited = [site for site in invited if site not in lost]
    else:
        found.faults += [fault for _, fault in refused]
    taking_part = {site: own for site, own in previews.items() if own.refusal is None}
    found.faults += [*joint_faults(study, taking_part, invited), *(() if misplaced else _too_few_sites(study, invited))]
    found.cautions += [
        f"{site} allows ε = {own.lifetime_epsilon:g} over all studies of this dataset, so it will likely decline."
        for site, own in previews.items()
        if own.lifetime_epsilon
    ]
    if not found.faults:
        found.cautions += patients_in_words(service, study, invited)
    if silent := [site for site in invited if site not in previews]:
        found.cautions.append(f"{listed(silent)} did not answer, so the policy and the data there were not checked.")
    if not any(own.classes_checked for own in previews.values()):
        found.cautions += _unconfirmed_classes(service, study)


def _too_few_sites(study: Study, invited: list[str]) -> Iterator[Fault]:
    """Sites that only evaluate count for none of these."""
    if study.evaluation.runs or study.readiness == "only":
        return
    trainers, privacy = sum(map(study.evaluation.trains_at, invited)), study.privacy
    needs = {
        "strategy.quorum": study.strategy.quorum or 0,
        "privacy.secure_aggregation": LEAST_SUMMED_SITES * privacy.secure_aggregation,
        "holdout.folds": 2 * (study.holdout.folds == "sites"),
    }
    for key in (short := [key for key, needed in needs.items() if trainers < needed]):
        yield Fault(key=key, message=f"it needs {needs[key]} sites that train, and {trainers} would")
    if privacy.noise == "shared" and not short:
        yield from _raised_by(lambda: margin_of(study, trainers))


def _unknown_classes(study: Study) -> Iterator[Fault]:
    """Other keys may name only the classes that the study lists."""
    if study.classes and not study.target.dense:
        offers = {"": ModelSpec((), tuple(study.classes))}
        yield from _raised_by(lambda: agree(study.model_copy(update={"predictors": []}), offers))


def _unscorable(service: Service, study: Study, invited: list[str]) -> Iterator[Fault]:
    """The server's own check, that the models can be compared and have not seen the test cases."""
    folders = map(service.settings.run_folder, study.evaluation.runs)
    try:
        common_spec(study, [StoredModel.read(RunRecord(folder)) for folder in folders], invited)
    except InputError as error:
        yield Fault(key="evaluation.runs", message=str(error))


def _raised_by(check: Callable[[], object]) -> Iterator[Fault]:
    try:
        check()
    except InputError as error:
        yield fault_of(str(error))


def _unconfirmed_classes(service: Service, study: Study) -> Iterator[str]:
    """No fault, since the data may have changed since an earlier run."""
    if not study.classes or study.evaluation.runs:
        return
    with service.database.reading() as session:
        query = select(StoredRun).filter_by(status="finished").order_by(col(StoredRun.number).desc()).limit(_RECENT)
        same = study.model_dump(mode="json", include={"dataset", "task", "outcome", "cohort"}).items()
        run = next((run for run in session.exec(query) if all(run.study.get(k) == value for k, value in same)), None)
        agreed = run and summaries.load(session, run).agreed
    if not (run and agreed):
        yield "`classes` was not checked against the sites' data. The run will do that."
    elif not fits_classes(study, agreed.outputs):
        yield f"Run {run.id} had the classes {', '.join(agreed.outputs)}. With other `classes`, this study may fail."


def _unknown_sites(study: Study, named: Sequence[str], sites: dict[str, Site]) -> Iterator[Fault]:
    for key, names in (("site", named), ("evaluation.sites", _evaluation_only(study))):
        if unknown := sorted(set(names) - sites.keys()):
            message = f"{', '.join(unknown)} has never connected. These have: {', '.join(sites) or 'none'}"
            yield Fault(key=key, message=message)


def _misplaced_sites(study: Study, invited: list[str], sites: dict[str, Site]) -> Iterator[Fault]:
    if left_out := [name for name in _evaluation_only(study) if name in sites and name not in invited]:
        message = f"{', '.join(left_out)} is not among the sites that the study goes to: {', '.join(invited)}"
        yield Fault(key="evaluation.sites", message=message)
    elif not study.evaluation.runs and not any(map(study.evaluation.trains_at, invited)):
        yield Fault(key="evaluation.sites", message="no site is left to train")
    if not study.browsers.alone and (both := [name for name in study.browsers.sites if name in invited]):
        yield Fault(key="browsers.sites", message=f"{', '.join(both)} takes part as a FLARE site, and cannot be both")


def _evaluation_only(study: Study) -> list[str]:
    return [] if study.evaluation.sites == "all" else study.evaluation.sites


def _unusable_runs(service: Service, study: Study) -> Iterator[Fault]:
    with service.database.reading() as session:
        query = select(StoredRun).where(col(StoredRun.id).in_(study.evaluation.runs))
        stored = {run.id: run for run in session.exec(query)}
    for name in study.evaluation.runs:
        if not (run := stored.get(name)):
            yield Fault(key="evaluation.runs", message=f"there is no run {name}")
        elif run.status != "finished" or not run.trains:
            why = f"its status is {run.status}" if run.trains else "it trained none"
            yield Fault(key="evaluation.runs", message=f"run {name} has no model: {why}")
        elif run.study["task"] != study.task:
            yield Fault(key="evaluation.runs", message=f"run {name} is for {run.study['task']}, not {study.task}")


def _memberless(service: Service, study: Study) -> Iterator[str]:
    """No fault, since an admin can still add one."""
    with service.database.reading() as session:
        staffed = set(session.exec(select(Account.site).where(~col(Account.disabled))))
    for clinic in (clinic for clinic in study.browsers.sites if clinic not in staffed):
        yield f"No user belongs to the clinic {clinic}. Check its name, or ask an admin to add a member."


def _misfits(study: Study, sites: list[Site]) -> Iterator[str]:
    """No fault, since a table may hold both labels and masks."""
    for site in sites:
        if (kind := site.kinds.get(study.dataset)) and (target := TARGETS.get(kind.task)):
            other_shape = kind.dimensions != study.dimensions and "image.dimensions" not in study.open_keys
            if other_shape or not takes_data_for(study.target, target):
                yield (
                    f"At {site.name}, {study.dataset} looks like data for `task: {kind.task}` "
                    f"with `image.dimensions: {kind.dimensions}`. This study may fail there."
                )
