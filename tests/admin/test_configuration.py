"""`service.yaml`, and the files that hold its secrets."""

import re
import tempfile
from pathlib import Path

import pytest

from fedward.errors import InputError
from fedward.notices.settings import Email, Webhook, read_secret
from fedward_admin.configuration import Configuration, SingleSignOn
from release.stored import command

MANUAL = (Path(__file__).parents[2] / "docs" / "service.md").read_text()
EXAMPLE = "".join(re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL))


def read(folder, text):
    (folder / "service.yaml").write_text(text)
    return Configuration.read(folder)


def test_the_manuals_example_is_read_and_it_names_every_key(tmp_path):
    assert Configuration.read(tmp_path) == read(tmp_path, "# Nothing yet.") == Configuration()
    given = read(tmp_path, EXAMPLE)
    assert (given.email.security, given.email.address[1], given.sso.groups["north-staff"].site) == (
        "starttls",
        587,
        "north",
    )
    keys = {key for section in (given, given.sso, given.webhook, given.email) for key in type(section).model_fields}
    assert [key for key in keys if not re.search(rf"\b{key}[`:]", MANUAL)] == []


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("format: 1", "format: 2", "format: got '2'"),
        ("url: https://fl.example.org:8443", "", "sso needs url"),
        (":8443", ":8443/fedward", "url: write only the host"),
        (":8443", ":port", "url: "),
        ("issuer: https", "issuer: http", "sso.issuer: write an address that begins with https://"),
        ("client_id", "clientid", "sso.clientid: unknown key. Did you mean client_id?"),
        (", site: north", "", "sso.groups.north-staff: a member needs a site"),
        ("site: north", "sight: north", "sso.groups.north-staff.sight: unknown key"),
        ("{role: admin}", "admin", "sso.groups.fl-admins: got 'admin'; it takes keys: role, site"),
        ("role: admin", "role: boss", "sso.groups.fl-admins.role: got 'boss'"),
        ("north-staff", "fl-admins", "given twice"),
        ("https://hooks", "https://lee:SECRET@hooks", "webhook.url: write the address without a name and password"),
        ("password_file: smtp.secret", "password: SECRET", "email.password: unknown key"),
        ("user: fedward", "user: fedward\n  security: none", "would travel in clear"),
        ("[lee@example.org]", "lee@example.org, sam@example.org", "several as a list"),
        ("smtp.example.org", "smtp.example.org:25", "its port under `port`"),
    ],
)
def test_a_fault_is_named_and_no_secret_is_quoted(tmp_path, old, new, words):
    assert old in EXAMPLE
    with pytest.raises(InputError, match=re.escape(words)) as raised:
        read(tmp_path, EXAMPLE.replace(old, new))
    assert "SECRET" not in str(raised.value)


def test_port_465_means_tls_and_scopes_may_be_one_line():
    mail = {"host": "localhost", "sender": "a@example.org", "to": "b@example.org"}
    assert [Email(**mail, port=port).security for port in (465, 587)] == ["tls", "starttls"]
    sso = {"issuer": "https://example.org", "client_id": "a", "client_secret_file": "b"}
    found = SingleSignOn(**sso, groups={"a": {"role": "lead"}}, scopes="profile, email groups")
    assert found.scopes == ["profile", "email", "groups"]


def test_a_file_under_another_name_is_not_passed_over(tmp_path):
    (tmp_path / "service.yml").write_text(EXAMPLE)
    with pytest.raises(InputError, match=r"Name it service\.yaml"):
        Configuration.read(tmp_path)


def test_a_secret_is_one_line_and_a_webhooks_is_long_enough(tmp_path):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbf U0VDUkVU\r\n")
    assert read_secret(tmp_path, "secret") == "U0VDUkVU"
    with pytest.raises(InputError, match="24 bytes or more"):
        Webhook(url="https://example.org", secret_file="secret").key(tmp_path)
    for content in (b"", b"one\ntwo", "SECRET".encode("utf-16")):
        (tmp_path / "secret").write_bytes(content)
        with pytest.raises(InputError, match="one line of ASCII"):
            read_secret(tmp_path, "secret")
    with pytest.raises(InputError, match="No such file"):
        read_secret(tmp_path, "absent")


def test_a_secret_that_every_account_can_read_is_refused():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (folder := Path(name)).chmod(0o755)
        (folder / "service.yaml").write_text("webhook: {url: 'https://hooks.invalid', secret_file: secret}")
        (folder / "secret").write_text("U0VDUkVU" * 4)
        (folder / "secret").chmod(0o644)
        assert "Set its mode to 600" in command("admin", "notify", "--dir", folder, code=2)
        folder.chmod(0o700)
        assert read_secret(folder, "secret") == "U0VDUkVU" * 4
