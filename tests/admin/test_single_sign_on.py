"""Signing in through `oidc-provider`, on loopback."""

import json
import logging
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
import yaml
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from admin.rig import Harness, all_items, csrf_in, sign_in
from browser.rig import PASSWORD, WAIT_MILLISECONDS, assert_fits_a_phone, click
from fedward.storage.files import write_atomically
from fedward_admin.accounts import users
from fedward_admin.accounts.sso_users import suspend_outdated
from fedward_admin.common.errors import RequestError
from fedward_admin.schemas import API
from fedward_admin.service import Service

pytestmark = pytest.mark.process
on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
PACKAGE, SECRET = "oidc-provider@9.16.1", "a-client-secret-for-tests"
GROUPS = {name: {"role": name.removesuffix("s")} for name in ("admins", "leads", "auditors")}
GROUPS |= {site: {"role": "member", "site": site} for site in ("north", "south")}


@dataclass
class Provider:
    issuer: str
    folder: Path
    service_socket: socket.socket

    @property
    def service_url(self):
        return f"http://127.0.0.1:{self.service_socket.getsockname()[1]}"

    def set(self, users=None, **faults):
        write_atomically(self.folder / "state.json", json.dumps({"users": users or {}, **faults}).encode())

    def answer(self, url, subject):
        """The address to which it sends the user back."""
        with httpx.Client(base_url=self.issuer, trust_env=False, timeout=60) as browser:
            url = browser.post(browser.get(url).headers["location"], data={"who": subject}).headers["location"]
            return browser.get(url).headers["location"]

    def sign_in(self, browser, subject, groups=None, name=None, **faults):
        claims = {"groups": groups, "preferred_username": name or subject}
        self.set({subject: {key: value for key, value in claims.items() if value is not None}}, **faults)
        return browser.get(self.answer(browser.get("/login/sso").headers["location"], subject))


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("npm is needed to fetch oidc-provider")
    folder = tmp_path_factory.mktemp("provider")
    install = ["npm", "install", PACKAGE, "--prefix", folder, "--ignore-scripts", "--prefer-offline", "--no-audit"]
    subprocess.run(install, check=True, capture_output=True, timeout=240)
    script = shutil.copy(Path(__file__).with_name("provider.mjs"), folder)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        made = Provider("", folder, listener)
        command = ["node", script, f"{made.service_url}/login/sso/callback", SECRET]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            try:
                made.issuer = next(line for line in process.stdout if line.startswith("issuer ")).split()[1]
                yield made
            finally:
                process.kill()


@pytest.fixture
def sso(request, provider):
    given = {"issuer": provider.issuer, "client_id": "fedward", "client_secret_file": "sso.secret", "groups": GROUPS}
    return given | getattr(request, "param", {})


@pytest.fixture
def harness(settings, kit, provider, sso):
    write_atomically(settings.folder / "sso.secret", f"{SECRET}\n".encode())
    (settings.folder / "service.yaml").write_text(yaml.safe_dump({"url": provider.service_url, "sso": sso}))
    provider.set()
    service = Service(settings, kit)
    yield Harness(service)
    service.stop()


@pytest.fixture
def new_browser(harness, provider):
    return lambda: TestClient(harness.app, provider.service_url, follow_redirects=False)


def known(harness):
    listed = harness.client("auditor").get("/users").json()["items"]
    return {user["name"]: (user["role"], user["site"]) for user in listed if user["sso"]}


def problems(harness):
    return harness.client("auditor").get("/audit/verification").json()["problems"]


def token_of(browser):
    made = browser.post(f"{API}/tokens", json={"label": "x"}, headers={"X-CSRF-Token": csrf_in(browser.get("/"))})
    return {"Authorization": f"Bearer {made.json()['token']}"}


def test_groups_set_the_role_at_each_sign_in_and_losing_them_ends_sessions_and_tokens(harness, provider, new_browser):
    browser, script = new_browser(), harness.client()
    assert provider.sign_in(browser, "u1", ["north", "canteen"], "Sam Ørsted").headers["location"] == "/"
    assert known(harness) == {"sam-rsted": ("member", "north")}
    token = token_of(browser)
    provider.sign_in(new_browser(), "u1", ["auditors", "leads", "admins"], "renamed", bareIdToken=True)
    assert known(harness) == {"sam-rsted": ("admin", None)}
    assert script.get("/users", headers=token).status_code == 200

    refused = provider.sign_in(new_browser(), "u1", ["canteen"])
    assert (refused.status_code, "None of your groups" in refused.text) == (403, True)
    assert script.get("/runs", headers=token).status_code == browser.get(f"{API}/runs").status_code == 401
    assert provider.sign_in(browser, "u1", "south").status_code == 303
    assert (known(harness), script.get("/runs", headers=token).status_code) == ({"sam-rsted": ("member", "south")}, 401)
    actions = [row["action"] for row in all_items(harness.client("auditor"), "/audit", actor="(provider)")][::-1]
    assert actions == ["user.add", "user.link", "user.change", "login.refused", "token.revoke", "user.change"]
    assert problems(harness) == []


@on_sqlite
def test_no_group_and_groups_that_conflict_let_no_one_in(harness, provider, new_browser):
    for groups, words in [
        (None, "None of your groups"),
        (["Admins", {"admins": 1}], "None of your groups"),
        (["north", "south"], "site member at north, site member at south"),
        (["leads", "auditors"], "auditor, study lead"),
        (["admins", "north"], "more than one role"),
    ]:
        refused = provider.sign_in(browser := new_browser(), "u1", groups)
        assert (refused.status_code, words in refused.text, browser.get(f"{API}/runs").status_code) == (403, True, 401)
    assert known(harness) == {}


@on_sqlite
@pytest.mark.parametrize("sso", [{"roles": {"Study.Lead": {"role": "lead"}}}], indirect=True)
def test_an_app_role_lets_in_a_user_whose_groups_are_too_many_to_send(harness, provider, new_browser):
    def sign_in_with(**claims):
        provider.set({"lee": {"preferred_username": "lee", **claims}})
        return (browser := new_browser()).get(provider.answer(browser.get("/login/sso").headers["location"], "lee"))

    overage = {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {"endpoint": provider.issuer}}}
    for claims in (overage, {"hasgroups": True}, overage | {"roles": ["admins"]}):
        refused = sign_in_with(**claims)
        assert refused.status_code == 403 and "more groups than" in refused.text and "an app role" in refused.text
    assert "None of your groups and app roles" in sign_in_with(groups=["Study.Lead"]).text
    assert "more than one role" in sign_in_with(groups=["north"], roles=["Study.Lead"]).text
    assert (sign_in_with(**overage, roles=["Study.Lead"]).status_code, known(harness)) == (303, {"lee": ("lead", None)})
    script, settings = harness.client("lee"), harness.service.provider.settings
    for roles, status in ((settings.roles, 200), ({}, 401)):
        suspend_outdated(harness.database, settings.model_copy(update={"roles": roles}))
        assert script.get("/runs").status_code == status


@on_sqlite
def test_a_user_of_the_provider_never_takes_over_or_becomes_a_local_account(harness, provider, new_browser):
    admin = harness.client("admin")
    for subject in ("admin", "a, role: admin"):
        provider.sign_in(browser := new_browser(), subject, ["leads"], "admin")
        assert browser.get(f"{API}/users").status_code == 403
    first, second = known(harness)
    assert first.startswith("admin-") and second.startswith("admin-") and problems(harness) == []
    for change in ({"password": PASSWORD}, {"role": "admin"}):
        assert admin.patch(f"/users/{first}", json=change).status_code == 409
    assert admin.post("/users", json={"name": first, "role": "admin"}).status_code == 409
    with pytest.raises(RequestError, match="single sign-on"):
        users.appoint_admin(harness.database, first, PASSWORD)

    provider.sign_in(new_browser(), "boss", ["admins"])
    assert "no admin who can sign in" in admin.patch("/users/boss", json={"disabled": True}).json()["detail"]
    # The provider's refusal leaves the role as it was.
    for groups in (["admins"], []):
        provider.sign_in(new_browser(), "former", groups)
    assert admin.patch("/users/boss", json={"disabled": True}).status_code == 409
    admin.patch("/users/admin", json={"password": PASSWORD}).raise_for_status()
    assert "no local admin" in admin.patch("/users/admin", json={"disabled": True}).json()["detail"]
    assert admin.patch("/users/boss", json={"disabled": True}).status_code == 200
    assert "disabled" in provider.sign_in(new_browser(), "boss", ["admins"]).text

    harness.give_passwords("lead")
    harness.execute(
        f"UPDATE account SET password_hash = (SELECT max(password_hash) FROM account) WHERE name = '{first}'",
        f"UPDATE account SET issuer = '{provider.issuer}', subject = 'planted' WHERE name = 'member'",
    )
    assert sign_in(new_browser(), first).status_code == 401
    assert sorted(problem.split()[2] for problem in problems(harness)) == [first, "member"]


def test_tokens_stop_until_their_owner_signs_in_again(harness, provider, new_browser):
    provider.sign_in(browser := new_browser(), "lee", ["leads"])
    token, script = token_of(browser), harness.client()
    settings = harness.service.provider.settings
    regrouped = settings.model_copy(update={"groups": {"others": settings.groups["leads"]}})
    for _ in range(2):
        suspend_outdated(harness.database, settings)
    assert script.get("/runs", headers=token).status_code == 200
    for lapse in (
        lambda: harness.execute("UPDATE account SET confirmed_until = created WHERE name = 'lee'"),
        lambda: suspend_outdated(harness.database, regrouped),
        lambda: suspend_outdated(harness.database, None),
    ):
        lapse()
        assert "signs in again" in script.get("/runs", headers=token).json()["detail"]
        assert "tokens paused" in harness.client("admin", prefix="").get("/users").text
        provider.sign_in(new_browser(), "lee", ["leads"])
        assert script.get("/runs", headers=token).status_code == 200
    for disabled in (True, False):
        harness.client("admin").patch("/users/lee", json={"disabled": disabled})
    assert script.get("/runs", headers=token).status_code == 401 and problems(harness) == []
    harness.execute("UPDATE account SET role = 'member', site = 'nroth' WHERE name = 'lee'")
    assert "nroth, which is no known site" in harness.client("admin", prefix="").get("/users").text


@on_sqlite
def test_an_answer_counts_only_in_the_browser_that_asked_with_its_secrets_and_once(
    harness, provider, new_browser, caplog
):
    caplog.set_level(logging.DEBUG, "fedward_admin")

    def begin(following="/"):
        provider.set({"lee": {"groups": ["leads"]}})
        url = (browser := new_browser()).get("/login/sso", params={"next": following}).headers["location"]
        assert parse_qs(urlsplit(url).query)["code_challenge_method"] == ["S256"]
        return browser, provider.answer(url, "lee")

    for part, logged in enumerate(["", "nonce", "invalid_grant"]):
        browser, answer = begin()
        (cookie,) = browser.cookies.jar
        cookie.value = ".".join("x" * 43 if n == part else one for n, one in enumerate(cookie.value.split(".")))
        assert (browser.get(answer).status_code, logged in caplog.text) == (401, True)
    browser, answer = begin()
    assert new_browser().get(answer).status_code == begin()[0].get(answer).status_code == 401
    assert browser.get(answer.replace("iss=http", "iss=https")).status_code == 401
    assert "did not sign you in" in browser.get(answer.replace("code=", "error=")).text
    assert provider.sign_in(new_browser(), "lee", ["leads"], otherKey=True).status_code == 401
    assert ("signature" in caplog.text, known(harness)) == (True, {})

    browser, answer = begin("//elsewhere.example")
    (again := new_browser()).cookies = dict(browser.cookies)
    assert browser.get(answer).headers["location"] == "/"
    assert again.get(answer).status_code == 401
    own = " ".join(record.getMessage() for record in caplog.records if record.name.startswith("fedward"))
    assert SECRET not in own and parse_qs(urlsplit(answer).query)["code"][0] not in own


@on_sqlite
@pytest.mark.parametrize("sso", [{"groups_claim": "realm.roles"}], indirect=True)
def test_local_accounts_work_while_the_provider_is_down(harness, provider, new_browser):
    harness.give_passwords("admin")
    provider.set(down=True)
    refused = (browser := new_browser()).get("/login/sso")
    assert (refused.status_code, "Local accounts still work" in refused.text) == (503, True)
    assert sign_in(browser, "admin").status_code == 303
    provider.set({"lee": {"realm": {"roles": ["leads"]}, "groups": ["admins"], "email": "Lee@example.org"}})
    browser.get(provider.answer(browser.get("/login/sso").headers["location"], "lee"))
    assert known(harness) == {"lee@example.org": ("lead", None)}


@on_sqlite
def test_in_chromium_a_user_comes_back_to_their_page_and_is_asked_again_after_signing_out(chromium, harness, provider):
    provider.set({"u1": {"groups": ["admins"], "preferred_username": "ada"}})
    expect.set_options(timeout=WAIT_MILLISECONDS)
    with harness.serving(provider.service_socket.dup()) as url, chromium.new_context(base_url=url) as context:
        context.set_default_timeout(WAIT_MILLISECONDS)
        page = context.new_page()
        page.goto("/account")
        assert_fits_a_phone(page)
        page.get_by_role("link", name="Sign in with your organisation").click()
        page.get_by_label("Who").fill("u1")
        click(page, "Continue")
        expect(page.get_by_text("Your tokens work until")).to_be_visible()
        assert (page.url, page.get_by_label("Current").count()) == (f"{url}/account", 0)
        page.goto("/users")
        page.get_by_role("main").get_by_role("link", name="ada").click()
        expect(page.get_by_text("To change that, change their groups or")).to_be_visible()
        assert_fits_a_phone(page)
        click(page, "Sign out")
        page.get_by_role("link", name="Sign in with your organisation").click()
        expect(page.get_by_label("Who")).to_be_visible()
