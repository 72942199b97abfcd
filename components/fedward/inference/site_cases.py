"""A site's own test cases with their predictions and errors, worst first. They never leave the site."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from fedward.data.attributes import find_groups
from fedward.data.cases import Case, Dataset
from fedward.data.checks.contact_sheet import Predict, write_sheet
from fedward.data.discovery import find_cases
from fedward.errors import InputError
from fedward.evaluation.record import RunRecord
from fedward.inference.kinds import kind_of
from fedward.inference.trained import load_model
from fedward.settings import RUN_ID
from fedward.site.registry import Registry, home_of
from fedward.site.results import CaseResults, results_in, study_of_results
from fedward.site.simulated import simulated_run_folders
from fedward.site.state import RESULTS_FILE, run_folder
from fedward.storage.files import load_arrays, write_atomically
from fedward.storage.ledger import MODEL_FILE
from fedward.study import Study
from fedward.study.model_spec import ModelSpec
from fedward.text.spreadsheet import csv_file

CASES_FILE, FOLDS_FILE, SHEET_FILE = "cases.csv", "folds.csv", "worst.png"
Cells = dict[str, str | float | None]


class Row(NamedTuple):
    case: str
    error: float
    cells: Cells
    caption: str


class Ranking(NamedTuple):
    """Cases in the order in which a clinician should look at them."""

    dataset: Dataset
    rows: list[Cells]
    notes: dict[Case, str]
    """For each of the rows' cases that can be drawn."""
    predict: Predict | None = None

    def table(self) -> bytes:
        return csv_file([list(self.rows[0]), *(row.values() for row in self.rows)])


def locate_results(run: str, site: str | None) -> Path:
    """The site's folder of a run. `run` is its id at this site, or a simulation's output."""
    if Path(run).is_dir():
        folders = {site: own for site, own in simulated_run_folders(RunRecord(Path(run))).items() if results_in(own)}
        if folders and site not in folders:
            raise InputError(f"--site: choose one of {', '.join(folders)}.")
        folder = folders.get(site or "")
    else:
        folder = run_folder(home_of(site), run) if re.fullmatch(RUN_ID, run) else None
    if not (folder and results_in(folder)):
        raise InputError(
            f"No test results of {run} are here. At a site, give the id of a finished run (see `fedward site sent`). "
            "For a run of an earlier release, use `fedward predict`."
        )
    return folder


def write_cases(folder: Path, out: Path) -> list[str]:
    """Returns the files' names."""
    rankings = rank_cases(folder)
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, ranking in rankings.items():
        write_atomically(out / name, ranking.table())
    if not ((own := rankings.get(CASES_FILE)) and own.notes):
        return list(rankings)
    write_sheet(own.dataset, own.notes, "The worst test cases first.", out / SHEET_FILE, own.predict)
    return [*rankings, SHEET_FILE]


def rank_cases(folder: Path) -> dict[str, Ranking]:
    """By the name of each table. Each baseline has one of its own, and all folds share one."""
    (study, spec), home = study_of_results(folder), folder.absolute().parents[1]
    if not (entry := Registry.read(home).datasets.get(study.dataset)):
        raise InputError(f"No dataset is registered as {study.dataset} in {home}.")
    dataset = find_cases(entry, study)
    groups = {one.name: own for one, own in find_groups(dataset, entry, study.evaluation.attributes).of_cases.items()}
    tables: dict[str, list[Row]] = {}
    for subrun in (file.parent for file in results_in(folder)):
        rows = _rows(subrun, study, spec, groups)
        if subrun == folder:
            tables[CASES_FILE] = rows
        elif subrun.name in study.evaluation.baselines:
            tables[f"{subrun.name}.csv"] = rows
        else:
            tables.setdefault(FOLDS_FILE, []).extend(
                row._replace(cells={"fold": subrun.name} | row.cells) for row in rows
            )
    # A site that only evaluates has no model to draw masks with, and the dataset may have lost cases since.
    outline, by_id = kind_of(study).outline, {case.id: case for case in dataset.cases if study.uses_images}
    predict = partial(outline, load_model(folder / MODEL_FILE)) if outline and (folder / MODEL_FILE).exists() else None
    rankings = {}
    for name, rows in tables.items():
        rows.sort(key=lambda row: -row.error)
        notes = {by_id[row.case]: row.caption for row in rows if row.case in by_id}
        rankings[name] = Ranking(dataset, [row.cells for row in rows], notes, predict if name == CASES_FILE else None)
    return rankings


def _rows(folder: Path, study: Study, spec: ModelSpec, groups: Mapping[str, Mapping[str, str]]) -> list[Row]:
    stored, thresholds, rows = CaseResults.load(folder), load_arrays(folder / RESULTS_FILE)[1].get("thresholds", ()), []
    assert stored
    target = study.target.with_thresholds(thresholds)
    for case, values, truth, patient in zip(stored.ids.tolist(), *stored.results, strict=True):
        error, cells, caption = target.case_row(values, truth, spec.outputs)
        own: Cells = {f"group_{name}": of_case.get(case) for name, of_case in groups.items()}
        rows.append(Row(case, error, {"case": case, "patient": str(patient), **cells, **own}, caption))
    return rows
