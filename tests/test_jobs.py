"""The folders in jobs/ are what `fedward job export` writes today."""

from pathlib import Path

import pytest

from fedward.job import export_job
from fedward.study import load_study

JOBS = Path(__file__).parents[1] / "jobs"


def contents(folder):
    return {file.relative_to(folder): file.read_text() for file in folder.rglob("*.json")}


@pytest.mark.parametrize("study_file", sorted(JOBS.glob("*/study.yaml")), ids=lambda file: file.parent.name)
def test_the_job_folder_is_fresh(study_file, tmp_path):
    export_job(load_study(study_file), tmp_path / "job")
    assert contents(study_file.with_name("job")) == contents(tmp_path / "job"), "run `make jobs`"


@pytest.mark.parametrize("name", ["blood", "lgg"])
def test_the_benchmarks_run_the_reference_studies(name, real_data):
    assert load_study(JOBS / name / "study.yaml") == load_study(real_data.parent / "studies" / f"{name}.yaml")
