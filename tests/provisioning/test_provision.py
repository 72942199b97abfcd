import json
import pkgutil
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import argon2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from fedward.errors import InputError
from fedward_provision import certificates
from fedward_provision.kit import Kit
from fedward_provision.provision import request_certificate
from operations.rig import FEDWARD, PASSPHRASE, fedward, succeed
from release.stored import PASSWORD, command, unpack


def certificate(provisioned, name):
    return certificates.read_certificate(Kit.read(provisioned.kits / name).certificate)


def test_the_servers_certificate_covers_every_name_and_address_under_a_long_lived_root(provisioned):
    assert certificates.covered_hosts(certificate(provisioned, "server")) == [
        "fl.example.org",
        "fl.internal",
        "203.0.113.7",
    ]
    root = certificates.read_certificate(Kit.read(provisioned.kits / "north").root)
    assert root.not_valid_after_utc > datetime.now(UTC) + timedelta(days=19 * 365)
    for name in ("server", "admin", "north", "south"):
        certificate(provisioned, name).verify_directly_issued_by(root)


def test_each_private_key_is_in_one_file_that_only_its_owner_reads_and_the_roots_is_encrypted(provisioned):
    holders = {path for path, (content, _) in provisioned.files().items() if b"PRIVATE KEY" in content}
    assert holders == {provisioned.out / "authority.json", *(Kit.read(kit).key for kit in provisioned.kits.iterdir())}
    assert all(path.stat().st_mode & 0o077 == 0 for path in (*holders, provisioned.out))
    books = (provisioned.out / "authority.json").read_text()
    assert books.count("BEGIN ENCRYPTED PRIVATE KEY") == 1 and "BEGIN PRIVATE KEY" not in books
    assert_hard_to_guess(provisioned.out / "authority.json", PASSPHRASE)


def assert_hard_to_guess(authority, passphrase):
    """Another library's Argon2id opens the key as docs/formats.md says, and the passphrase alone does not."""
    stored = json.loads(authority.read_text())
    pem, how = stored["encrypted_key"].encode(), stored["derivation"]
    with pytest.raises(ValueError):
        serialization.load_pem_private_key(pem, passphrase.encode())
    assert stored["format"] == 3 and how["memory_kib"] >= 256 * 1024
    settings = bytes.fromhex(how["salt"]), how["iterations"], how["memory_kib"], how["lanes"]
    password = argon2.low_level.hash_secret_raw(passphrase.encode(), *settings, 32, argon2.Type.ID).hex()
    root = x509.load_pem_x509_certificate(stored["root"].encode())
    assert serialization.load_pem_private_key(pem, password.encode()).public_key() == root.public_key()


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_weakly_encrypted_root_key_is_upgraded_and_the_command_fails_until_it_is(release, tmp_path, monkeypatch):
    file = unpack(release, "authority", tmp_path) / "consortium.yaml"
    monkeypatch.setenv("FEDWARD_PASSPHRASE", "not the passphrase")
    command("provision", file, code=2)
    assert (tmp_path / "trial/kits/north/kit.json").exists()
    monkeypatch.setenv("FEDWARD_PASSPHRASE", PASSWORD)
    command("provision", file)
    assert_hard_to_guess(tmp_path / "trial/authority.json", PASSWORD)
    monkeypatch.delenv("FEDWARD_PASSPHRASE")
    command("provision", file)


@pytest.mark.parametrize("name", ["server", "north"])
def test_a_kit_loads_no_class_but_fedwards_and_the_plumbing_that_it_names_itself(provisioned, name):
    resources = json.loads((provisioned.kits / name / "local" / "resources.json").read_text())
    own = {component["path"] for component in resources["components"]}
    assert all(path.startswith("fedward.") or path in own for path in resources["class_allow_list"])
    assert not any("logging" in path for path in own)
    assert "/tmp" not in json.dumps(resources)
    assert name == "server" or resources["allow_log_streaming"] is False


def test_provisioning_again_changes_nothing_and_needs_no_passphrase(provisioned):
    before = provisioned.files()
    assert provisioned.provision(passphrase=None) == {}
    assert provisioned.files() == before


def test_adding_a_site_touches_no_other_kit(provisioned):
    provisioned.document["sites"].append("east")
    assert list(provisioned.provision()) == ["east"]


def test_renewing_a_site_needs_only_its_kit_and_the_servers_handed_out(provisioned):
    before = certificate(provisioned, "north")
    provisioned.document["certificate_days"] = 700
    assert provisioned.provision(renew=["north"]) == {
        "server": ["startup/revoked.crl"],
        "north": ["startup/client.crt", "startup/client.key"],
    }
    assert certificate(provisioned, "north").not_valid_after_utc > before.not_valid_after_utc + timedelta(days=300)


def test_a_new_alias_changes_the_servers_certificate_and_keeps_its_key(provisioned):
    provisioned.document["server"]["aliases"].append("fl2.example.org")
    assert provisioned.provision() == {"server": ["kit.json", "startup/server.crt"]}


def test_removal_must_be_stated_changes_only_the_servers_kit_and_is_final(provisioned):
    provisioned.document["sites"] = ["north"]
    with pytest.raises(InputError, match="south has a valid kit"):
        provisioned.provision()
    provisioned.document["removed"] = ["south"]
    assert provisioned.provision() == {"server": ["removed.json", "startup/revoked.crl"]}
    del provisioned.document["removed"]
    assert provisioned.provision() == {}
    provisioned.document["sites"].append("south")
    with pytest.raises(InputError, match="south was removed"):
        provisioned.provision()


def test_a_kit_that_was_handed_out_and_deleted_keeps_its_certificate(provisioned):
    before = certificate(provisioned, "north")
    shutil.rmtree(provisioned.kits / "north")
    assert provisioned.provision(passphrase=None) == {} and not Kit.read(provisioned.kits / "north").key.exists()
    assert certificate(provisioned, "north") == before


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"sites": ["north", "south", "east"]}, {"passphrase": "another passphrase"}, "not the passphrase"),
        ({}, {"renew": ["nort"]}, "no such kit"),
        ({}, {"revoke": ["north", "nort"]}, "no such kit"),
        ({}, {"revoke": ["north"], "passphrase": "another passphrase"}, "not the passphrase"),
        ({"name": "other"}, {}, "belongs to the consortium trial"),
        ({"removed": ["west"]}, {}, "west never had a kit"),
        ({"sites": ["north", {"name": "south", "request": "absent.csr"}]}, {}, "Cannot read"),
        ({"sites": ["north", {"name": "south", "request": "consortium.yaml"}]}, {}, "is not a request"),
    ],
)
def test_a_mistake_changes_nothing(provisioned, change, options, message):
    before = provisioned.files()
    provisioned.document |= change
    with pytest.raises(InputError, match=message):
        provisioned.provision(**options)
    assert provisioned.files() == before


def test_a_site_can_go_over_to_a_key_of_its_own_and_keeps_it_when_renewed(provisioned, tmp_path):
    fingerprint = request_certificate("south", tmp_path / "kit", provisioned.folder / "south.csr")
    assert request_certificate("south", tmp_path / "kit", provisioned.folder / "south.csr") == fingerprint
    provisioned.document["sites"][1] = {"name": "south", "request": "south.csr"}
    for renew, revoked in (([], {"server": ["startup/revoked.crl"]}), (["south"], {})):
        assert provisioned.provision(renew) == revoked | {"south": ["startup/client.crt"]}
        assert certificates.fingerprint(certificate(provisioned, "south").public_key()) == fingerprint
        assert not Kit.read(provisioned.kits / "south").key.exists()


def test_a_request_in_another_sites_name_is_refused(provisioned, tmp_path):
    request_certificate("east", tmp_path / "kit", provisioned.folder / "east.csr")
    provisioned.document["sites"][0] = {"name": "north", "request": "east.csr"}
    with pytest.raises(InputError, match="is the request of 'east'"):
        provisioned.provision()


@pytest.mark.process
def test_the_command_lists_expiry_dates_and_announces_one_thirty_days_ahead(provisioned):
    for site, days in (("north", 30), ("south", 32)):
        provisioned.document["certificate_days"] = days
        provisioned.provision(renew=[site])
    listed = fedward("provision", provisioned.folder / "consortium.yaml", "--json", FEDWARD_PASSPHRASE="")
    expires = {kit["name"]: kit["expires"] for kit in json.loads(listed.stdout)["kits"]}
    assert datetime.fromisoformat(expires["south"]) == certificate(provisioned, "south").not_valid_after_utc
    assert "north expires in 29 days" in listed.stderr and "south" not in listed.stderr


@pytest.mark.process
@pytest.mark.parametrize(("passphrase", "message"), [("", "set FEDWARD_PASSPHRASE"), ("short", "at least 12")])
def test_a_new_authority_needs_a_passphrase(provisioned, tmp_path, passphrase, message):
    done = fedward(
        "provision", provisioned.folder / "consortium.yaml", "--out", tmp_path / "new", FEDWARD_PASSPHRASE=passphrase
    )
    assert done.returncode == 2 and message in done.stderr
    succeed("provision", provisioned.folder / "consortium.yaml", "--out", tmp_path / "new")


@pytest.mark.process
def test_provisioning_and_supervision_load_no_torch():
    modules = "fedward_cli.main, fedward_provision.provision, fedward_provision.doctor, fedward.supervisor"
    script = f"import sys, {modules}, fedward_provision.hooks; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


@pytest.mark.process
@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize(("kit", "role"), [("server", "server"), ("north", "site"), ("north", "console")])
def test_systemd_accepts_the_unit(provisioned, tmp_path, kit, role):
    unit = (provisioned.kits / kit / f"fedward-{role}@.service").read_text()
    (path := tmp_path / f"fedward-{role}@root.service").write_text(
        unit.replace("/usr/local/bin/fedward", f'"{FEDWARD}"')
    )
    verified = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True, timeout=60)
    assert verified.returncode == 0 and path.name not in verified.stderr, verified.stderr


@pytest.mark.parametrize("name", ["WorkspaceStorage", "ServerLauncher", "SiteLauncher", "ServerHooks", "SiteHooks"])
def test_the_components_that_released_kits_name_are_still_there(name):
    assert isinstance(pkgutil.resolve_name(f"fedward_provision.hooks.{name}"), type)
