"""Whether the invited sites' patients suffice for a study's ε, by the counts that an earlier run has already given."""

from collections.abc import Iterator, Sequence

from sqlmodel import col, select

from fedward.evaluation.summary import RunSummary
from fedward.privacy.sufficiency import Patients, judge_patients
from fedward.study import Study
from fedward.study.attributes import outcome_columns
from fedward_admin.runs import summaries
from fedward_admin.runs.tables import StoredRun
from fedward_admin.service import Service

_RECENT = 200


def patients_in_words(service: Service, study: Study, invited: Sequence[str]) -> Iterator[str]:
    if not study.privacy.in_training:
        return
    trainers = list(filter(study.evaluation.trains_at, invited))
    run, known = _earlier_counts(service, study, trainers)
    if verdict := judge_patients(study, len(trainers), known):
        source = f"The counts are those of run {run}." if run else "Ask the stewards how many they have."
        yield " ".join([verdict.lines[0], source, *verdict.lines[1:]])


def _earlier_counts(service: Service, study: Study, trainers: Sequence[str]) -> tuple[str, Patients | None]:
    """Returns the newest run over the same patients in which all of these sites were counted, with its counts."""
    same = study.model_dump(mode="json", include={"dataset", "task", "cohort"}).items()
    with service.database.reading() as session:
        query = select(StoredRun).filter_by(status="finished").order_by(col(StoredRun.number).desc()).limit(_RECENT)
        for run in session.exec(query).all():
            if all(run.study.get(key) == value for key, value in same):
                summary = summaries.load(session, run)
                if known := _counted_in(summary, study, trainers):
                    return run.id, known
    return "", None


def _counted_in(summary: RunSummary, study: Study, trainers: Sequence[str]) -> Patients | None:
    earlier, share = summary.study, 1 - study.holdout.test - study.holdout.validation
    alike = outcome_columns(earlier.target) == outcome_columns(study.target) and not earlier.evaluation.runs
    if not (summary.profile and alike):
        return None
    counts = {}
    for site in trainers:
        size = (own := summary.profile.sites.get(site)) and (every := own.sides.get("all")) and every.size
        if not size or (count := size.patients if study.privacy.unit == "patient" else size.cases) is None:
            return None
        counts[site] = max(round(share * count), 0)
    return Patients(counts, len(summary.agreed.outputs) if summary.agreed and not study.classes else None)
