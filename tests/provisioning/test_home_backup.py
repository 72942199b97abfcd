"""Backups of a site that has run real private studies, in one process."""

import gc
import json
import re
import shutil
import threading

import pytest

from fedward.errors import RunError
from fedward.site.asking import objection_to
from fedward.site.database import COUNT_FILE, DATABASE_FILE, open_database
from fedward.site.restores import note_new_machine
from fedward.storage.files import write_atomically
from fedward.wire.causes import Cause
from fedward_provision.machine_identity import MachineIdentity
from release.stored import command
from support.backups import decrypted, new_key, unpacked

PRIVATE = ("privacy={unit: site, epsilon: 4, clip: 0.01}", "training.rounds=1")


class Site:
    """The site `a` of a federation, with a kit."""

    def __init__(self, loopback, kit, folder, monkeypatch):
        self.loopback, self.folder, self.home, self.runs = loopback, folder, folder / "a", 0
        monkeypatch.setenv("FEDWARD_HOME", str(self.home))
        self.home.mkdir(parents=True)
        (self.home / "kit").symlink_to(kit)
        MachineIdentity(counter=5).write(self.home)
        self.backup, self.key = folder / "a.age", new_key("site", folder / "a.key")

    def study(self, *keys):
        self.runs += 1
        return self.loopback(*keys, folder=self.folder, run=f"{self.runs:012x}")

    def spent(self):
        return json.loads(command("site", "budget", "--json"))["datasets"]["shades"]["epsilon"]


@pytest.fixture
def site(loopback, first_provisioned, tmp_path, monkeypatch):
    return Site(loopback, first_provisioned.kits / "north", tmp_path / "federation", monkeypatch)


def test_a_restored_site_spends_nothing_until_its_steward_has_stated_what_was_lost(site):
    site.study(*PRIVATE).run()
    command("site", "backup", site.backup)
    site.study(*PRIVATE).run()
    really = site.spent()
    shutil.rmtree(site.home)
    command("site", "restore", site.backup, *site.key)
    assert MachineIdentity.read(site.home).restored and not (site.home / "kit").is_symlink()
    # A study without privacy spends nothing, but the site has forgotten what it answered exactly.
    for keys in (PRIVATE, ["training.rounds=1"]):
        with pytest.raises(RunError, match="restored from a backup"):
            (declined := site.study(*keys)).run()
        assert objection_to(site.home, declined.study, "f" * 12) is Cause.RESTORED

    assert "--spent shades=0" in command("site", "settle", code=2)
    for bad in ("shades", "shades=-1", "shades=nan", "other=1"):
        command("site", "settle", "--spent", bad, "--accept-loss", code=2)
    assert "shades ε = 4" in command("site", "settle", "--spent", "shades=4")
    assert site.spent() == pytest.approx(really, rel=0.01)
    assert "no restore" in command("site", "settle", "--accept-loss", code=2)
    site.study(*PRIVATE).run()


def test_newer_books_are_kept_and_older_ones_copied_back_by_hand_are_noticed(site):
    site.study("training.rounds=1").run()
    command("site", "backup", site.backup)
    older = (site.home / DATABASE_FILE).read_bytes()
    site.study(*PRIVATE).run()
    really = site.spent()
    assert re.search("keeps its own .*books.sqlite", command("site", "restore", site.backup, *site.key))
    assert site.spent() == really and "may lack" not in command("site", "budget")

    (site.home / DATABASE_FILE).write_bytes(older)
    with pytest.raises(RunError, match="restored from a backup"):
        site.study(*PRIVATE).run()
    assert "shades unknown" in command("site", "settle", "--accept-loss")


def test_older_books_are_noticed_once_even_if_their_count_is_copied_back_with_them(site):
    site.study("training.rounds=1").run()
    older = {file: file.read_bytes() for file in site.home.glob("books.*")}
    site.study(*PRIVATE).run()
    (identity := MachineIdentity.read(site.home).with_entries_counted(site.home)).write(site.home)
    (site.home / COUNT_FILE).unlink()
    assert identity.with_entries_counted(site.home) and "may lack" not in command("site", "budget")
    (site.home / COUNT_FILE).unlink()
    for file, content in older.items():
        file.write_bytes(content)
    with pytest.raises(RunError, match="restored from a backup"):
        site.study(*PRIVATE).run()
    command("site", "settle", "--accept-loss")
    identity.with_entries_counted(site.home)
    assert "no restore" in command("site", "settle", "--accept-loss", code=2)


def test_a_restore_brings_back_a_finished_run_that_was_pruned(site):
    federation = site.study("training.rounds=1").run()
    federation.handlers.clear()
    gc.collect()
    model = (run := federation.site_folder("a")).joinpath("model.safetensors").read_bytes()
    command("site", "backup", site.backup)
    command("site", "prune", "--days", 0)
    assert sorted(file.name for file in run.iterdir()) == ["pruned", "split.json"]
    assert run.name not in command("site", "restore", site.backup, *site.key)
    assert (run / "model.safetensors").read_bytes() == model and not (run / "pruned").exists()


@pytest.mark.parametrize("loss", ["deleted", "damaged count", "new machine", "in place", "damaged and restored"])
def test_every_way_to_lose_entries_holds_the_budget_and_ends_the_approvals(site, loss):
    (study := site.folder / "study.json").write_text(site.study().study.model_dump_json())
    command("site", "approve", study)
    match loss:
        case "deleted":
            (site.home / DATABASE_FILE).unlink()
        case "damaged count":
            (site.home / COUNT_FILE).write_text("{")
        case "new machine":
            with open_database(site.home) as database:
                note_new_machine(database)
        case "in place":
            command("site", "restore", "--in-place")
        case _:
            command("site", "backup", site.backup)
            (site.home / DATABASE_FILE).write_bytes(b"damaged" * 100)
            assert "replaced is in" in command("site", "restore", site.backup, *site.key)
    assert "fedward site settle" in command("site", "budget")
    assert not any(one["runs_left"] for one in json.loads(command("site", "studies", "--json"))["studies"])


def test_a_move_keeps_policy_budget_and_approvals_and_leaves_caches_behind(site, tmp_path, monkeypatch):
    (study := site.folder / "study.json").write_text(site.study(*PRIVATE).run().study.model_dump_json())
    command("site", "approve", study)
    (site.home / "policy.yaml").write_text("require_unit: site\n")
    for name in ("runs/000000000001/cache/pixels", "flare/log.txt", "errors.log"):
        write_atomically(site.home / name, b"not for a backup")
    views = [command("site", view) for view in ("budget", "studies", "sent")]
    assert "--key move.key" in command("site", "move", site.backup)
    assert b"not for a backup" not in decrypted(site.backup, site.key[1])
    assert "was moved away" in command("site", "move", tmp_path / "again.age", code=2)
    for home in (tmp_path / "new", site.home):
        monkeypatch.setenv("FEDWARD_HOME", str(home))
        command("site", "restore", site.backup, "--key", site.home / "move.key")
        command("site", "backup", later := tmp_path / f"{home.name}.age")
        assert b"require_unit: site" in decrypted(later, site.key[1])
        assert [command("site", view) for view in ("budget", "studies", "sent")] == views
        assert (home / "policy.yaml").exists() and MachineIdentity.of_site_in(home).stated_counter == 5


def test_a_site_without_a_backup_key_can_move(site, tmp_path, monkeypatch):
    (site.home / "backup-recipients.txt").unlink()
    command("site", "move", site.backup)
    assert b"PRIVATE KEY" not in site.backup.read_bytes()
    monkeypatch.setenv("FEDWARD_HOME", str(tmp_path / "new"))
    command("site", "restore", site.backup, "--key", site.home / "move.key")
    assert "fedward site backup-key" in command("site", "backup", tmp_path / "later.age", code=2)


def test_a_backup_holds_no_readable_key_or_patient_id(site):
    site.study("training.rounds=1").run()
    command("site", "backup", site.backup)
    for secret in (b"PRIVATE KEY", b"SECRET-a-", MachineIdentity.read(site.home).secret.encode()):
        assert secret in decrypted(site.backup, site.key[1]) and secret not in site.backup.read_bytes()
    assert not list(site.folder.rglob(".backup-*"))


def test_a_backup_does_not_go_into_anothers_home(site, first_provisioned, tmp_path, monkeypatch):
    command("site", "backup", site.backup)
    shutil.copytree(first_provisioned.kits / "south", tmp_path / "south" / "kit")
    monkeypatch.setenv("FEDWARD_HOME", str(tmp_path / "south"))
    assert "is the home of south" in command("site", "restore", site.backup, *site.key, code=2)
    assert "of a site, not of a server" in command("server", "restore", site.backup, *site.key, code=2)
    assert not (tmp_path / "south" / DATABASE_FILE).exists()


def test_a_backup_of_a_busy_server_has_a_checkpoint_and_a_ledger_of_one_moment(
    first_provisioned, tmp_path, monkeypatch
):
    monkeypatch.setenv("FEDWARD_HOME", str(tmp_path / "home"))
    (run := tmp_path / "home" / "runs" / "busy").mkdir(parents=True)
    _, key = new_key("server", tmp_path / "key")
    begun, done = threading.Event(), threading.Event()

    def commit_rounds():
        number = 0
        while not done.wait(0.02):
            write_atomically(run / "checkpoint.safetensors", str(number := number + 1).encode().ljust(1 << 20))
            with (run / "ledger.jsonl").open("a") as ledger:
                ledger.write(f"{number}\n")
            begun.set()

    (writer := threading.Thread(target=commit_rounds)).start()
    try:
        assert begun.wait(60)
        for number in range(20):
            command("server", "backup", tmp_path / f"{number}.age", "--kit", first_provisioned.kits / "server")
            folder = unpacked(tmp_path / f"{number}.age", key, tmp_path / str(number))
            rounds = len((folder / "runs/busy/ledger.jsonl").read_text().split())
            assert int((folder / "runs/busy/checkpoint.safetensors").read_bytes()) - rounds in (0, 1)
    finally:
        done.set()
        writer.join()
