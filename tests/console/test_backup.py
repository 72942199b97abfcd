"""A site's backup holds its console's accounts and history."""

import shutil

import pytest

from fedward_admin.accounts import users
from fedward_admin.common.caller import CONSOLE
from fedward_admin.schemas import NewUser
from fedward_console.console import Console
from fedward_provision.machine_identity import MachineIdentity
from fedward_provision.poc import Poc
from release.stored import command
from support.backups import new_key


@pytest.fixture
def home(tmp_path):
    home = Poc.prepare(tmp_path / "poc", 1).nodes["site-1"].home
    MachineIdentity(counter=5).write(home)
    return home


@pytest.mark.parametrize(("verb", "keeps_access"), [("backup", False), ("move", True)])
def test_a_restore_keeps_the_history_and_only_a_move_keeps_passwords(site, tmp_path, verb, keeps_access):
    users.add_user(site.console.database, CONSOLE, NewUser(name="ada", role="admin", password="a password for tests"))
    key = new_key("site", tmp_path / "key")
    command("site", verb, tmp_path / "site.age")
    site.console.stop()
    shutil.rmtree(site.home)
    command("site", "restore", tmp_path / "site.age", *key)
    site.console = Console(site.home)
    assert [row.subject for row in site.history("user.add")] == ["ada"]
    assert site.console.has_stewards() == keeps_access
    assert site.console.folder.stat().st_mode & 0o077 == 0


def test_a_home_that_was_put_back_ends_the_sessions_of_a_running_console(site):
    client = site.client()
    command("site", "restore", "--in-place")
    assert "No one can sign in yet" in client.get("/history").text
