"""What a run knows of its data: histograms on fixed bins, which add up across sites, and their summary.

Each training case falls into one bin of each row. FednnUNet (Skorupko et al., 2025) sends each case's values instead.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field

from fedward.metrics import outcome_scale
from fedward.metrics.disclosure import distinct, microaggregated
from fedward.metrics.outcome_scale import Percentiles, percentiles_of
from fedward.metrics.statistics import Schema, Statistic, Statistics, noised_schema
from fedward.metrics.summands import Exact, Outer, Results, Summand, scaled_tables
from fedward.wire.update import Array

_CENTRES = {
    "spacing": 2 ** (np.arange(-33, 43) / 8),
    "extent": 2 ** (np.arange(23, 99) / 8),
    "ct": np.arange(3.0),
    "colour": np.array([0, 0.04]),
    "contrast": 2 ** (np.arange(-24, 41) / 2),
    "drawn": np.arange(2.0),
    "size": 2 ** (np.arange(-48, 1) / 2),
    "position": np.array([0.4, 0.5, 0.6]),
    "darkest": np.arange(-1100.0, 3101, 20),
    "brightest": np.arange(-1100.0, 3101, 20),
    "outcome": outcome_scale.CENTRES,
}
_MERGED = 4
"""Under noise, bins of spacing and extent are half an octave wide."""
_SIGNIFICANT = 4
"""A noised bin counts only if it is this many deviations above zero."""
_MICROMETRES = 1000
_AIR = (-1100, -850)

Measures = Mapping[str, Array]
"""One case's value for each row of each histogram; NaN where it has none. It never leaves the site."""
NO_IMAGE: Measures = {
    name: np.full(rows, np.nan)
    for name, rows in (("spacing", 2), ("extent", 2), ("ct", 1), ("colour", 1), ("contrast", 1))
}
Length = Annotated[float, Field(ge=0.01, le=10_000)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Hounsfield = Annotated[float, Field(ge=-1100, le=3100)]
Size = Annotated[float, Field(gt=0, le=2**24)]
Colour = Literal["grey", "colour"]
VolumeKind = Literal["other", "cropped CT", "CT"]
"""A CT is known by the Hounsfield units of air. One that is cropped has no air, and is known by its channel's name."""


class Spread(NamedTuple):
    """Each is the centre of a bin that holds several patients, so none is one image's own value."""

    least: Size
    median: Size
    greatest: Size


class TrainedOn(NamedTuple):
    """What a model stores of its training images. A field is empty where too few patients, a policy or noise hid it."""

    modality: tuple[VolumeKind, ...] = ()
    colour: tuple[Colour, ...] = ()
    contrast: tuple[Spread, ...] = ()
    """An image's brightest value less its darkest: as a share of white in a picture, and in a volume's own unit."""
    spacing: tuple[Spread, ...] = ()
    """In mm, along R, A and S."""
    extent: tuple[Spread, ...] = ()
    """In mm along R, A and S, or a picture's height and width in pixels."""

    def as_json(self) -> dict[str, Any]:
        def plain(one: str | Spread) -> object:
            return one if isinstance(one, str) else {key: float(f"{n:.3g}") for key, n in one._asdict().items()}

        return {name: list(map(plain, values)) for name, values in self._asdict().items() if values}


class Region(NamedTuple):
    drawn: Fraction
    """The share of the cases whose mask has it."""
    sizes: tuple[Fraction, Fraction, Fraction]
    """Its share of an image where it is drawn: the 10th percentile, the median and the 90th."""
    two_sided: tuple[bool, ...]
    """For each axis, whether it often lies on either side of the image's middle."""
    intensities: tuple[Hounsfield, Hounsfield] | None
    """In CT, the range of nearly all of its voxels."""


class Fingerprint(NamedTuple):
    """None stands for what too few patients, a policy or noise has hidden."""

    dimensions: Annotated[int, Field(ge=2, le=3)]
    cases: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    spacing: tuple[Length, ...] | None = None
    """Medians, in mm along R, A and S."""
    fine_spacing: tuple[Length, ...] | None = None
    """The 10th percentiles."""
    extent: tuple[Length, ...] | None = None
    """Medians, in mm or in pixels."""
    ct: bool = False
    colour: bool = True
    regions: tuple[Region | None, ...] = ()
    trained_on: TrainedOn = TrainedOn()
    outcome: Percentiles | None = None
    mean_spacing: tuple[Length, ...] | None = None


def fingerprint_schema(dimensions: int, regions: int, outcome: bool = False) -> Schema:
    rows = {"outcome": 0, "spacing": dimensions, "extent": dimensions, "position": regions * dimensions}
    rows |= dict.fromkeys(("ct", "colour", "contrast"), 1)
    return (
        *(
            Statistic(
                name,
                (rows.get(name, regions), len(centres)),
                under_noise=name in ("extent", *(("spacing", "ct") if dimensions == 3 else ("colour",))),
                merged=tuple(range(0, len(centres), _MERGED)) if name in ("spacing", "extent") else (),
            )
            for name, centres in _CENTRES.items()
            if rows.get(name, regions)
        ),
        Statistic("spacing_sum", (dimensions, 1), int(_CENTRES["spacing"][-1] * _MICROMETRES)),
        *[outcome_scale.HISTOGRAM] * outcome,
    )


def measure(image: Array, regions: Sequence[Array], spacing: Array, named_ct: bool) -> Measures:
    """`image` has its channels first, and `regions` are boolean masks. All lie along R, A and S, or are a picture's."""
    volume, first = image.ndim == 4, image[0]
    air = np.count_nonzero((first > _AIR[0]) & (first < _AIR[1])) / first.size
    ct = (2 if air > 0.01 else int(named_ct)) if volume and len(image) == 1 else 0
    sizes, positions, ends = [], [], []
    for inside in regions:
        counts = [inside.sum(tuple(set(range(inside.ndim)) - {axis})) for axis in range(inside.ndim)]
        sizes.append(size := counts[0].sum() or np.nan)
        positions += [(np.arange(len(own)) + 0.5) @ own / size / len(own) for own in counts]
        ends.append(np.percentile(first[inside], [0.5, 99.5]) if ct and size > 0 else [np.nan] * 2)
    return {
        "spacing": spacing,
        "extent": spacing * first.shape,
        "ct": np.array([ct], float),
        "colour": np.array([0 if volume else np.ptp(image, axis=0).mean()], float),
        "contrast": np.array([np.ptp(first)], float),
        "drawn": np.isfinite(sizes).astype(float),
        "size": np.array(sizes) / first.size,
        "position": np.array(positions),
        "darkest": np.array(ends).reshape(-1, 2)[:, 0],
        "brightest": np.array(ends).reshape(-1, 2)[:, 1],
    }


def within_bins(name: str, values: Array) -> Array:
    """A histogram cannot tell values beyond its last bin from those in it."""
    return values.clip(_CENTRES[name][0], _CENTRES[name][-1])


@dataclass(frozen=True)
class FingerprintSums(Summand):
    """The rows' values are `Measures`."""

    tells, least_patients, by_patient = "counts", 3, True

    schema: Schema

    def exact(self, rows: Results, smallest_cell: int) -> Exact:
        """Neighbouring cases are grouped, so that every count stands for several patients or is zero."""
        statistics, smallest = Statistics(self.schema), max(smallest_cell, self.least_patients)
        cases, patients = rows.values.tolist(), rows.patients
        for name, centres in ((name, centres) for name, centres in _CENTRES.items() if name in statistics):
            for row, bins in enumerate(_bins(name, cases).T):
                if (known := bins >= 0).any() and distinct(patients[~known]) < smallest:
                    # Left out, these few would show as the difference from the count of all. They stand in as typical.
                    bins, known = np.where(known, bins, int(np.median(bins[known]))), np.ones_like(known)
                statistics[name][row] = microaggregated(bins[known], patients[known], len(centres), smallest)
        spacings = np.nan_to_num([case["spacing"] for case in cases]).clip(0, _CENTRES["spacing"][-1])
        statistics["spacing_sum"] = np.rint(spacings * _MICROMETRES).sum(axis=0)
        return Exact(statistics.table)

    def vectors(self, rows: Results, units: Array) -> list[Outer]:
        def table_of(case: Measures) -> Array:
            marked = {}
            for one in released:
                width = len(_CENTRES[one.name]) // one.shape[1]
                marked[one.name] = _bins(one.name, [case]).T // width == np.arange(one.shape[1])
            return Statistics.of(released, **marked).table

        released = noised_schema(self.schema)
        return scaled_tables(released, map(table_of, rows.values))


def _bins(name: str, cases: Sequence[Measures]) -> Array:
    """(cases, rows): the bin with the nearest centre, or −1."""
    values, centres = np.array([case[name] for case in cases]), _CENTRES[name]
    return np.where(np.isnan(values), -1, np.searchsorted((centres[:-1] + centres[1:]) / 2, values))


def summarise(statistics: Statistics, dimensions: int) -> Fingerprint:
    """Of the sites' sum. Its numbers are in single precision, in which they travel."""
    counts = {
        one.name: np.where((own := statistics[one.name]) > _SIGNIFICANT * statistics.noise * one.bound, own, 0.0)
        for one in statistics.schema
    }

    def quantiles(name: str, share: float) -> tuple[float, ...] | None:
        if name not in counts or not counts[name].any(axis=1).all():
            return None
        return tuple(_quantile(name, row, share) for row in counts[name])

    cases, spacing = int(counts["extent"].sum(axis=1).max()), quantiles("spacing", 0.5)
    means = None
    if spacing and "spacing_sum" in counts:
        exact = within_bins("spacing", counts["spacing_sum"][:, 0] / _MICROMETRES / max(cases, 1))
        means = tuple(exact.astype(np.float32).tolist())
        # Where the scanners agree the mean is exact, and spares every image a resampling by a few per cent.
        spacing = tuple(mean if abs(mean / mm - 1) < 0.05 else mm for mean, mm in zip(means, spacing, strict=True))
    if statistics.noise:
        # Each patient lies in one of these few bins, so their sum has little noise, and needs no floor for each.
        coarse = statistics["ct" if dimensions == 3 else "colour"]
        cases = max(cases, total if (total := int(coarse.sum())) > statistics.noise * coarse.size**0.5 else 0)
    return Fingerprint(
        dimensions,
        min(cases, 2**31 - 1) or None,
        spacing,
        quantiles("spacing", 0.1),
        quantiles("extent", 0.5),
        ct=quantiles("ct", 0.1) in ((1,), (2,)),
        colour=quantiles("colour", 0.9) != (0,),
        regions=tuple(_region(counts, place, dimensions) for place in range(len(counts.get("drawn", ())))),
        trained_on=_trained_on(counts, dimensions, spacing, bool(statistics.noise)),
        outcome=percentiles_of(statistics["outcome"][0], statistics.noise) if "outcome" in statistics else None,
        mean_spacing=means,
    )


def _trained_on(
    counts: Mapping[str, Array], dimensions: int, spacing: Sequence[float] | None, noised: bool
) -> TrainedOn:
    def kinds(name: str, names: Any) -> tuple[Any, ...]:
        return tuple(kind for kind, cases in zip(get_args(names), counts[name][0], strict=True) if cases)

    def spreads(name: str, medians: Sequence[float] | None = None) -> tuple[Spread, ...]:
        if name not in counts or not counts[name].any(axis=1).all():
            return ()
        # Noise hides the thin ends of a histogram, so they are taken to reach one bin further.
        found, reach = [], 2 ** (_MERGED / 8) if noised else 1
        for axis, row in enumerate(counts[name]):
            median = medians[axis] if medians else _quantile(name, row, 0.5)
            ends = min(_quantile(name, row, 1e-12) / reach, median), max(_quantile(name, row, 1) * reach, median)
            found.append(Spread(float(np.float32(ends[0])), median, float(np.float32(ends[1]))))
        return tuple(found)

    both = TrainedOn(contrast=spreads("contrast"), extent=spreads("extent"))
    if dimensions == 2:
        return both._replace(colour=kinds("colour", Colour))
    return both._replace(modality=kinds("ct", VolumeKind), spacing=spreads("spacing", spacing))


def _region(counts: Mapping[str, Array], place: int, dimensions: int) -> Region | None:
    drawn, size, darkest, brightest = (counts[name][place] for name in ("drawn", "size", "darkest", "brightest"))
    if not (drawn.any() and size.any()):
        return None
    positions = counts["position"][place * dimensions : (place + 1) * dimensions]
    in_ct = darkest.any() and brightest.any()
    return Region(
        float(np.float32(drawn[1] / drawn.sum())),
        (_quantile("size", size, 0.1), _quantile("size", size, 0.5), _quantile("size", size, 0.9)),
        tuple(bool(min(row[0], row[-1]) > 0.15 * row.sum()) for row in positions),
        (_quantile("darkest", darkest, 0.5), _quantile("brightest", brightest, 0.5)) if in_ct else None,
    )


def _quantile(name: str, row: Array, share: float) -> float:
    width = len(_CENTRES[name]) // len(row)
    centres = _CENTRES[name][(width - 1) // 2 :: width]
    return float(np.float32(centres[np.searchsorted(np.cumsum(row), share * row.sum())]))
