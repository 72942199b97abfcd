"""Runs as each caller may see them, and what a lead may ask of one."""

import re
from functools import lru_cache

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from fedward.data.names import natural_key
from fedward.evaluation.scoring import MAIN_METRIC
from fedward.study.section import RUN_ID
from fedward_admin import audit, downloads
from fedward_admin.caller import Caller
from fedward_admin.refusals import RefusedError
from fedward_admin.schemas import OPEN, Figures, Page, Role, Run, RunDetail, SiteFigures, Status
from fedward_admin.service import Service
from fedward_admin.tables import POOLED, Standing, StoredRun
from fedward_admin.tally import Tally

_BY_ID = select(StoredRun).where(StoredRun.id == bindparam("id"))
_SITE = select(Standing.site).where(Standing.run == bindparam("id"), Standing.site == bindparam("site"))


def find(session: Session, caller: Caller, run: str) -> StoredRun:
    """To a member, a run in which their site has no part does not exist."""
    stored = session.exec(_BY_ID, params={"id": run}).first() if re.fullmatch(RUN_ID, run) else None
    if stored and (caller.role != "member" or session.exec(_SITE, params={"id": run, "site": caller.site}).first()):
        return stored
    raise RefusedError(404, f"There is no run {run:.40}.")


def newest(session: Session, caller: Caller, before: int | None, limit: int, status: Status | None = None) -> Page[Run]:
    query = select(StoredRun).order_by(col(StoredRun.number).desc()).limit(limit + 1)
    if caller.role == "member":
        query = query.join(Standing).where(Standing.site == caller.site)
    if before:
        query = query.where(col(StoredRun.number) < before)
    found = session.exec(query.where(StoredRun.status == status) if status else query).all()
    following = str(found[limit - 1].number) if len(found) > limit else None
    return Page(items=[outline(run, caller) for run in found[:limit]], next=following)


def outline(run: StoredRun, caller: Caller) -> Run:
    tally = Tally.model_validate(run.tally)
    return Run(
        **{name: getattr(tally, name) for name in (*Figures.model_fields, "fairness")},
        **{name: run.study[name] for name in ("name", "task", "dataset")},
        **run.model_dump(include={"id", "status", "study_hash", "submitted_by", "submitted", "ended"}),
        detail=_detail(run, caller),
        aborting=run.wanted == "abort",
        rounds=tally.round,
        planned_rounds=run.study["training"]["rounds"],
        jobs=len(run.jobs),
        metric=MAIN_METRIC[run.study["task"]],
    )


def _describe(service: Service, session: Session, caller: Caller, run: StoredRun) -> RunDetail:
    query = select(Standing.site, Standing.tally).where(Standing.run == run.id, Standing.site != POOLED)
    sites = {}
    for site, stored in sorted(session.exec(query), key=lambda pair: natural_key(pair[0])):
        if caller.sees(site):
            tally, refusal = Tally.model_validate(stored), run.refusals.get(site)
            derived = {
                "weight": tally.weight / (run.tally.get("weight") or 1),
                "staleness": tally.staleness / tally.updates if tally.updates else None,
                "trouble": f"refused the job: {refusal}" if refusal else tally.trouble,
            }
            sites[site] = SiteFigures.model_validate(dict(tally) | derived)
    files = downloads.on_offer(service.settings, caller, run)
    return RunDetail(**dict(outline(run, caller)), study=run.study, sites=sites, files=files)


def read(service: Service, caller: Caller, run: str) -> RunDetail:
    with service.database.reading() as session:
        revision = find(session, caller, run).revision
    return _remembered(service, run, revision, caller.role, caller.site)


@lru_cache(maxsize=64)
def _remembered(service: Service, run: str, revision: int, role: Role, site: str | None) -> RunDetail:
    """Once for each change of the run, however many follow it."""
    viewer = Caller("", role, site)
    with service.database.reading() as session:
        return _describe(service, session, viewer, find(session, viewer, run))


def may_steer(caller: Caller, submitted_by: str) -> bool:
    return caller.role == "admin" or (caller.role == "lead" and caller.name == submitted_by)


def abort(service: Service, caller: Caller, run: str) -> None:
    """The wish is stored, so it holds through an outage or a restart."""
    with service.database.writing() as session:
        stored = _steerable(session, caller, run)
        if stored.status in ("finished", "failed"):
            raise RefusedError(409, f"Run {run} has already {stored.status}.")
        if stored.status in OPEN and stored.wanted != "abort":
            stored.wanted, stored.revision = "abort", stored.revision + 1
            audit.record(session, caller, "run.abort", run)
    service.steward.wake()


def resume(service: Service, caller: Caller, run: str) -> None:
    with service.database.writing() as session:
        stored = _steerable(session, caller, run)
        if stored.status == "finished" or stored.wanted == "abort":
            raise RefusedError(409, f"Run {run} {'is still being aborted' if stored.wanted else 'has finished'}.")
        if stored.status not in OPEN:
            stored.status, stored.detail, stored.ended = "waiting", "", None
            stored.wanted, stored.revision = "resume", stored.revision + 1
            audit.record(session, caller, "run.resume", run)
    service.steward.wake()


def _steerable(session: Session, caller: Caller, run: str) -> StoredRun:
    stored = find(session, caller, run)
    if not may_steer(caller, stored.submitted_by):
        raise RefusedError(403, f"Run {run} is {stored.submitted_by}'s. Ask them, or an admin.")
    return stored


def _detail(run: StoredRun, caller: Caller) -> str:
    """A member learns that another site is in the way, but not which or why."""
    if caller.role == "member" and run.detail:
        sites = {*run.invited, *run.study.get("browsers", {}).get("sites", ())} - {caller.site}
        if sites & {word.rstrip(".") for word in re.findall(r"[\w.-]+", run.detail)}:
            return "The reason concerns another site."
    return run.detail
