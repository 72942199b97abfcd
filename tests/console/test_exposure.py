"""What the console keeps from a website, from a journal, and from a steward, who has no shell on the machine."""

import html
import json
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding
from fastapi.testclient import TestClient
from nvflare.lighter.utils import Identity, generate_cert

from console.rig import STEWARD
from fedward.site.registry import Entry, Registry, register
from fedward_admin.hosting import Address
from fedward_console.app import refusing_other_names
from fedward_console.dataset_form import fields_of

SECRET = "not-for-a-steward"


def settled(client, answer):
    while "data-every" in answer.text:
        answer = client.get(answer.url)
    return html.unescape(answer.text)


@pytest.mark.parametrize(
    ("scheme", "host", "status"),
    [
        ("http", "127.0.0.1:8100", 200),
        ("http", "LocalHost", 200),
        ("http", "[::1]:8100", 200),
        ("http", "website.example:8100", 421),
        ("http", "127.0.0.1.website.example", 421),
        ("http", "", 421),
        ("https", "fedward.hospital.example", 200),
    ],
)
def test_without_tls_it_answers_only_to_the_names_of_loopback(site, scheme, host, status):
    in_process = TestClient(refusing_other_names(site.app), base_url=f"{scheme}://testserver")
    assert in_process.get("/login", headers={"Host": host}).status_code == status


def test_a_link_has_the_certificates_name_in_place_of_an_address_that_stands_for_all(tmp_path):
    key, name = rsa.generate_private_key(65_537, 2048), Identity("console")
    made = generate_cert(name, name, key, key.public_key(), server_default_host="fedward.hospital.example")
    (chain := tmp_path / "chain.pem").write_bytes(made.public_bytes(Encoding.PEM))
    assert Address("0.0.0.0", certificate=chain).url(8443) == "https://fedward.hospital.example:8443"
    assert Address("::1").url(8100) == "http://[::1]:8100"


def test_no_file_but_data_can_be_read_through_a_datasets_settings(site, shades, tmp_path):
    (site.home / "machine.json").write_text(json.dumps({SECRET: SECRET}))
    (tmp_path / "link.csv").symlink_to(site.home / "machine.json")
    for file in (site.home / "pacs.yaml", tmp_path / "notes.txt"):
        file.write_text(f"password: {SECRET}\n")
    (tmp_path / "other link.csv").symlink_to(site.home / "pacs.yaml")
    client, files = site.client(), [site.home / "machine.json", site.home / "pacs.yaml", tmp_path / "notes.txt"]
    for key in ("path", "attributes", "partition"):
        for file in (*files, *tmp_path.glob("*link.csv")):
            fields = {"name": "a", "path": str(shades), key: str(file)}
            text = settled(client, client.post("/datasets/-/settings", data=fields))
            assert SECRET not in text and (f"{file} is not a" in text or f"{file} belongs to" in text), (key, file)
    for folder in (site.home, site.home.parent):
        assert "own folder" in client.post("/datasets/-/place", data={"name": "a", "path": str(folder)}).text
    assert "machine.json" not in client.post("/datasets/-/place", data={"browse": str(site.home)}).text
    assert Registry.read(site.home).datasets == {}


def test_what_a_command_registered_stays_and_saving_it_unchanged_checks_it_and_a_look_is_recorded(site, shades):
    data = shutil.copytree(shades, site.home / "pulled" / "shades")
    register(site.home, "shades", entry := Entry(path=(data / "labels.csv").rename(data / "labels.txt")))
    client = site.client()
    saved = client.post("/datasets/-/settings", data=dict(fields_of("shades", entry)))
    assert "The check found no problems" in settled(client, saved)
    for number in (1, 2):
        assert f"page {number} of 8" in client.get(f"/datasets/shades/cases?page={number}").text
    assert [(row.actor, row.subject) for row in site.history("cases")] == [(STEWARD, "the cases of shades")]


def test_the_policy_says_when_no_site_would_read_it(site):
    assert "No site has been set up" in site.client().get("/policy").text
    (site.home / "kit").mkdir()
    assert "No site has been set up" not in site.client().get("/policy").text
