"""Read a whole dataset once, and list everything that is wrong with it."""

from dataclasses import dataclass

from fedward.data.cases import Dataset, FileError, Problem
from fedward.data.discovery import find_cases
from fedward.data.pictures import read_pixels
from fedward.data.source import Source
from fedward.data.volumes import read_case
from fedward.study import Study


@dataclass(frozen=True)
class Report:
    dataset: Dataset
    problems: tuple[Problem, ...]
    warnings: tuple[Problem, ...]


def check_dataset(source: Source, study: Study | None) -> Report:
    dataset = find_cases(source, study)
    problems = list(dataset.problems)
    for case in dataset.cases:
        if dataset.task == "segmentation":
            problems += read_case(case).problems
            continue
        try:
            read_pixels(case)
        except FileError as error:
            problems.append(error.problem)
    return Report(dataset, tuple(problems), dataset.warnings)
