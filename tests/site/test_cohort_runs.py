"""Studies with a cohort: what they train on and report, and what a lead learns by moving a limit. Data is synthetic."""

import json
from itertools import combinations

import numpy as np
import pandas
import pytest
from PIL import Image

from fedward.data.source import Source
from fedward.report.flow_figures import flow_diagram
from fedward.report.run_page import render_report
from fedward.server.queries import count_of
from fedward.simulation.preparation import prepare_simulation
from fedward.simulation.rescoring import evaluation_study
from fedward.site.cohort import count_flow
from fedward.site.gate.answered import AnsweredSets
from fedward.site.gate.queries import bounded_sums
from fedward.site.gate.subruns import SubrunGate
from fedward.site.gate.training_sets import trainable
from fedward.site.local_dataset import LocalDataset
from fedward.site.results import CaseResults
from fedward.study.subruns import subruns_of
from fedward.wire.causes import Cause
from fedward.wire.messages import Count, CountCohort, Described, NameSites, Trained
from release.stored import command
from support import clinical
from support.backbones import probing
from support.cohort import cases_of
from support.loopback import Loopback, tap
from support.site import RealSite
from support.studies import PICTURES, study_of, write_shades, write_study

PRIVATE = ("privacy.unit=patient", "privacy.epsilon=4")
ADULTS = "cohort={age: {min: 18}, view: [PA]}"


def with_columns(data):
    """A fifth of the patients are children, and each adult has an age of their own. Some scans are in another view."""
    table = pandas.read_csv(data / "labels.csv")
    patient = pandas.factorize(table.patient_id)[0]
    table["age"] = np.where(patient % 5, 20 + patient / 2, 9)
    table["view"] = np.where(table.index % 7, "PA", "AP")
    table["shade"] = table.label.where(patient % 11 > 0)
    table.to_csv(data / "labels.csv", index=False)
    return data


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return with_columns(write_shades(tmp_path_factory.mktemp("data") / "d"))


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    return with_columns(write_shades(tmp_path_factory.mktemp("data") / "d", (("a", 150),)))


def eligible(data):
    table = pandas.read_csv(data / "labels.csv")
    return table, table.query("age >= 18 and view == 'PA'")


def flow_at(job):
    return {total.label[-1]: count_of(total) for total in job.ask(CountCohort(job.run)).totals}


def trained_on(job):
    return {case.patient for case in job.handler._gate.dataset.parts["train"]}


def oldest_in_training(site, tmp_path):
    """Returns the greatest age among the training patients, which only one patient has."""
    dataset = LocalDataset(site.home, "", study_of(tmp_path), "f" * 12)
    table = pandas.read_csv(dataset.entry.path / "labels.csv")
    return table[table.patient_id.isin({case.patient for case in dataset.parts["train"]})].age.max()


@pytest.mark.parametrize("split", ["natural", "iid"])
def test_a_run_with_folds_and_an_external_site_uses_the_cohort_and_draws_its_flow(loopback, three, split):
    external = {"natural": "c", "iid": "site-3"}[split]
    keys = ADULTS, "outcome=shade", "holdout.folds=2", f"evaluation.sites={external}", f"simulation.split={split}"
    federation = loopback(*keys, data=three).run()
    summary, (table, wanted) = federation.summary(), eligible(three)
    assert summary["test"]["accuracy"] > 0.8
    assert {key: value for key, value in summary["flow"].items() if key != "sites"} == {
        "unit": "cases",
        "assessed": len(table),
        "excluded": {"age": sum(table.age < 18), "view": len(table.query("age >= 18 and view != 'PA'"))},
        "without_outcome": wanted.shade.isna().sum(),
        "included": wanted.shade.notna().sum(),
    }
    scored = cases_of(federation, "folds").case.tolist() + cases_of(federation).query("site == @external").case.tolist()
    assert sorted(scored) == sorted(wanted.dropna().path)
    boxes = {box.heading: " ".join(box.lines) for box in flow_diagram(federation.record().run_summary).boxes}
    assert boxes[f"Excluded: {sum(table.age < 18)} cases"] == "age under 18, or unknown"
    parts = [int(boxes[part].split()[0]) for part in ("Training", "Validation", "Test", "External test")]
    assert boxes["Included"] == f"{sum(parts)} cases"
    assert "Assessed for eligibility" in render_report(federation.record())


def test_a_finished_model_is_scored_on_its_own_cohort_or_on_another(loopback, three):
    first = loopback("cohort={age: {min: 18}, label: [dark, light]}", data=three).run()
    assert first.record().totals.agreed.outputs == ["dark", "light"]
    (first.folder / first.id).symlink_to(first.server)
    table, scored = eligible(three)[0].set_index("path"), []
    for run, keys in (("a" * 12, []), ("b" * 12, ["cohort.age={max: 17}"])):
        again = Loopback(evaluation_study([first.record()], keys), three, first.folder, run=run)
        scored.append(again.run().summary())
    assert scored[0]["test"] == pytest.approx(first.summary()["test"])
    tested = [case for site in again.sites if (own := CaseResults.load(again.site_folder(site))) for case in own.ids]
    assert table.loc[tested].age.tolist() == [9] * scored[1]["flow"]["included"] != []


def test_masks_are_selected_too(tmp_path, loopback):
    data = with_columns(write_shades(tmp_path / "data", (("a", 20),)))
    table = pandas.read_csv(data / "labels.csv")
    Image.fromarray(np.eye(8, dtype=np.uint8) * 255).save(data / "outline.png")
    table.assign(mask="outline.png").to_csv(data / "labels.csv", index=False)
    keys = "task=segmentation", "image.dimensions=2", "model={name: unet, channels: [4, 8]}", "training.rounds=1"
    summary = loopback(*keys, "cohort={label: {not: middle}, age: {min: 18}}", data=data).run().summary()
    used = sum(summary["sites"]["a"][key] for key in ("cases", "validation_cases", "test_cases"))
    assert used == summary["flow"]["included"] == len(table.query("label != 'middle' and age >= 18"))


@pytest.mark.parametrize("keys", [(), ("classes=[dark, light]",), PRIVATE])
def test_a_patients_part_does_not_depend_on_the_cohort(tmp_path, one, keys, monkeypatch):
    monkeypatch.setattr("fedward.site.local_dataset.holdout_secret", lambda home: 5)

    def parts(name, *own):
        # Each has a site of its own, so that no earlier draw is remembered.
        home = RealSite(tmp_path / name, one).home
        return {case.id: case.part for case in LocalDataset(home, "", study_of(tmp_path, *own), "a" * 12).cases}

    every = parts("all", *(keys if keys == PRIVATE else ()))
    some = parts("some", "cohort={age: {min: 40}, view: PA, label: [dark, light]}", *keys)
    assert some.items() < every.items()
    assert len(set(some.values())) == 3


def test_a_site_without_a_case_of_the_cohort_is_left_out(tmp_path, three):
    study = study_of(tmp_path, "cohort.site=[a, B]", "training.rounds=1")
    assert prepare_simulation(study, Source(path=three), tmp_path / "out").sites["c"] == 0
    summary = Loopback(study, three, tmp_path / "federation").run().summary()
    assert (list(summary["sites"]), summary["left_out"]) == (["a", "b"], {"c": str(Cause.COHORT_TOO_SMALL)})


def test_a_column_needs_the_policys_leave_and_the_label_does_not(tmp_path, one):
    site = RealSite(tmp_path / "site", one, "attributes: [Patient Age]")
    assert site.job(study_of(tmp_path, ADULTS)).describe().cause == Cause.COHORT_FORBIDDEN
    allowed = study_of(tmp_path, "cohort={age: {min: 18}, label: [dark, light]}")
    assert site.job(allowed, "a" * 12).describe().offer.outputs == ("dark", "light")


def test_a_cohort_of_none_and_one_of_a_few_get_the_same_refusal(tmp_path, one):
    site = RealSite(tmp_path / "site", one, "smallest_cell: 5")
    for run, cohort in zip("abc", ("age.min=94", "age.min=100", "view=lateral"), strict=True):
        job = site.job(study_of(tmp_path, f"cohort.{cohort}"), run * 12)
        assert job.describe().cause == Cause.COHORT_TOO_SMALL
        assert job.ask(CountCohort(job.run)).cause == Cause.COHORT_TOO_SMALL
    assert "It has AP, PA" in (site.home / "errors.log").read_text()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("with_cohort", [True, False])
def test_moving_a_limit_by_one_patient_moves_no_count_and_no_training_set_by_one(tmp_path, one, order, with_cohort):
    site = RealSite(tmp_path / "site", one, "smallest_cell: 5")
    oldest = oldest_in_training(site, tmp_path)
    studies = [[f"cohort.age.max={oldest}"] * with_cohort, [f"cohort.age.below={oldest}"]][::order]
    counts, training = [], []
    for run, keys in zip("ab", studies, strict=True):
        job = site.job(study_of(tmp_path, *keys), run * 12)
        told = {total.label[0]: count_of(total) for total in job.set_up().totals}
        counts.append(told | (flow_at(job) if keys else {}))
        assert isinstance(job.train(), Trained)
        training.append(trained_on(job))
    # Each patient has two cases.
    assert all(not 0 < abs(counts[0][key] - counts[1][key]) < 2 * 5 for key in counts[0].keys() & counts[1])
    # The wider cohort comes second in one order, and then trains on the set of the first.
    assert len(training[0] ^ training[1]) == (6 if order == 1 else 0)
    again = site.job(study_of(tmp_path, *studies[1]), "c" * 12)
    again.set_up()
    assert trained_on(again) == training[1]


def test_a_small_cohort_that_is_close_to_an_earlier_one_is_refused(tmp_path, one):
    site = RealSite(tmp_path / "site", one, "smallest_cell: 5")
    ages = sorted(set(eligible(one)[0].age))
    first, second = (
        study_of(tmp_path, f"cohort.age.min={age}", "holdout={test: 0, validation: 0}") for age in ages[-8:-6]
    )
    assert site.job(first, "a" * 12).set_up().totals
    assert site.job(second, "b" * 12).set_up().cause == Cause.COHORT_TOO_CLOSE


def test_no_exclusion_of_a_few_follows_from_the_other_counts(tmp_path, one):
    site = RealSite(tmp_path / "site", one, "smallest_cell: 5")
    job = site.job(study_of(tmp_path, "cohort={age: {max: 94}, view: PA}"))
    parts = sum(map(count_of, job.set_up().totals))
    told, table = flow_at(job), eligible(one)[0]
    assert sum(table.age > 94) == 2
    assert told == {"assessed": len(table), "included": parts}


@pytest.mark.parametrize("unit", ["patient", "sample"])
def test_with_noise_one_unit_moves_the_flow_by_one(tmp_path, one, unit):
    study = study_of(tmp_path, ADULTS, "outcome=shade", f"privacy={{unit: {unit}, epsilon: 4}}")
    query = count_flow(LocalDataset(RealSite(tmp_path / "site", one).home, "", study, "a" * 12), noised=True)
    sums, bound = bounded_sums(query, unit)
    table, wanted = eligible(one)
    key = "patient_id" if unit == "patient" else "path"
    assert (bound, sums.sum(), sums[-1, 0]) == (1, table[key].nunique(), wanted.dropna()[key].nunique())


@pytest.mark.parametrize("unit", ["patient", "site"])
def test_under_privacy_no_reply_tells_whether_anyone_meets_the_cohort(tmp_path, one, unit, monkeypatch):
    monkeypatch.setattr("fedward.site.gate.run_budget.with_noise", lambda values, _: np.full(values.size, 9.0))
    replies = []
    for age in (94.5, 100):
        study = study_of(tmp_path, f"cohort.age.min={age}", f"privacy={{unit: {unit}, epsilon: 4}}")
        job = RealSite(tmp_path / str(age), one, "smallest_cell: 5").job(study)
        replies.append([job.describe(), job.set_up(), flow_at(job), job.train()._replace(payload=b""), job.evaluate()])
    assert replies[0] == replies[1]
    assert replies[0][0].offer.outputs == ("dark", "light", "middle")


def test_a_private_run_reports_noised_patients_within_its_epsilon(loopback, three):
    federation = loopback(ADULTS, *PRIVATE, "training.rounds=1", data=three).run()
    summary = federation.summary()
    assert summary["flow"]["unit"] == "patients"
    assert all(3.9 < site["epsilon"] <= 4 for site in summary["sites"].values())
    assert flow_diagram(federation.record().run_summary).boxes[0].lines[0].startswith("about ")


def test_readiness_alone_gives_the_flow_and_says_what_is_withheld(loopback, three):
    federation = loopback(ADULTS, "readiness=only", data=three).write_policy("smallest_cell: 5").run()
    flow, diagram = federation.summary()["flow"], flow_diagram(federation.record().run_summary)
    assert (flow["excluded"]["age"], flow["sites"]["c"]["excluded"]["age"]) == (None, None)
    assert (flow["sites"]["b"]["assessed"], flow["sites"]["b"]["excluded"]["age"]) == (90, 18)
    assert diagram.boxes[1].heading == "Excluded: at least 30 cases"
    assert "withheld" in diagram.note


def test_the_steward_sees_the_cohort_its_size_and_whom_it_sets_apart(tmp_path, one, monkeypatch):
    monkeypatch.setenv("FEDWARD_HOME", str(RealSite(tmp_path / "site", one, "smallest_cell: 5").home))
    document, wanted = study_of(tmp_path, ADULTS).model_dump(mode="json"), eligible(one)[1]
    shown = command("site", "studies", file := write_study(tmp_path, document))
    assert "Cohort: age at least 18; view PA." in shown
    assert f"Here that is {len(wanted)} of 300 cases, from {wanted.patient_id.nunique()} patients." in shown
    assert "Excluded: 60 for age under 18, or unknown." in shown
    command("site", "approve", file)
    document["cohort"]["age"]["min"] = 21
    (warning,) = json.loads(command("site", "studies", write_study(tmp_path, document), "--json"))["cohort"]["warnings"]
    assert warning.startswith("It differs by only 1 patient from the cohort of tiny (age at least 18; view PA).")


@pytest.mark.parametrize("task", ["survival", "regression", "ordinal", "multilabel"])
def test_a_table_of_patients_takes_a_cohort_in_every_task(tmp_path, loopback, task):
    table, study = (
        clinical.patients(),
        clinical.clinical_study(task, cohort={"age": {"min": 50}, "stage": {"not": "I"}}),
    )
    summary = loopback(data=clinical.write_table(tmp_path / "data", table), document=study).run().summary()
    wanted = table.query("age >= 50 and stage != 'I'")
    assert summary["flow"]["included"] == len(wanted)
    assert sum(site["cases"] for site in summary["sites"].values()) == sum(wanted.split == "train")


def test_under_privacy_a_probe_with_predictors_is_the_same_to_the_server_with_no_patient(tmp_path, loopback):
    table = clinical.patients()
    data, heard = clinical.write_table(tmp_path / "data", table), []
    study = clinical.clinical_study("classification", predictors=["age", "sex"])
    for age in (table.age.max(), 119):
        replies = []
        loopback(*PRIVATE, f"cohort.age.min={age}", data=data, document=study, tamper=tap(replies)).run()
        heard.append([reply if isinstance(reply, Described) else type(reply) for _, reply in replies])
    assert heard[0] == heard[1]


@pytest.mark.parametrize("keys", [(), PRIVATE])
def test_an_external_site_without_a_case_of_the_cohort_stops_nothing(loopback, three, keys):
    summary = (
        loopback("cohort.site=[a, b]", "evaluation.sites=c", "training.rounds=1", *keys, data=three).run().summary()
    )
    assert summary["status"] == "finished"
    assert keys or (summary["flow"]["sites"]["c"]["included"], summary["flow"]["included"]) == (0, 150)


def test_a_private_probe_goes_on_with_a_site_that_has_no_case_of_the_cohort(loopback, three, backbone):
    federation = loopback("cohort.site=[a, b]", *PRIVATE, data=three, document=probing(PICTURES, backbone)).run()
    assert 3.9 < federation.summary()["sites"]["c"]["epsilon"] <= 4


def test_the_head_that_a_site_fits_alone_is_guarded_as_an_update_is(tmp_path, one, backbone):
    site = RealSite(tmp_path / "site", one, "smallest_cell: 5")
    oldest, sizes = oldest_in_training(site, tmp_path), []
    for run, limit in zip("ab", ("max", "below"), strict=True):
        keys = f"cohort.age.{limit}={oldest}", "evaluation.baselines=local"
        (local,) = subruns_of(study_of(tmp_path, *keys, document=probing(PICTURES, backbone)), ["hospital"])
        cases = LocalDataset(site.home, "hospital", local.study, run * 12).parts["train"]
        sizes.append(len(trainable(cases, local.study, AnsweredSets(site.home, "shades"), 5)))
    assert sizes[0] - sizes[1] == 2 * 6


def test_a_fault_in_a_cohort_of_a_few_is_not_told(tmp_path, one):
    site = RealSite(tmp_path / "site", one, "smallest_cell: 5")
    for run, ends in zip("ab", ("[90, 100]", "[0, 1]"), strict=True):
        study = study_of(tmp_path, "task=regression", f"outcome={{column: age, range: {ends}}}", "cohort.age.min=94.5")
        assert site.job(study, run * 12).describe().cause == Cause.COHORT_TOO_SMALL


@pytest.mark.parametrize("size", [6, 12, 100])
def test_no_two_folds_of_a_cohort_train_on_sets_that_differ_by_a_few(tmp_path, one, size):
    site, age = RealSite(tmp_path / "site", one, "smallest_cell: 5"), sorted(set(eligible(one)[0].age))[-size]
    job = site.job(study_of(tmp_path, f"cohort.age.min={age}", "holdout={folds: 5, test: 0, validation: 0}"))
    spec = job.describe().offer
    job.ask(NameSites(job.run, (job.handler._gate.site,)))
    sets, tested = [trained_on(job)], []
    for subrun in job.handler._gate.subruns:
        (gate := SubrunGate(job.handler._gate, subrun.name)).admit(Count(job.run, spec))
        training, test = ({case.patient for case in gate.dataset.parts[part]} for part in ("train", "test"))
        assert len(training) >= 5 and not training & test
        sets.append(training)
        tested += test
    assert len(sets) == 6 and all(not 0 < len(one ^ other) < 5 for one, other in combinations(sets, 2))
    # A cohort that is large enough loses nobody.
    assert size < 100 or (len(tested) == size and sum(map(len, sets)) == 5 * size)


def test_folds_go_on_with_a_site_that_has_one_patient_of_the_cohort(tmp_path, loopback):
    table = pandas.read_csv((data := write_shades(tmp_path / "data")) / "labels.csv")
    only = table.patient_id[table.site == "c"].iloc[0]
    wanted = (table.site != "c") | (table.patient_id == only)
    table.assign(scanner=np.where(wanted, "new", "old")).to_csv(data / "labels.csv", index=False)
    keys = "cohort.scanner=new", "holdout={folds: 2, test: 0, validation: 0}", "training.rounds=1"
    federation = loopback(*keys, data=data).run()
    assert federation.summary()["out_of_fold"]["cases"] == sum(table.site != "c")


def test_the_steward_is_warned_of_exact_counts_in_a_private_study(tmp_path, one, monkeypatch):
    site = RealSite(tmp_path / "site", one, "smallest_cell: 5\nallow_exact_scores: true")
    monkeypatch.setenv("FEDWARD_HOME", str(site.home))
    for scores, warnings in (("noised", []), ("exact", ["It selects only 1 patient"])):
        study = study_of(tmp_path, "cohort.age.min=94.5", *PRIVATE, f"privacy.scores={scores}")
        shown = command("site", "studies", write_study(tmp_path, study.model_dump(mode="json")), "--json")
        assert [line.partition(".")[0] for line in json.loads(shown)["cohort"]["warnings"]] == warnings
