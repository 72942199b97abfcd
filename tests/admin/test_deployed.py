"""The service as it is deployed: on PostgreSQL, under its own TLS or behind nginx, in Chromium and in Firefox."""

import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest
from playwright.sync_api import expect

from admin.rig import all_items, csrf_in
from browser.rig import PASSWORD, click, new_page, sign_in
from fedward_admin.accounts import users
from fedward_admin.browser.runtime import runtime_folder
from fedward_admin.common.caller import CONSOLE
from fedward_admin.schemas import NewUser
from operations.rig import FEDWARD, free_port, until

pytestmark = [pytest.mark.process, pytest.mark.parametrize("settings", ["postgresql"], indirect=True)]
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate {startup}/server.crt; ssl_certificate_key {startup}/server.key;
    location / {{
      proxy_pass {service}; proxy_bind 127.0.0.2; client_max_body_size 4m;
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-For $remote_addr;
      proxy_set_header X-Forwarded-Proto https;
    }}
  }}
}}
"""


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def serving(settings, kit, *options):
    where = ("--kit", kit, "--dir", settings.folder, "--database", settings.database_url, "--port", "0")
    with started(FEDWARD, "admin", "serve", *where, *options) as service:
        yield service.stdout.readline().split()[-1]


def listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True


def test_behind_a_proxy_cookies_are_secure_and_the_log_has_each_users_own_address(
    chromium, harness, settings, kit, finished, tmp_path
):
    if not (nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")):
        pytest.skip("nginx is not installed")
    run, port = harness.adopt(finished), free_port()
    harness.give_passwords("admin")
    with serving(settings, kit, "--proxy", "127.0.0.2") as service:
        (tmp_path / "nginx.conf").write_text(
            NGINX.format(port=port, startup=kit.parent / "server/startup", service=service)
        )
        with (
            started(nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"),
            new_page(chromium, url := f"https://127.0.0.1:{port}", ignore_https_errors=True) as page,
        ):
            until(lambda: listens(port), 60)
            sign_in(page, f"/runs/{run}", "admin")
            expect(page.locator("h1 .badge")).to_have_text("finished")
            flags = {
                (one["name"][:7], one["secure"], one["httpOnly"], one["sameSite"]) for one in page.context.cookies()
            }
            assert flags == {("__Host-", True, True, "Lax")}
            page.goto("/account")
            page.get_by_label("What it is for").fill("script")
            click(page, "Make a token")
            expect(page.get_by_role("status")).to_contain_text(f"FEDWARD_URL={url}")
            page.goto("/audit/verification")
            expect(page.get_by_role("status")).to_contain_text("Intact")
            click(page, "Sign out")
            assert [one["name"] for one in page.context.cookies()] == [f"__Host-fedward-login-{port}"]
        with httpx.Client(base_url=service, headers={"X-Forwarded-For": "192.0.2.1"}, trust_env=False) as direct:
            direct.post("/login", data={"name": "admin", "password": PASSWORD, "csrf": csrf_in(direct.get("/login"))})
        # As the proxy would pass on a user who came without TLS.
        transport = httpx.HTTPTransport(local_address="127.0.0.2")
        with httpx.Client(base_url=service, headers={"X-Forwarded-For": "192.0.2.1"}, transport=transport) as proxy:
            assert [proxy.get(path).status_code for path in ("/login", "/api/v1/health")] == [403, 200]
    assert [row["address"] for row in all_items(harness.client("auditor"), "/audit", action="login")] == [
        "127.0.0.1"
    ] * 2


def test_a_clinic_works_in_firefox_under_the_services_own_tls(
    harness, settings, kit, with_clinics, installed_runtime, shades, tmp_path
):
    if not (binary := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not installed")
    # Playwright drives only its own build of Firefox.
    from marionette_driver.marionette import Marionette

    run, startup = harness.adopt(with_clinics), kit.parent / "server" / "startup"
    shutil.copytree(installed_runtime, runtime_folder(settings.folder))
    users.add_user(harness.database, CONSOLE, NewUser(name="nurse", role="member", site="clinic", password=PASSWORD))
    with serving(settings, kit, "--certificate", startup / "server.crt", "--key", startup / "server.key") as url:
        firefox = Marionette(bin=binary, headless=True, port=free_port(), gecko_log=str(tmp_path / "gecko.log"))
        try:
            firefox.start_session({"acceptInsecureCerts": True})
            firefox.timeout.implicit = 60

            def find(selector):
                return firefox.find_element("css selector", selector)

            firefox.navigate(f"{url}/runs/{run}/clinic")
            find("[name=name]").send_keys("nurse")
            find("[name=password]").send_keys(PASSWORD)
            find("button.primary").click()
            until(find("#work").is_displayed, 60)
            assert {(one["name"][:7], one["secure"], one["httpOnly"]) for one in firefox.get_cookies()} == {
                ("__Host-", True, True)
            }
            files = [shades / f"SECRET-a-{patient}-0.png" for patient in range(2)]
            find("#files").send_keys("\n".join(map(str, files)))
            with suppress(AssertionError):
                until(lambda: find("#adding-note").text, 120)
            assert find("#adding-note").text == "Added 2 images.", find("#clinic").text
            for _ in files:
                truth = "dark" if find("#name").text == files[0].name else "light"
                assert find("#verdict").text.startswith(f"Suggested: {truth}")
                find("#accept").click()
            find("#kept[aria-busy=false]")
            firefox.refresh()
            until(lambda: find("#count-labelled").text == "2", 60)
        finally:
            firefox.cleanup()
