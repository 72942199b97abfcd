"""The Gaussian mechanism on counts and on a target's statistics.

Adding or removing one unit changes each statistic by at most its bound. The gate sets the noise by that.
"""

import numpy as np

from fedward.metrics.statistics import Schema, Statistics, noised_schema
from fedward.privacy.noise import with_noise
from fedward.targets import Results, Target
from fedward.update import Array


def noised_counts(counts: Array, deviation: float) -> Array:
    """Whole numbers, of which some may be negative."""
    return np.rint(with_noise(np.ravel(counts), deviation)).astype(np.int64).reshape(np.shape(counts))


def patient_sums(
    target: Target, schema: Schema, results: Results | None, final: bool, chosen: Array | None = None
) -> Statistics:
    """The statistics that may be noised, in which each patient counts once: by the mean of their cases.

    One more image then moves a patient's mean by less than the bound too, so this serves either unit.
    Of the `chosen` cases, each keeps the weight that it has among all, so a patient in two groups counts once.
    """
    released = noised_schema(schema)
    sums = Statistics(released, np.zeros_like(Statistics(released).table, np.float64))
    if not (results and released):
        return sums
    _, whose, sizes = np.unique(results.patients, return_inverse=True, return_counts=True)
    for size in np.unique(sizes):
        if (alike := (sizes[whose] == size) & (True if chosen is None else chosen)).any():
            sums.table += target.statistics(results.only(alike), final).coarsened().table / size
    return sums


def noised_statistics(sums: Statistics, noise: float) -> Array:
    """Their table, with a deviation of `noise` times each statistic's bound."""
    values = {one.name: noised_counts(sums[one.name], noise * one.bound) for one in sums.schema}
    return Statistics.of(sums.schema, **values).table
