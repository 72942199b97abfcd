"""The dashboard in Chromium, as an admin, an auditor and a lead use it. What needs FLARE is in operations/."""

import json

import pytest
from playwright.sync_api import expect

from admin.rig import MARKUP, PASSWORD, all_items
from browser.rig import assert_fits_a_phone, click, downloaded, sign_in
from fedward.errors import InputError
from fedward.storage.ledger import Extracting, Ledger, Planned, SubrunScored
from fedward.text.wording import byte_size, figure
from fedward_admin.common.errors import RequestError
from fedward_admin.runs.ingestion import ingest
from release.stored import command
from support.backbones import probing
from support.cohort import write_cohort
from support.models import trained
from support.studies import PICTURES, VOLUMES

pytestmark = [pytest.mark.process, pytest.mark.parametrize("settings", ["sqlite"], indirect=True)]
OTHER = "another password for tests"


def type_twice(page, label, password, again=None):
    page.get_by_label(label).fill(password)
    page.get_by_label("The same again").fill(again or password)


def without_internet(*_, **__):
    raise InputError("no internet")


def test_an_admin_adds_changes_resets_and_disables_a_user(page, harness):
    harness.give_passwords("admin")
    sign_in(page, "/users", "admin")
    page.get_by_label("Site or clinic").fill("elsewhere")
    for name, again, told in (
        ("new nurse", PASSWORD, "name: use up to 100 letters"),
        ("nurse", OTHER, "the two that you typed differ"),
        ("nurse", PASSWORD, "there is no elsewhere"),
    ):
        page.get_by_label("Name", exact=True).fill(name)
        type_twice(page, "First password", PASSWORD, again)
        click(page, "Add the user")
        expect(page.get_by_role("alert")).to_contain_text(told)
        assert "^" not in page.inner_text("main") and PASSWORD not in page.content()
    assert_fits_a_phone(page)
    page.get_by_label("It is new").check()
    type_twice(page, "First password", PASSWORD)
    click(page, "Add the user")
    page.reload()
    expect(page.get_by_role("status")).to_have_text("Added nurse.")

    for _ in range(5):
        with pytest.raises(RequestError):
            harness.service.passwords.check("nurse", "wrong", "")
    page.get_by_role("link", name="nurse").click()
    expect(page.locator("h1 .badge")).to_have_text("locked out")
    type_twice(page, "New password", OTHER)
    click(page, "Reset it")
    assert harness.service.passwords.check("nurse", OTHER, "").site == "elsewhere"
    page.get_by_label("Site or clinic").fill("b")
    click(page, "Save")
    assert harness.service.passwords.check("nurse", OTHER, "").site == "b"
    page.get_by_label("Role").select_option("auditor")
    click(page, "Save")
    click(page, "Disable")
    expect(page.locator("h1 .badge")).to_have_text("disabled")
    assert_fits_a_phone(page)
    auditor = harness.client("auditor")
    (nurse,) = [user for user in all_items(auditor, "/users") if user["name"] == "nurse"]
    assert (nurse["role"], nurse["site"], nurse["disabled"]) == ("auditor", None, True)
    assert auditor.get("/audit/verification").json()["problems"] == []


def test_a_lock_out_spares_others_at_the_same_address_and_admin_init_lifts_it(page, harness, monkeypatch):
    harness.give_passwords("admin", "lead")
    for password in (*["wrong"] * 5, PASSWORD):
        sign_in(page, "/", "admin", password)
    expect(page.get_by_role("alert")).to_contain_text("Too many failed attempts")
    sign_in(page, "/", "lead")
    click(page, "Sign out")
    monkeypatch.setenv("FEDWARD_PASSWORD", OTHER)
    command("admin", "init", "admin", "--dir", harness.service.settings.folder)
    sign_in(page, "/", "admin", OTHER)
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()


def test_a_reload_repeats_no_form_and_a_new_password_ends_the_tokens(page, harness):
    harness.give_passwords("lead")
    sign_in(page, "/account", "lead", "wrong")
    page.wait_for_load_state()
    page.reload()
    assert len(all_items(harness.client("auditor"), "/audit", action="login.refused")) == 1
    sign_in(page, None, "lead")
    page.get_by_label("What it is for").fill(MARKUP)
    click(page, "Make a token")
    token = {"Authorization": "Bearer " + page.get_by_role("status").inner_text().rpartition("=")[2].strip()}
    page.reload()
    expect(page.get_by_role("cell", name=MARKUP)).to_have_count(1)
    assert "FEDWARD_TOKEN" not in page.content()
    for again, status in ((PASSWORD, 200), (OTHER, 401)):
        page.get_by_label("Current").fill(PASSWORD)
        type_twice(page, "New, of", OTHER, again)
        click(page, "Change it")
        assert harness.client().get("/runs", headers=token).status_code == status
    page.reload()
    expect(page.get_by_role("status")).to_contain_text("Your password is changed")
    assert_fits_a_phone(page)


def test_an_ended_session_loses_no_text_and_shows_no_json(page, harness, finished):
    run, text = harness.adopt(finished), "name: mine\ntraining: {rounds: 3\nseed: 1\n"
    harness.give_passwords("lead")
    sign_in(page, "/submit", "lead")
    page.get_by_label("The study file").fill(text)
    harness.execute("DELETE FROM credential WHERE session")
    click(page, "Check")
    sign_in(page, None, "lead")
    page.reload()
    expect(page.get_by_label("The study file")).to_have_value(text)
    expect(page.get_by_role("alert")).to_contain_text("Line 2: training: {rounds: 3")
    expect(page.locator("#line-numbers > *")).to_have_text(["1", "2", "3", "4"])
    expect(page.locator("#line-numbers mark")).to_have_text("2")
    assert_fits_a_phone(page)

    page.get_by_label("The study file").fill("name: later")
    sign_in(page.context.new_page(), "/login", "lead")
    click(page, "Check")
    page.get_by_role("link", name="with what you typed").click()
    expect(page.get_by_label("The study file")).to_have_value("name: later")

    page.goto(f"/runs/{run}")
    harness.execute("DELETE FROM credential WHERE session")
    page.get_by_role("link", name="summary.json").click()
    sign_in(page, None, "lead")
    assert json.loads(downloaded(page, page.get_by_role("link", name="summary.json")))["status"] == "finished"
    page.goto(f"/api/v1/runs/{run}/files/plan.yaml")
    expect(page.get_by_role("alert")).to_contain_text("has no plan.yaml")


def test_an_auditor_filters_exports_and_verifies_against_a_kept_hash(page, harness, finished):
    folder = harness.service.settings.run_folder(harness.adopt(finished))
    harness.give_passwords("auditor")
    sign_in(page, f"/runs/{folder.name}", "auditor")
    downloaded(page, page.get_by_role("link", name="privacy"))
    page.goto("/audit")
    expect(page.locator("tbody tr").first).to_contain_text("privacy.csv")
    page.get_by_label("Did").select_option("Submissions")
    click(page, "Filter")
    expect(page.locator("tbody tr")).to_have_count(1)
    assert downloaded(page, page.get_by_role("link", name="Export these rows")).count("\n") == 2
    assert_fits_a_phone(page)
    page.get_by_role("link", name="Verify all records").click()
    expect(page.get_by_role("status")).to_contain_text("Intact")
    head = page.inner_text("#head")
    assert_fits_a_phone(page)

    for name in ("model.safetensors", "summary.json"):
        (folder / name).write_text("[]")
    harness.execute(
        "UPDATE storedrun SET submitted_by = 'admin', study = replace(study, 'tiny', 'tidy')",
        "UPDATE event SET time = 'noon' WHERE number = 1",
    )
    for address in (f"/runs/{folder.name}", "/audit"):
        assert page.goto(address).status == 200
    page.get_by_role("link", name="Verify all records").click()
    for named in ("submitter was", "study was", "model.safetensors was", "summary.json was", "time is malformed"):
        expect(page.get_by_role("alert")).to_contain_text(named)
    harness.execute("DELETE FROM event", "UPDATE audithead SET length = 0, hash = ''")
    for typed, told in ((head[:12], "64 characters"), (head, "it was emptied")):
        page.get_by_label("A hash that you kept").fill(typed)
        click(page, "Verify against it")
        expect(page.get_by_role("alert")).to_contain_text(told)


def test_a_lead_compares_ticked_runs_and_reads_why_each_kept_its_round(page, harness, shades, tmp_path):
    keys = {"learns": ["training.rounds=4"], "stalls": ["training={rounds: 9, patience: 2, lr: 1.0e-9}"]}
    keys["other"] = ["training.rounds=1", "seed=1"]
    records, runs = {}, {}
    for name, own in keys.items():
        (tmp_path / name).mkdir()
        records[name] = trained(tmp_path / name, shades, f"name={name}", *own).record()
        runs[name] = harness.adopt(records[name])
    harness.give_passwords("lead")
    sign_in(page, f"/runs/{runs['stalls']}", "lead")
    expect(page.locator("#reasons")).to_contain_text(f"after round {records['stalls'].rounds} of 9: 2 rounds in a row")
    page.goto(f"/runs/{runs['learns']}")
    kept, curve = records["learns"].ending.selected_round, records["learns"].learning_curve()
    expect(page.locator("#reasons")).to_contain_text(f"round {kept} was kept: no round had a higher validation score")
    expect(page.locator("#reasons")).to_contain_text(f"{max(curve.values()):.3f}")
    assert_fits_a_phone(page)

    page.goto("/")
    for name in ("learns", "stalls"):
        page.get_by_label(f"Compare {name}").check()
    harness.store(records["other"].study)
    expect(page.locator("tbody tr")).to_have_count(4)
    assert_fits_a_phone(page)
    click(page, "Compare the ticked runs")
    first, second = (records[name].summary()["test"]["balanced_accuracy"] for name in ("learns", "stalls"))
    expect(page.locator("#verdict")).to_contain_text(
        f"The best test score (Balanced accuracy) is that of A (learns): {first:.3f} against {second:.3f}"
    )
    expect(page.locator("#differences tr", has_text="training.rounds").locator("[data-label]")).to_have_text(["4", "9"])
    expect(page.locator("polyline")).to_have_count(2)
    assert_fits_a_phone(page)
    page.goto(f"/compare?run={runs['learns']}&run={runs['other']}")
    expect(page.locator("#verdict")).to_contain_text("not ranked")
    own = harness.client("member", prefix="").get(f"/compare?run={runs['learns']}&run={runs['stalls']}").text
    assert [site for site in "abc" if f">{site}</td>" in own] == ["b"]


def test_a_runs_page_shows_its_plan(page, harness, phantoms, tmp_path):
    keys = ("recipe=auto", "training={rounds: 1, local_steps: 1, precision: float32}")
    record = trained(tmp_path, phantoms, *keys, document=VOLUMES).record()
    harness.give_passwords("lead")
    sign_in(page, f"/runs/{harness.adopt(record, ['a', 'b', 'tiny'])}", "lead")
    expect(page.locator("#plan dd")).to_have_text(list(record.last(Planned).reasons.values()))
    expect(page.locator("#plan")).to_contain_text(f"training.batch_size: {record.study.training.batch_size}")
    assert_fits_a_phone(page)
    assert harness.client("auditor").get("/audit/verification").json()["problems"] == []


def test_a_recipes_probe_shows_its_plan_its_shapley_values_and_the_pretrained_bytes(
    page, harness, loopback, backbone, monkeypatch
):
    monkeypatch.setattr("fedward.site.pretrained.locate_weights", without_internet)
    record = (
        loopback("recipe=auto", "privacy.secure_aggregation=false", document=probing(PICTURES, backbone)).run().record()
    )
    harness.give_passwords("lead")
    sign_in(page, f"/runs/{harness.adopt(record)}", "lead")
    summary, shapley = record.summary(), page.locator("#sites [data-label='Shapley value']")
    expect(page.locator("#plan dd")).to_have_text(list(record.last(Planned).reasons.values()))
    assert "null" not in page.inner_text("#plan")
    expect(shapley).to_have_text(list(map(figure, summary["probe"]["shapley"].values())))
    expect(page.locator(".cards")).to_contain_text(f"plus {byte_size(summary['pretrained']['bytes'])} of pretrained")
    page.goto("/")
    expect(page.locator("#runs tbody")).to_contain_text("no rounds")


def test_a_probes_page_gives_shapley_values_or_none_and_the_pretrained_weights_apart(
    page, harness, loopback, backbone, monkeypatch
):
    monkeypatch.setattr("fedward.site.pretrained.locate_weights", without_internet)
    tuning = ("strategy.name=fedavg", "model.name=transformers", "training={rounds: 1, lr: 5}")
    exact, hidden, spoilt = (
        loopback(*keys, document=probing(PICTURES, backbone)).run().record()
        for keys in ((), ("privacy.secure_aggregation=true",), tuning)
    )
    harness.give_passwords("lead")
    sign_in(page, f"/runs/{(run := harness.adopt(exact))}", "lead")
    summary, contributions = exact.summary(), page.locator("#sites [data-label='Shapley value']")
    expect(contributions).to_have_text(list(map(figure, summary["probe"]["shapley"].values())))
    expect(page.locator(".cards")).to_contain_text(byte_size(summary["pretrained"]["bytes"]))
    expect(page.locator("#reasons")).to_contain_text("no rounds of training")
    expect(page.locator("figure, #rounds, #extracted")).to_have_count(0)
    assert_fits_a_phone(page)
    shown = harness.client("lead").get(f"/runs/{run}").json()
    assert (shown["bytes"], shown["pretrained_bytes"]) == (exact.bytes_moved(), summary["pretrained"]["bytes"])

    page.goto(f"/runs/{harness.adopt(hidden)}")
    expect(contributions).to_have_count(0)
    expect(page.locator("#contributions")).to_contain_text("there are no contribution scores")
    page.goto(f"/runs/{harness.adopt(spoilt)}")
    expect(page.locator("#sites [data-label=Contribution]")).to_have_count(3)
    expect(page.locator("#reasons")).to_contain_text("The probe's head, from before fine-tuning, was kept")

    begun = harness.store(exact.study)
    file = harness.service.settings.run_folder(begun.id) / "ledger.jsonl"
    Ledger(file).append([exact.started, Extracting(share=0.35)])
    ingest(harness.database, begun, file.parent)
    page.goto(f"/runs/{begun.id}")
    expect(page.locator("#extracted")).to_have_text("35%")
    assert harness.client("auditor").get("/audit/verification").json()["problems"] == []


def test_a_runs_page_gives_each_sites_gain_its_folds_and_subgroups(page, harness, loopback, tmp_path):
    keys = "evaluation={baselines: [local, pooled], subgroups: [sex]}", "holdout={test: 0.4, folds: sites}"
    record = loopback(*keys, "training.rounds=2", data=write_cohort(tmp_path / "cohort")).run().record()
    harness.give_passwords("lead")
    sign_in(page, f"/runs/{(run := harness.adopt(record))}", "lead")
    summary, key = record.summary(), "balanced_accuracy"
    gain = summary["baselines"]["local"]["sites"]["b"]["gain"][key]
    shown = record.study.metrics[key].text(gain["value"], gain["interval"])
    expect(page.locator("#gains-local tbody tr").nth(1)).to_contain_text(shown)
    moved = sum(row.up + row.down for row in record.entries(SubrunScored))
    expect(page.locator(".cards")).to_contain_text(f"{byte_size(moved)} of it for folds and baselines")
    expect(page.locator("#cross-validated tbody tr").nth(2)).to_contain_text(figure(summary["folds"][2]["test"][key]))
    expect(page.locator("#subgroups-folds td:first-child")).to_have_text(["sex: female", "sex: male"])
    expect(page.locator("#simulated")).to_be_visible()
    assert_fits_a_phone(page)
    assert "Model card" in harness.client("lead").get(f"/runs/{run}/files/model_card.md").text
    own = harness.client("member").get(f"/runs/{run}").json()["result"]
    assert list(own["baselines"]["local"]["sites"]) == ["b"] and [one["name"] for one in own["folds"]] == [
        "Tested at b"
    ]
    assert harness.client("auditor").get("/audit/verification").json()["problems"] == []
