"""A site's answers before the gate has seen them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fedward.data.cases import Case, Part
from fedward.ledger import Population
from fedward.machine import Machine
from fedward.messages import Appraise, Evaluate, SecureSumReply, Sum
from fedward.metrics.fingerprint import Measures, fingerprint_schema
from fedward.metrics.statistics import Schema
from fedward.probe.queries import Shapes
from fedward.site.results import CaseResults
from fedward.site.secure_aggregation import Hidden
from fedward.site.uplink import Uplink
from fedward.strategies.method import Saved
from fedward.study.attributes import Attribute
from fedward.study.signature import Signature
from fedward.targets import Results
from fedward.update import Array, Update, Weights


@dataclass(frozen=True)
class Offer:
    signature: Signature


@dataclass(frozen=True)
class Readiness:
    signature: Signature
    ready: bool
    cases: Sequence[Case]
    cases_with: Mapping[str, Sequence[Case]]
    """Of each class, finding or region."""


@dataclass(frozen=True)
class Measurements:
    dimensions: int
    regions: int
    cases: Sequence[Measures]
    patients: Array
    machine: Machine
    hide: Callable[[Array], bytes] | None = None
    """Puts counts into a secure sum."""

    @property
    def schema(self) -> Schema:
        return fingerprint_schema(self.dimensions, self.regions)


@dataclass(frozen=True)
class FeatureSums:
    task: Sum
    key: str
    """Says what is summed."""
    shapes: Shapes
    cases: Sequence[Case]
    features: Array
    truth: Array
    marks: Array
    hidden: Hidden | None


@dataclass(frozen=True)
class HeadScores:
    signature: Signature
    results: Iterable[Results]
    """Of each candidate, on the validation cases."""
    histograms: bool


@dataclass(frozen=True)
class FeaturesReady:
    pass


@dataclass(frozen=True)
class WeightsHeld:
    held: bool


@dataclass(frozen=True)
class PlanAdopted:
    study_hash: str


@dataclass(frozen=True)
class Parts:
    signature: Signature
    cases: Mapping[Part, Sequence[Case]]
    core: Sequence[Case]
    """The training cases that the site really uses."""
    unusable_gpu: bool = False


@dataclass(frozen=True)
class FirstModelNeeded:
    pass


@dataclass(frozen=True)
class LocalUpdate:
    signature: Signature
    received: Weights
    update: Update | None
    """None asks the gate to send again the one that it has already paid for."""
    validation: Results | None
    """Of the model that the site received."""
    uplink: Uplink
    figures: Mapping[str, float | None] = field(default_factory=dict)
    """The reply's `loss`, `quality` and `error_without`."""
    state: Mapping[str, Saved] = field(default_factory=dict)
    """What the site keeps of the round. Training that was never paid for must leave no trace."""


class HeldOut(NamedTuple):
    scored: Results | None
    tuning: Results | None = None
    """Of validation cases, on which the server chooses the final model's thresholds."""


@dataclass(frozen=True)
class Subgroups:
    signature: Signature
    model: str
    """Says which model was tested."""
    cases: Sequence[Case]
    """All of the site's."""
    groups: Mapping[Attribute, Mapping[str, str]]
    """Each case's, by its id."""
    scored: Mapping[Population, CaseResults]


@dataclass(frozen=True)
class Scores:
    task: Evaluate
    signature: Signature
    own: HeldOut
    shared: Results | None = None
    """The shared model's, where `own` is a personalised one's."""
    subgroups: Subgroups | None = None
    baselines: Mapping[str, CaseResults] = field(default_factory=dict)
    own_model: Callable[[], bytes] = bytes


@dataclass(frozen=True)
class OtherModelScores:
    signature: Signature
    results: Results | None


@dataclass(frozen=True)
class SitesEnlisted:
    pass


@dataclass(frozen=True)
class ModelScores:
    task: Appraise
    cases: Sequence[Case]
    results: Sequence[Results | None]
    """For each model."""
    subgroups: Subgroups | None = None


Draft = (
    Offer
    | Readiness
    | Measurements
    | PlanAdopted
    | WeightsHeld
    | FeaturesReady
    | FeatureSums
    | HeadScores
    | Parts
    | FirstModelNeeded
    | LocalUpdate
    | Scores
    | ModelScores
    | OtherModelScores
    | SitesEnlisted
    | SecureSumReply
)
"""The steps of a secure sum hold keys and shares, and nothing of the data."""
