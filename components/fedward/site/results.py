"""What a run's final model made of each test case. It stays at the site, for its subgroups and `fedward site cases`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from fedward.data.cases import Case
from fedward.metrics.operating_points import Cuts
from fedward.site.state import RESULTS_FILE
from fedward.storage.files import load_arrays, load_notes, save_arrays
from fedward.study import Study
from fedward.study.model_spec import ModelSpec, bound_to, read_spec
from fedward.targets import Results
from fedward.training.patients import scored_units
from fedward.wire.update import Array


class CaseResults(NamedTuple):
    ids: Array
    """Where patients are scored, these are of each one's first case."""
    results: Results

    @classmethod
    def of(cls, cases: Sequence[Case], spec: ModelSpec, results: Results) -> Self:
        return cls(np.array([cases[unit[0]].id for unit in scored_units(spec, cases)]), results)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self | None:
        if not parts:
            return None
        fields = zip(*(part.results for part in parts), strict=True)
        return cls(np.concatenate([part.ids for part in parts]), Results(*map(np.concatenate, fields)))

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (folder / RESULTS_FILE).exists():
            return None
        arrays, notes = load_arrays(folder / RESULTS_FILE)
        return cls(np.array(notes["cases"]), Results(arrays["values"], arrays["truth"], np.array(notes["patients"])))

    def save(self, folder: Path, study: Study, spec: ModelSpec, thresholds: Cuts = ()) -> None:
        values, truth, patients = self.results
        notes = {"study": study.model_dump(mode="json"), "signature": spec._asdict(), "thresholds": thresholds}
        names = {"cases": self.ids.tolist(), "patients": patients.tolist()}
        save_arrays(folder / RESULTS_FILE, {"values": values, "truth": truth}, notes | names)


def results_in(folder: Path) -> list[Path]:
    """Those of a run and of its folds and baselines. The run's own come first, and a study with folds may have none."""
    return [*folder.glob(RESULTS_FILE), *sorted(folder.glob(f"*/{RESULTS_FILE}"))]


def study_of_results(folder: Path) -> tuple[Study, ModelSpec]:
    notes = load_notes(results_in(folder)[0])
    spec = read_spec(notes["signature"])
    return bound_to(Study.from_stored(notes["study"]), spec), spec
