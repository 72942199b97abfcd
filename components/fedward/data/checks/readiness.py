"""What a site may say of its data before training, and how far the sites' labels differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedward.data.cases import Case
from fedward.targets import Target

SMALLEST_CELL = 5
"""A count of cases is released only where it is zero or comes from at least this many patients."""
# Half a case in each class keeps the divergence finite where a site lacks one.
_SMOOTHING = 0.5


@dataclass(frozen=True)
class SiteCounts:
    """None stands for a withheld count."""

    cases: int | None
    patients: int | None
    labels: dict[str, int | None]
    """Cases of each class or finding, or cases whose mask has each region."""


def count_site(
    target: Target, cases: Sequence[Case], cases_with: Mapping[str, Sequence[Case]], smallest: int = SMALLEST_CELL
) -> SiteCounts:
    """Counts of `cases` that may leave the site. `cases_with` is a check's, and may list other cases too."""
    ids, smallest = {case.id for case in cases}, max(smallest, SMALLEST_CELL)
    cells = {name: [case for case in own if case.id in ids] for name, own in cases_with.items()}
    if _patients(cases) < smallest:
        return SiteCounts(None, None, dict.fromkeys(cells))
    overlap = target.dense or target.several
    withheld = _withheld_overlapping(cases, cells, smallest) if overlap else _withheld_classes(cells, smallest)
    labels = {name: None if name in withheld else len(own) for name, own in cells.items()}
    return SiteCounts(len(cases), _patients(cases), labels)


def label_divergence(sites: Mapping[str, SiteCounts]) -> dict[str, dict[str, float]]:
    """KL(row ‖ column), in nats, between the class distributions of each pair of sites.

    A site's withheld classes share its remaining cases equally, so the result is an estimate where there are any.
    A site that released no class count is left out.
    """
    known = {site: counts for site, counts in sites.items() if any(counts.labels.values())}
    classes = list(dict.fromkeys(name for counts in known.values() for name in counts.labels))
    shares = {site: _shares(counts, classes) for site, counts in known.items()}
    return {
        row: {column: max(0.0, float(p @ np.log(p / q))) for column, q in shares.items()} for row, p in shares.items()
    }


def _patients(cases: Sequence[Case]) -> int:
    return len({case.patient for case in cases})


def _is_small(cases: Sequence[Case], smallest: int) -> bool:
    return 0 < _patients(cases) < smallest


def _withheld_classes(cells: Mapping[str, Sequence[Case]], smallest: int) -> set[str]:
    """Classes add up to the total, so the least of the others is withheld with the small ones, and looks the same."""
    small = {name for name, own in cells.items() if _is_small(own, smallest)}
    if not small:
        return set()
    if not (large := {name: len(own) for name, own in cells.items() if own and name not in small}):
        return set(cells)
    # All that tie for least: a choice between them would tell which of the withheld classes is the small one.
    return small | {name for name, count in large.items() if count == min(large.values())}


def _withheld_overlapping(cases: Sequence[Case], cells: Mapping[str, Sequence[Case]], smallest: int) -> set[str]:
    """Subtraction also gives the cases that lack a region or finding, and those that have it but not another."""
    groups = {name: set(own) for name, own in cells.items()}
    everyone = set(cases)
    withheld = {
        name
        for name, own in groups.items()
        if _is_small(list(own), smallest) or _is_small(list(everyone - own), smallest)
    }
    for name, inner in groups.items():
        outers = (outer for other, outer in groups.items() if other not in withheld and inner < outer)
        if any(_is_small(list(outer - inner), smallest) for outer in outers):
            withheld.add(name)
    return withheld


def _shares(counts: SiteCounts, classes: Sequence[str]) -> NDArray[np.float64]:
    released = [count for count in counts.labels.values() if count is not None]
    each_withheld = ((counts.cases or 0) - sum(released)) / max(1, len(counts.labels) - len(released))
    cells = [each_withheld if (count := counts.labels.get(name, 0)) is None else count for name in classes]
    smoothed = np.maximum(cells, 0) + _SMOOTHING
    return smoothed / smoothed.sum()
