"""Adds a dataset to a site and removes it, for the commands and the console alike."""

from pathlib import Path

from fedward.data.attributes import doubtful_ages
from fedward.data.cases import Dataset, Problem
from fedward.data.discovery import find_cases
from fedward.errors import InputError
from fedward.site.image_index import index_earlier_datasets
from fedward.site.registry import Entry, register, unregister
from fedward.wire.data_warnings import DataWarning


def add_dataset(home: Path, name: str, entry: Entry, *, replace: bool) -> tuple[Dataset, list[Problem]]:
    """Returns its cases, and the doubts that the steward should see at once. It refuses where patients are unclear."""
    dataset = find_cases(entry, None)
    if unclear := next((one for one in dataset.problems if one.kind == DataWarning.PATIENTS_UNCLEAR), None):
        raise InputError(str(unclear))
    doubts = [one for one in dataset.warnings if one.kind == DataWarning.PATIENTS_FROM_NAMES]
    doubts += doubtful_ages(dataset, entry)
    index_earlier_datasets(home)
    register(home, name, entry, replace=replace)
    return dataset, doubts


def remove_dataset(home: Path, name: str) -> Entry:
    index_earlier_datasets(home)
    return unregister(home, name)
