"""Deterministic k-means in one dimension."""

import numpy as np

from fedward.compression.entropy import BLOCK
from fedward.update import Array, Vector

_SAMPLE = 16_384
_ITERATIONS = 20
# The middle of each run of float32 values that share their upper 16 bits.
_CELLS = ((np.arange(1 << 16, dtype=np.uint32) << 16) | 0x8000).view(np.float32)


def find_centres(values: Vector, clusters: int) -> Vector:
    """Lloyd's algorithm on a sorted sample, where a cluster is a stretch and its mean a difference of running sums."""
    # An odd stride that three does not divide meets every place in a kernel.
    sample = np.sort(values[:: values.size // _SAMPLE // 6 * 6 + 1]).astype(np.float64)
    distinct = sample[np.diff(sample, prepend=-np.inf) > 0]
    if distinct.size <= clusters and sample.size == values.size:
        return distinct.astype(np.float32)
    # Half way between even spacing and quantiles: the first wastes centres, the second neglects the tails.
    marks = np.linspace(0, 1, clusters)
    quantiles = distinct[np.rint(marks * (distinct.size - 1)).astype(int)]
    centres = (quantiles + sample[0] + marks * (sample[-1] - sample[0])) / 2
    sums = np.concatenate([[0], np.cumsum(sample)])
    for _ in range(_ITERATIONS):
        edges = np.concatenate([[0], np.searchsorted(sample, (centres[1:] + centres[:-1]) / 2), [sample.size]])
        sizes = edges[1:] - edges[:-1]
        centres = np.where(sizes > 0, (sums[edges[1:]] - sums[edges[:-1]]) / np.maximum(sizes, 1), centres)
    return np.unique(centres.astype(np.float32))


def nearest_centre(values: Vector, centres: Vector) -> Array:
    """Exact for small tensors. Large ones go by each value's first three digits, through a table."""
    borders = centres[1:] / 2 + centres[:-1] / 2
    if values.size <= _CELLS.size // 4:
        return np.searchsorted(borders, values).astype(np.uint8)
    table = np.searchsorted(borders, _CELLS).astype(np.uint8)
    blocks = (values[start : start + BLOCK] for start in range(0, values.size, BLOCK))
    return np.concatenate([table.take(block.view(np.uint32) >> 16) for block in blocks])
