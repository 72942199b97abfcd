"""Check refuses what a run would, and Launch starts what Check showed. The sites' own code answers, without FLARE."""

import json

import numpy as np
import pytest
import yaml
from playwright.sync_api import expect

from admin.rig import all_items
from browser.rig import assert_fits_a_phone, click, sign_in, tab_to
from fedward.errors import RunError
from fedward.site.approvals import decide, note_study
from fedward.site.database import DATABASE_FILE, note_restore, open_database
from fedward.site.dataset_kinds import DatasetKinds
from fedward.site.info import SiteInfo
from fedward.site.policy import OPEN_POLICY
from fedward.site.preview import Check, Preview, answer_check
from fedward.site.registry import Entry, Registry
from fedward.study import parse_study
from fedward.study.loading import examine
from fedward.wire.causes import Cause
from fedward_admin.common.tables import now
from fedward_admin.runs.feasibility import assess
from operations.rig import until
from release.stored import command
from support.command import fedward
from support.loopback import opened
from support.models import trained
from support.studies import PICTURES, write_study

pytestmark = pytest.mark.process
sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
STUDY = {key: value for key, value in PICTURES.items() if key != "simulation"}
PRIVATE = {"unit": "patient", "epsilon": 8}


def home_at(folder, data):
    folder.mkdir(exist_ok=True)
    Registry(datasets={"shades": Entry(path=data)}).write(folder)
    (folder / "policy.yaml").write_text(OPEN_POLICY)
    return folder


def preview_of(home, study, kinds, site="a", invited="abc"):
    told = answer_check(home, site, Check(study=study.model_dump(mode="json"), sites=list(invited)), kinds)
    return Preview.model_validate_json(told) if told else None


@pytest.fixture(scope="module")
def kinds(tmp_path_factory, shades):
    kinds = DatasetKinds(home_at(tmp_path_factory.mktemp("home"), shades))
    until(lambda: kinds.known(["shades"]))
    kinds.look_again = lambda name: None
    return kinds


@pytest.fixture
def policies(harness, kinds, shades, tmp_path):
    """Connects the sites a, b and c, and returns their policy files."""
    homes, monitor = {site: home_at(tmp_path / site, shades) for site in "abc"}, harness.service.monitor
    info = SiteInfo(datasets=["shades"], certificate_expires=now(), version="1", kinds=kinds.known(["shades"]))
    monitor.connected = frozenset(homes)
    monitor._store(monitor.connected, dict.fromkeys(homes, info))
    monitor.poll_now = lambda: monitor.connected
    monitor.previews = lambda study, sites: {
        site: preview_of(home, study, kinds, site) for site, home in homes.items() if site in sites
    }
    return {site: home / "policy.yaml" for site, home in homes.items()}


def assessed(harness, sites=(), **keys):
    found = assess(harness.service, parse_study(STUDY | keys), sites, frozenset("abc"))
    return {fault.key: fault.message for fault in found.faults}, " ".join(found.cautions)


def check(page, study):
    page.get_by_label("The study file").fill(yaml.safe_dump(study))
    click(page, "Check")
    return page.locator("#outcome")


@sqlite
def test_check_names_the_key_of_all_that_a_run_would_refuse(harness, policies):
    assert assessed(harness) == assessed(harness, classes=["Dark", "light", "middle", "more"]) == ({}, "")
    for key, words, keys in (
        ("classes", "a, b and c cannot take part: the data there has dark, light, middle", {"classes": ["cat", "dog"]}),
        ("classes", "or leave this key out", {"classes": ["dark", "light"]}),
        ("classes", "from the lowest grade", {"task": "ordinal"}),
        ("evaluation.baselines", "only a simulation", {"evaluation": {"baselines": ["pooled"]}}),
        ("holdout.folds", "needs 2 sites", {"holdout": {"folds": "sites"}, "evaluation": {"sites": ["a", "b"]}}),
        ("strategy.quorum", "and 2 would", {"strategy": {"quorum": 3}, "evaluation": {"sites": ["a"]}}),
        (
            "privacy.secure_aggregation",
            "needs 3 sites",
            {"privacy": {"secure_aggregation": True}, "evaluation": {"sites": ["a"]}},
        ),
        (
            "training.class_weights",
            "'dim' is not one of",
            {"classes": ["dark", "light", "middle"], "training": {"class_weights": {"dim": 2}}},
        ),
    ):
        faults, _ = assessed(harness, **keys)
        assert list(faults) == [key] and words in faults[key], faults
    assert assessed(harness, classes=["dark", "light"], cohort={"label": ["dark", "light"]})[0] == {}
    assert "simulation.split and simulation.sites." in assessed(harness, simulation={"split": "iid", "sites": 5})[1]


@sqlite
def test_a_policys_refusal_gives_its_limit_and_with_a_quorum_only_warns(harness, policies):
    policies["b"].write_text(opened("require_unit: patient\nmax_study_epsilon: 3"))
    told = "b cannot take part: the policy there allows a study at most"
    assert assessed(harness, privacy=PRIVATE)[0] == {"privacy.epsilon": f"{told} ε = 3"}
    assert assessed(harness, privacy=PRIVATE | {"epsilon": 3, "delta": 1e-3})[0] == {
        "privacy.delta": f"{told} δ = 1e-05"
    }
    assert list(assessed(harness)[0]) == ["privacy.unit"]
    assert assessed(harness, ["a", "c"], privacy=PRIVATE)[0] == {}
    faults, cautions = assessed(harness, privacy=PRIVATE, strategy={"quorum": 2})
    assert not faults and f"{told} ε = 3" in cautions
    refused = harness.client("lead").post("/runs", json=STUDY | {"privacy": PRIVATE})
    assert (refused.status_code, "ε = 3" in refused.json()["detail"]) == (422, True)
    policies["b"].write_text(opened("require_unit: patient\nmax_lifetime_epsilon: 5"))
    assert "b allows ε = 5 over all studies" in assessed(harness, privacy=PRIVATE)[1]
    for policy in policies.values():
        policy.write_text("")
    assert list(assessed(harness, evaluation={"subgroups": ["sex"]})[0]) == ["evaluation.subgroups"]


@sqlite
def test_a_site_that_needs_approval_tells_no_class(harness, policies, kinds, finished):
    for policy in policies.values():
        policy.write_text("")
    home = policies["a"].parent
    right, wrong = (parse_study(STUDY | {"classes": names}) for names in (["dark", "light", "middle"], ["cat", "dog"]))
    assert preview_of(home, right, kinds) == preview_of(home, wrong, kinds)
    info = SiteInfo(datasets=[], certificate_expires=now(), version="1", kinds=kinds.known(["shades"]))
    assert "classification" in info.model_dump_json() and "dark" not in info.model_dump_json()

    assert "`classes` was not checked" in assessed(harness, classes=wrong.classes)[1]
    run = harness.adopt(finished)
    assert f"Run {run} had the classes dark, light, middle" in assessed(harness, classes=wrong.classes)[1]
    assert assessed(harness, classes=right.classes) == ({}, "")


@pytest.mark.parametrize(
    "term",
    [
        "require_approval: true",
        "smallest_cell: 2",
        "release_counts: false",
        "require_unit: patient",
        "reject",
        "restore",
    ],
)
def test_only_a_site_that_hides_nothing_tells_of_its_classes(tmp_path, shades, kinds, term):
    home, study = home_at(tmp_path, shades), parse_study(STUDY | {"classes": ["cat", "dog"], "privacy": PRIVATE})
    assert preview_of(home, study, kinds).classes == ["dark", "light", "middle"]
    with open_database(home) as database:
        if term == "reject":
            decide(database, note_study(database, study), approved=False)
        elif term == "restore":
            note_restore(database, "a backup")
        else:
            (home / "policy.yaml").write_text(yaml.safe_dump(yaml.safe_load(OPEN_POLICY) | yaml.safe_load(term)))
    assert preview_of(home, study, kinds) == Preview()


def test_a_site_answers_only_if_it_is_invited_and_has_recorded_the_answer(tmp_path, shades, kinds, monkeypatch):
    home, study = home_at(tmp_path, shades), parse_study(STUDY | {"classes": ["cat", "dog"]})
    monkeypatch.setenv("FEDWARD_HOME", str(home))
    assert preview_of(home, study, kinds, invited="bc") is None
    told = [preview_of(home, study, kinds) for _ in range(2)]
    (one,) = json.loads(command("site", "sent", "--json"))["checks"]
    assert (one["answer"], one["times"], one["dataset"]) == (told[0].model_dump(mode="json"), 2, "shades")
    assert "The data has the classes dark, light, middle." in command("site", "sent")
    (home / DATABASE_FILE).write_text("damaged" * 100)
    assert preview_of(home, study, kinds) is None


def test_each_field_of_an_answer_has_words_for_the_steward():
    study = parse_study(STUDY | {"evaluation": {"subgroups": ["sex"]}})
    refused = {"refusal": Cause.EPSILON_TOO_GREAT}
    answers = [
        refused,
        {"exceeded": {"key": "epsilon", "value": 3}} | refused,
        {"lifetime_epsilon": 5},
        {"forbidden_attributes": [0]},
        {"simulated": True},
        {"classes_checked": True},
        {"classes": ["cat"]},
    ]
    assert [next(iter(one)) for one in answers] == list(Preview.model_fields)
    assert len({" ".join(Preview(**one).in_words(study)) for one in ({}, *answers)}) == len(answers) + 1


def test_classes_that_a_run_would_take_are_not_refused(tmp_path, shades, kinds):
    home, other = home_at(tmp_path / "named", shades), {"classes": ["cat", "dog"]}
    for keys in ({"task": "multilabel"}, {"readiness": "only"}, {"evaluation": {"sites": ["a"]}}):
        assert preview_of(home, parse_study(STUDY | other | keys), kinds) == Preview()

    images = np.random.default_rng(0).integers(0, 255, (20, 8, 8), dtype=np.uint8)
    np.savez(file := tmp_path / "numbered.npz", train_images=images, train_labels=np.arange(20)[:, None] % 2)
    numbered = DatasetKinds(home := home_at(tmp_path / "numbered", file))
    numbered.look_again = lambda name: None
    until(lambda: numbered.known(["shades"]))
    assert preview_of(home, parse_study(STUDY | other), numbered) == Preview()
    assert preview_of(home, parse_study(STUDY | {"classes": ["1", "2"]}), numbered).classes == ["0", "1"]


def test_a_run_whose_data_does_not_fit_names_the_keys_that_it_must_fit(loopback):
    federation = loopback()
    federation.study = parse_study(PICTURES | {"classes": ["cat", "dog"]})
    with pytest.raises(RunError, match=r"does not fit the study\. Check `classes`"):
        federation.run()


@sqlite
def test_check_says_whether_the_patients_suffice_by_an_earlier_runs_counts(harness, policies, finished):
    told = assessed(harness, privacy=PRIVATE)[1]
    assert "Patients: The study needs about" in told and "at 3 sites and ε = 8" in told
    run = harness.adopt(finished)
    told = assessed(harness, privacy=PRIVATE)[1]
    assert "Patients: too few." in told and f"and has 54. The counts are those of run {run}." in told
    assert "too few" not in assessed(harness, privacy=PRIVATE, cohort={"label": ["dark", "light"]})[1]


@sqlite
def test_submit_stops_for_too_few_patients_and_goes_on_with_enough(harness, policies, tmp_path, monkeypatch):
    study, lead = write_study(tmp_path, STUDY | {"privacy": PRIVATE}), harness.client("lead")
    monkeypatch.setenv("FEDWARD_TOKEN", lead.headers["Authorization"].removeprefix("Bearer "))
    with harness.serving() as url:
        monkeypatch.setenv("FEDWARD_URL", url)
        few = fedward("submit", study, "--cases", "10")
        assert (few.returncode, all_items(lead, "/runs")) == (
            2,
            [],
        ) and "at 3 sites and ε = 8, and has 30" in few.stderr
        many = fedward("submit", study, "--cases", "5000")
    assert (many.returncode, len(all_items(lead, "/runs"))) == (0, 1), many.stderr


@pytest.mark.parametrize(
    ("task", "hidden"), [("clasification", []), ("sorting", ["model.name"]), (None, ["model.name"])]
)
def test_a_wrong_task_hides_only_what_depends_on_the_task(task, hidden):
    faulty = {"task": task, "seed": "x", "model": {"name": "unet"}, "simulation": {"staleness": 1}, "image": {}}
    keys = [problem.partition(":")[0] for problem in examine(STUDY | faulty).problems]
    assert sorted(keys + hidden) == ["model.name", "seed", "simulation.staleness", "task"]


@sqlite
def test_a_lead_sees_every_fault_and_after_back_launches_only_what_is_shown(page, harness, policies, shades, tmp_path):
    harness.give_passwords("lead")
    sign_in(page, "/submit", "lead")
    faults = check(page, STUDY | {"task": "sorting", "dataset": "absent"}).locator(".notice b")
    expect(faults).to_have_text(["dataset", "task"])
    expect(check(page, STUDY | {"classes": ["cat", "dog"]})).to_contain_text("the data there has dark, light, middle")
    assert_fits_a_phone(page)

    runs = []
    for seed in (0, 1):
        (tmp_path / str(seed)).mkdir()
        runs.append(harness.adopt(trained(tmp_path / str(seed), shades, f"seed={seed}", "training.rounds=1").record()))
    expect(check(page, STUDY | {"evaluation": {"runs": runs}})).to_contain_text("it trained on these test cases")
    page.goto(f"/compare?run={runs[0]}&run={runs[1]}")
    expect(page.get_by_role("link", name="Run a paired test")).to_have_count(0)

    page.goto("/submit")
    page.get_by_role("checkbox").nth(0).check()
    expect(check(page, PICTURES)).to_contain_text("Only fedward run goes by simulation.split")
    expect(page.locator("#outcome")).to_contain_text("at a.")
    page.get_by_role("checkbox").nth(1).check()
    click(page, "Check")
    expect(page.locator("#outcome")).to_contain_text("at a, b.")
    page.go_back()
    expect(page.get_by_role("checkbox").nth(1)).to_be_checked()
    expect(page.get_by_role("button", name="Launch")).to_have_count(0)

    # Without the script's help, the service itself notices.
    page.go_forward()
    page.get_by_role("checkbox").nth(2).evaluate("tick => tick.checked = true")
    click(page, "Launch")
    expect(page.locator("#outcome")).to_contain_text("Nothing was launched")
    for tick in page.get_by_role("checkbox").all():
        tick.uncheck()
    harness.service.monitor.connected = frozenset("ab")
    click(page, "Check")
    expect(page.locator("#outcome")).to_contain_text("at a, b.")
    harness.service.monitor.connected = frozenset("abc")
    click(page, "Launch")
    expect(page.locator("#standings b")).to_have_text(["a", "b"])
    assert len(all_items(harness.client("lead"), "/runs")) == 3


@sqlite
def test_a_lead_works_by_keyboard_alone_and_long_names_fit_a_phone(page, harness, policies):
    def use(role, name, key="Enter"):
        tab_to(page, page.get_by_role(role, name=name, exact=True).first)
        with page.expect_navigation():
            page.keyboard.press(key)
        assert_fits_a_phone(page)

    long, monitor = "x" * 64, harness.service.monitor
    monitor.connected |= {long}
    monitor._store(
        monitor.connected, {long: SiteInfo(datasets=["shades", long], certificate_expires=now(), version="1")}
    )
    harness.store(parse_study(STUDY | {"name": long, "dataset": long}))
    harness.give_passwords("lead")
    sign_in(page, "/", "lead")
    use("link", "New study")
    tab_to(page, page.get_by_label("The study file"))
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(yaml.safe_dump(STUDY | {"name": long}))
    use("button", "Check")
    expect(page.locator("#outcome")).to_be_focused()
    expect(page.locator("#outcome")).to_contain_text(f"{long} did not answer")
    for role, name in (("button", "Launch"), ("button", "Abort"), ("button", "Abort the run"), ("link", "Sites")):
        use(role, name)
    use("link", "Runs")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_focused()
    for tick in page.get_by_role("checkbox").all():
        tab_to(page, tick)
        page.keyboard.press("Space")
    use("button", "Compare the ticked runs")
    expect(page.locator("#verdict")).to_contain_text("they are not ranked")
