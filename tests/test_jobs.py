"""The folders in jobs/ are what `fedward job export` writes today."""

from pathlib import Path

import pytest
import torch

from fedward.data.phantoms import write_phantoms
from fedward.job import export_job
from fedward.simulation.grid import cells_of, load_sweep
from fedward.study import load_study
from support.loopback import Loopback
from support.studies import write_shades

JOBS = Path(__file__).parents[1] / "jobs"


def contents(folder):
    return {file.relative_to(folder): file.read_text() for file in folder.rglob("*.*")}


@pytest.mark.parametrize("study_file", sorted(JOBS.glob("*/study.yaml")), ids=lambda file: file.parent.name)
def test_the_job_folder_is_fresh(study_file, tmp_path):
    export_job(load_study(study_file), tmp_path / "job")
    assert contents(study_file.with_name("job")) == contents(tmp_path / "job"), "run `make jobs`"


@pytest.mark.parametrize("name", ["blood", "blood-probe", "lgg"])
def test_the_benchmarks_run_the_reference_studies(name, real_data):
    assert load_study(JOBS / name / "study.yaml") == load_study(real_data.parent / "studies" / f"{name}.yaml")


@pytest.mark.parametrize(
    ("name", "runs"),
    {"fedwsocomp-fets": 18, "compression-pathmnist": 132, "compression-isic": 33, "fedcmc": 6, "fsf3a": 12}.items(),
)
def test_a_papers_sweep_is_so_many_valid_studies(name, runs):
    cells = cells_of(JOBS / name / "study.yaml", load_sweep(JOBS / name / "sweep.yaml"))
    assert len({cell.study.model_dump_json() for cell in cells}) == runs


def test_the_search_can_be_read():
    assert load_sweep(JOBS / "fedbuff-octdl" / "sweep.yaml").trials == 30


@pytest.mark.parametrize("name", sorted(file.parent.name for file in JOBS.glob("*/README.md")))
@pytest.mark.slow
def test_a_study_runs_briefly_on_small_data(name, tmp_path):
    torch.set_num_threads(1)
    keys = ["training.rounds=1", "training.local_epochs=1", "image.size=32", "simulation.sites=2"]
    if load_study(JOBS / name / "study.yaml").task == "segmentation":
        write_phantoms(tmp_path / "data", {"a": 6, "independent": 2}, (24, 24, 24), field_of_view=32)
    else:
        write_shades(tmp_path / "data", (("a", 12), ("b", 12)))
        keys += ["classes=null", "model.pretrained=null", "strategy.core_epochs=1"]
    summary = Loopback(load_study(JOBS / name / "study.yaml", keys), tmp_path / "data", tmp_path).run().summary()
    assert (summary["status"], summary["troubles"]) == ("finished", 0) and summary["bytes"]["up_uncompressed"]
