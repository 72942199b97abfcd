"""Studies and policies as people type them."""

import json
import os
import subprocess
import sys

import pytest

from fedward.errors import InputError
from fedward.site.policy import Policy, RefusalError
from fedward.study import load_study, study_hash

CLEAN = """name: s
task: classification
dataset: d
classes: [bénin, "no finding"]
model: {name: small_cnn}
training: {loss: focal, optimizer: sgd}
strategy: {name: fedprox}
compression: {uplink: {codec: topk}}
"""


@pytest.fixture
def read(tmp_path):
    def read(text, *overrides):
        (tmp_path / "study.yaml").write_text(text, encoding="utf-8")
        return load_study(tmp_path / "study.yaml", overrides)

    return read


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("classification", "Classification"),
        ("small_cnn", "Small CNN"),
        ("focal", "Focal"),
        ("sgd", "SGD"),
        ("fedprox", "FedProx"),
        ("topk", "TopK"),
        ('"no finding"', "\u201cno finding\u201d"),
        ("bénin", "\u2018bénin\u2019"),
    ],
)
def test_a_typed_study_is_the_clean_one(read, clean, typed):
    assert study_hash(read(CLEAN.replace(clean, typed))) == study_hash(read(CLEAN))


def test_names_keep_their_letter_case(read):
    study = read(CLEAN, "classes=[None, SGD, Crohn\u2019s]", "model.name=plugin:MyNet", "readiness=First")
    assert (study.classes, study.model.name, study.readiness) == (
        ["None", "SGD", "Crohn\u2019s"],
        "plugin:MyNet",
        "first",
    )


def test_a_comma_inside_curly_quotes_does_not_make_two_classes(read):
    with pytest.raises(InputError, match=r"line 4: .*curly quotation mark"):
        read(CLEAN.replace('"no finding"', "\u201cmass, benign\u201d"))


@pytest.mark.parametrize("override", ["training.rounds=1.000", "image.size=[64, 64.000]", "seed=12.000"])
def test_a_whole_number_that_could_be_a_thousand_times_more_is_refused(read, override):
    with pytest.raises(InputError, match=r"could mean \d+ or \d+000"):
        read(CLEAN, override)
    assert read(CLEAN, "training.rounds=2.0", "training.lr=1.000").training.rounds == 2


def test_a_policy_is_read_in_the_same_way(tmp_path):
    (tmp_path / "policy.yaml").write_text("require_unit: Patient\nmodels: [ResNet18]\n")
    assert (Policy.read(tmp_path).require_unit, Policy.read(tmp_path).models) == ("patient", ["resnet18"])
    (tmp_path / "policy.yaml").write_text("smallest_cell: 1.000\n")
    with pytest.raises(RefusalError, match=r"smallest_cell: got 1\.000, which could mean 1 or 1000"):
        Policy.read(tmp_path)


@pytest.mark.process
def test_json_is_printed_in_an_ascii_locale(read, tmp_path):
    read(CLEAN)
    command = [sys.executable, "-c", "from fedward_cli.main import main; main()", "validate", "study.yaml", "--json"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}, timeout=60)
    assert json.loads(printed)["classes"] == ["bénin", "no finding"]
