"""Calibrates a private head for labels, by a temperature and intercepts that follow a few small noised sums.

Clipped gradients rank cases well, but leave the logits at the wrong scale, and rare labels too improbable.
"""

from collections.abc import Callable, Iterable

import numpy as np
import scipy

from fedward.heads.labels import ClassHead
from fedward.probe.head import Head
from fedward.wire.update import Array

MOMENTS = 3
_OF_ERRORS, _OF_MOMENTS = 0.5, np.array([0.6, 0.3, 0.3])
"""With these weights, a case that is sure of the wrong class has a vector of length just under 1."""
_FIRST_MISS, _MISS_OF_A_MOVE = 0.1, 0.4
"""How far off a mean is taken to be at first, and what share of its correction is taken to be wrong."""


def calibration_vectors(head: ClassHead, logits: Array, truth: Array, shares: Array) -> Array:
    """Each case's errors, their product with how far its probabilities stray from `shares`, and two variances."""
    errors, probabilities, known = head.errors(logits, truth), head.probabilities(logits), head.marks(truth) >= 0
    strayed, doubt = known * (probabilities - shares), known * probabilities * (1 - probabilities)
    moments = np.column_stack([one.sum(axis=1) for one in (errors * strayed, strayed**2, doubt)])
    return np.hstack([errors, moments]) * _weights(head)


def noise_of_confidence(head: ClassHead, noise_of_mean: float) -> float:
    """The deviation with which one sum tells how much too sure the head is."""
    return float(noise_of_mean / _weights(head)[-MOMENTS])


def calibrate(
    head: ClassHead, fitted: Head, prior: Array, stages: Iterable[int], ask: Callable[..., tuple[Array, float]]
) -> Head:
    """`ask` gives the mean of `calibration_vectors` and its noise, for a stage, a head and the labels' shares."""
    shares = head.probabilities(prior).clip(1e-6, 1 - 1e-6)
    miss = _FIRST_MISS**2
    for stage in stages:
        mean, noise = ask(stage, fitted, shares)
        mean, noises = mean / _weights(head), max(noise, 1e-6) / _weights(head)
        errors, (overconfidence, spread, doubt) = mean[:-MOMENTS], mean[-MOMENTS:]
        # Intercepts decide which label wins, so they move only by what stands out of the noise (James and Stein).
        errors = errors * max(1 - (noises[:-MOMENTS] ** 2).sum() / max(errors @ errors, 1e-18), 0)
        claimed = (shares + errors).clip(shares / 5, 1 - (1 - shares) / 5)
        bias = fitted.bias + scipy.special.logit(shares) - scipy.special.logit(claimed)
        # As in a Kalman filter, later sums count for less, so that their noise averages out.
        trust, offset = miss / (miss + noises[-MOMENTS] ** 2), errors @ errors
        move = trust * (overconfidence - offset)
        miss = miss * (1 - trust) + _MISS_OF_A_MOVE**2 * (move**2 + offset)
        spread, doubt = np.clip([spread - offset, doubt], noises[-MOMENTS], None)
        # The labels keep their shares if a weak head is scaled about the prior, and a strong one about its boundaries.
        scale, pivot = _scale(move, spread, doubt), prior * min(doubt / spread, 1)
        fitted = Head(fitted.centre, scale * fitted.weights, pivot + scale * (bias - pivot))
    return fitted


def _scale(overconfidence: float, spread: float, doubt: float) -> float:
    """A weak head's probabilities spread in step with its logits' scale, and a strong one's doubt falls with it."""
    return float(np.clip(max(1 - overconfidence / spread, 0) / max(1 + overconfidence / doubt, 1e-3), 0.4, 2))


def _weights(head: ClassHead) -> Array:
    """A case can be wrong about several findings at once."""
    room = 1 if head.exclusive else np.clip(head.outputs / 2, 1, 4) ** 0.5
    return np.r_[np.full(head.outputs, _OF_ERRORS), _OF_MOMENTS] / room
