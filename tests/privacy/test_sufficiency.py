"""Whether the patients suffice for an ε. Data is synthetic."""

import math
import re

import numpy as np
import pytest
from typer.testing import CliRunner

from fedward.data.source import Source
from fedward.errors import InputError
from fedward.metrics.fingerprint import NO_IMAGE, FingerprintSums, fingerprint_schema, summarise
from fedward.metrics.statistics import noised_schema
from fedward.metrics.summands import Results, noised_statistics
from fedward.privacy.clipping import clipped_sum
from fedward.privacy.plan import FINGERPRINT, plan_statistics
from fedward.privacy.sufficiency import Patients, judge_patients
from fedward.simulation.preparation import prepare_simulation
from fedward.study import parse_study
from fedward_cli.main import app
from fedward_cli.patients import confirm_patients
from support.studies import PICTURES, study_of, write_study

PROBE = {
    "name": "tiny",
    "task": "classification",
    "dataset": "shades",
    "classes": ["dark", "light"],
    "privacy": {"unit": "patient", "epsilon": 3},
}
NUMBER = {key: value for key, value in PROBE.items() if key != "classes"} | {"task": "regression", "outcome": "age"}
EIGHT = "classes=[a, b, c, d, e, f, g, h]"
SHARED = ("privacy.noise=shared", "privacy.secure_aggregation=true")


@pytest.fixture
def judged(tmp_path):
    def judge(counts, *keys, document=PROBE, **known):
        patients = Patients(dict(zip("abcdefgh", counts, strict=False)), **known)
        return judge_patients(study_of(tmp_path, *keys, document=document), len(counts), patients)

    return judge


def number_in(verdict, pattern):
    return float(re.search(pattern, " ".join(verdict.lines))[1].replace(",", ""))


def test_the_ratio_is_patients_times_mu_over_the_root_of_the_doses(judged):
    # At ε = 3 and δ = 0.00001 the whole μ is 0.719, and counts, Table 1, the fingerprint and the test take 20% of μ².
    mu, own = 0.719 * math.sqrt(0.8), r"This study's is ([\d,]+)"
    assert number_in(judged([1000] * 4), own) == pytest.approx(4000 * mu / 2, rel=0.03)
    assert number_in(judged([1000] * 4, *SHARED), own) == pytest.approx(4000 * mu, rel=0.03)
    assert number_in(judged([1000] * 4, *SHARED, "strategy.quorum=3"), own) == pytest.approx(
        4000 * mu / 1.155, rel=0.03
    )
    assert number_in(judged([1000] * 4, "holdout.folds=3"), own) == pytest.approx(4000 * mu / 2 / 2, rel=0.03)


@pytest.mark.parametrize(
    ("keys", "level"),
    [
        (("privacy.epsilon=1",), "may be too few"),
        (("privacy.epsilon=1", *SHARED), "likely enough"),
        ((), "likely enough"),
        (("privacy.epsilon=1", "model.name=small_cnn"), "too few"),
        (("model.name=small_cnn",), "may be too few"),
        (("privacy.epsilon=8", "model.name=small_cnn"), "likely enough"),
    ],
)
def test_the_blood_benchmarks_are_judged_as_they_scored(judged, keys, level):
    assert judged([840] * 5, EIGHT, "privacy.scores=exact", *keys).level == level


def test_patients_with_many_slices_are_not_called_too_few(judged):
    assert judged([20] * 4, contrasting=True).level == "likely enough"
    assert "dozens of images" not in " ".join((plain := judged([20] * 4, contrasting=False)).lines)
    assert plain.level == "too few" and "dozens of images" in " ".join(judged([20] * 4).lines)


def test_each_remedy_is_just_enough(judged):
    keys, verdict = ("holdout.folds=2",), judged([200] * 4, "holdout.folds=2")
    assert verdict.level == "may be too few"
    epsilon = number_in(verdict, r"privacy.epsilon: ([\d.]+)")
    levels = [judged([200] * 4, *keys, f"privacy.epsilon={one}").level for one in (epsilon, epsilon - 0.1)]
    assert levels == ["likely enough", "may be too few"]
    for pattern, changed in (
        (r"needs about ([\d,]+)", keys),
        (r"allow it, about ([\d,]+)", (*keys, *SHARED)),
        (r"share the budget, about ([\d,]+)", ()),
    ):
        each = number_in(verdict, pattern) / 4
        levels = [judged([math.ceil(share * each)] * 4, *changed).level for share in (1, 0.9)]
        assert levels == ["likely enough", "may be too few"]


def test_a_site_that_adds_more_noise_than_patients_is_named(judged):
    assert "`evaluation.sites: [d]`" in " ".join(judged([200, 200, 200, 1]).lines)
    for verdict in (judged([200, 200, 100, 100]), judged([80, 80, 80, 1], *SHARED)):
        assert verdict.level == "may be too few" and "evaluation.sites" not in " ".join(verdict.lines)


def test_nothing_is_claimed_that_is_not_known(judged, tmp_path):
    unlisted = {key: value for key, value in PROBE.items() if key != "classes"}
    assert judged([10_000] * 3, document=unlisted).level == "not known"
    assert judged([10_000] * 3, document=unlisted, outputs=5).level == "likely enough"
    assert judged([10_000] * 3, "task=segmentation", "model.name=unet", document=unlisted).level == "not known"
    assert judge_patients(study_of(tmp_path, document=PROBE), 3).level == "not known"
    assert judged([5] * 3, "privacy={unit: none}") is judged([5] * 3, "readiness=only") is None


def test_a_key_that_noise_may_hide_is_asked_for_beforehand(judged):
    assert "State `outcome.range`" in (few := judged([50] * 3, document=NUMBER)).lines[-1] and few.may_stop
    assert not judged([50] * 3, "outcome={column: age, range: [0, 99]}", document=NUMBER).may_stop
    assert not judged([500] * 3, document=NUMBER).may_stop
    survival = NUMBER | {"task": "survival", "outcome": {"time": "days", "event": "died"}}
    assert "State `outcome.times`" in judged([50] * 3, document=survival).lines[-1]
    volumes = {key: value for key, value in NUMBER.items() if key != "outcome"} | {"task": "segmentation"}
    assert "State `image.spacing`" in judged([50] * 3, "model.name=unet", document=volumes).lines[-1]
    assert not judged([50] * 3, "model.name=unet", "image.spacing=[1, 1, 1]", document=volumes).may_stop


def test_the_number_that_is_asked_for_shows_even_a_wide_outcome(judged, tmp_path):
    needed = int(number_in(judged([50] * 3, document=NUMBER), r"With fewer than ([\d,]+)"))
    noise = plan_statistics(study_of(tmp_path, document=NUMBER), True)[FINGERPRINT] * math.sqrt(3)
    schema, random = fingerprint_schema(2, 0, True), np.random.default_rng(0)

    def share_found(patients):
        cases = [{**NO_IMAGE, "outcome": np.array([value])} for value in random.lognormal(6, 1, patients)]
        rows = Results(np.array(cases, object), np.zeros(patients), np.arange(patients))
        (summed,) = clipped_sum(FingerprintSums(schema), rows, rows.patients, np.ones((patients, 1)))
        draws = (noised_statistics(noised_schema(schema), random.normal(summed, noise), noise) for _ in range(50))
        return np.mean([bool(summarise(draw, 2).outcome) for draw in draws])

    assert share_found(needed) >= 0.98 and share_found(needed // 4) < 0.5


def test_plan_judges_stated_counts_without_any_data(tmp_path):
    def printed(*flags):
        return (
            CliRunner().invoke(app, ["plan", str(write_study(tmp_path, PROBE)), *flags], catch_exceptions=False).stdout
        )

    assert "Patients: The study needs about" in printed("--sites", "4")
    assert "Patients: too few." in (few := printed("--cases", "40", "--cases", "25")) and "at 2 sites" in few
    assert "Patients: likely enough." in (many := printed("--cases", "400", "--sites", "4")) and "has 1,600" in many


def test_plan_and_run_judge_the_data_alike(tmp_path, shades):
    path = write_study(tmp_path, document := PICTURES | {"privacy": PROBE["privacy"]})
    simulation = prepare_simulation(study_of(tmp_path, document=document), Source(path=shades), tmp_path / "out")
    patients, printed = (
        sum(simulation.sites.values()) // 2,
        CliRunner().invoke(app, ["plan", str(path), "--data", str(shades)]),
    )
    assert simulation.verdict.level == "too few" and f"and has {patients}." in simulation.verdict.lines[0]
    assert "for 3 classes" in printed.stdout and all(line in printed.stdout for line in simulation.verdict.lines)
    stated = (
        CliRunner().invoke(app, ["plan", str(path), "--data", str(shades), "--cases", "900", "--sites", "5"]).stdout
    )
    assert "Patients: likely enough." in stated and "for 3 classes" in stated and "has 4,500" in stated


def test_a_study_goes_to_real_sites_only_once_its_lead_has_been_told(tmp_path, capsys, monkeypatch):
    study, asked = study_of(tmp_path, "evaluation.sites=[d]", document=PROBE), []
    with pytest.raises(InputError, match="the patients are too few"):
        confirm_patients(study, lambda: "abcd", [10])
    with pytest.raises(InputError, match="got 2 for 3 sites"):
        confirm_patients(study, lambda: "abcd", [10, 10])
    monkeypatch.setattr("typer.confirm", lambda *question, **options: asked.append(options["abort"]))
    confirm_patients(study, lambda: "abcd", None)
    assert "at 3 sites" in capsys.readouterr().err and not asked
    for stream in ("stdin", "stderr"):
        monkeypatch.setattr(f"sys.{stream}.isatty", lambda: True)
    for cases in ([1000], None):
        confirm_patients(study, lambda: "abcd", cases)
    assert asked == [True]


@pytest.mark.parametrize(("patients", "regions", "level"), [(42, 5, "too few"), (77, 1, "likely enough")])
def test_the_patients_that_a_segmentation_needs_grow_with_its_regions(patients, regions, level):
    privacy = {"unit": "patient", "epsilon": 3, "noise": "shared", "secure_aggregation": True}
    study = parse_study({"name": "s", "task": "segmentation", "dataset": "d", "privacy": privacy})
    assert judge_patients(study, 3, Patients(dict.fromkeys("abc", patients // 3), regions)).level == level
