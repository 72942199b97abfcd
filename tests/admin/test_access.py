"""Who may do what."""

import re

import pytest
from fastapi.routing import APIRoute
from sqlmodel import select

from admin.rig import MARKUP, PASSWORD, ROLES, all_items, csrf_in, sign_in
from fedward_admin.accounts import users
from fedward_admin.accounts.passwords import WINDOW, PasswordChecker
from fedward_admin.accounts.tables import Account, Credential
from fedward_admin.browser import routes as browser_routes
from fedward_admin.common.caller import CONSOLE
from fedward_admin.common.errors import RequestError
from fedward_admin.common.tables import now
from fedward_admin.routers import API_MODULES, PAGE_MODULES
from fedward_admin.runs.tables import LEDGERS
from fedward_admin.schemas import API, UserChange

ALLOWED = {
    (None, *ROLES): "check_health check_readiness login_page begin_single_sign_on finish_single_sign_on",
    ROLES: "validate_study list_runs read_run follow_run download_file list_sites list_tokens create_token revoke_token"
    " read_summary"
    " log_out account_page change_password make_token withdraw_token runs_page sites_page run_page compare_page "
    + " ".join(f"run_{name} site_{name}" for name in LEDGERS),
    ("admin",): "add_user change_user add_from_page user_page change_role reset_password change_access"
    " make_token_for withdraw_token_of",
    (
        "admin",
        "lead",
    ): "submit_study abort_run resume_run abort_page abort_from_page resume_from_page submit_page submit_from_page",
    (
        "admin",
        "auditor",
    ): "list_users read_audit_log verify_records read_metrics audit_page verification_page users_page",
    ("member",): "clinic_page runtime_file read_browser_status download_head download_backbone send_update"
    " check_session",
    # They need a cookie, and no token will do.
    (): "log_in download_store_key",
}


def test_every_route_with_every_role_and_with_no_token(harness, finished):
    allowed = {name: roles for roles, names in ALLOWED.items() for name in names.split()}
    places = {"run": harness.adopt(finished), "site": "b", "name": "job.zip", "token": "0" * 12, "checksum": "0" * 64}
    routes = [(API, route) for part in API_MODULES for route in part.router.routes]
    routes += [("", route) for part in (*PAGE_MODULES, browser_routes) for route in part.router.routes]
    documented = harness.client().get("/openapi.json").json()["paths"]
    assert documented.keys() == {
        prefix + route.path for prefix, route in routes if prefix or route.path.startswith(API)
    }
    assert {route.name for _, route in routes if isinstance(route, APIRoute)} == allowed.keys()
    for role in (None, *ROLES):
        client = harness.client(role, prefix="")
        for prefix, route in routes:
            answer = client.request(*route.methods, prefix + route.path.format(**places))
            to_login = not role and answer.headers.get("location", "").startswith("/login")
            assert (answer.status_code in (401, 403) or to_login) == (role not in allowed[route.name]), (
                role,
                route.name,
            )
            assert answer.status_code != 500


def test_a_member_sees_their_sites_rows_and_the_totals(harness, finished):
    run, member, lead = harness.adopt(finished), harness.client("member"), harness.client("lead")
    own, whole = (client.get(f"/runs/{run}").json() for client in (member, lead))
    assert (list(own["sites"]), list(whole["sites"])) == (["b"], ["a", "b", "c"])
    assert (own["bytes"], own["test"]) == (whole["bytes"], whole["test"])
    for name in ("communication", "contributions", "fairness", "privacy"):
        assert {row["site"] for row in all_items(member, f"/runs/{run}/{name}")} == {"b"}
        assert ",a," not in member.get(f"/runs/{run}/{name}?format=csv").text
        assert member.get(f"/runs/{run}/{name}?site=a").status_code == member.get(f"/sites/a/{name}").status_code == 403
    for name in ("report.html", "ledger.jsonl", "summary.json"):
        assert member.get(f"/runs/{run}/files/{name}").status_code == 403
    pages = [harness.client(role, prefix="").get(f"/runs/{run}").text for role in ("lead", "member")]
    assert [set(re.findall(r">([abc])<", page)) for page in pages] == [{"a", "b", "c"}, {"b"}]
    assert MARKUP not in pages[0] and "&lt;script&gt;" in pages[0]
    elsewhere = harness.store(finished.study, ["a"]).id
    assert member.get(f"/runs/{elsewhere}").status_code == 404
    assert [one["id"] for one in all_items(member, "/runs")] == [run]


def test_a_token_is_stored_as_a_digest_and_ends_when_revoked_or_its_user_is_disabled(harness):
    admin, lead = harness.client("admin"), harness.client("lead")
    issued = lead.post("/tokens", json={"label": "script"}).json()
    script = {"Authorization": f"Bearer {issued['token']}"}
    with harness.database.reading() as session:
        assert issued["token"] not in str(session.exec(select(Credential)).all())
    assert lead.get("/runs", headers=script).status_code == 200
    assert harness.client("member").delete(f"/tokens/{issued['id']}").status_code == 404
    assert lead.post("/tokens", json={"label": "x", "user": "admin"}).status_code == 403
    lead.delete(f"/tokens/{issued['id']}")
    assert lead.get("/runs", headers=script).status_code == 401
    admin.patch("/users/lead", json={"disabled": True})
    assert lead.get("/runs").status_code == 401
    assert admin.patch("/users/admin", json={"role": "lead"}).status_code == 409


def test_a_session_has_a_secure_cookie_and_needs_its_csrf_token(harness):
    browser = harness.client(prefix="", scheme="https")
    assert sign_in(browser, "lead", "").status_code == 401
    users.change_user(harness.database, CONSOLE, "lead", UserChange(password=PASSWORD))
    with harness.database.reading() as session:
        assert session.get(Account, "lead").password_hash.startswith("$argon2id$")
    signed = sign_in(browser, " Lead ", address="/login?next=//elsewhere.example")
    assert signed.headers["location"] == "/"
    assert all(part in signed.headers["set-cookie"] for part in ("__Host-", "Secure", "HttpOnly", "SameSite=lax"))
    assert browser.post(f"{API}/tokens", json={"label": "x"}).status_code == 403
    assert browser.post("/logout", data={"csrf": "guess"}).status_code == 403
    cookies = dict(browser.cookies)
    assert browser.post("/logout", data={"csrf": csrf_in(browser.get("/"))}).status_code == 303
    browser.cookies = cookies
    assert browser.get(f"{API}/runs").status_code == 401


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_guessing_stops_after_five_tries_and_is_in_the_audit_log(harness):
    users.change_user(harness.database, CONSOLE, "lead", UserChange(password=PASSWORD))
    moment = now()
    checker = PasswordChecker(harness.database, lambda: moment)
    for password, status in [("wrong", 401)] * 5 + [(PASSWORD, 429)]:
        with pytest.raises(RequestError) as refused:
            checker.check("lead", password, "192.0.2.1")
        assert refused.value.status == status
    moment += WINDOW
    assert checker.check("lead", PASSWORD, "192.0.2.1").role == "lead"
    assert [row["action"] for row in all_items(harness.client("auditor"), "/audit")].count("login.refused") == 5
