"""From Gaussian steps to ε, and from a target ε to the noise. Each ε is an upper bound, and mostly a close one."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr

from fedward.errors import InputError

_TOLERANCE = 0.005
_LEAST_NOISE = 0.3
"""Below this, with sampling, the accountant's grid grows past any memory."""
_MOST_POINTS, _MOST_POINTS_IN_ALL = 2e6, 4e7
"""Of one kind of step's grid, and of all kinds'. Longer histories get a coarser grid, and so a looser bound."""
_ORDERS = [*range(2, 65), 96, 128, 192, 256, 512, 1024]


class Steps(NamedTuple):
    """So many Gaussian mechanisms, each on a Poisson sample."""

    noise: float
    """The noise's deviation over the sensitivity."""
    rate: float
    number: int


def epsilon_of(history: Iterable[Steps], delta: float) -> float:
    return _epsilon(_merged(history), delta)


def _merged(history: Iterable[Steps]) -> tuple[Steps, ...]:
    """One entry for each kind of sampled step, and last one for all that are not sampled, which compose exactly."""
    totals: Counter[tuple[float, float]] = Counter()
    for steps in history:
        totals[steps.noise, steps.rate] += steps.number
    kinds = [Steps(*kind, number) for kind, number in sorted(totals.items()) if number]
    shift = _shift(tuple(steps for steps in kinds if steps.rate == 1))
    return *(steps for steps in kinds if steps.rate < 1), *([Steps(1 / shift, 1.0, 1)] if shift else [])


def calibrate(epsilon: float, delta: float, rate: float, steps: int, others: tuple[Steps, ...] = ()) -> float:
    """About the least noise with which so many steps, together with `others`, spend no more than ε."""
    shift = 1 / _root(lambda noise: _gaussian_delta(epsilon, 1 / noise) - delta)
    noise = math.sqrt(steps / (shift**2 - _shift(others) ** 2)) * (1 + 1e-6)
    if rate == 1:
        return noise
    # The central limit of sampled steps (Bu et al., 2020) is a near guess, which spares the accountant most calls.
    noise = max(1 / math.sqrt(math.log1p((1 / noise / rate) ** 2)), _LEAST_NOISE)
    low, high, slope, last = 0.0, math.inf, -1.5, None
    for _ in range(40):
        excess = math.log(epsilon_of([Steps(noise, rate, steps), *others], delta) / epsilon)
        if -_TOLERANCE <= excess <= 0 or (excess < 0 and noise == _LEAST_NOISE):
            return noise
        low, high = (noise, high) if excess > 0 else (low, noise)
        if last and excess != last[1]:
            slope = min((excess - last[1]) / math.log(noise / last[0]), -0.5)
        last = noise, excess
        noise = max(noise * math.exp(-(excess + _TOLERANCE / 2) / slope), _LEAST_NOISE)
        noise = noise if low < noise < high else (low + high) / 2
    raise InputError(f"privacy: no noise could be found for epsilon {epsilon:g} and delta {delta:g}.")


def spending_curve(whole: Steps, others: tuple[Steps, ...], delta: float) -> Callable[[int], float]:
    """ε after `others`, which are not sampled, and any number of these steps, for little more than one ε costs."""

    def exactly(number: int) -> float:
        return epsilon_of([whole._replace(number=number), *others], delta)

    if whole.rate == 1:
        return exactly
    composed = _composer(_merged([whole, *others]), delta)
    return lambda number: composed([number, 1][: 1 + bool(others)]) if number else exactly(0)


def _epsilon(history: tuple[Steps, ...], delta: float) -> float:
    if not history:
        return 0.0
    if any(steps.rate < 1 for steps in history):
        return _composer(history, delta)([steps.number for steps in history])
    shift = _shift(history)
    return 0.0 if _gaussian_delta(0, shift) <= delta else _root(lambda e: _gaussian_delta(e, shift) - delta)


def _composer(history: tuple[Steps, ...], delta: float) -> Callable[[list[int]], float]:
    """Opacus's PRV accountant (Gopi et al., 2021), with each kind of step discretised once."""
    from opacus.accountants.analysis import prv

    numbers = [steps.number for steps in history]
    rough = _shift(history)
    error, delta_error = _TOLERANCE / 2 * min(max(3 * rough, 0.1), 40), delta / 1000
    with warnings.catch_warnings(action="ignore"):
        losses = [prv.PoissonSubsampledGaussianPRV(steps.rate, steps.noise) for steps in history]
        reach = prv.compute_safe_domain_size(losses, numbers, eps_error=error, delta_error=delta_error)
        fineness = math.sqrt(sum(numbers) * math.log(12 / delta_error) / 2)
        affordable = 2 * reach * fineness / min(_MOST_POINTS, _MOST_POINTS_IN_ALL / len(history))
        renyi = _renyi_composer(history, delta) if affordable > error else lambda numbers: math.inf
        # The grid's error is added to its ε, so past this it cannot give the better bound.
        if affordable > renyi(numbers) / 5:
            return renyi
        error = max(error, affordable)
        domain = prv.Domain.create_aligned(-reach, reach, error / fineness)
        grids = [
            prv.discretize(prv.TruncatedPrivacyRandomVariable(loss, domain.t_min, domain.t_max), domain)
            for loss in losses
        ]

    def composed(numbers: list[int]) -> float:
        with warnings.catch_warnings(action="ignore"):
            bounds = prv.compose_heterogeneous(list(grids), numbers).compute_epsilon(delta, delta_error, error)
        return min(max(float(bounds[2]), 0.0), renyi(numbers))

    return composed


def _renyi_composer(history: tuple[Steps, ...], delta: float) -> Callable[[list[int]], float]:
    """Rényi DP (Mironov et al., 2019). It is about a tenth looser, and takes no memory for any number of steps."""
    from opacus.accountants.analysis import rdp

    each = [rdp.compute_rdp(q=steps.rate, noise_multiplier=steps.noise, steps=1, orders=_ORDERS) for steps in history]

    def composed(numbers: list[int]) -> float:
        total = sum(number * own for number, own in zip(numbers, each, strict=False))
        with warnings.catch_warnings(action="ignore"):
            return max(float(rdp.get_privacy_spent(orders=_ORDERS, rdp=total, delta=delta)[0]), 0.0)

    return composed


def _shift(history: tuple[Steps, ...]) -> float:
    """μ of Gaussian differential privacy: exact without sampling, and an estimate with it."""
    variances = (s.number * (s.noise**-2 if s.rate == 1 else s.rate**2 * math.expm1(s.noise**-2)) for s in history)
    return math.sqrt(sum(variances))


def _gaussian_delta(epsilon: float, shift: float) -> float:
    """Balle and Wang (2018), theorem 8."""
    return ndtr(shift / 2 - epsilon / shift) - math.exp(epsilon + log_ndtr(-shift / 2 - epsilon / shift))


def _root(falling: Callable[[float], float]) -> float:
    return brentq(falling, 1e-4, 1e7, xtol=1e-12, maxiter=500)
