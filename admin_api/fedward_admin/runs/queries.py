"""Reads runs, with only what the caller may see of them."""

import re
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import bindparam
from sqlmodel import Session, col, func, select

from fedward.evaluation.paired import paired_verdict
from fedward.evaluation.results import POPULATIONS
from fedward.evaluation.site_view import seen_by
from fedward.evaluation.summary import RunSummary
from fedward.evaluation.warnings import warnings_of
from fedward.report.methods import why_kept
from fedward.report.tables import RunTables, in_order
from fedward.settings import RUN_ID
from fedward.supervisor.approvals import approval_notice
from fedward.supervisor.state import QUEUED
from fedward.targets import TARGETS
from fedward.wire.causes import Cause
from fedward_admin.audit.tables import Event
from fedward_admin.common.caller import Caller
from fedward_admin.common.database import Database
from fedward_admin.common.errors import RequestError
from fedward_admin.runs import downloads, summaries
from fedward_admin.runs.tables import RunSite, StoredRun
from fedward_admin.schemas import OPEN, Page, Result, Role, Run, RunDetail, ScoredModel, SiteFigures, Status
from fedward_admin.settings import Settings

_BY_ID = select(StoredRun).where(StoredRun.id == bindparam("id"))
_SITE = select(RunSite.site).where(RunSite.run == bindparam("id"), RunSite.site == bindparam("site"))


class RunView(NamedTuple):
    """A run as one caller may see it."""

    summary: RunSummary
    detail: RunDetail


class RunReader:
    """Describes a run once for each revision, however many clients follow it."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._cached = lru_cache(maxsize=64)(self._read)

    def read(self, caller: Caller, run: str) -> RunDetail:
        return self.view(caller, run).detail

    def view(self, caller: Caller, run: str) -> RunView:
        with self._database.reading() as session:
            revision = find(session, caller, run).revision
        return self._cached(run, revision, caller.role, caller.site)

    def _read(self, run: str, revision: int, role: Role, site: str | None) -> RunView:
        viewer = Caller("", role, site)
        with self._database.reading() as session:
            summary = summaries.load(session, stored := find(session, viewer, run))
            resumes = session.exec(
                select(func.count()).select_from(Event).filter_by(action="run.resume", subject=run)
            ).one()
        shown = outline(stored, viewer)
        for name in (*stored.invited, *stored.study["browsers"]["sites"]):
            own, refusal = summary.site(name), stored.refusals.get(name)
            own.trouble = f"refused the job: {refusal}" if refusal else shown.objections.get(name, own.trouble)
        summary = seen_by(summary, site or "") if role == "member" else summary
        detail = RunDetail(
            **dict(shown),
            resumes=resumes,
            study=stored.study,
            sites=_sites(summary),
            reasons={name: reason for name, reason in sorted(stored.reasons.items()) if viewer.sees(name)},
            files=downloads.available_files(self._settings, viewer, stored),
            warnings=[warning.text for warning in warnings_of(summary)],
            result=_result(summary) if stored.status not in OPEN and stored.ledger_length else None,
        )
        return RunView(summary, detail)


def find(session: Session, caller: Caller, run: str) -> StoredRun:
    """To a member, a run in which their site has no part does not exist."""
    stored = session.exec(_BY_ID, params={"id": run}).first() if re.fullmatch(RUN_ID, run) else None
    if stored and (caller.role != "member" or session.exec(_SITE, params={"id": run, "site": caller.site}).first()):
        return stored
    raise RequestError(404, f"There is no run {run:.40}.")


def revision_of_all(session: Session) -> int:
    """It grows whenever a run is added or changes."""
    return session.exec(select(func.sum(StoredRun.revision + 1))).one() or 0


def newest(session: Session, caller: Caller, before: int | None, limit: int, status: Status | None = None) -> Page[Run]:
    query = select(StoredRun).order_by(col(StoredRun.number).desc()).limit(limit + 1)
    if caller.role == "member":
        query = query.join(RunSite).where(RunSite.site == caller.site)
    if before:
        query = query.where(col(StoredRun.number) < before)
    found = session.exec(query.where(StoredRun.status == status) if status else query).all()
    following = str(found[limit - 1].number) if len(found) > limit else None
    return Page(items=[outline(run, caller) for run in found[:limit]], next=following)


def outline(run: StoredRun, caller: Caller) -> Run:
    figures = run.tally if summaries.is_current(run) else {}
    planned = figures.get("planned_rounds") or run.study["training"].get("rounds", 0)
    in_rounds = figures.get("in_rounds", run.trains and run.study["strategy"].get("name") != "probe")
    return Run(
        **{"rounds": 0, "fairness": None} | figures | {"planned_rounds": planned * run.trains, "in_rounds": in_rounds},
        **{name: run.study[name] for name in ("name", "task", "dataset")},
        **run.model_dump(include={"id", "status", "study_hash", "submitted_by", "submitted", "ended"}),
        detail=_detail_for_member(run, caller.site or "") if caller.role == "member" else run.detail,
        aborting=run.status in OPEN and run.wanted == "abort",
        trains=run.trains,
        awaiting=[site for site in run.awaiting if run.status in OPEN and caller.sees(site)],
        objections=_objections(run, caller),
        jobs=len(run.jobs),
        metric=TARGETS[run.study["task"]].main_metric,
    )


def _objections(run: StoredRun, caller: Caller) -> dict[str, str]:
    """Once a run is over, it awaits no one."""
    return {
        site: "it had not approved the study" if words == str(Cause.NOT_APPROVED) else words
        for site, words in sorted(run.objections.items())
        if caller.sees(site) and site not in run.awaiting
    }


def _sites(summary: RunSummary) -> dict[str, SiteFigures]:
    weights, names = summary.weights, SiteFigures.model_fields.keys() - {"weight"}
    return {
        site: SiteFigures(weight=weights[site], **{name: getattr(own, name) for name in names})
        for site, own in in_order(summary).items()
    }


def _result(summary: RunSummary) -> Result:
    found, test, tables = summary.findings, summary.parts().get("test"), RunTables(summary, "headline")
    pooled = [one for one in found.paired if one.pooled]
    return Result(
        selected_round=summary.selected_round,
        stopped_early=bool(summary.ended and summary.ended.stopped_early),
        reasons=list(why_kept(summary)),
        intervals=test.pooled.intervals if test else {},
        readiness=summary.readiness.sites if summary.readiness else {},
        models=[
            ScoredModel(run=one.run, name=one.name, **{key: own.pooled.test for key, own in summary.parts(n).items()})
            for n, one in enumerate(summary.evaluated)
        ],
        paired=[one for one in pooled if one.output is None] or pooled,
        verdict=list(paired_verdict(summary)),
        simulated=bool(summary.simulated),
        baselines=found.baselines,
        out_of_fold=found.out_of_fold and found.out_of_fold.pooled,
        folds=list(found.folds.values()),
        fold_mean={key: mean._asdict() for key, mean in found.fold_mean.items()},
        subgroups={POPULATIONS[key]: groups for key in found.subgroups if (groups := tables.groups(key))},
        subrun_bytes=summary.subrun_bytes,
    )


def _detail_for_member(run: StoredRun, site: str) -> str:
    """A run's own detail may tell of any site, so a member reads none of its text."""
    if not run.detail or run.status == "aborted":
        return ""
    if run.detail == QUEUED:
        return QUEUED
    if run.status == "waiting" and site in run.awaiting:
        return approval_notice([site], run.study_hash)
    if words := _objections(run, Caller("", "member", site)).get(site):
        return f"{site}: {words}."
    return "" if run.status == "running" else "A study lead can see the reason."
