"""The texts from which a new study can start."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fedward.errors import InputError
from fedward.evaluation.record import RunRecord
from fedward.simulation.rescoring import evaluation_study
from fedward.study.splits import Simulation
from fedward.study.written import study_text, with_stated
from fedward.targets import TARGETS
from fedward_admin.common.caller import Caller
from fedward_admin.common.errors import RequestError
from fedward_admin.common.rendering import render
from fedward_admin.runs.queries import find
from fedward_admin.schemas import Site
from fedward_admin.service import Service


class Draft(NamedTuple):
    text: str
    sites: list[str]


def offered(sites: Sequence[Site]) -> list[str]:
    """The datasets, with first those that most connected sites offer."""
    counts = Counter(name for site in sites if site.state != "disconnected" for name in site.datasets or ())
    return sorted(counts, key=lambda name: (-counts[name], name))


def starter(sites: Sequence[Site], wanted: str | None) -> Draft:
    """The task is what the sites say that the dataset is for. Where none has said, it is left for the author."""
    names = offered(sites)
    kinds = {name: kind for site in sites for name, kind in site.kinds.items() if kind.task in TARGETS}
    dataset = wanted if wanted in names else next((name for name in names if name in kinds), next(iter(names), None))
    return Draft(render("starter", dataset=dataset, kind=kinds.get(dataset or "")), [])


def copy_of(service: Service, caller: Caller, run: str) -> Draft:
    """After an exploration, it is the study that was explored."""
    with service.database.reading() as session:
        stored = find(session, caller, run)
    if (study := stored.parsed_study()).readiness == "only":
        study = with_stated(
            study.model_copy(update={"readiness": "none"}), (k for k in study.stated if k != "readiness")
        )
    return Draft(study_text(study), stored.invited)


def evaluation_of(service: Service, caller: Caller, runs: Sequence[str]) -> Draft:
    """A study that scores the runs' models on the same cases, at the sites that they share."""
    with service.database.reading() as session:
        stored = [find(session, caller, run) for run in runs]
    try:
        study = evaluation_study(records := [RunRecord(service.settings.run_folder(run.id)) for run in stored])
    except InputError:
        raise RequestError(409, "These runs have no models that one study could score.") from None
    # A site that declined either run would decline this too, or have no test cases of it.
    sites = [site for site in stored[0].invited if all(record.totals.site(site).role for record in records)]
    return Draft(study_text(study.model_copy(update={"simulation": Simulation()})), sites)
