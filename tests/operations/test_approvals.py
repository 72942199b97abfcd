"""What a site says of a study before any job, and what the supervisor makes of it. Real sites are in test_service."""

from types import SimpleNamespace

import pytest

from fedward.site.approvals import decide, known_studies, runs_left
from fedward.site.asking import Answer, Question, answer_to, objection_to
from fedward.site.database import open_database
from fedward.study import study_hash
from fedward.supervisor import Supervision, approvals
from fedward.wire.causes import Cause, Fault
from operations.rig import tiny_study

RUN, WAITS, NO = "a" * 12, Cause.NOT_APPROVED, Cause.REJECTED
QUORUM = {"strategy": {"quorum": 2}}


def state_of(objections=None, **sections):
    return Supervision(run=RUN, study=tiny_study(**sections), sites=list("abc"), objections=objections or {})


def test_asking_shows_the_study_to_the_steward_and_uses_up_no_approval(tmp_path):
    study = tiny_study()
    assert objection_to(tmp_path, study, RUN) is WAITS
    for approved, objection in ((False, NO), (True, None)):
        with open_database(tmp_path) as database:
            decide(database, known_studies(database)[0].hash, approved)
        assert objection_to(tmp_path, study, RUN) is objection
    with open_database(tmp_path) as database:
        assert runs_left(database, study_hash(study)) == 1
    (tmp_path / "policy.yaml").write_text("require_unit: patient")
    assert objection_to(tmp_path, study, RUN) is Cause.PRIVACY_REQUIRED


@pytest.mark.parametrize(
    ("objections", "sections", "told"),
    [
        ({"a": WAITS, "c": WAITS}, {}, "Waiting for approval at a, c."),
        ({"a": WAITS, "b": NO}, {}, "The steward of b rejected the study."),
        ({"a": WAITS, "b": Cause.MODEL_FORBIDDEN}, {}, "b declines: its policy does not allow this model."),
        ({"b": Cause.MODEL_FORBIDDEN}, {}, "start"),
        ({"a": WAITS}, QUORUM, "start"),
        ({"a": Cause.OUTSIDE_HOURS}, {}, "Waiting for a: it is outside the hours in which it trains."),
        ({"a": Cause.OUTSIDE_HOURS}, QUORUM, "start"),
        ({"a": Cause.BUSY, "b": Cause.MODEL_FORBIDDEN}, {}, "b declines: its policy does not allow this model."),
        ({"a": WAITS, "b": NO}, QUORUM, "Waiting for approval at a."),
        ({"a": WAITS}, QUORUM | {"evaluation": {"sites": ["c"]}}, "Waiting for approval at a."),
    ],
)
def test_a_run_waits_only_while_an_approval_could_let_it_start(objections, sections, told):
    state = state_of(objections, **sections)
    assert (approvals.why_declined(state) or approvals.why_waiting(state, []) or "start").startswith(told)


@pytest.mark.parametrize(("left_out", "causes"), [(["c"], {}), ([], {"c": Fault.SILENT})])
def test_a_pause_that_breaks_the_quorum_is_waited_for_whoever_else_is_away(left_out, causes):
    state = state_of(**QUORUM).model_copy(update={"left_out": left_out})
    assert not approvals.note_refusals(state, causes | {"b": Cause.BAD_DATA})
    assert approvals.note_refusals(state, causes | {"b": Cause.OUTSIDE_HOURS})
    assert approvals.why_waiting(state, ["c"]).startswith("Waiting for b") and not approvals.why_waiting(state, [])


def test_a_site_of_an_earlier_release_answers_only_in_a_job_and_is_tried_again_later():
    assert not approvals.note_refusals(state_of(), {"a": WAITS, "b": Fault.TRANSPORT})
    assert not approvals.note_refusals(state_of(**QUORUM), {"a": WAITS, "b": Cause.BAD_DATA})
    state = state_of()
    assert approvals.note_refusals(state, {"a": WAITS})
    approvals.note_answers(state, {"b": None, "uninvited": WAITS})
    assert state.awaiting == ["a"]
    state.objections_expire -= 601
    approvals.note_answers(state, {"b": None})
    assert state.awaiting == []


def test_a_refusal_for_epsilon_reaches_the_lead_with_the_limit(tmp_path):
    (tmp_path / "policy.yaml").write_text("require_unit: patient\nmax_study_epsilon: 3")
    state = state_of(privacy={"unit": "patient", "epsilon": 8})
    question = Question(study=state.study.model_dump(mode="json"), run=RUN)
    answer = answer_to(tmp_path, SimpleNamespace(name="b"), question)
    approvals.note_reasons(state, {"b": Answer.model_validate_json(answer.model_dump_json())})
    assert state.reasons == {"b": "The policy of b allows a study at most ε = 3."}
