"""Who gets into the console, and how."""

import re
import shutil

import httpx
import pytest
from playwright.sync_api import expect

from admin.rig import csrf_in
from admin.rig import sign_in as post_sign_in
from browser.rig import PASSWORD, sign_in
from console.rig import STEWARD, look, press, type_in
from fedward_console import routers
from fedward_console.poc_console import USER, PocConsole
from release.stored import command

OTHER = "another password for tests"


def choose(page, password, again=None):
    type_in(page, "Password", password)
    type_in(page, "The same again", again or password)
    press(page, "Save and sign in")


def test_every_page_and_form_needs_a_sign_in_and_none_is_cached(site):
    routes = [route for module in routers.PAGE_MODULES for route in module.router.routes]
    stranger = site.client(signed_in=False)
    assert len(routes) > 5
    for route in routes:
        for method in route.methods:
            response = stranger.request(method, re.sub(r"{\w+(:\w+)?}", "0", route.path))
            assert (response.status_code, response.headers["location"][:6]) == (303, "/login"), route.path
    for address in routers.NAVIGATION:
        response = site.client().get(address)
        assert (response.status_code, response.headers["cache-control"]) == (200, "no-store"), address


def test_a_form_from_another_site_changes_nothing(site):
    client = site.client()
    del client.headers["X-CSRF-Token"]
    assert client.post("/stewards", data={"name": "visitor"}).status_code == 403
    assert [row.subject for row in site.history("user.add")] == [STEWARD]


def test_the_command_invites_and_the_link_opens_only_its_own_page(site):
    first, second = (re.search(r"key=(\S+)", command("site", "console", "--invite", "Ada"))[1] for _ in range(2))
    stranger = site.client(signed_in=False)
    assert [stranger.get(f"/welcome?key={key}").status_code for key in (first, second, "", "é")] == [403, 200, 403, 403]
    assert stranger.get(f"/welcome?key={site.console.first_key}").status_code == 403
    assert stranger.get("/history", headers={"Authorization": f"Bearer {second}"}).status_code == 403
    assert "use up to 100 letters" in command("site", "console", "--invite", "Ada Okafor", code=2)


def accept(client, text):
    key = re.search(r"key=([\w-]+)", text)[1]
    return client.post(f"/welcome?key={key}", data={"password": OTHER, "again": OTHER}).status_code


def test_the_only_steward_gets_back_in_after_a_lock_out(site):
    browser = site.client(signed_in=False)
    accept(browser, command("site", "console", "--invite", "ada"))
    assert [post_sign_in(browser, "ada", "wrong").status_code for _ in range(5)] == [401] * 5
    assert "fedward site console --invite" in post_sign_in(browser, "ada", OTHER).text
    assert accept(browser, command("site", "console", "--invite", "ada")) == 303
    assert post_sign_in(browser, "ada", OTHER).status_code == 303


def test_a_steward_who_is_shut_out_cannot_return_by_a_link_that_they_made(site):
    accept(site.client(signed_in=False), command("site", "console", "--invite", STEWARD))
    steward, ada = site.client(), site.client(signed_in=False)
    accept(ada, steward.post("/stewards", data={"name": "ada"}).text)
    fields = {"csrf": csrf_in(ada.get("/stewards"))}
    made = [ada.post("/stewards", data=fields | {"name": name}, follow_redirects=True).text for name in ("bo", STEWARD)]
    others = steward.post("/stewards", data={"name": "cy"}).text
    assert "can no longer sign in" in steward.post("/stewards/remove", data={"who": "ada"}).text
    assert [accept(ada, text) for text in (*made, others)] == [403, 403, 303]


def test_it_keeps_to_loopback_without_a_certificate(monkeypatch):
    monkeypatch.setattr("fedward_admin.hosting.listening", lambda *_: pytest.fail("It would listen."))
    assert "Give --certificate and --key." in command("site", "console", "--host", "0.0.0.0", code=2)


@pytest.mark.process
def test_the_first_steward_makes_an_account_invites_another_and_shuts_them_out_by_keyboard(stranger, site):
    page, first = stranger, f"/welcome?key={site.console.first_key}"
    page.goto("/")
    expect(page.get_by_role("heading")).to_have_text("No one can sign in yet")
    page.goto(first)
    page.keyboard.insert_text(STEWARD)
    choose(page, PASSWORD, OTHER)
    expect(page.get_by_role("alert")).to_contain_text("differ")
    look(page, "welcome")
    choose(page, PASSWORD)
    press(page, "Stewards")
    type_in(page, "Name", "Ada")
    press(page, "Make the link")
    link = page.inner_text("#link")
    look(page, "stewards")
    press(page, "Sign out")

    assert page.goto(first).status == 403
    page.goto(link)
    choose(page, OTHER)
    expect(page.locator(".who")).to_have_text("ada")
    press(page, "Sign out")
    assert page.goto(link).status == 403

    sign_in(page, "/stewards", STEWARD)
    press(page, "Shut out ada")
    press(page, "New link for ada")
    press(page, "History")
    expect(page.locator("tbody")).to_contain_text("Added the steward ada")
    look(page, "history")
    press(page, "Sign out")
    sign_in(page, None, "ada", OTHER)
    expect(page.get_by_role("alert")).to_contain_text("The name or the password is wrong")


@pytest.mark.process
def test_a_pocs_console_loads_at_its_first_visit_and_never_loads_torch(home):
    console = PocConsole(home / "console")
    try:
        console.up()
        url, process = console.url, console.process()
        assert not (console.folder / "service.sqlite").exists()
        with httpx.Client(base_url=url, timeout=120, follow_redirects=True, trust_env=False) as client:
            login = {"name": USER, "password": console.password(), "csrf": csrf_in(client.get("/"))}
            assert "Sign out" in client.post("/login", data=login).text
            assert {client.get(address).status_code for address in routers.NAVIGATION} == {200}
        assert not any("libtorch" in mapped.path for mapped in process.memory_maps())
        console.down()
        assert not console.url
        console.up()
        assert (console.url, console.password()) == (url, login["password"])
        process = console.process()
        shutil.rmtree(console.folder)
        process.wait(120)
    finally:
        console.down()
