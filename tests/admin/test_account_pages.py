"""The pages of accounts and of the audit log in Chromium: by keyboard alone, with long names and double clicks."""

import threading

import pytest
from playwright.sync_api import expect

from admin.rig import PASSWORD, all_items
from browser.rig import assert_fits_a_phone, sign_in, tab_to
from fedward_admin.accounts import users
from fedward_admin.common.caller import CONSOLE
from fedward_admin.common.errors import RequestError
from fedward_admin.schemas import NewUser

pytestmark = [pytest.mark.process, pytest.mark.parametrize("settings", ["sqlite"], indirect=True)]
ADMIN, NURSE, LABEL, SITE = "a" * 70, "n" * 70, "t" * 70, "S" * 64
CLICK_TWICE = """button => {
  const clickAgain = async () => {
    const { items } = await (await fetch("/api/v1/tokens")).json();
    items.length ? button.click() : setTimeout(clickAgain, 50);
  };
  button.click();
  clickAgain();
}"""
"""The second click comes once the first has made its token, and before that is shown."""


def reach(page, control):
    if not control.evaluate("control => control === document.activeElement"):
        tab_to(page, control)


def type_in(page, label, text):
    reach(page, page.get_by_label(label).first)
    page.keyboard.press("Control+A")
    page.keyboard.insert_text(text)


def press(page, name, role="button"):
    reach(page, page.get_by_role(role, name=name, exact=True).first)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.evaluate("[...document.querySelectorAll('.scroll')].every(one => one.scrollWidth <= one.clientWidth)")
    assert_fits_a_phone(page)


def works(harness, page):
    """Whether the token that the page shows now works, each time that this is called."""
    token = page.get_by_role("status").inner_text().rpartition("=")[2].strip()
    return lambda: harness.client().get("/runs", headers={"Authorization": f"Bearer {token}"}).is_success


def test_an_admin_manages_another_users_tokens_and_access_by_keyboard(page, harness):
    users.add_user(harness.database, CONSOLE, NewUser(name=ADMIN, role="admin", password=PASSWORD))
    page.goto("/users")
    type_in(page, "Name", ADMIN)
    type_in(page, "Password", PASSWORD)
    press(page, "Sign in")
    type_in(page, "Name", NURSE)
    type_in(page, "Site or clinic", SITE)
    reach(page, page.get_by_label("It is new"))
    page.keyboard.press("Space")
    press(page, "Add the user")
    press(page, NURSE, "link")
    tokens = []
    for label in (LABEL, "second"):
        type_in(page, "What it is for", label)
        press(page, "Make a token")
        tokens.append(works(harness, page))
    press(page, "Revoke")
    assert [token() for token in tokens] == [True, False]
    press(page, "Disable")
    expect(page.get_by_role("button", name="Make a token")).to_have_count(0)
    press(page, "Enable")
    expect(page.locator("#tokens td:last-child")).to_have_text(["revoked", "revoked"])
    assert not tokens[0]()
    press(page, "What happened to them", "link")
    expect(page.locator("#events tr", has_text="token.")).to_have_count(4)

    page.goto(f"/users/{ADMIN}")
    expect(page.locator("#tokens")).to_contain_text(f"made for {NURSE}")
    press(page, "Disable")
    expect(page.get_by_role("alert")).to_contain_text("no admin who can sign in")
    page.goto("/account")
    for label in ("Current", "New, of", "The same again"):
        type_in(page, label, "not the current one")
    press(page, "Change it")
    expect(page.get_by_role("alert")).to_have_text("The current password is wrong.")
    press(page, "Sign out")


def test_a_double_click_makes_one_token_and_shows_it(page, harness, monkeypatch):
    harness.give_passwords("lead")
    sign_in(page, "/account", "lead")
    issue, clicked_twice, posts = users.issue_token, threading.Event(), []

    def answering_late(*arguments):
        issued = issue(*arguments)
        clicked_twice.wait(60)
        return issued

    def note(request):
        posts.extend([request] * (request.method == "POST"))
        if len(posts) == 2:
            clicked_twice.set()

    monkeypatch.setattr(users, "issue_token", answering_late)
    page.on("request", note)
    page.get_by_label("What it is for").fill("once")
    with page.expect_event("load"):
        page.get_by_role("button", name="Make a token").evaluate(CLICK_TWICE)
    expect(page.locator("#tokens tbody tr")).to_have_count(1)
    assert len(posts) == 2 and works(harness, page)()


def test_an_auditor_finds_a_run_and_a_lock_out_by_keyboard_and_gets_no_changed_model(page, harness, finished):
    harness.store(finished.study.model_copy(update={"name": "R" * 64}), [SITE])
    folder = harness.service.settings.run_folder(harness.adopt(finished))
    harness.give_passwords("auditor")
    for _ in range(5):
        with pytest.raises(RequestError):
            harness.service.passwords.check("lead", "wrong", "")
    sign_in(page, "/audit", "auditor")
    for name in ("r" * 64, SITE.lower()):
        type_in(page, "To run, user or site", name)
        press(page, "Filter")
        expect(page.locator("#events a")).to_have_text(["R" * 64])
    press(page, "Clear", "link")
    reach(page, page.get_by_label("Did"))
    page.keyboard.type("L")
    press(page, "Filter")
    expect(page.locator("#events tbody tr")).to_contain_text(["lead"])

    (folder / "model.safetensors").write_text("other")
    with (folder / "ledger.jsonl").open("a") as file:
        file.write("{}\n")
    press(page, "Verify all records", "link")
    for named in ("model.safetensors was changed", "ledger.jsonl was added to"):
        expect(page.get_by_role("alert")).to_contain_text(named)
    page.goto(f"/runs/{folder.name}")
    press(page, "model.safetensors", "link")
    expect(page.get_by_role("alert")).to_contain_text("is not served")
    assert all_items(harness.client("auditor"), "/audit", action="run.download") == []
