"""Whether a run can start, must wait for its sites or their stewards, or has been declined."""

import time
from collections.abc import Collection, Mapping, Sequence

from fedward.evaluation.record import RunRecord
from fedward.site.approvals import approve_command
from fedward.site.asking import Answer
from fedward.storage.ledger import Planned, Trouble
from fedward.study import study_hash
from fedward.supervisor.state import Supervision
from fedward.wire.causes import Cause, Fault

_DECISIONS = (Cause.NOT_APPROVED, Cause.REJECTED)
_RETRY_SECONDS = 600


def note_answers(state: Supervision, answers: Mapping[str, Cause | None]) -> None:
    """A site that gave no answer keeps its last one."""
    if state.objections_expire and time.time() > state.objections_expire:
        state.objections, state.objections_expire = {}, None
    merged = {**state.objections, **answers}
    state.objections = {site: cause for site, cause in merged.items() if cause is not None and site in state.expected}


def note_small_sites(state: Supervision, record: RunRecord) -> None:
    """A run that was planned without them never waits for them. One that stopped for lack of them asks them again."""
    if record.last(Planned):
        small = {one.site for one in record.entries(Trouble) if one.outcome == "left out" and not one.round}
        state.too_small = sorted(small)


def note_reasons(state: Supervision, answers: Mapping[str, Answer]) -> None:
    """Keeps what each steward wrote with their last decision, or the limit that the study exceeds."""
    for site in state.sites:
        if (answer := answers.get(site)) and answer.reason:
            decided = "approved" if answer.approved else "rejected"
            state.reasons[site] = f"The steward of {site} {decided} the study: “{answer.reason}”"
        elif answer and answer.exceeded:
            state.reasons[site] = f"The policy of {site} {answer.exceeded}."
        elif answer:
            state.reasons.pop(site, None)


def note_refusals(state: Supervision, causes: Mapping[str, object]) -> bool:
    """Of a job that failed. Returns whether only stewards or pauses stopped it, so that the sites settle the run."""
    decisions = {
        site: cause
        for site, cause in causes.items()
        if isinstance(cause, Cause) and (cause in _DECISIONS or cause.is_temporary)
    }
    away = {*decisions, *state.left_out, *(site for site, cause in causes.items() if cause is Fault.SILENT)}
    if not decisions or can_run_without(state, away) or not can_run_without(state, causes.keys() - away):
        return False
    state.objections |= decisions
    state.objections_expire = time.time() + _RETRY_SECONDS
    return True


def why_declined(state: Supervision) -> str | None:
    """None while approvals could still let it run. A policy's refusal alone is left to the job, for its ledger."""
    open_yet = {*state.awaiting, *state.paused}
    final = {site: cause for site, cause in sorted(state.objections.items()) if site not in open_yet}
    if can_run_without(state, final) or not (state.paused or set(state.objections.values()) & set(_DECISIONS)):
        return None
    return " ".join(
        state.reasons.get(site, f"The steward of {site} rejected the study.")
        if cause is Cause.REJECTED
        else f"{site} declines: {cause}."
        for site, cause in final.items()
    )


def why_waiting(state: Supervision, absent: Collection[str]) -> str | None:
    reasons = [approval_notice(state.awaiting, study_hash(state.study))] if state.awaiting else []
    reasons += [f"Waiting for {site}: {cause}." for site, cause in state.paused.items()]
    return " ".join(reasons) if reasons and not can_run_without(state, {*state.objections, *absent}) else None


def approval_notice(sites: Sequence[str], whole_hash: str) -> str:
    return f"Waiting for approval at {', '.join(sites)}. A steward there runs `{approve_command(whole_hash)}`."


def can_run_without(state: Supervision, left_out: Collection[str]) -> bool:
    """In a run that trains, evaluation-only sites do not count towards the quorum."""
    strategy, evaluation = state.study.strategy, state.study.evaluation
    if not (strategy.quorum and left_out):
        return not left_out
    counted = {site for site in state.expected if evaluation.runs or not evaluation.only_at(site)}
    return len(counted.difference(left_out)) >= max(strategy.quorum, strategy.sites_per_round or 1)
