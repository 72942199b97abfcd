"""Checks all that the service shows against its audit log, and the audit log against its hash chain."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from sqlmodel import Session, col, select

from fedward.data.names import some
from fedward.evaluation.verification import Findings
from fedward_admin.audit import log as audit_log
from fedward_admin.audit.account_checks import token_problems, user_problems
from fedward_admin.audit.run_checks import RunCheck
from fedward_admin.audit.tables import AuditHead
from fedward_admin.common.database import Database
from fedward_admin.runs.tables import LEDGERS, StoredRun
from fedward_admin.schemas import AuditRow, Verification
from fedward_admin.settings import Settings

_MOST_PROBLEMS = 200
_PASSING = ("login", "login.refused", "login.locked", "logout", "run.download", "run.withheld", "run.update")
"""These leave nothing else to compare with."""


class _Log:
    """What a walk along the audit log finds."""

    def __init__(self) -> None:
        self.length, self.head, self.earlier_row = 0, "", 0
        self.events: defaultdict[str, defaultdict[str, list[AuditRow]]] = defaultdict(lambda: defaultdict(list))
        """By the first word of the action, and by subject."""

    def problems(self, session: Session, earlier_head: str | None) -> Iterator[str]:
        for row in audit_log.oldest_first(session):
            if row.number != self.length + 1:
                yield f"The audit log's {_rows(self.length + 1, row.number - 1)} removed."
            elif not row.time:
                yield f"The audit log's row {row.number} was changed: its time is malformed."
            elif row.hash != audit_log.hash_of(row, self.head):
                yield f"The audit log's row {row.number} was changed."
            self.length, self.head = row.number, row.hash
            self.earlier_row = row.number if row.hash == earlier_head else self.earlier_row
            if row.action not in _PASSING:
                self.events[row.action.partition(".")[0]][row.subject].append(row)
        if earlier_head and not self.earlier_row:
            yield f"The audit log has no row with the hash {earlier_head}: it was emptied, cut short or rewritten."
        if not (stated := session.get(AuditHead, 1)):
            yield "The record of where the audit log ends was removed."
        elif self.length < stated.length:
            yield f"The audit log's last rows, from {self.length + 1} on, were removed."
        elif (self.length, self.head) != (stated.length, stated.hash):
            yield f"The audit log's row {self.length} was changed or added."


def verify(database: Database, settings: Settings, earlier_head: str | None = None) -> Verification:
    """It writes nothing, and sees one state of the database however long it takes."""
    findings, log, checks = Findings(), _Log(), list[RunCheck]()
    with database.reading() as session:
        findings.check("The audit log", partial(log.problems, session, earlier_head))
        findings.check("The table of users", partial(user_problems, session, log.events["user"]))
        findings.check("The table of tokens", partial(token_problems, session, log.events["token"]))
        runs = session.exec(select(StoredRun.id).order_by(col(StoredRun.number))).all()
        findings.problems += [f"Run {run} was removed." for run in log.events["run"] if run not in runs]
        findings.check("A table of the ledgers' rows", partial(_orphans, session, runs))
        for run in runs:
            checks.append(check := RunCheck(session, settings, run, log.events["run"][run]))
            findings.check(f"Run {run}", check.problems)
    ledger_rows, more = sum(check.ledger_rows for check in checks), len(findings.problems) - _MOST_PROBLEMS
    return Verification(
        intact=not findings.problems,
        problems=findings.problems[:_MOST_PROBLEMS] + [f"There are {more:,} more problems."] * (more > 0),
        audit_rows=log.length,
        audit_head=log.head,
        runs=len(runs),
        ledger_rows=ledger_rows,
        covered=_covered(log, checks, ledger_rows),
        not_covered=_not_covered(checks, earlier_head),
    )


def _orphans(session: Session, runs: Sequence[str]) -> Iterator[str]:
    """A site's pages show its rows of every run."""
    for name, table in LEDGERS.items():
        for run in set(session.exec(select(table.run).distinct())) - set(runs):
            yield f"The database's {name} table has rows of {run!r:.40}, which is no run."


def _covered(log: _Log, checks: list[RunCheck], ledger_rows: int) -> list[str]:
    earlier = f", of which row {log.earlier_row:,} has the earlier hash" if log.earlier_row else ""
    return [
        f"the audit log's rows ({log.length:,}){earlier}",
        "each user's role, site and state, and each token's owner, label and revocation",
        f"the runs ({len(checks):,}): each one's submitter, study, sites, times and status",
        f"their ledgers' rows ({ledger_rows:,}), and the tables, totals and curves made from them",
        f"the files of each sealed run ({sum(check.sealed for check in checks):,})",
        *_by_run({check.id: check.covered for check in checks}),
    ]


def _not_covered(checks: list[RunCheck], earlier_head: str | None) -> list[str]:
    return [
        *_by_run({check.id: check.not_covered for check in checks}),
        "passwords and tokens' secrets, and when a single sign-on lapses",
        "what sites and open runs say of their present state",
        "a rewriting of the log and all that it vouches for"
        + (", after the earlier hash" if earlier_head else ", which only an earlier hash can show"),
    ]


def _by_run(notes: dict[str, list[str]]) -> Iterator[str]:
    """Runs with the same notes share a line."""
    runs = defaultdict(list)
    for run, own in notes.items():
        runs["; ".join(own)].append(run)
    return (f"of the run{'s' * (len(own) > 1)} {some(own)}: {text}" for text, own in runs.items() if text)


def _rows(first: int, last: int) -> str:
    return f"row {first} was" if last <= first else f"rows {first} to {last} were"
