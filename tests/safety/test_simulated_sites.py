"""Leaks and wrong results that default settings once allowed. These tests use only commands and their files."""

import json
import re
import shutil

import numpy as np
import pandas
import pytest
import yaml
from PIL import Image

from support.backbones import probing
from support.command import fedward, sets
from support.studies import PICTURES, write_shades, write_study

pytestmark = pytest.mark.process
FOUR_LINES = {"name": "four", "task": "segmentation", "dataset": "scans"}


def succeed(*arguments):
    done = fedward(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def scored_cases(run, tmp_path, sites="abc"):
    for site in sites:
        succeed("site", "cases", run, "--site", site, "--out", tmp_path / f"{run.name}-{site}")
    return {case for site in sites for case in pandas.read_csv(tmp_path / f"{run.name}-{site}" / "cases.csv").case}


def test_a_runs_folder_names_no_patient_and_its_model_is_scored_only_on_its_own_test_cases(tmp_path):
    data, first = write_shades(tmp_path / "SECRET-data", (("a", 40),)), tmp_path / "first"
    succeed("run", write_study(tmp_path), "--data", data, "--out", first)
    assert not any(b"SECRET" in file.read_bytes() for file in first.rglob("*") if file.is_file())
    assert yaml.safe_load((first / "policy.yaml").read_text())["require_approval"] is False

    # One more patient, whose id sorts first, would move most others in a split that is drawn again.
    Image.fromarray(np.full((8, 8, 3), 60, np.uint8) + np.eye(8, dtype=np.uint8)[..., None]).save(data / "new.png")
    with (data / "labels.csv").open("a") as table:
        table.write("new.png,dark,A-new,a\n")
    succeed("evaluate", first, "--out", tmp_path / "again")
    assert summary_of(tmp_path / "again")["test"] == summary_of(first)["test"]
    assert scored_cases(tmp_path / "again", tmp_path, "a") == scored_cases(first, tmp_path, "a")

    shutil.rmtree(tmp_path / "fedward-home")
    refused = fedward("evaluate", first, "--data", data, "--out", tmp_path / "lost")
    assert refused.returncode == 2 and "cannot be scored on its own test cases" in refused.stderr


def test_a_private_probe_noises_all_that_leaves_and_its_recipe_hides_each_sites_sums(tmp_path, shades, backbone):
    study = {"name": "p", "task": "classification", "dataset": "shades", "recipe": "auto", "image": {"size": 28}}
    study |= {"model": {"pretrained": str(backbone)}, "privacy": {"unit": "patient", "epsilon": 30}}
    succeed("run", write_study(tmp_path, study), "--data", shades, "--out", tmp_path / "out")
    assert all(site["noised"] for site in summary_of(tmp_path / "out")["sites"].values())
    assert yaml.safe_load((tmp_path / "out" / "plan.yaml").read_text())["privacy"]["secure_aggregation"]
    assert "Secure aggregation: the server sees only the sum" in (tmp_path / "out" / "model_card.md").read_text()


def test_under_a_real_policy_the_probe_leaves_out_small_sites_and_rare_labels_and_says_so(tmp_path, backbone):
    data = write_shades(tmp_path / "data", (("a", 120), ("b", 90), ("tiny", 1)))
    table = (data / "labels.csv").read_text()
    (data / "labels.csv").write_text(table.replace("SECRET-a-0-0.png,dark", "SECRET-a-0-0.png,rare"))
    (policy := tmp_path / "policy.yaml").touch()
    study = write_study(tmp_path, probing(PICTURES, backbone))
    succeed("run", study, "--data", data, "--out", tmp_path / "out", "--policy", policy)
    summary = summary_of(tmp_path / "out")
    assert (summary["probe"]["sites_left_out"], summary["probe"]["labels_left_out"]) == (["tiny"], ["rare"])
    assert summary["test"]["auc"] > 0.9 and summary["sites"]["tiny"]["cases"] is None
    assert any("tiny" in one and "probe" in one for one in summary["warnings"])
    assert "fewer than 5 patients" in (tmp_path / "out" / "report.html").read_text()


def test_privacy_for_patients_is_refused_without_their_ids(tmp_path):
    data = write_shades(tmp_path / "data", (("a", 9),))
    for number, file in enumerate(sorted(data.glob("*.png"))):
        (folder := tmp_path / "classes" / "xy"[number % 2]).mkdir(parents=True, exist_ok=True)
        file.rename(folder / f"{number}.png")
    keys = sets("privacy={unit: patient, epsilon: 3}", "simulation.split=iid")
    refused = fedward("run", write_study(tmp_path), "--data", tmp_path / "classes", "--out", tmp_path / "out", *keys)
    assert refused.returncode == 2 and "--one-case-per-patient" in refused.stderr and not (tmp_path / "out").exists()


@pytest.mark.parametrize("key", ["training.select=best", "training.patience=3", "strategy.weights=quality"])
def test_exact_scores_cannot_steer_a_private_model(tmp_path, key):
    keys = sets("privacy={unit: sample, epsilon: 3, scores: exact}", key)
    refused = fedward("validate", write_study(tmp_path), *keys)
    assert refused.returncode == 2 and "must not steer" in refused.stderr


@pytest.mark.parametrize(("noise", "epsilon"), [("own", "4.5"), ("shared", "6.7")])
def test_the_statement_gives_the_epsilon_of_a_patient_at_two_sites(tmp_path, noise, epsilon):
    privacy = {"unit": "patient", "epsilon": 3, "secure_aggregation": True, "noise": noise}
    study = write_study(tmp_path, FOUR_LINES | {"task": "classification", "privacy": privacy})
    assert f"two sites has about ε = {epsilon}" in " ".join(succeed("validate", study).split())


def test_a_study_without_a_model_is_planned_with_compression_and_one_with_a_model_mirrors_nothing(tmp_path, phantoms):
    study = write_study(tmp_path, FOUR_LINES | {"regions": {"whole": [1, 2, 4]}})
    for rounds, codec in ((40, "adaptive"), (20, "fp16")):
        printed = succeed(
            "plan",
            study,
            "--data",
            phantoms,
            *sets(f"training.rounds={rounds}", "simulation.sites=2", "simulation.split=iid"),
        )
        assert re.findall(r"(?:up|down)link: \{codec: (\w+)\} +# \w", printed) == [codec] * 2
        assert f"Recommended: {codec}" in printed
    stated = json.loads(succeed("validate", study, "--json", *sets("model.name=unet")))
    assert (stated["recipe"], stated["augment"]["flip"]) == ("none", False)


def test_no_policy_is_the_same_as_an_empty_one(tmp_path):
    absent = succeed("site", "policy").splitlines()[1:]
    (home := tmp_path / "fedward-home").mkdir(exist_ok=True)
    (home / "policy.yaml").write_text("# Nothing yet.\n")
    assert succeed("site", "policy").splitlines()[1:] == absent
    terms = yaml.safe_load("\n".join(absent))
    assert [terms[key] for key in ("require_approval", "attributes", "release_own_model", "smallest_cell")] == [
        True,
        [],
        False,
        5,
    ]
