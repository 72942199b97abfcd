"""What left a site in one run, for a page that can be printed and filed. It only adds up the sent log."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from fedward.errors import InputError
from fedward.report.rendering import environment
from fedward.site.approvals import Decision, approval_of_run, asker_of, decisions_for
from fedward.site.database import SiteDatabase
from fedward.site.sent_words import EARLIER_KINDS, Item
from fedward.site.signed_request import Asker, quoted
from fedward.study import Study

_OF_RUN = "(run = ?1 OR substr(run, 1, length(?1) + 1) = ?1 || '/')"
"""A run with its folds and baselines."""


@dataclass
class Line:
    """All messages that held one thing under one protection."""

    item: Item
    recorded: bool = True
    """Whether the log says how it was protected."""
    messages: int = 0
    details: dict[str, None] = field(default_factory=dict)

    @property
    def protection(self) -> str:
        if not self.recorded:
            return "Not recorded"
        noised, masked = self.item.noised, self.item.masked
        return "Noise and masking" if noised and masked else "Noise" if noised else "Masking" if masked else "None"


@dataclass
class SentReport:
    run: str
    site: str
    hash: str
    study: Study
    asker: Asker | None
    approval: Decision | None
    after_restore: bool
    """Whether the database was restored after the run began, and so may lack messages."""
    decisions: list[Decision] = field(default_factory=list)
    """All on its request, oldest first, if it was rejected after the run began. One approval would then mislead."""
    first: str = ""
    last: str = ""
    messages: int = 0
    bytes: int = 0
    subruns: set[str] = field(default_factory=set)
    lines: dict[Item, Line] = field(default_factory=dict)
    epsilon: float | None = None
    """The most that the site has said the run spent."""
    smallest_cell: int | None = None
    """The least that the site has said its policy required."""
    made: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    release: str = field(default_factory=lambda: version("fedward"))

    @property
    def purpose(self) -> str:
        return quoted(self.study.description) if self.study.description else ""

    @property
    def of_patients(self) -> list[Line]:
        return [line for line in self.lines.values() if line.item.holds != "terms"]

    @property
    def others(self) -> list[Line]:
        return [line for line in self.lines.values() if line.item.holds == "terms"]

    @property
    def other_sites(self) -> list[str]:
        return [site for site in self.asker.sites if site != self.site] if self.asker else []

    def add(self, row: Any) -> None:
        self.first, self.last = self.first or row["time"], row["time"]
        self.messages, self.bytes = self.messages + 1, self.bytes + row["bytes"]
        self.subruns |= {row["run"]} - {self.run}
        recorded, unknown = row["contents"] is not None, Item(f"A message of the kind {row['kind']}")
        items = (
            [Item(*one) for one in json.loads(row["contents"])]
            if recorded
            else [EARLIER_KINDS.get(row["kind"], unknown)]
        )
        for key in dict.fromkeys(item._replace(details=()) for item in items):
            self.lines.setdefault(key, Line(key, recorded)).messages += 1
        # A fold has counts of its own, which would not be told apart from the run's.
        for item in items if row["run"] == self.run else ():
            self.lines[item._replace(details=())].details |= dict.fromkeys(item.details)
        fields = json.loads(row["fields"])
        terms = fields.get("protection") or fields
        if spending := terms.get("spending"):
            self.epsilon = max(self.epsilon or 0, spending["epsilon"])
        if smallest := terms.get("smallest_cell"):
            self.smallest_cell = min(self.smallest_cell or smallest, smallest)

    def as_page(self) -> str:
        """One file, with no script and nothing to fetch."""
        return environment().get_template("sent.html.jinja").render(report=self)


def sent_report(database: SiteDatabase, run: str) -> SentReport:
    """A fold's or a baseline's id gives the report of its whole run."""
    run = run.partition("/")[0]
    found = database.execute("SELECT runs.*, study FROM runs JOIN studies USING (hash) WHERE run = ?", [run]).fetchone()
    columns = "run, time, kind, bytes, fields, contents"
    if not (found and (rows := database.execute(f"SELECT {columns} FROM sent WHERE {_OF_RUN}", [run]).fetchall())):
        raise InputError(f"This site has sent nothing in run {run}. `fedward site sent` lists its runs.")
    restored = bool(database.execute("SELECT 1 FROM restores WHERE time >= ?", [found["time"]]).fetchone())
    study, asker = Study.from_stored(json.loads(found["study"])), asker_of(found["asker"])
    report = SentReport(run, found["site"], found["hash"], study, asker, approval_of_run(database, run), restored)
    decided = decisions_for(database, found["hash"], found["asker"])[::-1]
    if any(not one.approved and one.time >= found["time"] for one in decided):
        report.decisions = decided
    for row in rows:
        report.add(row)
    return report


@dataclass(frozen=True)
class SentRun:
    """A run with its folds and baselines."""

    run: str
    name: str
    dataset: str
    lead: str | None
    began: str
    messages: int
    bytes: int


def sent_runs(database: SiteDatabase) -> list[SentRun]:
    """The newest come first."""
    rows = database.execute(
        "SELECT run, name, dataset, json_extract(nullif(asker, ''), '$.lead'), began, messages, bytes FROM runs JOIN"
        " (SELECT substr(run, 1, instr(run || '/', '/') - 1) AS run, min(time) AS began, count(*) AS messages,"
        " sum(bytes) AS bytes FROM sent GROUP BY 1) USING (run) ORDER BY runs.rowid DESC"
    )
    return [SentRun(*row) for row in rows]
