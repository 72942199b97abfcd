"""Lock-outs, what ends a token, repeated forms, members' sites, and the audit log's filters."""

import csv
import io
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from sqlmodel import select

from admin.rig import PASSWORD, all_items, csrf_in, sign_in
from fedward_admin.accounts import users
from fedward_admin.accounts.passwords import PasswordChecker
from fedward_admin.audit.tables import Event
from fedward_admin.common.caller import Caller
from fedward_admin.common.copying import copying_database
from fedward_admin.common.database import Database
from fedward_admin.common.errors import RequestError
from fedward_admin.settings import Settings
from release.stored import PASSWORD as STORED_PASSWORD
from release.stored import TOKEN, command, unpack

only_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


@only_sqlite
def test_no_number_of_failures_at_an_address_locks_out_another_name(harness):
    harness.give_passwords("admin", "lead")
    browser = harness.client(prefix="")
    statuses = [sign_in(browser, name, "wrong").status_code for name in [*["admin"] * 6, *map(str, range(16))]]
    assert statuses == [401] * 5 + [429] + [401] * 16
    assert (sign_in(browser, "admin").status_code, sign_in(browser, "lead").status_code) == (429, 303)


def status_of(checker, name, password):
    try:
        return checker.check(name, password, "192.0.2.1") and 200
    except RequestError as error:
        return error.status


def test_a_lock_out_in_a_releases_database_counts_parallel_guesses_is_logged_and_outlasts_a_restart(settings, tmp_path):
    settings.folder.mkdir()
    with copying_database(Settings(unpack("0.2.0", "service", tmp_path / "released")), settings):
        pass
    with closing(Database(settings)) as database, ThreadPoolExecutor(4) as pool:
        checker = PasswordChecker(database)
        assert users.identify(database, TOKEN, False, "") and status_of(checker, "lead", STORED_PASSWORD) == 200
        assert sorted(pool.map(lambda _: status_of(checker, "Lead", "wrong"), range(8))) == [401] * 5 + [429] * 3
    with closing(Database(settings)) as database, database.reading() as session:
        assert status_of(PasswordChecker(database), "lead", STORED_PASSWORD) == 429
        (locked,) = session.exec(select(Event).filter_by(action="login.locked"))
    assert (locked.subject, locked.address, locked.detail[:6]) == ("lead", "192.0.2.1", "until ")


@only_sqlite
def test_the_only_admin_gets_back_in_after_a_lock_out(harness, monkeypatch):
    harness.give_passwords("admin")
    admin, browser = harness.client("admin"), harness.client(prefix="")
    for _ in range(5):
        sign_in(browser, "admin", "wrong")
    assert "fedward admin init" in sign_in(browser, "admin").text and admin.get("/users").status_code == 200
    monkeypatch.setenv("FEDWARD_PASSWORD", PASSWORD)
    command("admin", "init", "admin", "--dir", harness.service.settings.folder)
    assert sign_in(browser, "admin").status_code == 303


def test_no_session_or_token_outlives_disabling(harness):
    harness.give_passwords("lead")
    admin, lead, browser = harness.client("admin"), harness.client("lead"), harness.client(prefix="")
    sign_in(browser, "lead")
    admin.patch("/users/lead", json={"disabled": True}).raise_for_status()
    assert admin.post("/tokens", json={"label": "for later", "user": "lead"}).status_code == 409
    with pytest.raises(RequestError, match="disabled"):
        users.open_session(harness.database, Caller("lead", "lead"))
    assert sign_in(harness.client(prefix=""), "lead").status_code == 401
    assert all_items(admin, "/audit", action="login.refused")[0]["detail"] == "the user is disabled"
    admin.patch("/users/lead", json={"disabled": False, "role": "admin"}).raise_for_status()
    assert (lead.get("/runs").status_code, browser.get("/api/v1/runs").status_code) == (401, 401)

    admin.patch("/users/admin", json={"disabled": True}).raise_for_status()
    (lead := harness.client("lead")).patch("/users/admin", json={"disabled": False}).raise_for_status()
    assert admin.get("/runs").status_code == 401
    # As an earlier release left a disabled user.
    auditor = harness.client("auditor")
    harness.execute("UPDATE account SET disabled = true WHERE name = 'auditor'")
    lead.patch("/users/auditor", json={"disabled": False}).raise_for_status()
    assert auditor.get("/runs").status_code == 401
    assert lead.get("/audit/verification").json()["problems"] == []


@only_sqlite
def test_an_admin_who_can_sign_in_always_remains(harness):
    harness.give_passwords("admin", "auditor")
    admin = harness.client("admin")
    admin.patch("/users/lead", json={"role": "admin"}).raise_for_status()
    admin.patch("/users/auditor", json={"role": "admin", "disabled": True}).raise_for_status()
    for asker in (admin, harness.client("lead")):
        for change in ({"disabled": True}, {"role": "auditor"}, {"role": "member", "site": "b", "password": PASSWORD}):
            assert "no admin who can sign in" in asker.patch("/users/admin", json=change).json()["detail"]
    assert admin.patch("/users/auditor", json={"disabled": False}).status_code == 200
    assert admin.patch("/users/admin", json={"disabled": True}).status_code == 200


@only_sqlite
def test_a_form_that_is_sent_twice_is_carried_out_once(harness):
    harness.give_passwords("admin")
    browser, auditor, new = harness.client(prefix=""), harness.client("auditor"), {"password": "x" * 12}

    def twice(page, address, **fields):
        shown, before = browser.get(page), len(all_items(auditor, "/audit"))
        fields |= {"csrf": csrf_in(shown), "once": re.search(r'name="once" value="(\w+)"', shown.text)[1]}
        pages = [browser.post(address, data=fields, follow_redirects=True).text for _ in range(2)]
        return pages, [row["action"] for row in all_items(auditor, "/audit")[:-before]]

    assert twice("/login", "/login", name="admin", password="wrong")[1] == ["login.refused"]
    assert twice("/login", "/login", name="admin", password=PASSWORD)[1] == ["login"]
    secrets = []
    for _ in range(2):
        pages, logged = twice("/account", "/account/tokens", label="the same")
        secrets += [re.search(r"FEDWARD_TOKEN=([\w-]+)", page)[1] for page in pages]
        assert logged == ["token.create"]
    assert secrets[0] == secrets[1] != secrets[2] == secrets[3]
    for page, address, fields, told in (
        ("/users", "/users", {"name": "sam", "role": "lead"}, "Added sam"),
        ("/users/sam", "/users/sam/role", {"role": "auditor"}, "are saved"),
        ("/users/sam", "/users/sam/password", new | {"again": "x" * 12}, "is reset"),
        ("/users/sam", "/users/sam/access", {"disabled": "True"}, "is disabled"),
        ("/account", "/account/password", {"old": PASSWORD, "new": "x" * 12, "again": "x" * 12}, "is changed"),
    ):
        pages, logged = twice(page, address, **fields)
        assert all(told in one for one in pages) and len([one for one in logged if one.startswith("user.")]) == 1


@only_sqlite
def test_a_repeated_sign_in_gives_its_session_to_no_other_browser(harness):
    harness.give_passwords("lead")
    own, other = harness.client(prefix=""), harness.client(prefix="")
    fields = {"name": "lead", "password": PASSWORD, "csrf": csrf_in(own.get("/login")), "once": "0"}
    assert [browser.post("/login", data=fields).status_code for browser in (own, other, own)] == [303, 403, 303]
    assert [browser.get("/account").status_code for browser in (own, other)] == [200, 303]
    assert len(all_items(harness.client("auditor"), "/audit", action="login")) == 1


@only_sqlite
def test_a_large_answer_is_not_kept_for_a_repeat(harness):
    browser = harness.client(prefix="")
    fields = {"name": "x" * 200_000, "csrf": csrf_in(browser.get("/login")), "once": "0"}
    assert [browser.post("/login", data=fields).status_code for _ in range(2)] == [401, 401]
    assert len(all_items(harness.client("auditor"), "/audit", action="login.refused")) == 2


def test_a_new_password_ends_every_token_but_the_one_that_set_it(harness):
    admin, other, lead = (harness.client(name) for name in ("admin", "admin", "lead"))
    for name in ("lead", "admin"):
        admin.patch(f"/users/{name}", json={"password": PASSWORD}).raise_for_status()
    assert [client.get("/runs").status_code for client in (admin, other, lead)] == [200, 401, 401]
    assert len(all_items(admin, "/audit", action="token.revoke")) == 2


@only_sqlite
def test_a_site_that_looks_mistyped_is_refused_and_a_new_one_is_not(harness, finished):
    harness.store(finished.study, ["site-1", "north-general", "clinic-a"])
    admin, names = harness.client("admin"), (f"user{number}" for number in range(99))

    def add(site, **more):
        return admin.post("/users", json={"name": next(names), "role": "member", "site": site} | more)

    for slip, meant in {
        "Site-1": "site-1",
        "stie-1": "site-1",
        "site1": "site-1",
        "site-l": "site-1",
        "north-genral": "north-general",
    }.items():
        assert f"Did you mean {meant}?" in add(slip).json()["detail"]
    assert admin.patch("/users/member", json={"site": "nort-general"}).status_code == 422
    assert add("elsewhere", new_site=False).status_code == 422
    assert {add(site).status_code for site in ("site-1", "site-2", "clinic-b", "eye-clinic")} == {201}
    assert add("north-genera", new_site=True).status_code == 201


@only_sqlite
def test_a_program_that_accepts_html_still_gets_json(harness):
    headers = {"Accept": "text/html, */*", "Authorization": "Bearer ended"}
    assert "revoked" in harness.client().get("/runs", headers=headers).json()["detail"]


def test_csv_downloads_are_logged_and_the_log_is_filtered_and_exported(harness, finished):
    run, member, auditor = harness.adopt(finished), harness.client("member"), harness.client("auditor")
    for address in (f"/runs/{run}/privacy", "/sites/b/troubles", "/sites/a/troubles"):
        member.get(address, params={"format": "csv"})
    logged = [(row["action"], row["subject"], row["detail"]) for row in all_items(auditor, "/audit", 1, actor="Member")]
    assert logged == [("site.download", "b", "troubles.csv"), ("run.download", run, "privacy.csv of b")]

    today = datetime.now(UTC).date()
    of_run = all_items(auditor, "/audit", action="run", since=today - timedelta(1), until=today)
    assert of_run == all_items(auditor, "/audit", subject=run) and len(of_run) == 5
    assert all_items(auditor, "/audit", since=today + timedelta(2)) == all_items(auditor, "/audit", action="%") == []
    exported = csv.DictReader(io.StringIO(auditor.get("/audit?action=run&format=csv").text))
    assert list(exported) == [row | {"number": str(row["number"])} for row in reversed(of_run)]
    assert auditor.get("/audit").json()["items"][0]["action"] == "audit.download"


def test_the_log_is_filtered_by_a_runs_name_a_site_or_a_tokens_owner_in_any_letter_case(harness, finished):
    first = harness.store(finished.study.model_copy(update={"name": "Lung_CT"}), ["North", "b"]).id
    second = harness.store(finished.study.model_copy(update={"name": "LungxCT"}), ["North-2"]).id
    lead, auditor = harness.client("lead"), harness.client("auditor")
    lead.post(f"/runs/{first}/abort")
    lead.get("/sites/North/privacy?format=csv")
    harness.client("admin").patch("/users/lead", json={"disabled": True})

    def found(**filters):
        return [(row["action"], row["subject"]) for row in all_items(auditor, "/audit", **filters)][::-1]

    of_first = [("run.submit", first), ("run.abort", first)]
    assert found(subject="lung_ct") == found(subject=first.upper()) == of_first
    assert found(subject="nORTH") == [*of_first, ("site.download", "North")]
    assert found(subject="north-2", action="RUN.Submit") == [("run.submit", second)]
    assert found(subject="B") == [("user.add", "member"), *of_first]
    assert [action for action, _ in found(subject="LEAD")] == [
        "user.add",
        "token.create",
        "user.change",
        "token.revoke",
    ]
    assert found(subject="%") == found(subject="lung") == found(subject="to") == []
