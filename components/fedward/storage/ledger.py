"""A run's record: append-only, numbered and hash-chained. Summary, report and progress are views of it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, TypeAdapter, model_validator

from fedward.errors import InputError
from fedward.metrics.appearance import Distance
from fedward.metrics.intervals import Estimate
from fedward.metrics.traits import SiteProfile
from fedward.metrics.values import Contrast, Design, Score
from fedward.storage.files import append_whole, require_format
from fedward.wire.causes import Cause, Fault, TroubleCode

LEDGER_FORMAT = 1
LEDGER_FILE = "ledger.jsonl"
MODEL_FILE = "model.safetensors"
MODEL_CARD_FILE, PLAN_FILE = "model_card.md", "plan.yaml"

_CODES: dict[str, TroubleCode] = {code.name.lower(): code for code in (*Cause, *Fault)}
_CODES_BY_SENTENCE = {str(code): code for code in _CODES.values()} | {"it ran out of memory": Cause.OUT_OF_MEMORY}
_Outcome = Literal["failed", "late", "rejected", "waiting", "left out"]
_OUTCOMES: dict[TroubleCode, _Outcome] = {Fault.LATE: "late", Fault.BAD_REPLY: "rejected", Cause.NOT_FINITE: "rejected"}
_OUTCOMES |= {cause: "waiting" for cause in Cause if cause.is_temporary}
_OUTCOMES |= {cause: "left out" for cause in Cause if cause.leaves_out}


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Started(_Entry):
    kind: Literal["started"] = "started"
    format: int = LEDGER_FORMAT
    run: str
    study: dict[str, Any]
    """With every default."""
    stated: list[str] = []
    """The dotted keys that its author wrote."""
    versions: dict[str, str]
    guarantees: list[str] = []
    """The privacy statement, in the words of the release that ran."""
    outside: list[str] = []
    """What left the sites with no formal guarantee."""


class Resumed(_Entry):
    """A new job took the run up. It undoes an `Ended` before it."""

    kind: Literal["resumed"] = "resumed"
    round: int
    """The last one committed."""


class Agreed(_Entry):
    """What the study and the sites' data settled between them."""

    kind: Literal["agreed"] = "agreed"
    outputs: list[str]
    parameters: int
    """Those that travel."""
    per_patient: bool
    channels: list[str] = []
    """A volume's sequences, or a picture's colours. Earlier releases did not record them."""


class Planned(_Entry):
    """The study with its open keys chosen. The run goes on by this, also under a release with other rules."""

    kind: Literal["planned"] = "planned"
    study: dict[str, Any]
    reasons: dict[str, str]
    """For each dotted key that was chosen."""
    minutes: float | None = None
    """Estimated by `recipe: auto`, of training at the slowest site."""
    megabytes: int | None = None
    """Estimated, of a site's memory."""
    gpu_megabytes: int | None = None
    task: str
    """The `Plan` message in hexadecimal, for the sites of a resumed run."""


class StartedFrom(_Entry):
    """An earlier run whose patients shaped this run's first model."""

    run: str | None
    """None where only its model was at hand."""
    name: str
    dataset: str
    privacy: str | None
    """Its differential privacy, in words."""


class Pretrained(_Entry):
    """The published weights that the model starts from. They are in no `transfer`, since a site keeps them."""

    kind: Literal["pretrained"] = "pretrained"
    sha256: str
    sent: dict[str, int]
    """The bytes that each site was sent, which is none if it already had the weights."""
    earlier: list[StartedFrom] = []


class Extracting(_Entry):
    """Every site has computed the features of this share of its cases."""

    kind: Literal["extracting"] = "extracting"
    share: float


class PredictorsAgreed(_Entry):
    """The clinical predictors that the model takes, each with the fields of `fedward.study.predictors.Predictor`."""

    kind: Literal["predictors"] = "predictors"
    predictors: list[dict[str, Any]]
    left_out: list[str] = []
    """Some site offered these under `predictors: all`, and the model does not take them."""


class Coefficient(_Entry):
    predictor: str
    """A number's name, or a category's with one of its levels."""
    reference: str | None
    """The level with which that one is compared."""
    outcome: str | None
    measure: str
    value: float
    """An odds ratio, a hazard ratio or a slope, for one unit of the predictor."""
    interval: tuple[float, float]
    p: float | None
    """A coefficient that was shrunk has none."""
    coefficient: float
    standard_error: float


class Probed(_Entry):
    """How the head on the frozen features was found."""

    kind: Literal["probed"] = "probed"
    sites: list[str]
    """Those whose sums it holds."""
    sites_left_out: list[str] = []
    """These had too few patients to give their sums."""
    labels_left_out: list[str] = []
    """No site had enough patients with these, so the head has learned nothing of them."""
    features: int
    ridge: float | None = None
    """In units of the features' mean variance. None under differential privacy. Without images, `model.penalty`."""
    validated: bool = False
    """Whether validation cases chose the ridge, the temperature and the intercepts."""
    calibrated: bool = False
    """Not once class weights have moved those intercepts."""
    own_epsilon: float | None = None
    """Under shared noise: what a site's own share alone guarantees for its sums."""
    shapley: dict[str, float] | None = None
    """Of the main metric on all validation cases."""
    shapley_errors: dict[str, float] | None = None
    """Standard errors, where the values are sampled."""
    gain: float | None = None
    """The validation score over chance, to which the Shapley values add up."""
    coefficients: list[Coefficient] = []
    """Only a model of the predictors alone has them, and only without differential privacy."""


class DataChecked(_Entry):
    """The kinds of warning that a site's check of its data gave, by their names in `fedward.wire.data_warnings`."""

    kind: Literal["data_checked"] = "data_checked"
    site: str
    warnings: list[str]


class WithoutOutcome(_Entry):
    """How many cases a site left out because they lack the study's outcome. None where it withholds that."""

    kind: Literal["without_outcome"] = "without_outcome"
    site: str
    cases: int | None


class Selected(_Entry):
    """How a site's cases went through the study's cohort. A count is None where the site withholds it."""

    kind: Literal["selected"] = "selected"
    site: str
    assessed: int | None
    excluded: dict[str, int | None]
    """By the first criterion that they fail."""
    without_outcome: int | None
    included: int | None


class UnusableGpu(_Entry):
    kind: Literal["unusable_gpu"] = "unusable_gpu"
    site: str


class ComponentsChosen(_Entry):
    kind: Literal["components_chosen"] = "components_chosen"
    gains: dict[str, float]
    """The regions that keep only their largest component, and how much that raised their validation Dice."""


class ThresholdsChosen(_Entry):
    """The log-odds from which a model calls each finding. None stands for one that nothing could be chosen for."""

    kind: Literal["thresholds_chosen"] = "thresholds_chosen"
    shared: tuple[float | None, ...]
    own: dict[str, tuple[float | None, ...]] = {}
    """Those of the sites' personalised models."""
    untuned: list[str] = []
    """The findings whose threshold the validation cases could not choose."""
    model: int = 0

    def at(self, site: str) -> tuple[float | None, ...]:
        return self.own.get(site, self.shared)


class SiteReadiness(_Entry):
    """None stands for a count that the site withheld as too small."""

    ready: bool
    cases: int | None
    patients: int | None
    labels: dict[str, int | None]


class Readiness(_Entry):
    kind: Literal["readiness"] = "readiness"
    sites: dict[str, SiteReadiness]
    divergence: dict[str, dict[str, float]]
    """KL(row ‖ column) between the sites' class shares, in nats."""


class Profiled(_Entry):
    """What each site released of its patients. Table 1 and the readiness counts come from it."""

    kind: Literal["profiled"] = "profiled"
    sites: dict[str, SiteProfile]


class Expectation(_Entry):
    """The interval of a supposed score. It has none where too little is known of the patients."""

    population: Literal["test", "folds", "external"]
    patients: int
    estimate: Estimate | None = None
    model: str = ""
    """What is supposed of it."""


class Explored(_Entry):
    kind: Literal["explored"] = "explored"
    expected: list[Expectation]
    distances: dict[str, Distance] = {}
    """How far each site's images lie from the others'."""
    not_compared: str | None = None
    """Why there are no distances."""
    unable: dict[str, str] = {}
    """The sites that failed at the comparison or were late for it, each with the cause."""
    features: str | None = None
    """The pretrained weights whose features were compared."""
    sent: dict[str, int] = {}
    """The bytes of those that each site was sent. They are in no `transfer`."""


class Joined(_Entry):
    kind: Literal["joined"] = "joined"
    site: str
    cases: int | None
    """For training. All four are None where the site's policy withholds them."""
    core_cases: int | None
    validation_cases: int | None
    test_cases: int | None
    patients: int | None = None
    """For training. These three are counted where the model answers for patients."""
    validation_patients: int | None = None
    test_patients: int | None = None


class Protected(_Entry):
    """How a site protects what it sends, by its own word. In stored runs, one that protected nothing has none."""

    kind: Literal["protected"] = "protected"
    site: str
    unit: str | None
    """What its differential privacy really covers. In stored runs that can be less than the study's unit."""
    noised: bool
    """Whether its counts and scores carry noise, which it pays for."""
    smallest_cell: int
    withholds: bool = False
    """Whether it gives no count or score at all, because no noise could hide a whole site."""


class Transfer(_Entry):
    """One task and its reply, in bytes."""

    kind: Literal["transfer"] = "transfer"
    round: int
    site: str
    task: str
    down: int
    up: int
    down_uncompressed: int
    up_uncompressed: int
    down_payload: int
    up_payload: int


class Contribution(_Entry):
    """One update that went into the model."""

    kind: Literal["contribution"] = "contribution"
    round: int
    site: str
    version: int
    """The model version that it went into."""
    weight: float
    size: int | None
    """D: the cases that the site trained on, unless it withholds that."""
    quality: float | None
    """Q: how the site's own model scored on its validation cases."""
    staleness: int
    agreement: float | None
    """The cosine between this update and the other sites', which the server measures."""
    loss: float | None


class Spent(_Entry):
    """What a site has spent on this run so far, by its own account, after a release."""

    kind: Literal["spent"] = "spent"
    round: int
    site: str
    unit: str
    epsilon: float
    delta: float
    noise: float
    """The noise's deviation over the sensitivity."""


class Trouble(_Entry):
    """A task that a site failed, answered late or answered wrongly, or had too few patients for."""

    kind: Literal["trouble"] = "trouble"
    round: int
    site: str
    outcome: _Outcome
    cause: str
    """For people. Programs compare `code`."""
    code: Annotated[TroubleCode, PlainSerializer(lambda code: code.name.lower(), str)] = Fault.OTHER

    @classmethod
    def of(cls, site: str, round_number: int, code: TroubleCode, cause: object = None) -> Self:
        """`cause` says more than the code's own sentence."""
        outcome = _OUTCOMES.get(code, "failed")
        return cls(round=round_number, site=site, outcome=outcome, cause=str(cause or code), code=code)

    @model_validator(mode="before")
    @classmethod
    def _read_code(cls, row: Any) -> Any:
        """The first release stored only the sentence, and a later one may store a code that this one lacks."""
        if not isinstance(row, dict) or isinstance(row.get("code"), TroubleCode):
            return row
        by_outcome = {"late": Fault.LATE, "rejected": Fault.BAD_REPLY}.get(row.get("outcome", ""), Fault.OTHER)
        known = _CODES.get(row["code"]) if "code" in row else _CODES_BY_SENTENCE.get(row.get("cause", ""))
        return row | {"code": by_outcome if known is None else known}


ScoredPart = Literal["validation", "test", "shared_test", "external"]
"""`shared_test` scores the shared model where `test` scores personalised ones. `external` sites never trained."""


class Scored(_Entry):
    kind: Literal["scored"] = "scored"
    round: int
    """The round after which the model was scored."""
    part: ScoredPart
    pooled: Score
    sites: dict[str, Score]
    model: int = 0
    """Its place in `evaluation.runs`."""


class SparseTally(_Entry):
    """A table of counts, by the places of those that are not zero, row after row."""

    shape: tuple[int, int]
    places: list[int]
    counts: list[int]
    noise: float = 0.0
    """The deviation of the noise on each count, over its statistic's bound."""
    design: Design | None = None


class Tallied(_Entry):
    """The histograms and sums of a finished model, from which the report's curves are drawn."""

    kind: Literal["tallied"] = "tallied"
    part: ScoredPart
    model: int = 0
    sites: dict[str, SparseTally]


class Simulated(_Entry):
    """A site that, by its own word, holds a share of one dataset which several sites read."""

    kind: Literal["simulated"] = "simulated"
    site: str
    split: str
    sites: int
    alpha: float
    seed: int


class FoldSites(_Entry):
    """The sites of the folds and baselines. A resumed run keeps to them."""

    kind: Literal["enlisted"] = "enlisted"
    sites: list[str]
    subruns: list[str]


class SubrunBegun(_Entry):
    kind: Literal["subrun_begun"] = "subrun_begun"
    name: str


class SubrunScored(_Entry):
    """A fold or a baseline has finished. Its rounds are in a ledger of its own."""

    kind: Literal["subrun_scored"] = "subrun_scored"
    name: str
    round: int
    """The one whose model was tested."""
    sites: dict[str, SparseTally]
    matrix: dict[str, dict[str, Score]] = {}
    """For each site whose own model travelled, its scores at the other sites."""
    up: int
    down: int
    """These bytes are in no `transfer` of this ledger."""
    ledger: str
    """The last hash of its own."""
    coefficients: list[Coefficient] = []


class PairedErrors(_Entry):
    """For each site, baseline and metric: the standard error of the final model's score less the baseline's."""

    kind: Literal["paired_errors"] = "paired_errors"
    sites: dict[str, dict[str, dict[str, float]]]


Population = Literal["cohort", "test", "folds"]
"""The cases that tested the final model, or each as its fold tested it. Only stored runs have all, as `cohort`."""


class GroupTally(_Entry):
    population: Population
    site: str
    attribute: str
    """Empty for all of a site's cases together."""
    group: str
    cases: int | None = None
    patients: int | None = None
    tally: SparseTally | None = None


class Grouped(_Entry):
    """The subgroups that the sites released."""

    kind: Literal["grouped"] = "grouped"
    groups: list[GroupTally]


class EvaluatedModel(_Entry):
    """An earlier run's model, which this run scores."""

    kind: Literal["entered"] = "entered"
    run: str
    name: str
    traits: str = ""
    """How its study differs from the other model's."""
    round: int
    sha256: str
    """Of its file."""
    personalised: bool


class ExternalSite(_Entry):
    """A site that scores and does not train."""

    kind: Literal["appraising"] = "appraising"
    site: str
    cases: int | None


class Paired(_Entry):
    kind: Literal["paired"] = "paired"
    sites: dict[str, list[Contrast]]


class Committed(_Entry):
    kind: Literal["committed"] = "committed"
    round: int
    model: str
    """The digest of the shared model."""


class Fairness(_Entry):
    kind: Literal["fairness"] = "fairness"
    metric: str
    spread: float | None
    """The sample standard deviation of the sites' test scores."""
    worst_site: str | None
    contributions: dict[str, float]
    """Each site's mean agreement, with steps counted by their length."""
    gains: dict[str, float] | None = None
    """Each site's test score less its score when it trained alone."""
    correlation: float | None = None
    """Of contribution and gain, given the weights. Views compute it anew, since the first release stored Pearson's."""


class Ended(_Entry):
    kind: Literal["ended"] = "ended"
    status: Literal["finished", "failed", "aborted"]
    cause: str | None = None
    selected_round: int | None = None
    stopped_early: bool = False
    model_sha256: str | None = None
    """Of the model's file."""


Entry = (
    Started
    | Resumed
    | Readiness
    | Profiled
    | Explored
    | Planned
    | Pretrained
    | Extracting
    | PredictorsAgreed
    | Probed
    | DataChecked
    | WithoutOutcome
    | Selected
    | UnusableGpu
    | ComponentsChosen
    | ThresholdsChosen
    | Agreed
    | Joined
    | Protected
    | Transfer
    | Contribution
    | Spent
    | Trouble
    | Scored
    | Tallied
    | Simulated
    | FoldSites
    | SubrunBegun
    | SubrunScored
    | PairedErrors
    | Grouped
    | EvaluatedModel
    | ExternalSite
    | Paired
    | Committed
    | Fairness
    | Ended
)
_ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])


@dataclass(frozen=True)
class Row:
    number: int
    time: datetime
    entry: Entry


class Ledger:
    """A cursor on a ledger file. One process appends at a time; any number may read."""

    def __init__(self, path: Path, length: int = 0, head: str = "", offset: int = 0) -> None:
        """It starts at the first row, or where an earlier cursor stood: `head` is the hash of the last row read."""
        self.path, self.length, self.head, self.offset = path, length, head, offset

    def read_new(self, limit: int | None = None) -> list[Row]:
        """The rows since the last call, checked against the chain. A line still being written is left for later."""
        if not self.path.exists():
            return []
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return [self._accept(line) for line in islice(file, limit) if line.endswith(b"\n")]

    def append(self, entries: Iterable[Entry]) -> None:
        """All of them or, on a full disk, none."""
        self.read_new()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lines, head = [], self.head
        for number, entry in enumerate(entries, start=self.length + 1):
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            fields = {"number": number, "time": now, **entry.model_dump(mode="json")}
            lines.append(json.dumps(fields | {"hash": (head := chain(head, fields))}).encode() + b"\n")
        append_whole(self.path, self.offset, b"".join(lines))
        for line in lines:
            self._accept(line)

    def _accept(self, line: bytes) -> Row:
        try:
            fields = json.loads(line)
            stated = fields.pop("hash")
        except (ValueError, KeyError, AttributeError, TypeError):
            raise InputError(f"{self.path}: row {self.length + 1} is not a ledger row") from None
        if stated != chain(self.head, fields):
            raise InputError(f"{self.path}: row {self.length + 1} was changed, or a row before it was removed")
        if self.length == 0:
            require_format(self.path, fields.get("format"), LEDGER_FORMAT)
        self.length, self.head, self.offset = self.length + 1, stated, self.offset + len(line)
        return Row(fields["number"], datetime.fromisoformat(fields["time"]), _ENTRY.validate_python(fields))


def chain(previous: str, fields: dict[str, Any]) -> str:
    return hashlib.sha256((previous + json.dumps(fields, sort_keys=True, separators=(",", ":"))).encode()).hexdigest()
