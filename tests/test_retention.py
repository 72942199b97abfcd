"""Pruning, on homes that real runs left."""

import gc
import json
import os
import time
import uuid

import pytest

from fedward.site.asking import objection_to
from fedward.site.jobs import RunLock
from fedward.site.policy import RefusalError
from fedward.site.registry import features_folder
from fedward.storage.ledger import Ended
from fedward.storage.retention import DAY, prune_runs
from fedward.wire.causes import Cause
from fedward.wire.messages import Answered, Failed
from fedward_provision import housekeeping
from fedward_provision.node import Node
from release.stored import command
from support.loopback import RUN
from support.site import RealSite
from support.studies import study_of

PRIVATE = ("privacy={unit: site, epsilon: 8}", "compression.uplink.codec=topk", "training.rounds=1")


def files_in(folder):
    return {str(path.relative_to(folder)): path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def age(folder, days):
    for path in folder.rglob("*"):
        os.utime(path, (time.time() - days * DAY,) * 2)


def finished_site(tmp_path, shades, *keys, policy=None):
    site, study = RealSite(tmp_path / "home", shades, policy), study_of(tmp_path, *keys)
    job = site.job(study)
    job.set_up(), job.train(), job.evaluate()
    assert prune_runs(site.home, True, days=0) == [], "its job is still there"
    del job
    gc.collect()
    return site, study


def test_a_finished_run_keeps_its_model_and_results_and_can_still_be_tested_again(tmp_path, shades):
    site, study = finished_site(tmp_path, shades, *PRIVATE)
    spent = site.epsilon()
    assert prune_runs(site.home, True) and not prune_runs(site.home, True)
    large = {name for name, size in files_in(site.home / "runs" / RUN).items() if size > 1000}
    assert large == {"model.safetensors", "results.safetensors", "split.json"}
    again = site.job(study)
    assert isinstance(again.set_up(), Answered) and isinstance(again.evaluate(), Answered)
    assert again.train() == Failed(Cause.STUDY_SPENT) and site.epsilon() == spent


def test_an_unfinished_run_and_a_sites_own_layers_are_no_leftovers(loopback):
    federation = loopback("strategy.keep_local=norms").run()
    federation.handlers.clear()
    gc.collect()
    (federation.folder / "b/runs" / RUN / "model.safetensors").unlink()
    (cache := federation.folder / "b/runs" / RUN / "cache").mkdir()
    (cache / "of-an-earlier-release.npy").touch()
    assert prune_runs(federation.folder / "a", True) == []
    assert [removal.paths for removal in prune_runs(federation.folder / "b", True)] == [[cache]]


def test_pruning_an_old_run_keeps_the_books_and_ends_the_run_for_good(tmp_path, shades, monkeypatch):
    site, study = finished_site(tmp_path, shades, *PRIVATE)
    monkeypatch.setenv("FEDWARD_HOME", str(site.home))
    (features := features_folder(site.home, "shades")).mkdir(parents=True)
    (others := site.home / "features" / "radiomics.csv").parent.mkdir()
    others.touch()
    (features / "old.sqlite").write_bytes(bytes(10))
    age(site.home, 10)
    books = [command("site", name, "--json") for name in ("budget", "sent", "studies")]
    before = files_in(site.home)

    listed = command("site", "prune", "--days", 9, "--dry-run")
    assert f"run {RUN} (finished)" in listed and "the features of shades" in listed and files_in(site.home) == before
    command("site", "prune")
    assert (site.home / "runs" / RUN / "model.safetensors").exists() and features.exists()
    assert len(json.loads(command("site", "prune", "--days", 9, "--json"))["removed"]) == 3
    assert (
        set(files_in(site.home / "runs")) == {f"{RUN}/pruned", f"{RUN}/split.json"}
        and not features.exists()
        and others.exists()
    )
    assert [command("site", name, "--json") for name in ("budget", "sent", "studies")] == books
    assert objection_to(site.home, study, RUN) is Cause.PRUNED and site.job(study).describe() == Failed(Cause.PRUNED)
    assert "not a server's home" in command("server", "prune", code=2)


def test_a_server_keeps_every_ledger(loopback, tmp_path):
    federation, home = loopback("holdout.folds=2", "training.rounds=1"), tmp_path / "home"
    federation.server = run = home / "runs" / RUN
    ledgers = {name: size for name, size in files_in(federation.run().server).items() if name.endswith("ledger.jsonl")}
    prune_runs(home, False)
    assert not list(run.rglob("checkpoint*")) and (run / "model.safetensors").exists()
    assert [entry.status for entry in federation.run().entries(Ended)] == ["finished"]
    prune_runs(home, False, days=0)
    assert files_in(run) == ledgers | {"pruned": 0} and len(ledgers) == 3
    with pytest.raises(RefusalError, match="was pruned"):
        RunLock(home, RUN)


def test_flares_folders_go_except_the_latest_and_results_that_a_supervisor_may_yet_fetch(tmp_path):
    node = Node.at(tmp_path)

    def job(parent, days, name, content=""):
        (folder := node.workspace / parent / str(uuid.uuid4())).mkdir(parents=True)
        (folder / name).write_text(content)
        age(folder, days)
        return folder

    kept = [job("", days, "log.txt") for days in (0, 1, 2)] + [job("", 0, "app.zip")]
    kept += [
        job("jobs", 0.5, "meta", '{"status": "FINISHED:ABORTED"}'),
        job("jobs", 9, "meta", '{"status": "RUNNING"}'),
    ]
    gone = [job("", 3, "log.txt"), job("jobs", 2, "meta", '{"status": "FINISHED:COMPLETED"}')]
    housekeeping.prune(node, at_site=False)
    assert [folder.exists() for folder in (*kept, *gone)] == [True] * 6 + [False] * 2
    assert housekeeping.prune(node, at_site=False, days=90) == []
    lock = RunLock(node.home, RUN)
    assert [removal.paths for removal in housekeeping.prune(node, False, days=0)] == [[kept[4]]]
    del lock
    housekeeping.prune(node, at_site=False, days=1.5)
    assert [folder.exists() for folder in kept[:3]] == [True, True, False]
