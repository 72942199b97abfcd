"""report.html: a run's ledger as evidence for a paper."""

import json

from fedward.evaluation.cohorts import cohorts_of
from fedward.evaluation.paired import paired_tests
from fedward.evaluation.prediction_sets import sets_by_site
from fedward.evaluation.record import RunRecord
from fedward.evaluation.subgroups import POPULATIONS, cohort_table, subgroups_of
from fedward.evaluation.subruns import baselines_of, folds_of
from fedward.ledger import (
    MODEL_CARD_FILE,
    PLAN_FILE,
    Agreed,
    Appraising,
    ComponentsChosen,
    Entered,
    Fairness,
    Planned,
    Readiness,
    Transfer,
    Trouble,
)
from fedward.report import figures
from fedward.report.methods import simulation_note, statement_of
from fedward.report.model_card import has_model, model_card
from fedward.report.plots import Forest, Plot
from fedward.report.rendering import render
from fedward.study.loading import WRITTEN_STUDY_FILE, study_hash
from fedward.study.written import plan_text, study_text


def write_views(record: RunRecord) -> None:
    (record.folder / "summary.json").write_text(json.dumps(record.summary(), indent=2) + "\n")
    # Someone may have edited this one, or put their own there.
    if not (written := record.folder / WRITTEN_STUDY_FILE).exists():
        written.write_text(study_text(record.submitted), encoding="utf-8")
    if plan := plan_of(record):
        (record.folder / PLAN_FILE).write_text(plan, encoding="utf-8")
    (record.folder / "report.html").write_text(render_report(record), encoding="utf-8")
    if has_model(record):
        (record.folder / MODEL_CARD_FILE).write_text(model_card(record), encoding="utf-8", errors="replace")


def plan_of(record: RunRecord) -> str | None:
    planned = record.last(Planned)
    return plan_text(record.submitted, record.study, planned.reasons) if planned else None


def render_report(record: RunRecord, drawn: list[Plot | Forest] | None = None) -> str:
    study, summary, transfers = record.study, record.summary(), record.entries(Transfer)
    entered, tests = record.entries(Entered), paired_tests(record)
    return render(
        "report",
        study,
        drawn,
        record=record,
        study_text=study_text(record.submitted),
        study_hash=study_hash(record.submitted),
        plan_text=plan_of(record),
        components=record.last(ComponentsChosen),
        summary=summary,
        statement=statement_of(record),
        simulated=simulation_note(record),
        baselines=baselines_of(record),
        folds=folds_of(record),
        cohort_table=cohort_table(record),
        subgroups=subgroups_of(record),
        populations=POPULATIONS,
        sets=sets_by_site(record),
        agreed=record.last(Agreed),
        readiness=record.last(Readiness),
        fairness=record.last(Fairness),
        troubles=record.entries(Trouble),
        entered=entered,
        models=[cohorts_of(record, model) for model in range(len(entered) or 1)],
        appraising={row.site for row in record.entries(Appraising)},
        tests=tests,
        site_bytes={
            site: record.bytes_moved(row for row in transfers if row.site == site)
            for site in dict.fromkeys([*summary["sites"], *(row.site for row in transfers)])
        },
        learning=[
            figures.learning(record),
            figures.score_against_bytes(record),
            figures.by_site(record, "Training loss", "Mean loss", lambda row: row.loss),
        ],
        contributing=[
            figures.by_site(record, "Weight of an update", "Weight", lambda row: row.weight),
            figures.by_site(record, "Agreement with the other sites", "Cosine", lambda row: row.agreement),
        ],
    )
