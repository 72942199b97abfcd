"""model_card.md: what someone must know before using a run's model."""

from fedward.evaluation.cohorts import cohorts_of
from fedward.evaluation.record import RunRecord
from fedward.evaluation.subgroups import POPULATIONS, subgroups_of
from fedward.evaluation.subruns import baselines_of, folds_of
from fedward.evaluation.warnings import warnings_of
from fedward.ledger import Agreed, Probed
from fedward.report.methods import describe_data, describe_model, describe_run, simulation_note, statement_of
from fedward.report.rendering import render_markdown
from fedward.study import Study
from fedward.study.statement import privacy_statement


def has_model(record: RunRecord) -> bool:
    return bool(record.finished and record.ending and record.ending.selected_round is not None)


def model_card(record: RunRecord) -> str:
    agreed = record.last(Agreed)
    return render_markdown(
        "model_card",
        study=record.study,
        record=record,
        probed=record.last(Probed),
        outputs=agreed.outputs if agreed else (),
        data=" ".join(describe_data(record)),
        method=" ".join(describe_run(record)),
        simulated=simulation_note(record),
        statement=statement_of(record),
        cohorts=cohorts_of(record),
        baselines=baselines_of(record),
        folds=folds_of(record),
        subgroups={POPULATIONS[key]: found for key, found in subgroups_of(record).items()},
        warnings=warnings_of(record),
    )


def card_without_record(study: Study, outputs: tuple[str, ...], private: bool) -> str:
    """For a model's file that has no ledger beside it, such as a site's own."""
    told = {"method": " ".join(describe_model(study)), "statement": privacy_statement(study)}
    return render_markdown("model_card", study=study, record=None, outputs=outputs, private=private, **told)
