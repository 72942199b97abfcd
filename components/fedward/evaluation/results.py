"""The parts of a run's summary. They are plain values, so they can be stored, sent and shown anywhere."""

from collections import defaultdict
from datetime import datetime
from itertools import accumulate
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fedward.metrics.intervals import Estimate, Mean
from fedward.metrics.values import PairedStatistic, Score
from fedward.storage.ledger import Protected, ScoredPart, Selected, Spent

Metrics = dict[str, float | None]
Interval = tuple[float, float]
"""All intervals are at 95%."""
Measure = Literal[
    "validation", "site_mean", "spread", "loss", "weight", "agreement", "staleness", "epsilon", "up", "moved", "full"
]
PART_NAMES: dict[ScoredPart, str] = {
    "test": "All test cases",
    "shared_test": "All test cases, shared model",
    "external": "All evaluation-only sites",
}
OUT_OF_FOLD = "All, cross-validated"
POPULATIONS = {
    "folds": "all cases, each scored by the model of its fold",
    "test": "the test cases",
    "external": "the evaluation-only sites' cases",
}
"""The cases that subgroups can divide. The first that a run has is its main one."""
BASELINE_NAMES = {
    "local": "Each site alone",
    "pooled": "All data pooled",
    "clinical": "The predictors alone",
    "image": "The images alone",
}


class Value(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, from_attributes=True)


class Bytes(Value):
    up: int = 0
    down: int = 0
    up_uncompressed: int = 0
    down_uncompressed: int = 0

    @property
    def moved(self) -> int:
        return self.up + self.down

    @property
    def full(self) -> int:
        return self.up_uncompressed + self.down_uncompressed

    @property
    def saving(self) -> float:
        """How many times fewer bytes moved than full precision would have taken."""
        return self.full / max(self.moved, 1)


class SubrunBytes(Value):
    """What one fold or baseline moved at all sites together, and the ledger's row that says so."""

    number: int
    time: datetime
    task: str
    up: int
    down: int


class Curve(Value):
    """A measure over the rounds."""

    width: int = 1
    """The rounds in a bucket."""
    buckets: dict[int, tuple[int, float, int]] = Field(default_factory=dict)
    """Each bucket holds its last round, the sum of its values and their number."""

    def add(self, number: int, value: float, count: int = 1) -> None:
        key = -(-number // self.width)
        last, total, held = self.buckets.get(key, (0, 0.0, 0))
        self.buckets[key] = (max(number, last), total + value, held + count)

    def thin(self, most: int) -> None:
        """Merges neighbouring buckets until about so many cover the run."""
        while max(self.buckets, default=0) > most:
            self.width, narrow, self.buckets = self.width * 2, self.buckets, {}
            for bucket in narrow.values():
                self.add(*bucket)

    @property
    def means(self) -> dict[int, float]:
        return {number: total / count for number, total, count in sorted(self.buckets.values())}

    @property
    def so_far(self) -> dict[int, float]:
        sums = {number: total for number, total, _ in sorted(self.buckets.values())}
        return dict(zip(sums, accumulate(sums.values()), strict=True))


class Figures(Value):
    """The totals of all of a run's sites together, or of one."""

    bytes: Bytes = Field(default_factory=Bytes)
    pretrained_bytes: int = 0
    """Published weights, which a site is sent once and keeps. They are not in `bytes`."""
    updates: int = 0
    validation: float | None = None
    """The latest score, in the run's `metric`."""
    test: Metrics | None = None
    epsilon: float | None = None
    """What has been spent so far. For a run it is the greatest of its sites'."""
    troubles: int = 0


class Totals(Figures):
    weight_sum: float = 0.0
    staleness_sum: int = 0
    curves: defaultdict[Measure, Annotated[Curve, Field(default_factory=Curve)]] = Field(
        default_factory=lambda: defaultdict(Curve)
    )

    def curve(self, measure: Measure) -> Curve:
        return self.curves.get(measure) or Curve()

    def plot(self, number: int, values: dict[Measure, float | None]) -> None:
        for measure, value in values.items():
            if value is not None:
                self.curves[measure].add(number, value)

    @property
    def staleness(self) -> float | None:
        return self.staleness_sum / self.updates if self.updates else None


class SiteSummary(Totals):
    role: Literal["trains", "evaluates"] | None = None
    """It is None until the site has joined."""
    cases: int | None = None
    """The cases for training. Each count is None where the site withholds it."""
    core_cases: int | None = None
    validation_cases: int | None = None
    test_cases: int | None = None
    patients: int | None = None
    """The patients for training. These three are counted where the model answers for patients."""
    validation_patients: int | None = None
    test_patients: int | None = None
    without_outcome: int | None = 0
    """The cases that it left out because they lack the study's outcome."""
    selected: Selected | None = None
    """Its counts for the flow through the study's cohort."""
    validated: bool = False
    contribution: float | None = None
    contribution_error: float | None = None
    gain: float | None = None
    """How much better its score in the fairness metric is than when it trained alone."""
    trouble: str | None = None
    left_out: str | None = None
    """Why the run went on without it from the start."""
    unusable_gpu: bool = False
    data_warnings: list[str] = []
    """These are names of `DataWarning`."""
    left_out_of_probe: bool = False
    protection: Protected | None = None
    spent: Spent | None = None
    """The row with its greatest ε, since a resumed run refunds nothing."""

    @property
    def privacy_unit(self) -> str | None:
        """What differential privacy really covers at the site."""
        return stated.unit if (stated := self.spent or self.protection) else None

    @property
    def noised(self) -> bool:
        return bool(self.protection and self.protection.noised)


class Scores(Value):
    """One model's scores on one set of cases: those of a site, of several, of a fold or of a subgroup."""

    name: str
    sites: list[str]
    cases: int = 0
    test: Metrics | None = None
    intervals: dict[str, Interval] = Field(default_factory=dict)

    @classmethod
    def of(cls, name: str, sites: list[str], score: Score) -> "Scores":
        return cls(name=name, sites=sites, cases=score.count, test=score.metrics)

    def value(self, key: str) -> float | None:
        return (self.test or {}).get(key)

    def estimate(self, key: str) -> Estimate | None:
        value = self.value(key)
        return Estimate(value, *self.intervals[key]) if value is not None and key in self.intervals else None


class PartScores(Value):
    """A finished model's scores on the test cases or at the evaluation-only sites, or those of the folds' models."""

    pooled: Scores
    sites: dict[str, Scores]
    site_mean: Metrics
    site_count: int
    sites_digest: str = ""
    """It is equal in two runs if the same sites gave scores, and the same ones noised them."""
    regions: dict[str, dict[str, int | float | None]] | None = None
    details: dict[str, Any] | None = None
    """The target's own figures, such as each class's."""


class Skill(Value):
    """A model's main score, beside the score that needs no learning."""

    model: int = 0
    part: Literal["test", "external", "folds"]
    cases: int = 0
    value: float | None = None
    """It is None where the scored cases cannot show whether the model has learned."""
    interval: Interval | None = None
    chance: float = 0.0
    greatest_chance: float | None = None
    """Where `chance` is not known, it lies between that figure and this."""


class Gain(Value):
    """The federated model's score less a baseline's, on the same cases."""

    value: float
    interval: Interval

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.value, *self.interval)


class BaselineAtSite(Value):
    test: Metrics
    gain: dict[str, Gain]


class Baseline(Value):
    test: Metrics | None
    """The score of all cases together or, where each site has its own model, the mean of the sites' scores."""
    site_mean: Metrics
    gain: dict[str, Gain]
    """The mean over the sites."""
    means: dict[str, tuple[float, float]]
    """The federated model's score and this one's, over the sites of that mean."""
    sites: dict[str, BaselineAtSite]
    matrix: dict[str, dict[str, Metrics]]
    """Scores by the site that trained, and the site that tested."""


class Gap(Value):
    """The greatest difference between two of an attribute's groups."""

    metric: str
    best: str
    worst: str
    size: float
    interval: Interval
    """It is widened for the number of pairs from which the gap was picked, by Bonferroni's rule."""


class Subgroups(Value):
    groups: dict[str, Scores]
    gap: Gap | None


class Counts(Value):
    cases: int | None
    patients: int | None


class PairedTest(Value):
    """The second model less the first, on the same cases."""

    cohort: str
    """A site, or a group of them."""
    pooled: bool
    output: str | None
    statistic: PairedStatistic
    patients: int
    first: float | None
    difference: float
    interval: Interval
    p: float | None


class Coverage(Value):
    """How often prediction sets held the truth, and their mean size."""

    coverage: float
    interval: Interval
    size: float


class Findings(Value):
    """What is computed from the sites' final statistics. That can take seconds, so it is done once."""

    concluded: bool = False
    design_effects: bool = False
    """Whether the sites told how alike one patient's cases are, so that the intervals allow for it."""
    skills: list[Skill] = Field(default_factory=list)
    baselines: dict[str, Baseline] = Field(default_factory=dict)
    out_of_fold: PartScores | None = None
    """The scores of all folds' predictions together."""
    folds: dict[str, Scores] = Field(default_factory=dict)
    fold_mean: dict[str, Mean] = Field(default_factory=dict)
    """Folds share training cases, so their spread gives no interval."""
    subgroups: dict[str, dict[str, Subgroups]] = Field(default_factory=dict)
    """They are listed by population and attribute."""
    cohort: dict[str, dict[str, dict[str, Counts]]] = Field(default_factory=dict)
    """It is listed by attribute, group and site. The attribute and the group "" hold a site's totals."""
    paired: list[PairedTest] = Field(default_factory=list)
    sets: dict[str, Coverage] = Field(default_factory=dict)
    """They are listed by site, and last for all test cases together."""
