"""Lock-outs, what a new password ends, members' sites, and the audit log's filters."""

import csv
import io
from datetime import UTC, datetime, timedelta

import pytest

from admin.rig import PASSWORD, all_items, sign_in

only_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


@only_sqlite
def test_no_number_of_failures_at_an_address_locks_out_another_name(harness):
    harness.give_passwords("admin", "lead")
    browser = harness.client(prefix="")
    statuses = [sign_in(browser, name, "wrong").status_code for name in [*["admin"] * 6, *map(str, range(16))]]
    assert statuses == [401] * 5 + [429] + [401] * 16
    assert (sign_in(browser, "admin").status_code, sign_in(browser, "lead").status_code) == (429, 303)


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
