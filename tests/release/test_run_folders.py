"""The release's finished runs: read, verified, compared, scored again, predicted from and exported."""

import csv
import json
import shutil
from importlib.metadata import version

import nibabel
import numpy as np
import onnxruntime
import pytest
from PIL import Image

from fedward.evaluation.record import RunRecord
from fedward.study import load_study
from release.stored import assert_kept, command, json_of, unpack
from support.loopback import Loopback

pytestmark = pytest.mark.usefixtures("plugin")
RUNS = ["classification", "segmentation", "personalised", "troubled", "paired"]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack("runs", tmp_path / "runs"))
    return tmp_path / "runs"


def summary_in(run):
    return json.loads((run / "summary.json").read_text())


def federation_of(run, synthetic, folder, *keys, **options):
    study = load_study(run / "job/app/config/study.json", keys)
    return Loopback(study, synthetic / study.dataset, folder, **options)


def predictions(*words, out):
    command("predict", *words, "--out", out)
    with (out / "predictions.csv").open(newline="") as file:
        return [
            {key: float(cell) if key.startswith(("probability_", "ml_")) else cell for key, cell in row.items()}
            for row in csv.DictReader(file)
        ]


@pytest.fixture
def pictures(synthetic, tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for patient in range(3):
        shutil.copy(synthetic / "shades" / f"SECRET-a-{patient}-0.png", folder / f"{patient}.png")
    return folder


@pytest.mark.parametrize("name", RUNS)
def test_the_ledger_is_intact_and_gives_the_stored_summary(runs, name, synthetic, tmp_path, pinned):
    pinned(json_of("ledger", "verify", name))
    federation = federation_of(runs / name, synthetic, tmp_path / "federation")
    shutil.copytree(runs / name, federation.server)
    assert_kept(summary_in(runs / name), json.loads(json.dumps(federation.summary())))


def test_a_changed_row_is_found_and_the_exit_code_is_one(runs, pinned):
    ledger = runs / "classification" / "ledger.jsonl"
    ledger.write_text(ledger.read_text().replace('"round": 2', '"round": 1', 1))
    found = json_of("ledger", "verify", "classification", code=1)
    pinned((found["intact"], found["ledger_rows"], len(found["problems"])))


@pytest.mark.parametrize("names", ["classification troubled personalised", "segmentation"])
def test_runs_are_compared(runs, names, pinned):
    found = json_of("compare", *names.split(), "--out", "comparison")
    assert found == json.loads((runs / "comparison" / "comparison.json").read_text())
    # The release pooled the scores of personalised models, which was wrong. Each run's summary still has those.
    assert found["within_sites"] == ("personalised" in names)
    if found["within_sites"]:
        for arm, name in zip(found["arms"], names.split(), strict=True):
            summary = RunRecord(runs / name).summary()
            assert {key: one["mean"] for key, one in arm["test"].items()} == pytest.approx(summary["site_mean"])
            arm["test"] = {key: one | {"mean": summary["test"][key]} for key, one in arm["test"].items()}
        found["cautions"] = [one for one in found["cautions"] if " mean" not in one or "no mean" in one]
    pinned(
        found | {"cautions": len(found["cautions"]), "files": {path.name: True for path in runs.glob("comparison/*")}}
    )


@pytest.mark.parametrize(("name", "tolerance"), [("troubled", 1e-3), ("segmentation", 1e-2)])
def test_a_model_that_is_scored_again_gets_its_stored_scores(runs, name, tolerance, synthetic, tmp_path):
    """The release scored each region by itself, and today's code scores the mask that `fedward predict` writes."""
    stored = summary_in(runs / name)
    federation = federation_of(runs / name, synthetic, tmp_path / "again", f"evaluation.runs=['{stored['run']}']")
    shutil.copytree(runs / name, federation.server / "models" / stored["run"])
    assert_kept(stored["test"], federation.run().summary()["models"][0]["test"], tolerance=tolerance)


@pytest.mark.parametrize("run", ["classification", "personalised --site a"])
def test_pictures_are_labelled(runs, run, pictures, tmp_path, pinned):
    rows = predictions(*run.split(), pictures, out=tmp_path / "out")
    assert len({row["label"] for row in rows}) > 1
    pinned(rows, tolerance=1e-4)


def test_a_volume_is_segmented(runs, synthetic, tmp_path, pinned):
    case = synthetic / "phantoms" / "synthetic-001"
    (row,) = predictions("segmentation", case, "--probabilities", out=tmp_path / "out")
    mask, truth = (nibabel.load(path).get_fdata() > 0 for path in (tmp_path / "out" / row["mask"], *case.glob("*seg*")))
    assert 2 * (mask & truth).sum() / (mask.sum() + truth.sum()) > 0.6
    chances = nibabel.load(tmp_path / "out" / row["probabilities"]).get_fdata()
    # A volume in millilitres can jump by a voxel, so the profiles of the probabilities stand for it.
    profiles = [chances.mean(axis=axes).tolist() for axes in ((0, 1), (0, 2), (1, 2))]
    pinned({"columns": dict.fromkeys(row), "profiles": profiles}, tolerance=1e-4)


def as_released(description):
    """An export names the release that exported it."""
    assert description["fedward"] == version("fedward")
    return description | {"fedward": "0.1.0"}


@pytest.mark.parametrize("name", ["classification", "segmentation"])
def test_a_bundle_is_exported(runs, name, pinned):
    command("export", name, "--out", "bundle")
    metadata = json.loads((runs / "bundle/configs/metadata.json").read_text())
    files = {str(path.relative_to(runs / "bundle")): True for path in runs.glob("bundle/*/*")}
    pinned({"files": files, "fedward": as_released(metadata["fedward"]), "network": metadata["network_data_format"]})


def test_an_onnx_file_is_exported(runs, pictures, pinned):
    command("export", "classification", "--out", "model.onnx")
    images = np.stack([np.asarray(Image.open(path)).transpose(2, 0, 1) for path in sorted(pictures.iterdir())])
    session = onnxruntime.InferenceSession("model.onnx")
    (chances,) = session.run(["probabilities"], {"image": images.astype(np.float32) / 255})
    description = json.loads(session.get_modelmeta().custom_metadata_map["fedward"])
    pinned([chances.tolist(), as_released(description)], tolerance=1e-4)
