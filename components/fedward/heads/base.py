"""What the probe needs to know of a target's head. `fedward.probe` does the rest, alike for every target."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from fedward.metrics.statistics import Statistics
from fedward.metrics.summands import Results
from fedward.wire.update import Array

MOST_STAGES = 64
_NUDGE = 1e-4
"""Central differences at this step give a curvature to about eight digits."""


class Linear(NamedTuple):
    weights: Array
    """(outputs, features)."""
    bias: Array


class Candidates(NamedTuple):
    """Heads that share their weights up to a scale, and so travel for little more than one."""

    weights: Array
    """(heads, outputs, features)."""
    scales: Array
    """(heads, variants)."""
    biases: Array
    """(heads, variants, outputs)."""

    @classmethod
    def of(cls, heads: Sequence[Linear]) -> "Candidates":
        weights, biases = map(np.array, zip(*heads, strict=True))
        return cls(weights, np.ones((len(heads), 1)), biases[:, None])

    def logits(self, features: Array) -> Iterator[Array]:
        for weights, scales, biases in zip(*self, strict=True):
            projected = features @ weights.T.astype(features.dtype)
            yield from (scale * projected + bias for scale, bias in zip(scales, biases, strict=True))


class Sites(Protocol):
    """All that a fit without differential privacy can ask for."""

    def sum(self, stage: int, *parameters: Array) -> Array:
        """Returns `LinearHead.sums`, added up over the sites' training cases. Each stage can be asked for once."""

    def validate(self, candidates: Candidates, final: bool) -> list[Statistics]:
        """Returns each candidate's statistics on the validation cases. It is empty where no site gives any."""


class Coefficients(NamedTuple):
    values: Array
    """(effects, predictors), for one unit of each predictor as the model takes it."""
    errors: Array
    """The standard errors are 0 for a predictor that does not vary."""
    freedom: float


class Fit(NamedTuple):
    linear: Linear
    ridge: float
    validated: bool
    """Whether validation cases had a say in the fit."""
    learned: Array
    """For each output, whether the sums held any case to learn it from."""
    refit: Callable[[Sequence[Array]], Linear]
    """Fits a head with the same settings from only some sites' sums, given for each stage. Shapley values need it."""
    prior: Array | float = 0.0
    """The part of the bias that is due to how common each class is."""
    coefficients: Coefficients | None = None


def patient_shares(patients: Array) -> Array:
    """Returns each row's weight, such that each patient weighs one."""
    _, places, rows = np.unique(patients, return_inverse=True, return_counts=True)
    return 1 / rows[places]


class ExactFit(ABC):
    """Without differential privacy, a head follows from exact sums."""

    stages: ClassVar[int] = 1
    """A site answers no more sums than this."""
    validates: ClassVar[bool] = True
    """Whether `fit` asks for the scores of validation cases."""

    def parameter_shapes(self, stage: int) -> list[tuple[int, ...]]:
        return []

    @abstractmethod
    def size(self, stage: int) -> int: ...

    @abstractmethod
    def sums(self, rows: Results, stage: int, parameters: Sequence[Array], smallest_cell: int) -> Array:
        """Returns one site's part of a stage's sum. The rows' values are features."""

    @abstractmethod
    def fit(self, sites: Sites) -> Fit:
        """Raises `LinAlgError` for sums that no data could give."""

    @abstractmethod
    def method(self, ridge: float, validated: bool) -> str:
        """Says, for a paper's methods, how `fit` found the head."""


@dataclass(frozen=True)
class LinearHead(ExactFit):
    width: int
    outputs: int
    predictors: int = field(default=0, kw_only=True)
    """So many of the last columns are clinical predictors, which are shrunk less than an image's features."""

    @property
    def features(self) -> int:
        return self.width - self.predictors

    # Without an image, `fedward.heads.newton` finds the maximum of the likelihood whose gradient `errors` gives.

    regression: ClassVar[str] = "a generalised linear model"
    effect: ClassVar[str] = "slope"
    """What a coefficient is called. A ratio is the exponential of one."""
    dispersed: ClassVar[bool] = False
    """Whether the errors' variance has to be estimated too."""

    @property
    def design(self) -> tuple[Array, Array]:
        """Returns what one of each effect, and one of each intercept, adds to the logits. Both have a row for each."""
        return np.eye(self.outputs), np.eye(self.outputs)

    def effects(self, outputs: Sequence[str]) -> list[str]:
        """Names each effect. A model with only one may leave it unnamed."""
        return list(outputs) if len(outputs) > 1 else [""]

    @property
    def unit(self) -> float:
        """This is a logit of 1 in the outcome's own units."""
        return 1.0

    def null_model(self, patients: float, tallies: Array) -> tuple[Array, Array]:
        """Returns the logits without predictors and, for each output, whether any case has it."""
        return np.zeros(self.outputs), np.full(self.outputs, patients > 1)

    def derivatives(self, rows: Results, coefficients: Array, smallest_cell: int) -> Array:
        """Returns the squared errors, the log-likelihood's gradient, and the upper half of its negative Hessian."""
        (slopes, intercepts), values, shares = self.design, rows.values.astype(float), patient_shares(rows.patients)
        own, bias = np.split(coefficients, [slopes.shape[1] * self.width])
        logits = values @ (slopes @ own.reshape(-1, self.width)).T + intercepts @ bias

        def by_coefficients(by_logits: Array) -> Array:
            """Goes from (cases, outputs) to (cases, coefficients)."""
            of_slopes = (by_logits @ slopes)[:, :, None] * values[:, None]
            return np.hstack([of_slopes.reshape(len(values), own.size), by_logits @ intercepts])

        errors, curvature = self.errors(logits, rows.truth), np.zeros((len(coefficients),) * 2)
        for nudge in _NUDGE * np.eye(self.outputs):
            change = (self.errors(logits + nudge, rows.truth) - self.errors(logits - nudge, rows.truth)) / (2 * _NUDGE)
            moved = by_coefficients(shares[:, None] * nudge / _NUDGE)
            used = moved.any(axis=0)
            curvature[used] += moved[:, used].T @ by_coefficients(change)
        gradient = -shares @ by_coefficients(errors)
        return np.r_[shares @ np.square(errors).sum(axis=1), gradient, curvature[np.triu_indices(len(gradient))]]

    def completed(self, linear: Linear, mean: Array, ask: Callable[..., Array]) -> Linear:
        """Adds what the likelihood leaves open. `ask` gives the sum of this head's last stage."""
        return linear

    # With differential privacy, `fedward.probe.private` descends along noised gradients. The gate bounds these.

    private_method: ClassVar[str]
    gradient_clip: ClassVar[float] = 0.1
    """A gradient of this length or more takes all of its unit's bound."""
    step_scale: ClassVar[float] = 1.0
    """Steps are this many times as long as those that suit log-odds."""

    @property
    def basis(self) -> Array:
        """(outputs, directions). Outputs that share a direction need noise in only that one."""
        return np.eye(self.outputs)

    @property
    def tallied(self) -> int:
        return self.outputs

    @abstractmethod
    def tallies(self, truth: Array) -> Array:
        """Returns (cases, `tallied`): what `start` needs the sum of. No row is longer than 1."""

    @abstractmethod
    def start(self, units: float, tallies: Array, noise: float) -> Array:
        """Returns the logits of a head that knows no features. `noise` is the deviation on each summed tally."""

    @abstractmethod
    def errors(self, logits: Array, truth: Array) -> Array:
        """Returns (cases, outputs): the gradient of each case's loss by its logits."""
