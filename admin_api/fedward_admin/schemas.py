"""What the API takes and gives. The client shares these, so they need none of the service's own libraries."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from fedward.evaluation.results import Baseline, Figures, Interval, Metrics, PairedTest, Scores
from fedward.settings import Name
from fedward.storage.ledger import SiteReadiness

API = "/api/v1"
Role = Literal["admin", "lead", "member", "auditor"]
Status = Literal["waiting", "running", "finished", "failed", "aborted"]
OPEN: tuple[Status, ...] = ("waiting", "running")
LedgerName = Literal["communication", "contributions", "fairness", "privacy", "troubles"]
FileName = Literal[
    "model.safetensors", "report.html", "summary.json", "ledger.jsonl", "job.zip", "plan.yaml", "model_card.md"
]

USER_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.@+-]{0,99}$"
UserName = Annotated[str, StringConstraints(pattern=USER_NAME, to_lower=True, strip_whitespace=True)]
Password = Annotated[str, StringConstraints(min_length=12, max_length=256)]
LINE, HASH = r"^[^\x00-\x1f\x7f]+$", r"^[0-9a-fA-F]{64}$"
Hash = Annotated[str, StringConstraints(pattern=HASH, to_lower=True, strip_whitespace=True)]
Line = Annotated[str, StringConstraints(pattern=LINE, strip_whitespace=True, max_length=100)]
Item = TypeVar("Item")


class _Given(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, from_attributes=True)


class _Taken(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, extra="forbid")


class Page(_Given, Generic[Item]):
    items: list[Item]
    next: str | None
    """Pass it as `cursor` for the next page. Null on the last."""


class Fault(_Given):
    key: str
    message: str
    line: int | None = None
    """In a study that was sent as YAML."""


class Refusal(_Given):
    detail: str
    problems: list[Fault] = Field(default_factory=list)


class SiteFigures(Figures):
    cases: int | None
    weight: float
    """The site's share of all weight given out."""
    contribution: float | None
    """For a probe, the site's Shapley value. Otherwise its updates' mean agreement with the others'."""
    contribution_error: float | None = None
    """The standard error of a Shapley value that was sampled."""
    staleness: float | None
    """The mean over its updates, in model versions."""
    trouble: str | None
    """Why it last refused or failed, unless it has contributed since."""
    privacy_unit: str | None = None
    """What differential privacy really covers there: `sample` where a study for patients met data without ids."""
    noised: bool = False
    """Whether its counts and scores carry noise."""


class Evenness(_Given):
    metric: str
    spread: float | None
    correlation: float | None


class Headline(_Given):
    value: float
    """It is in the run's `metric`."""
    label: str
    """It is cross-validated, test, external or, until there is one of those, validation."""


class Run(Figures):
    id: str
    name: str
    status: Status
    detail: str
    """What the run waits for, or why it ended."""
    aborting: bool
    task: str
    dataset: str
    study_hash: str
    """What a site approves."""
    submitted_by: str
    submitted: datetime
    ended: datetime | None
    rounds: int
    planned_rounds: int
    """Zero until a recipe has made its plan, and for a run that trains nothing."""
    trains: bool = True
    """False for a run that only scores models, or only checks the sites' data."""
    in_rounds: bool = True
    """False for those, and for a probe, which is fitted from sums."""
    awaiting: list[str] = Field(default_factory=list)
    """The sites whose stewards have yet to decide. For a site member, that site alone."""
    objections: dict[str, str] = Field(default_factory=dict)
    """Why other sites decline the run or have paused. For a site member, that site alone."""
    jobs: int
    """FLARE jobs so far. A run gets another after an outage, to take in a site, and when someone resumes it."""
    metric: str
    decimals: int = 3
    """The metric is written with so many. For an error in the outcome's unit, that depends on the run."""
    out_of_fold: Metrics | None = None
    """The scores of all folds' predictions together. Where a run has them, they come before `test`."""
    headline: Headline | None = None
    """The score that stands for the run. An evaluation of two models has none."""
    fairness: Evenness | None
    moved: int = 0
    """All bytes both ways: those in `bytes`, and those of the folds and baselines."""
    doubtful: bool = False
    """Whether the finished model is at chance, or otherwise not shown to be of use. The first warning says why."""


class ScoredModel(_Given):
    run: str
    name: str
    test: Metrics | None = None
    external: Metrics | None = None


class Result(_Given):
    """What a run found."""

    selected_round: int | None = None
    stopped_early: bool = False
    reasons: list[str] = Field(default_factory=list)
    """Why that round's model was kept, and why training ended before its last round."""
    intervals: dict[str, Interval] = Field(default_factory=dict)
    """Of the test scores, at 95%."""
    readiness: dict[str, SiteReadiness] = Field(default_factory=dict)
    models: list[ScoredModel] = Field(default_factory=list)
    paired: list[PairedTest] = Field(default_factory=list)
    """Over all sites."""
    verdict: list[str] = Field(default_factory=list)
    """Which of two models the paired test shows to be better."""
    simulated: bool = False
    """Whether the sites hold shares of one dataset on one machine."""
    baselines: dict[str, Baseline] = Field(default_factory=dict)
    out_of_fold: Scores | None = None
    folds: list[Scores] = Field(default_factory=list)
    fold_mean: dict[str, Metrics] = Field(default_factory=dict)
    subgroups: dict[str, list[Scores]] = Field(default_factory=dict)
    """By the cases that they divide."""
    subrun_bytes: int = 0
    """What the folds and baselines moved, both ways. It is not in the run's `bytes`."""


class RunDetail(Run):
    study: dict[str, Any]
    sites: dict[str, SiteFigures]
    """For a site member, that site alone."""
    files: list[FileName]
    reasons: dict[str, str] = Field(default_factory=dict)
    """For each site whose steward gave a reason, a sentence with the decision and that reason."""
    resumes: int = 0
    """How often a user has resumed it."""
    warnings: list[str] = Field(default_factory=list)
    """A site member gets none that names another site, or gives away its score."""
    result: Result | None = None
    """Once the run has ended."""


class Validation(_Given):
    study: dict[str, Any]
    """With every default filled in."""
    study_hash: str
    guarantees: list[str]
    outside_guarantee: list[str]


class DatasetKind(_Given):
    task: str
    dimensions: int


class Site(_Given):
    name: str
    state: Literal["connected", "disconnected", "unknown"]
    """Unknown while the server does not answer."""
    last_seen: datetime
    datasets: list[str] | None
    """Registered, and allowed by the site's policy. Null until the site has said."""
    certificate_expires: datetime | None
    version: str | None
    kinds: dict[str, DatasetKind] = Field(default_factory=dict)
    """What each dataset looks like, once the site has said."""
    notice: str | None = None
    """The server's last refusal in its name, of the past week: a second machine, a revoked key or another release."""


class User(_Given):
    name: str
    role: Role
    site: str | None
    disabled: bool
    created: datetime
    sso: bool = False
    """Whether they sign in through the provider, whose groups then set their role and site."""
    confirmed_until: datetime | None = None
    """With single sign-on, when their tokens stop working unless they sign in again."""


class _WithSite(_Taken):
    site: Name | None = None
    """For a member, and no one else."""
    new_site: bool | None = None
    """Whether the site may be one that the service has not met. By default it may, unless it looks mistyped."""


class NewUser(_WithSite):
    name: UserName
    role: Role
    password: Password | None = None
    """Without one, the user has tokens alone."""


class UserChange(_WithSite):
    role: Role | None = None
    password: Password | None = None
    disabled: bool | None = None


class Token(_Given):
    id: str
    user: str
    label: str
    created: datetime
    expires: datetime | None
    revoked: datetime | None


class IssuedToken(Token):
    token: str
    """Shown this once."""


class NewToken(_Taken):
    label: Line
    user: UserName | None = None
    """An admin may name another user."""
    days: Annotated[int, Field(ge=1, le=3650)] | None = None
    """Without it, the token lasts until it is revoked."""


class AuditRow(_Given):
    number: int
    time: datetime | None
    """Null if the stored value is malformed."""
    actor: str
    address: str
    action: str
    subject: str
    detail: str
    hash: str


class Verification(_Given):
    intact: bool
    problems: list[str]
    audit_rows: int
    audit_head: str
    """Keep it elsewhere, and pass it as `head` later, to notice a log that was rewritten whole."""
    runs: int
    ledger_rows: int
    covered: list[str] = Field(default_factory=list)
    not_covered: list[str] = Field(default_factory=list)


class Readiness(_Given):
    ready: bool
    database: bool
    flare: bool
    supervisor: bool
    detail: str = ""
    """What the service's own machine lacks: disk, memory, files or threads."""
