"""One answer for each patient, from all their images. The images are synthetic."""

from dataclasses import replace

import numpy as np
import pytest
import scipy
from pytest import approx

from fedward.data.checks.check import check_dataset
from fedward.data.source import Source
from fedward.errors import InputError
from fedward.heads.labels import ClassHead
from fedward.inference.description import describe_model
from fedward.inference.prediction import predict
from fedward.metrics.summands import Results
from fedward.probe.head import Head, pack_floats
from fedward.probe.patients import PatientSums, patient_means
from fedward.probe.queries import FeatureSums, Shapes
from fedward.report.run_page import render_report
from fedward.simulation.rescoring import evaluation_study
from fedward.site.gate.queries import Release, bounded_sums, over_all
from fedward.site.local_dataset import LocalDataset
from fedward.site.results import CaseResults
from fedward.site.scoring import ScoreSums, over_scored
from fedward.storage.ledger import Agreed, Scored
from fedward.study.model_spec import ModelSpec
from fedward.study.subruns import subruns_of
from fedward.targets import TARGETS
from support.backbones import probing
from support.blocks import LABELS, blocks_study
from support.models import rows_of, server_model, untrained
from support.queries import cases_of, disclosure
from support.studies import VOLUMES, study_of
from support.views import write_views


def numbers_in(rows):
    columns = [key for key in rows[0] if key.startswith(("probability", "prediction", "risk", "survival"))]
    return np.array([[float(row[key]) for key in columns] for row in rows])


def as_the_export_says(task, probe, outputs):
    """Each rule of `Pooling`, from its words."""
    mean, geometric = outputs.mean(axis=0), None if task == "regression" else scipy.stats.gmean(np.abs(outputs))
    if task == "survival":
        risk, chances = outputs[:, 0], outputs[:, 1:]
        if probe:
            return [risk.mean(), *np.exp(-np.exp(np.log(-np.log(chances)).mean(axis=0)))]
        return [np.log(np.exp(risk).mean()), *geometric[1:]]
    if not probe or task == "regression":
        return mean
    if task == "multilabel":
        return scipy.special.expit(scipy.special.logit(outputs).mean(axis=0))
    return geometric / geometric.sum()


@pytest.mark.slow
@pytest.mark.parametrize("probe", [False, True], ids=["network", "probe"])
@pytest.mark.parametrize("task", LABELS)
def test_the_run_predict_and_the_exports_rule_give_each_patient_one_answer(loopback, backbone, tmp_path, task, probe):
    data, document = write_views(tmp_path / "data", task), blocks_study(task, 2, scaled=True)
    document["training"] |= {"batch_size": 16, "rounds": 4}
    document = probing(document, backbone) if probe else document
    keys = "per_patient=true", "evaluation.subgroups=[sex]", *["predictors=[sex]"] * (task in ("ordinal", "survival"))
    federation = loopback(*keys, data=data, document=document).run()
    record, model = federation.record(), server_model(federation)
    skill = record.run_summary.findings.skills[0]
    assert record.study.target.main.progress(skill.value, skill.chance) > 0.15 and not federation.summary()["troubles"]

    tested = [LocalDataset(federation.folder / s, s, record.study, federation.id).parts["test"] for s in "ab"]
    scored = next(one for one in federation.entries(Scored) if one.part == "test")
    assert scored.pooled.count == len({case.patient for cases in tested for case in cases}) < sum(map(len, tested))
    page = render_report(record)
    assert ">Patients<" in page and ">Training patients<" in page and ">Weight<" in page

    outcome = predict(model, Source(path=data / "cases.csv"), tmp_path / "out", allow_shift=True)
    patients, images = {row["patient"]: row for row in rows_of(outcome.patient_table)}, rows_of(outcome.table)
    assert len(patients) == len(outcome.patients) == 80
    logits, _, names = CaseResults.load(federation.site_folder("a")).results
    for name, own in zip(names, logits, strict=True):
        [found] = numbers_in([patients[name]])
        [of_the_run] = numbers_in([model.target.answer(own.astype(float), model.spec.outputs, None).cells])
        each = numbers_in([row for row in images if row["case"].startswith(f"{name}-")])
        assert found == approx(of_the_run, rel=2e-3, abs=2e-3) and len(each) == int(patients[name]["images"])
        assert found == approx(as_the_export_says(task, probe, each), rel=5e-3, abs=5e-3)
    assert model.target.pooling[probe] in describe_model(model)["per_patient"]


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["sample", "patient", "sample, secure_aggregation: true, noise: shared"])
def test_a_private_probe_learns_from_patients(loopback, backbone, tmp_path, unit):
    data = write_views(tmp_path / "data", "multilabel", flicker=15)
    keys = "per_patient=true", f"privacy={{unit: {unit}, epsilon: 100, scores: exact}}", "simulation.split=iid"
    summary = loopback(*keys, data=data, document=probing(blocks_study("multilabel", 2), backbone)).run().summary()
    assert summary["test"]["auc"] > 0.75 and not summary["troubles"]


def features_of(patients, width=8):
    features = np.random.default_rng(1).normal(size=(len(patients), width))
    return Results(features / np.linalg.norm(features, axis=1, keepdims=True), patients % 2, patients.astype(str))


def query_of(rows, summand):
    query = over_all(("train",), summand, rows, cases_of(rows.patients), Release())
    return replace(query, pooled=isinstance(summand, PatientSums))


@pytest.mark.parametrize("kind", ["counts", "centre", "gram", "gradient", "calibration"])
def test_no_image_or_patient_moves_a_private_sum_by_more_than_its_bound(kind):
    rows, head, random = features_of(np.repeat(np.arange(12), 2)), ClassHead(8, 2), np.random.default_rng(0)
    # With a weak centre, a patient's two images can point in nearly opposite ways.
    parameters = [0.1 * random.random(shape) for shape in Shapes(head).of_parameters(kind)]
    parameters[4:5] = [np.full(4, 5.0)][: len(parameters[4:5])]
    summand = PatientSums(head, "ab", kind, pack_floats(*parameters))

    def moved(unit, without):
        (whole, bound), (rest, _) = (bounded_sums(query_of(one, summand), unit) for one in (rows, rows.only(~without)))
        return np.linalg.norm(whole - rest), bound

    by_image = [moved("sample", np.arange(24) == row) for row in range(24)]
    by_patient = [moved("patient", rows.patients == patient) for patient in set(rows.patients)]
    assert all(length <= bound + 1e-9 for length, bound in by_image + by_patient)
    # One image can turn a patient's direction round, so the bound of a patient would be too small for it.
    assert (max(length for length, _ in by_image) > 1) == (kind in ("gram", "gradient"))


def test_the_private_gradient_is_that_of_the_mean_of_a_patients_logits():
    rows, head, random = features_of(np.zeros(3, int)), ClassHead(8, 2), np.random.default_rng(0)
    fitted = Head(0.3 * random.random(8), random.normal(size=(2, 8)), np.array([-1.0, 1.0]))
    parameters = pack_floats(*fitted, np.zeros(Shapes(head).of_parameters("gradient")[3]), np.ones(4), 1)
    [summed], _ = bounded_sums(query_of(rows, PatientSums(head, "ab", "gradient", parameters)), "patient")
    errors = scipy.special.softmax(fitted.logits(rows.values).mean(axis=0)) - [1, 0]
    inputs = Head(fitted.centre, np.eye(8), np.zeros(8)).logits(rows.values).mean(axis=0)
    expected = np.outer(errors, inputs).ravel()
    assert summed[:16] / np.linalg.norm(summed[:16]) == approx(expected / np.linalg.norm(expected), abs=1e-5)


def test_an_exact_sum_has_one_row_for_each_patient():
    rows, head = features_of(np.array([0, 1, 0, 2, 3, 3, 3])), ClassHead(8, 2)
    means = np.array([rows.values[rows.patients == str(patient)].mean(axis=0) for patient in range(4)])
    assert patient_means(rows).values == approx(means)
    expected = head.sums(Results(means, np.arange(4) % 2, np.arange(4)), 0, (), 1)
    assert PatientSums(head, "ab", "exact").exact(rows, 1).values == approx(expected)


@pytest.mark.parametrize(("several", "left_out"), [([0], {"0"}), ([0, 2, 4, 1], {"1"}), ([0, 2, 4], set())])
def test_pooled_sums_less_those_of_images_give_no_patient_away(tmp_path, several, left_out):
    rows, head = features_of(np.array([*range(30), *several])), ClassHead(8, 2)
    gate, found = disclosure("classification", 3, tmp_path), []
    for summand in (PatientSums, FeatureSums):
        [(_, released)] = gate.released(query_of(rows, summand(head, "ab", "exact"))).values()
        found.append(set(released.patients))
    assert set(rows.patients) - found[0] == left_out
    assert len(found[0] ^ found[1]) not in (1, 2)


@pytest.mark.parametrize(
    ("task", "old", "new", "words"),
    [
        ("classification", "none", "left", "'none' in SECRET-0-0.png, 'left' in SECRET-0-1.png"),
        ("multilabel", "No Finding", "left", "'no finding' in SECRET-0-0.png, 'left' in"),
        ("regression", "120", "121", "'120' in SECRET-0-0.png, '121' in"),
        ("survival", "40,0", "40,1", "'40, censored' in SECRET-0-0.png, '40, event' in"),
    ],
)
def test_a_patient_with_two_outcomes_is_named(tmp_path, task, old, new, words):
    table = write_views(tmp_path / "data", task, 16) / "cases.csv"
    table.write_text(table.read_text().replace(f"SECRET-0-1.png,{old}", f"SECRET-0-1.png,{new}"))
    document = blocks_study(task, 2)
    assert not check_dataset(Source(path=table), study_of(tmp_path, document=document)).problems
    [problem] = check_dataset(Source(path=table), study_of(tmp_path, "per_patient=true", document=document)).problems
    assert f"patient SECRET-0 has several outcomes: {words}" in problem.message


def test_data_that_names_no_patients_is_refused(tmp_path):
    table = write_views(tmp_path / "data", "classification", 8, views=lambda _: 1) / "cases.csv"
    table.write_text("\n".join(",".join(line.split(",")[:2]) for line in table.read_text().splitlines()))
    study = study_of(tmp_path, "per_patient=true")
    assert "which images are one patient's" in str(check_dataset(Source(path=table), study).problems[0])
    assert not check_dataset(Source(path=table, one_case_per_patient=True), study).problems


def test_the_strategys_key_is_another_spelling(loopback, tmp_path):
    runs = [loopback(key, "training.rounds=1").run() for key in ("per_patient=true", "strategy.per_patient=true")]
    assert runs[0].summary()["test"] == runs[1].summary()["test"]
    assert all(run.entries(Agreed)[0].per_patient and evaluation_study([run.record()]).per_patient for run in runs)
    with pytest.raises(InputError, match="says the opposite"):
        study_of(tmp_path, "per_patient=true", "strategy.per_patient=false")
    with pytest.raises(InputError, match="does not apply to segmentation"):
        study_of(tmp_path, "per_patient=true", document=VOLUMES)


def test_predict_says_when_a_patients_answer_lacks_an_image(tmp_path):
    data = write_views(tmp_path / "data", "classification", 2)
    (data / "SECRET-1-0.png").write_bytes(b"no picture")
    model = untrained(tmp_path, "per_patient=true")
    model = replace(model, spec=model.spec._replace(per_patient=True))
    outcome = predict(model, Source(path=data / "cases.csv"), tmp_path / "out")
    assert [row["images"] for row in rows_of(outcome.patient_table)] == ["2", "2"]
    assert "SECRET-1 from only 2 of their 3 images" in str(outcome.warnings[-1])


@pytest.mark.slow
@pytest.mark.parametrize("privacy", ["{}", "{unit: patient, epsilon: 100}"])
def test_patients_are_counted_and_weigh_a_probes_sites(loopback, backbone, tmp_path, privacy):
    # Site b has as many patients as site a, and three times the images.
    data = write_views(tmp_path / "data", "classification", views=lambda patient: 1 + 2 * (patient % 2))
    document = probing(blocks_study("classification", 2), backbone)
    federation = loopback("per_patient=true", f"privacy={privacy}", data=data, document=document).run()
    sites, exact = federation.summary()["sites"], privacy == "{}"
    for name, own in sites.items():
        parts = LocalDataset(federation.folder / name, name, federation.study, federation.id).parts.values()
        patients = [len({case.patient for case in cases}) for cases in parts]
        found = [own[key] for key in ("patients", "validation_patients", "test_patients")]
        assert found == approx(patients, abs=0 if exact else 10)
        assert own["weight"] == approx(own["patients"] / sum(one["patients"] for one in sites.values()))
    assert sites["b"]["cases"] == sites["b"]["patients"] * (3 if exact else 1)
    assert f"{sites['a']['patients'] + sites['b']['patients']} patients for training" in render_report(
        federation.record()
    )


def test_a_baseline_pools_patients_under_either_spelling(backbone, tmp_path):
    keys = "strategy.per_patient=true", "evaluation.baselines=[local, pooled]"
    study = study_of(tmp_path, *keys, document=probing(blocks_study("classification", 2), backbone))
    assert [one.study.pools_features for one in subruns_of(study, "ab")] == [True, True]


def test_predict_joins_ids_that_differ_in_letter_case_as_training_does(tmp_path):
    table = write_views(tmp_path / "data", "classification", 2) / "cases.csv"
    table.write_text(table.read_text().replace(",SECRET-1,", ",secret-1,", 1))
    model = untrained(tmp_path, "per_patient=true")
    outcome = predict(replace(model, spec=model.spec._replace(per_patient=True)), Source(path=table), tmp_path / "out")
    assert [row["images"] for row in rows_of(outcome.patient_table)] == ["2", "3"]


@pytest.mark.parametrize(("several", "left_out"), [([0], {"0"}), ([0, 2, 4, 1], {"1"}), ([0, 2, 4], set())])
def test_patients_scores_less_those_of_images_give_no_patient_away(tmp_path, several, left_out):
    images, target = features_of(np.array([*range(30), *several]), width=2), TARGETS["classification"]
    gate, found = disclosure("classification", 3, tmp_path), []
    for per_patient, rows in ((True, images.only(np.arange(30))), (False, images)):
        spec = ModelSpec((), ("a", "b"), per_patient=per_patient)
        query = over_scored("test", ScoreSums(target, "ab"), rows, cases_of(images.patients), spec, Release())
        found += [set(released.patients) for _, released in gate.released(query).values()]
    assert set(images.patients) - found[0] == left_out
    assert len(found[0] ^ found[1]) not in (1, 2)
