"""The sparse Bayesian extreme learning machine (Luo et al., 2014): FedCMC's classifier.

A fixed random hidden layer feeds, for each class against the rest, a logistic regression with
one prior precision for each weight. Weights whose precision grows without bound are pruned.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from fedward.update import Array

_PREFIX = "sbelm."
_PRUNED = 1e6
_ITERATIONS = 60
_NEWTON_STEPS = 25


@dataclass(frozen=True)
class Sbelm:
    mean: Array
    scale: Array
    projection: Array
    """(features + 1, hidden): the last row is the hidden units' bias."""
    weights: Array
    """(hidden + 1, classes): the last row is the classes' bias."""

    @classmethod
    def fit(cls, features: Array, labels: Array, classes: int, hidden: int, random: np.random.Generator) -> "Sbelm":
        features = features.astype(np.float64)
        projection = random.normal(0, features.shape[1] ** -0.5, (features.shape[1] + 1, hidden))
        machine = cls(features.mean(axis=0), features.std(axis=0) + 1e-6, projection, np.zeros((hidden + 1, classes)))
        design = machine._hidden(features)
        if classes == 2:
            machine.weights[:] = sparse_logistic(design, labels == 1)[:, None] * [-1, 1]
        else:
            machine.weights[:] = np.transpose([sparse_logistic(design, labels == own) for own in range(classes)])
        return machine

    @classmethod
    def take_from(cls, tensors: dict[str, Array]) -> "Sbelm | None":
        """Leaves the network's own tensors."""
        own = {name.removeprefix(_PREFIX): tensors.pop(name) for name in list(tensors) if name.startswith(_PREFIX)}
        return cls(**own) if own else None

    def tensors(self) -> dict[str, Array]:
        """As they are stored beside a network's."""
        return {_PREFIX + name: array for name, array in vars(self).items()}

    def log_probabilities(self, features: Array) -> Array:
        """Of each class against the rest; they are not normalised across classes."""
        return log_expit(self._hidden(features) @ self.weights)

    def _hidden(self, features: Array) -> Array:
        activations = np.tanh((features - self.mean) / self.scale @ self.projection[:-1] + self.projection[-1])
        return np.column_stack([activations, np.ones(len(features))])


def sparse_logistic(design: Array, targets: Array) -> Array:
    """Laplace's approximation, with MacKay's update α ← (1 − α·Σᵢᵢ)/wᵢ² of each precision."""
    weights, precisions = np.zeros(design.shape[1]), np.ones(design.shape[1])
    for _ in range(_ITERATIONS):
        active = precisions < _PRUNED
        weights[~active] = 0
        if not active.any():
            break
        weights[active], covariance = posterior(design[:, active], targets, precisions[active], weights[active])
        determined = (1 - precisions[active] * covariance.diagonal()).clip(1e-12)
        # The floor keeps separable classes from driving a weight to infinity.
        updated = (determined / (weights[active] ** 2 + 1e-30)).clip(1e-3)
        settled = np.abs(np.log(updated / precisions[active])).max() < 1e-2
        precisions[active] = updated
        if settled:
            break
    return weights


def posterior(design: Array, targets: Array, precisions: Array, weights: Array) -> tuple[Array, Array]:
    """The mode, by Newton's method with halved steps, and the covariance there."""

    def cost(trial: Array) -> float:
        return float(precisions @ trial**2 / 2 - log_expit(np.where(targets, 1, -1) * (design @ trial)).sum())

    for _ in range(_NEWTON_STEPS):
        predicted = expit(design @ weights)
        hessian = (design.T * (predicted * (1 - predicted))) @ design + np.diag(precisions)
        step = np.linalg.solve(hessian, design.T @ (targets - predicted) - precisions * weights)
        before = cost(weights)
        while np.abs(step).max() >= 1e-5 and cost(weights + step) > before:
            step /= 2
        weights = weights + step
        if np.abs(step).max() < 1e-5:
            break
    return weights, np.linalg.inv(hessian)
