"""The service keeps passwords off the network and off the command line."""

import pytest
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from fedward.errors import InputError
from fedward_admin.hosting import Address, refusing_plain_http
from fedward_admin.serving import serve
from fedward_admin.settings import Settings
from release.stored import command


@pytest.mark.parametrize(
    ("url", "peer", "status"),
    [
        ("http://service/login", "192.0.2.1", 403),
        ("http://service/login", "not an address", 403),
        ("http://service/login", "127.0.0.1", 200),
        ("https://service/login", "192.0.2.1", 200),
        ("http://service/api/v1/ready", "192.0.2.1", 200),
    ],
)
def test_plain_http_from_another_machine_gets_only_the_health_checks(url, peer, status):
    in_process = TestClient(refusing_plain_http(PlainTextResponse("page")), client=(peer, 1))
    assert in_process.get(url).status_code == status


@pytest.mark.parametrize("proxy", ["*", "0.0.0.0/0", "127.0.0.2,::/0", "nginx"])
def test_a_proxy_is_named_by_its_address(tmp_path, proxy):
    with pytest.raises(InputError, match="the proxy's own IP address"):
        serve(Settings(tmp_path), tmp_path, Address(proxy=proxy), print)


def test_the_databases_password_is_taken_only_from_the_environment(tmp_path, monkeypatch):
    words, url = ("admin", "backup", tmp_path / "file", "--dir", tmp_path), "postgresql://ada:secret@127.0.0.1/fl"
    told = command(*words, "--database", url, code=2)
    assert "FEDWARD_DATABASE" in told and "secret" not in told
    monkeypatch.setenv("FEDWARD_DATABASE", url)
    assert "has no key for them yet" in command(*words, code=2)
