"""Writes `fixtures/` from synthetic data. It must be run with the code of commit 18b1fa2, which is release 0.1.0.

Copy this folder into a checkout of that commit, install the checkout, and run from its root:

    PYTHONPATH=tests python -m release.make_fixtures [ARCHIVE ...]

With no argument it writes every archive, and then runs the tests to record the values that they pin.
The names that it imports are those of that commit, so leave them as they are when today's change.
"""

import importlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import msgpack
import pytest
import torch
import yaml

from release.stored import FIXTURES, PASSWORD, TOKEN, command, unpack, write_plugin
from support.command import fedward
from support.loopback import RUN, Loopback
from support.studies import PICTURES, VOLUMES, study_of, write_shades, write_study

TINY = PICTURES | {"model": {"name": "plugin:tiny"}}
TINY["training"] = PICTURES["training"] | {"rounds": 4, "lr": 0.05, "loss": "plugin:tiny", "select": "last"}
TINY_VOLUMES = VOLUMES | {"model": {"name": "unet", "channels": [2, 4]}, "holdout": {"validation": 0.3, "test": 0.3}}
PRIVATE = "privacy={unit: patient, epsilon: 4}"
POLICY = "require_unit: patient\nmax_lifetime_epsilon: 5\nrequire_approval: true\nsmallest_cell: 2\n"


def both_ways(link):
    return f"compression={{uplink: {link}, downlink: {link}}}"


INTERRUPTED = {
    "adam": (
        TINY,
        "strategy={name: fedadam, keep_local: norms, contrastive: 1, weights: aswa}",
        both_ways("{codec: adaptive, ratio: 2}"),
    ),
    "scaffold": (TINY, "strategy.name=scaffold", "compression.uplink={codec: topk, fraction: 0.2}"),
    "fedce": (TINY, "strategy.name=fedce", "training.select=best"),
    "fedcmc": (TINY, "strategy={name: fedcmc, core_epochs: 2}", "training.loss=cross_entropy"),
    "fedbuff": (TINY, "strategy={name: fedbuff, buffer_size: 2}", both_ways("{codec: topk, fraction: 0.2}")),
    "secure": (TINY, "privacy.secure_aggregation=true"),
    "fsf3a": (TINY_VOLUMES, "strategy.name=fsf3a", "training.rounds=4", "training.select=last"),
    "private": (TINY, PRIVATE),
}
CODECS = ("fp16", "qsgd", "terngrad", "signsgd", "topk", "randk", "hybrid", "wsocomp")
CONVERSATIONS = {
    "none": (TINY, "readiness=first", "evaluation.sites=c"),
    "adaptive": (TINY, both_ways("{codec: adaptive, ratio: 2}"), "training.rounds=4"),
    **{codec: (TINY, both_ways(f"{{codec: {codec}}}"), "simulation={split: iid, sites: 2}") for codec in CODECS},
    "segmentation": (TINY_VOLUMES,),
}


def released(name):
    """By name, so that the tools that check today's imports pass over those of the release."""
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute)


def federation_in(folder, document, *keys, **options):
    folder.mkdir(parents=True, exist_ok=True)
    study = study_of(folder, *keys, document=document)
    (folder / "study.yaml").write_text(yaml.safe_dump(study.model_dump(mode="json"), sort_keys=False))
    return Loopback(study, DATA / study.dataset, folder, **options)


def remove(folder, *patterns):
    for path in (path for pattern in patterns for path in list(folder.glob(pattern))):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def data(out):
    write_shades(out / "shades", (("a", 18), ("b", 24), ("c", 15)))
    released("fedward.data.phantoms:write_phantoms")(out / "phantoms", {"a": 7, "b": 6}, (16, 16, 10))
    remove(out, "phantoms/*/*_t1.nii.gz", "phantoms/*/*_t2.nii.gz")


def runs(out):
    """The first two come from `fedward run`. The others add the remaining kinds of ledger row."""
    pictures = PICTURES | {"readiness": "first", "evaluation": {"sites": ["c"]}}
    pictures["training"] = PICTURES["training"] | {"lr": 0.002}
    volumes = VOLUMES | {"holdout": TINY_VOLUMES["holdout"]}
    volumes["training"] = VOLUMES["training"] | {"rounds": 8, "local_epochs": 3}
    for name, document in {"classification": pictures, "segmentation": volumes}.items():
        done = fedward("run", write_study(WORK, document), "--data", DATA / document["dataset"], "--out", out / name)
        assert done.returncode == 0, done.stderr
        remove(out / name, "flare.log", "sites")

    def keep(name, federation):
        released("fedward.evaluation.report:write_views")(federation.run().record())
        released("fedward.job:export_job")(federation.study, shutil.copytree(federation.server, out / name) / "job")
        return federation

    keys = INTERRUPTED["fedcmc"]
    own = keep("personalised", federation_in(WORK / "personalised", *keys, run="a" * 12))
    shutil.copytree(own.site_folder("a"), out / "personalised" / "sites" / "a" / "runs" / own.id)
    late = iter([None])
    options = {"tamper": lambda site, task, reply: next(late, reply) if (site, task) == ("c", "train") else reply}
    pair = [
        keep(name, federation_in(WORK / name, TINY, "strategy.quorum=2", f"training.lr={lr}", run=run * 12, **options))
        for name, lr, run in (("troubled", 0.02, "b"), ("second", 0.1, "c"))
    ]
    study = released("fedward.simulation.rescoring:evaluation_study")([one.record() for one in pair])
    scoring = Loopback(study, DATA / "shades", WORK / "paired")
    for one in pair:
        shutil.copytree(one.server, scoring.server / "models" / one.id)
    keep("paired", scoring)
    remove(out, "second", "paired/models", "*/checkpoint.safetensors", "*/sites/*/runs/*/versions")


class Crash(BaseException):
    """Like SIGKILL, it lets the server write nothing more."""


def interrupted(out):
    """Each crashes as site a's third update arrives, so the sites hold both accepted and pending state."""
    for name, study in INTERRUPTED.items():
        updates = []

        def crash(site, task, reply, updates=updates):
            updates += [site] * (task == "train")
            if updates.count("a") == 3:
                raise Crash
            return reply

        federation = federation_in(folder := out / name, *study, tamper=crash)
        if name == "private":
            os.environ["FEDWARD_HOME"] = str(folder / "a")
            federation.write_policy(POLICY, ["a"])
            command("site", "approve", folder / "study.yaml")
            command("site", "reject", folder / "study.yaml", "--set", "name=unwanted")
        with suppress(Crash):
            federation.run()
        remove(folder, "*/datasets.yaml", "*/runs/*/cache")
        resumed = federation_in(shutil.copytree(folder, WORK / f"resumed-{name}"), *study).run()
        if name != "private":
            shutil.copy(resumed.server / "model.safetensors", folder / "resumed.safetensors")


def conversations(out):
    for name, (document, *keys) in CONVERSATIONS.items():
        federation, heard = federation_in(WORK / f"talk-{name}", document, "training.rounds=2", *keys), []

        def listen(site, task, reply, federation=federation, heard=heard):
            heard.append((site, task, federation.tasks[site][1], reply))
            return reply

        federation.tamper = listen
        (folder := out / name).mkdir()
        (folder / "summary.json").write_text(json.dumps(federation.run().summary()))
        (folder / "messages.msgpack").write_bytes(msgpack.packb(heard))
        for path in (federation.folder / "study.yaml", federation.server / "model.safetensors"):
            shutil.copy(path, folder)


def messages(out):
    """One of each kind, with every field filled. What stands for a key here is filler."""
    m = importlib.import_module("fedward.messages")
    signature, advert = m.Signature(("t1", "t2"), ("whole",), ((1, 2),), True), m.Advert(b"c" * 32, b"m" * 32, b"s")
    transfer = m.ModelTransfer(7, b"12345678", 5, (b"sixth", b"seventh"), b"buffers")
    first, second, third = (m.encode_tally(torch.arange(n, n + 4).numpy()) for n in (0, 10, 300))
    entrant = m.Entrant("a" * 12, "{}", ("R", "G", "B"), b"tensors", True, (0.5, None))
    everything = [
        *(m.Failed(cause) for cause in m.Cause),
        m.Describe(RUN),
        m.Described(signature),
        m.Setup(RUN, signature, b"digest", b"first model"),
        m.Ready(m.Counts(40, 30, 5, None)),
        m.Train(RUN, transfer, 4, 6, 8, 9, 1400, 0.25, m.Masking((3, 0, 5), (0.5, 2.0)), 2),
        m.Trained(b"payload", b"buffers", 0.5, first, 0.75, 0.125, m.Spending(1.5, 2.5)),
        m.Evaluate(RUN, transfer, 4, 6, True),
        m.Evaluated(first, second, third),
        m.Survey(RUN, signature),
        m.Surveyed(True, 40, 20, (30, None)),
        m.Appraise(RUN, signature, (entrant,)),
        m.Appraised(12, (first, None), (m.Contrast(1, "auc", 9, 3, 0.5, 0.25, 0.125),)),
        m.Identify(RUN),
        m.Identified(b"certificate"),
        m.Advertise(RUN, 3, (b"one", b"two")),
        m.Advertised(advert),
        m.Share(RUN, 3, (advert, None)),
        m.Shared((b"box", b"")),
        m.Confirm(RUN, 3, (0, 2)),
        m.Confirmed(b"signature"),
        m.Unmask(RUN, 3, (b"box",), (b"signature",)),
        m.Unmasked((b"share",)),
    ]
    (out / "messages.msgpack").write_bytes(msgpack.packb([m.encode_message(one) for one in everything]))


def service(out):
    """Its FLARE server is down, so the finished run is handed to it as its supervisor would have."""
    kit = released("fedward_provision.poc:Poc").prepare(WORK / "poc", 1).admin_kit
    running = released("fedward_admin.service:Service")(released("fedward_admin.settings:Settings")(out), kit)
    office = released("admin.rig:Office")(running)
    admin = office.client("admin")
    admin.patch("/users/lead", json={"password": PASSWORD}).raise_for_status()
    revoked = admin.post("/tokens", json={"label": "revoked", "user": "lead"}).json()["id"]
    admin.delete(f"/tokens/{revoked}").raise_for_status()
    late = iter([None])
    options = {"tamper": lambda site, task, reply: next(late, reply) if (site, task) == ("c", "train") else reply}
    keys = ("privacy={unit: site, epsilon: 8, clip: 0.01}", "strategy.quorum=2", "training.rounds=2")
    record = federation_in(WORK / "served", TINY, *keys, **options).run().record()
    released("fedward.evaluation.report:write_views")(record)
    office.adopt(record)
    with running.database.writing() as session:
        known = released("fedward_admin.tables:KnownSite")
        session.add(known(name="a", last_seen=record.rows[0].time, datasets=["shades"], version="0.1.0"))
    running.stop()
    with closing(sqlite3.connect(out / "service.sqlite", isolation_level=None)) as database:
        digest = released("fedward_admin.accounts:_digest")
        database.execute("UPDATE credential SET digest = ? WHERE user = 'admin'", [digest(TOKEN)])
        database.execute("UPDATE credential SET digest = ? WHERE id = ?", [digest(f"{TOKEN}-revoked"), revoked])
        database.execute("VACUUM")
    remove(out, "runs/*/checkpoint.safetensors")


def kits(out):
    """The kits without their keys and certificates, and a job folder to run on them."""
    consortium = {"name": "trial", "server": {"host": "127.0.0.1", "port": 54321}, "sites": ["north"]}
    (out / "consortium.yaml").write_text(yaml.safe_dump(consortium))
    os.environ["FEDWARD_PASSPHRASE"] = PASSWORD
    command("provision", out / "consortium.yaml", "--out", WORK / "trial")
    shutil.copytree(WORK / "trial" / "kits", out / "kits")
    for path in (path for suffix in ("key", "crt", "pem") for path in out.rglob(f"*.{suffix}")):
        path.write_bytes(b"")
    command("job", "export", write_study(WORK, TINY), "--set", "compression.uplink.codec=fp16", "--out", out / "job")


def studies(out):
    for path in Path("jobs").glob("*/s*.yaml"):
        (out / path.parent.name).mkdir(exist_ok=True)
        shutil.copy(path, out / path.parent.name)
    for task in ("classification", "segmentation"):
        (out / task).mkdir()
        command("init", out / task / "study.yaml", "--task", task)


def pack(name, folder, private_words):
    FIXTURES.mkdir(exist_ok=True)
    with tarfile.open(FIXTURES / f"{name}.tar.xz", "w:xz", preset=9) as archive:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            for word in (word for word in private_words if word.encode() in path.read_bytes()):
                raise SystemExit(f"{path} holds {word!r}")
            member = tarfile.TarInfo(str(path.relative_to(folder)))
            member.size, member.mtime, member.mode = path.stat().st_size, int(path.stat().st_mtime), 0o600
            with path.open("rb") as file:
                archive.addfile(member, file)


class Recording:
    """While a plugin of this name is loaded, `pinned` writes its values down."""

    __name__ = "recording"


if __name__ == "__main__":
    checkout = Path(importlib.import_module("fedward").__file__).parent
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=checkout, text=True, timeout=60)
    if not commit.startswith("18b1fa2"):
        raise SystemExit("Run this with the code of commit 18b1fa2.")
    torch.set_num_threads(1)
    makers = {one.__name__: one for one in (data, runs, interrupted, conversations, messages, service, kits, studies)}
    with tempfile.TemporaryDirectory() as scratch:
        WORK, DATA = Path(scratch), Path(scratch, "synthetic")
        private_words = [scratch, str(Path.cwd()), sys.prefix, f"{Path.home()}/", "PRIVATE KEY"]
        sys.path.append(str(write_plugin(WORK / "plugin")))
        os.environ |= {"LOGNAME": "steward", "FEDWARD_HOME": str(WORK / "home"), "OMP_NUM_THREADS": "1"}
        for name in sys.argv[1:] or makers:
            if name != "data":
                unpack("data", DATA)
            (folder := WORK / "archives" / name).mkdir(parents=True)
            makers[name](folder)
            pack(name, folder, private_words)
        sys.path.pop()
    if not sys.argv[1:]:
        remove(FIXTURES, "*.json")
        sys.exit(pytest.main([str(FIXTURES.parent), "-o", "markers=process"], plugins=[Recording()]))
