"""The requests that have come to a site, and its decisions on them.

A request is one hash of a study, from one lead, for one list of sites. A decision holds for one request, or for
whoever asks for the study.
"""

import json
import time
from dataclasses import dataclass
from typing import Any, Literal

from fedward.errors import InputError
from fedward.machine.processes import account_name
from fedward.site.database import SiteDatabase
from fedward.site.policy import Policy, RefusalError
from fedward.site.signed_request import Asker, one_line
from fedward.study import Study
from fedward.study.loading import study_hash
from fedward.text.wording import counted, listed
from fedward.wire.causes import Cause

SHORT_HASH = 12
LONGEST_REASON = 500
UNSIGNED = ""
"""Stands for the asker of a job that names none."""
NO_NAME = "no name given"
_SILENT_SECONDS = 300

State = Literal["waiting", "declined", "allowed", "approved", "rejected"]


@dataclass(frozen=True)
class KnownStudy:
    hash: str
    study: Study
    first_seen: str
    approved: bool | None
    """The last decision on it, for any asker. None until someone decides."""


@dataclass(frozen=True)
class Decision:
    number: int
    hash: str
    name: str
    approved: bool
    by: str
    time: str
    runs: int
    reason: str
    asked_by: str
    """A lead's name, or words for its absence."""
    for_anyone: bool
    lapsed: bool
    """A restore ends every approval."""

    @property
    def in_words(self) -> str:
        if not self.approved:
            return "rejected"
        return "approved" + f" for {counted(self.runs, 'run')}" * bool(self.runs) + ", until a restore" * self.lapsed


@dataclass(frozen=True)
class Request:
    number: int
    hash: str
    study: Study
    site: str
    """This site's own name."""
    asker: Asker | None
    time: str
    decision: Decision | None
    runs_left: int
    is_open: bool
    """Whether a run has asked since the last decision, and lacked an approval."""
    is_silent: bool
    """Whether it is open, and its run has stopped asking. The site is not told when a run ends elsewhere."""

    @property
    def lead(self) -> str:
        return self.asker.lead if self.asker else NO_NAME

    @property
    def other_sites(self) -> list[str]:
        return [site for site in self.asker.sites if site != self.site] if self.asker else []

    @property
    def in_words(self) -> str:
        return f"{self.lead}, with {listed(self.other_sites) or 'no other site'}" if self.asker else NO_NAME

    @property
    def version(self) -> int:
        """It changes with each decision, so that one which was made on an outdated page can be refused."""
        return self.decision.number if self.decision else 0

    def state(self, policy: Policy) -> State:
        if self.decision and not self.decision.approved:
            return "rejected"
        if self.decision and not self.is_open:
            return "approved"
        try:
            policy.require(self.study)
        except RefusalError:
            return "declined"
        return "waiting" if self.is_open and policy.require_approval else "allowed"


def key_of(asker: Asker | None) -> str:
    return asker.model_dump_json() if asker else UNSIGNED


def asker_of(key: str | None) -> Asker | None:
    return Asker.model_validate_json(key) if key else None


def note_study(database: SiteDatabase, study: Study) -> str:
    row = study_hash(study), study.model_dump_json()
    database.execute("INSERT OR IGNORE INTO studies (hash, study) VALUES (?, ?)", row)
    return row[0]


def note_request(database: SiteDatabase, site: str, study: Study, run: str, asker: str, needs_approval: bool) -> None:
    """Shows the request to the steward. A run that keeps asking causes a write only now and then."""
    whole_hash = note_study(database, study)
    if database.execute("SELECT 1 FROM runs WHERE run = ? AND asker != ?", (run, asker)).fetchone():
        raise RefusalError(Cause.REQUEST_UNVERIFIED, f"Run {run} began under another name, or for other sites.")
    database.execute("INSERT OR IGNORE INTO requests (hash, asker, site) VALUES (?, ?, ?)", (whole_hash, asker, site))
    last = last_decision(database, whole_hash, asker)
    covered = _has_begun(database, whole_hash, run, asker) or runs_left(database, whole_hash, asker)
    if needs_approval and (not last or last.approved) and not covered:
        database.execute(
            "UPDATE requests SET open_after = ?1, time = strftime('%Y-%m-%dT%H:%M:%SZ')"
            " WHERE hash = ?2 AND asker = ?3 AND open_after IS NOT ?1",
            (last.number if last else 0, whole_hash, asker),
        )
        database.execute(
            "UPDATE requests SET last_asked = ?1 WHERE hash = ?2 AND asker = ?3 AND coalesce(last_asked, 0) < ?1 - ?4",
            (time.time(), whole_hash, asker, _SILENT_SECONDS / 3),
        )


def decide(
    database: SiteDatabase,
    whole_hash: str,
    approved: bool,
    runs: int = 1,
    *,
    request: Request | None = None,
    reason: str = "",
    by: str | None = None,
) -> None:
    """Without a `request`, the decision holds for whoever asks. The lead is sent the `reason`."""
    if len(reason := one_line(reason)) > LONGEST_REASON:
        raise InputError(f"The reason has {len(reason):,} characters. Shorten it to {LONGEST_REASON}.")
    row = whole_hash, approved, by or account_name(), runs * approved, request and key_of(request.asker), reason
    database.execute(
        "INSERT INTO decisions (hash, approved, account, runs, asker, reason) VALUES (?, ?, ?, ?, ?, ?)", row
    )


def decisions_for(database: SiteDatabase, whole_hash: str, asker: str) -> list[Decision]:
    """Any rejection holds for a job that names nobody, or a server could evade it by dropping the name."""
    applies = "hash = ?1 AND (asker IS NULL OR asker = ?2 OR (?2 = '' AND NOT approved))"
    return _decisions(database, applies, whole_hash, asker)


def last_decision(database: SiteDatabase, whole_hash: str, asker: str = UNSIGNED) -> Decision | None:
    return next(iter(decisions_for(database, whole_hash, asker)), None)


def decisions(database: SiteDatabase, whole_hash: str | None = None) -> list[Decision]:
    """The newest come first. Earlier releases stored the end of an approval as a decision, which is left out."""
    return _decisions(database, "account != '(restore)' AND hash = coalesce(?, hash)", whole_hash)


def approval_of_run(database: SiteDatabase, run: str) -> Decision | None:
    return next(iter(_decisions(database, "decisions.rowid = (SELECT decision FROM runs WHERE run = ?)", run)), None)


def _decisions(database: SiteDatabase, condition: str, *values: Any) -> list[Decision]:
    rows = database.execute(
        "SELECT decisions.rowid AS number, decisions.*, json_extract(study, '$.name') AS name"
        f" FROM decisions LEFT JOIN studies USING (hash) WHERE {condition} ORDER BY number DESC",
        values,
    )
    return [
        Decision(
            **{key: row[key] for key in ("number", "hash", "name", "time", "runs", "reason")},
            approved=bool(row["approved"]),
            by=row["account"],
            asked_by=asker.lead if (asker := asker_of(row["asker"])) else NO_NAME if row["asker"] == "" else "anyone",
            for_anyone=row["asker"] is None,
            lapsed=bool(row["lapsed"]),
        )
        for row in rows
    ]


def runs_left(database: SiteDatabase, whole_hash: str, asker: str = UNSIGNED) -> int:
    """Counts the new runs that the last decision still allows."""
    if not (last := last_decision(database, whole_hash, asker)) or last.lapsed or not last.approved:
        return 0
    # A lead who was rejected could otherwise come back under another name, or with other sites.
    if last.for_anyone and _is_rejected_since(last.number, decisions(database, whole_hash)):
        return 0
    (used,) = database.execute("SELECT count(*) FROM runs WHERE decision = ?", [last.number]).fetchone()
    return max(last.runs - used, 0)


def approve_command(whole_hash: str) -> str:
    return f"fedward site approve {whole_hash[:SHORT_HASH]}"


def require_consent(
    database: SiteDatabase, policy: Policy, study: Study, run: str, only_ask: bool, asker: str | None = None
) -> None:
    """Raises `RefusalError` if the steward has rejected the request, or must approve it and has not.

    Without an `asker`, it goes by the one that the run began with.
    """
    if asker is None:
        (asker,) = database.execute("SELECT asker FROM runs WHERE run = ?", [run]).fetchone()
    whole_hash = study_hash(study)
    name, last = f"The study {study.name} ({whole_hash[:SHORT_HASH]})", last_decision(database, whole_hash, asker)
    if last and not last.approved:
        raise RefusalError(Cause.REJECTED, f"{name} was rejected.")
    if not policy.require_approval:
        return
    if _has_begun(database, whole_hash, run, asker):
        return
    if not (last and runs_left(database, whole_hash, asker)):
        raise RefusalError(Cause.NOT_APPROVED, f"{name} awaits `{approve_command(whole_hash)}`.")
    if not only_ask:
        database.execute("UPDATE runs SET decision = ? WHERE run = ?", (last.number, run))


def _has_begun(database: SiteDatabase, whole_hash: str, run: str, asker: str) -> bool:
    """A run that has used an approval stays covered when it resumes. After a rejection it must use another."""
    query = "SELECT decision FROM runs WHERE run = ? AND hash = ? AND decision IS NOT NULL"
    used = database.execute(query, (run, whole_hash)).fetchone()
    return bool(used) and not _is_rejected_since(used[0], decisions_for(database, whole_hash, asker))


def _is_rejected_since(number: int, among: list[Decision]) -> bool:
    return any(one.number > number and not one.approved for one in among)


def requests(database: SiteDatabase, whole_hash: str | None = None, only_open: bool = False) -> list[Request]:
    """The newest come first. Reading their studies is slow, and `only_open` spares that for the others."""
    rows = database.execute(
        "SELECT requests.*, study FROM requests JOIN studies USING (hash) WHERE hash = coalesce(?, hash)"
        " ORDER BY requests.time DESC, number DESC",
        [whole_hash],
    )
    return [_request(database, row) for row in rows.fetchall() if not only_open or _is_open(database, row)]


def find_request(database: SiteDatabase, number: int) -> Request:
    query = "SELECT requests.*, study FROM requests JOIN studies USING (hash) WHERE number = ?"
    if not (0 < number < 2**63 and (row := database.execute(query, [number]).fetchone())):
        raise InputError(f"There is no request {number}. See `fedward site studies`.")
    return _request(database, row)


def request_for(database: SiteDatabase, whole_hash: str, number: int | None = None) -> Request | None:
    """Returns the request that a steward means who names a study: the one that is open, or else the newest."""
    if number is not None:
        if (request := find_request(database, number)).hash != whole_hash:
            raise InputError(f"Request {number} is for another study, {request.hash[:SHORT_HASH]}.")
        return request
    found = requests(database, whole_hash)
    if len(undecided := [one for one in found if one.is_open]) > 1:
        choices = (f"--request {one.number}: {one.in_words}" for one in undecided)
        raise InputError("\n  ".join(["Several requests for this study are open. Name one:", *choices]))
    return next(iter(undecided or found), None)


def _is_open(database: SiteDatabase, row: Any) -> bool:
    last = last_decision(database, row["hash"], row["asker"])
    return bool(row["open_after"] == (last.number if last else 0))


def _request(database: SiteDatabase, row: Any) -> Request:
    last, left = last_decision(database, row["hash"], row["asker"]), runs_left(database, row["hash"], row["asker"])
    study, is_open = Study.from_stored(json.loads(row["study"])), _is_open(database, row)
    asker, silent = asker_of(row["asker"]), is_open and time.time() - row["last_asked"] > _SILENT_SECONDS
    return Request(row["number"], row["hash"], study, row["site"], asker, row["time"], last, left, is_open, silent)


def known_studies(database: SiteDatabase) -> list[KnownStudy]:
    last = "(SELECT approved FROM decisions WHERE hash = studies.hash ORDER BY rowid DESC)"
    return [
        KnownStudy(whole_hash, Study.from_stored(json.loads(study)), seen, None if approved is None else bool(approved))
        for whole_hash, study, seen, approved in database.execute(
            f"SELECT hash, study, time, {last} FROM studies ORDER BY rowid"
        )
    ]


def find_study(database: SiteDatabase, start: str) -> KnownStudy:
    if len(start) < SHORT_HASH:
        raise InputError(f"{start!r} is neither a study file nor a hash, of which {SHORT_HASH} digits are needed.")
    found = [known for known in known_studies(database) if known.hash.startswith(start.lower())]
    if not found:
        raise InputError(f"No study with the hash {start} has come to this site. See `fedward site studies`.")
    if len(found) > 1:
        raise InputError(f"Several hashes begin with {start}: {', '.join(known.hash for known in found)}.")
    return found[0]
