import os
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from fastapi.testclient import TestClient

from browser.rig import assert_fits_a_phone
from fedward_admin.accounts import users
from fedward_admin.audit import log as audit_log
from fedward_admin.common.caller import CONSOLE, Caller
from fedward_admin.schemas import NewUser
from fedward_console.app import create_app
from fedward_console.console import Console

STEWARD = "wilhelmina.featherstonehaugh-cholmondeley@st-bartholomews.example.org.uk"
LONG_NAME = "chest_radiographs_of_the_emergency_department_2019_to_2024_final"


class Site:
    """A console whose steward is added when first needed."""

    def __init__(self, home):
        self.home, self.console = home, Console(home)
        self.app, self.url = create_app(self.console), None

    def session(self):
        if not users.list_users(self.console.database):
            users.add_user(self.console.database, CONSOLE, NewUser(name=STEWARD, role="admin"))
        return users.open_session(self.console.database, Caller(STEWARD, "admin"))

    def cookie(self):
        return {"name": f"fedward-session-{self.url.rpartition(':')[2]}", "value": self.session(), "url": self.url}

    def client(self, signed_in=True):
        """For tests that need no browser. Its posts carry the session's CSRF token, and it follows redirects."""
        client = TestClient(self.app, follow_redirects=signed_in)
        if signed_in:
            client.cookies["fedward-session-0"] = secret = self.session()
            client.headers["X-CSRF-Token"] = users.identify(self.console.database, secret, True, "").csrf
        return client

    def history(self, action):
        with self.console.database.reading() as session:
            return [row for row in audit_log.oldest_first(session) if row.action.startswith(action)]

    @contextmanager
    def serving(self):
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(self.app, log_level="warning", timeout_graceful_shutdown=2))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            yield self.url
        finally:
            server.should_exit = True
            thread.join(30)


def tab_to(page, name):
    """Presses Tab until the control whose label or text begins with `name` has the focus."""
    named = """() => { const it = document.activeElement;
        return it === document.body ? "" : (it.ariaLabel || it.labels?.[0]?.textContent || it.textContent).trim() }"""
    for _ in range(200):
        page.keyboard.press("Tab")
        if " ".join(page.evaluate(named).split()).startswith(name):
            return
    raise AssertionError(f"The keyboard does not reach {name!r} on {page.url}")


def press(page, name):
    """Follows a link or sends a form by keyboard alone."""
    tab_to(page, name)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def type_in(page, label, text):
    tab_to(page, label)
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(text) if text else page.keyboard.press("Delete")


def look(page, name):
    """The page must fit a desk's screen and a phone's. FEDWARD_TEST_PICTURES names a folder for pictures."""
    assert page.evaluate("document.documentElement.scrollWidth") == 1280, page.url
    if folder := os.environ.get("FEDWARD_TEST_PICTURES"):
        for width in (390, 1280):
            page.set_viewport_size({"width": width, "height": 900})
            page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True)
    assert_fits_a_phone(page)
