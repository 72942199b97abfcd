"""A dataset's regions, and how its mask values become the study's."""

from dataclasses import replace

from fedward.data.cases import Dataset
from fedward.data.formats.masks import WHITE
from fedward.data.source import Source
from fedward.study import Study

BINARY_REGION = "foreground"
"""The name of a binary mask picture's one region, where the study gives none. It is the same at every site."""


def name_regions(dataset: Dataset, source: Source, study: Study | None) -> Dataset:
    renumber = {int(old): int(new) for old, new in source.rename.items() if old.isdecimal() and new.isdecimal()}
    declared = {name: sorted({renumber.get(v, v) for v in values} - {0}) for name, values in dataset.regions.items()}
    regions = (study and study.regions) or {name: values for name, values in declared.items() if values}
    if {value for values in regions.values() for value in values} - {1}:
        # With other values in use, a mask of 0 and 255 does not say which region it means.
        renumber.setdefault(WHITE, WHITE)
    assumed = bool(study) and not regions and dataset.dimensions == 2
    pairs = tuple(sorted(renumber.items()))
    return replace(
        dataset,
        cases=tuple(replace(case, renumber=pairs) for case in dataset.cases),
        rejected=tuple(replace(case, renumber=pairs) for case in dataset.rejected),
        regions={BINARY_REGION: [1]} if assumed else regions,
        assumes_binary=assumed,
    )
