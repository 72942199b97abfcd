"""The tables of runs, and of the rows of their ledgers."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, Index, Integer, String, UniqueConstraint
from sqlalchemy.orm import declared_attr
from sqlmodel import Field

from fedward.study import Study
from fedward.study.written import with_stated
from fedward_admin.common.tables import Table, now
from fedward_admin.schemas import LedgerName, Status

# SQLite numbers rows by itself only in an INTEGER column, which is as wide.
_Serial: Any = BigInteger().with_variant(Integer, "sqlite")


class StoredRun(Table, table=True):
    __table_args__ = (UniqueConstraint("submitted_by", "idempotency_key"),)

    number: int | None = Field(default=None, primary_key=True)
    id: str = Field(unique=True)
    # JSON and not JSONB, which would reorder a study's regions.
    study: dict[str, Any] = Field(sa_type=JSON)
    stated: list[str] | None = Field(default=None, sa_type=JSON)
    """The study's keys that its author wrote."""
    study_hash: str
    invited: list[str] = Field(sa_type=JSON)
    """The FLARE sites."""
    submitted_by: str = Field(foreign_key="account.name")
    submitted: datetime = Field(default_factory=now)
    idempotency_key: str | None = None
    request_digest: str = ""
    status: Status = Field(default="waiting", sa_type=String, index=True)
    detail: str = ""
    wanted: str | None = None
    """`abort` or `resume`, until the supervisor has carried it out."""
    ended: datetime | None = None
    jobs: list[str] = Field(default_factory=list, sa_type=JSON)
    refusals: dict[str, str] = Field(default_factory=dict, sa_type=JSON)
    awaiting: list[str] = Field(default_factory=list, sa_type=JSON)
    """The sites whose stewards have yet to decide."""
    objections: dict[str, str] = Field(default_factory=dict, sa_type=JSON)
    """Why each site declines the run or has paused, in words."""
    reasons: dict[str, str] = Field(default_factory=dict, sa_type=JSON)
    """What each site's steward wrote with their decision, as a sentence."""
    ledger_length: int = Field(default=0, sa_type=BigInteger)
    """With the next two, how far the ledger has been ingested."""
    ledger_head: str = ""
    ledger_offset: int = Field(default=0, sa_type=BigInteger)
    tally: dict[str, Any] = Field(default_factory=dict, sa_type=JSON)
    """The few figures of its summary that the list of runs shows, and the release that made both."""
    revision: int = 0
    """Rises with every change."""

    @property
    def trains(self) -> bool:
        return not (self.study["evaluation"]["runs"] or self.study["readiness"] == "only")

    @property
    def ending_detail(self) -> str:
        """What the audit log says of a run that has ended."""
        ledger = f"{self.ledger_length} ledger rows, ending in {self.ledger_head}" if self.ledger_length else ""
        return f"{self.detail} {ledger}".strip()

    def parsed_study(self) -> Study:
        return with_stated(Study.from_stored(self.study), self.stated or ())


class RunSite(Table, table=True):
    """A site that a run invited, whose members may therefore see it."""

    __tablename__ = "standing"

    run: str = Field(primary_key=True, foreign_key="storedrun.id")
    site: str = Field(primary_key=True, index=True)


class StoredSummary(Table, table=True):
    run: str = Field(primary_key=True, foreign_key="storedrun.id")
    document: dict[str, Any] = Field(sa_type=JSON)


class LedgerRow(Table):
    id: int | None = Field(default=None, primary_key=True, sa_type=_Serial, exclude=True)
    """The order of arrival over all runs, which cursors follow."""
    run: str = Field(foreign_key="storedrun.id")
    number: int = Field(sa_type=BigInteger)
    """The row of the run's ledger that this came from."""
    time: datetime
    round: int
    site: str

    @declared_attr.directive
    def __table_args__(cls) -> tuple[Any, ...]:
        paged = (("run", "id"), ("site", "id"), ("run", "site", "id"))
        return UniqueConstraint("run", "number", "site"), *(Index(None, *columns) for columns in paged)


class Communication(LedgerRow, table=True):
    task: str
    up: int = Field(sa_type=BigInteger)
    down: int = Field(sa_type=BigInteger)
    up_uncompressed: int = Field(sa_type=BigInteger)
    down_uncompressed: int = Field(sa_type=BigInteger)
    up_payload: int = Field(sa_type=BigInteger)
    down_payload: int = Field(sa_type=BigInteger)


class Contribution(LedgerRow, table=True):
    version: int
    weight: float
    size: int | None
    quality: float | None
    staleness: int
    agreement: float | None
    loss: float | None


class Fairness(LedgerRow, table=True):
    metric: str
    score: float | None
    contribution: float | None
    gain: float | None
    spread: float | None
    correlation: float | None


class Privacy(LedgerRow, table=True):
    unit: str
    epsilon: float
    delta: float
    noise: float


class Trouble(LedgerRow, table=True):
    outcome: str
    cause: str


LEDGERS: dict[LedgerName, type[LedgerRow]] = {
    "communication": Communication,
    "contributions": Contribution,
    "fairness": Fairness,
    "privacy": Privacy,
    "troubles": Trouble,
}
