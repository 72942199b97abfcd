"""Reads runs, with only what the caller may see of them."""

import re
from contextlib import suppress
from functools import lru_cache

from sqlalchemy import bindparam
from sqlmodel import Session, col, func, select

from fedward.data.names import natural_key
from fedward.settings import RUN_ID
from fedward.targets import TARGETS
from fedward_admin.common.caller import Caller
from fedward_admin.common.database import Database
from fedward_admin.common.errors import RequestError
from fedward_admin.runs import downloads
from fedward_admin.runs.results import hide_other_sites, read_summary, result_of, warnings_for
from fedward_admin.runs.tables import POOLED, RunSite, StoredRun
from fedward_admin.runs.totals import History, Totals
from fedward_admin.schemas import OPEN, Figures, Page, Role, Run, RunDetail, SiteFigures, Status
from fedward_admin.settings import Settings

_BY_ID = select(StoredRun).where(StoredRun.id == bindparam("id"))
_SITE = select(RunSite.site).where(RunSite.run == bindparam("id"), RunSite.site == bindparam("site"))


class RunReader:
    """Describes a run once for each revision, however many clients follow it."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._cached = lru_cache(maxsize=64)(self._read)

    def read(self, caller: Caller, run: str) -> RunDetail:
        with self._database.reading() as session:
            revision = find(session, caller, run).revision
        return self._cached(run, revision, caller.role, caller.site)

    def _read(self, run: str, revision: int, role: Role, site: str | None) -> RunDetail:
        viewer = Caller("", role, site)
        with self._database.reading() as session:
            return _describe(self._settings, session, viewer, find(session, viewer, run))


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
    totals = Totals.model_validate(run.tally)
    return Run(
        **{name: getattr(totals, name) for name in (*Figures.model_fields, "fairness")},
        **{name: run.study[name] for name in ("name", "task", "dataset")},
        **run.model_dump(include={"id", "status", "study_hash", "submitted_by", "submitted", "ended"}),
        detail=_told(run.detail, run, caller) or "The reason concerns another site." * bool(run.detail),
        aborting=run.status in OPEN and run.wanted == "abort",
        rounds=totals.round,
        planned_rounds=totals.planned_rounds or run.study["training"].get("rounds", 0) if run.trains else 0,
        trains=run.trains,
        awaiting=[site for site in run.awaiting if run.status in OPEN and caller.sees(site)],
        jobs=len(run.jobs),
        metric=TARGETS[run.study["task"]].main_metric,
    )


def _describe(settings: Settings, session: Session, caller: Caller, run: StoredRun) -> RunDetail:
    query = select(RunSite.site, RunSite.tally).where(RunSite.run == run.id, RunSite.site != POOLED)
    sites = {}
    for site, stored in sorted(session.exec(query), key=lambda pair: natural_key(pair[0])):
        if caller.sees(site):
            totals, refusal = Totals.model_validate(stored), run.refusals.get(site)
            stated = totals.protection
            derived = {
                "privacy_unit": stated.unit
                if stated
                else None
                if totals.epsilon is None
                else run.study["privacy"]["unit"],
                "noised": bool(stated and stated.noised),
                "weight": totals.weight / (run.tally.get("weight") or 1),
                "staleness": totals.staleness / totals.updates if totals.updates else None,
                "trouble": f"refused the job: {refusal}" if refusal else totals.trouble,
            }
            sites[site] = SiteFigures.model_validate(dict(totals) | derived)
    files = downloads.available_files(settings, caller, run)
    detail = RunDetail(**dict(outline(run, caller)), study=run.study, sites=sites, files=files)
    if run.status not in OPEN and (summary := read_summary(settings.run_folder(run.id))):
        pooled = session.get(RunSite, (run.id, POOLED))
        # A summary that was tampered with must not hide the rest of the run.
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            detail.warnings = [own for one in warnings_for(summary, caller.sees) if (own := _told(one, run, caller))]
            result = result_of(summary, run.parsed_study(), History.from_row(pooled) if pooled else History())
            hide_other_sites(result, caller.sees)
            result.paired = [test for test in result.paired if _told(test.cohort, run, caller) == test.cohort]
            detail.result = result
    return detail


def _told(text: str, run: StoredRun, caller: Caller) -> str:
    """To a site's member, only what concerns their site or all. A sentence that names none goes with the last."""
    if caller.role != "member":
        return text
    sites = sorted({*run.invited, *run.study.get("browsers", {}).get("sites", ())}, key=len, reverse=True)
    name = rf"(?<![\w.-])(?:{'|'.join(map(re.escape, sites))})(?!\.?[\w-])"
    listed, kept, keeping = re.compile(rf"{name}(?:, {name})*"), [], True
    for sentence in re.split(r"(?<=\.) +", text):
        if lists := listed.findall(sentence):
            keeping = all(caller.site in one.split(", ") for one in lists)
        kept += [listed.sub(caller.site or "", sentence)] * keeping
    return " ".join(kept)
