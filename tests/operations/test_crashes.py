"""kill -9 in mid-run. The crash of the whole server is in test_poc.py."""

import json
import signal
import subprocess
import time

import pytest

from fedward.causes import Fault
from fedward.evaluation.record import RunRecord
from fedward.ledger import Contribution, Resumed, Trouble
from fedward.supervisor import Supervision, Supervisor
from fedward.supervisor.session import AdminSession
from operations.rig import (
    FEDWARD,
    PATIENCE,
    advance_to_round,
    advance_until,
    finish,
    kill,
    models,
    succeed,
    tiny_study,
    until,
    whole_record,
    write_study,
)

pytestmark = [pytest.mark.process, pytest.mark.faults, pytest.mark.timeout(600)]
SITES = 3
QUORUM = {"quorum": 2}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def rounds_with(record, site):
    return [entry.round for entry in record.entries(Contribution) if entry.site == site]


@pytest.mark.parametrize("victim", ["server", "site-2"])
def test_a_killed_job_process_costs_nothing(poc, supervisor, unbroken, out, victim):
    supervisor.begin(tiny_study(), out)
    first = advance_to_round(supervisor, out, 2).jobs
    kill(poc.nodes[victim].jobs())
    advance_until(supervisor, out, lambda state, record: state.status != "running" or state.jobs != first, 60)
    record = finish(supervisor, out)
    assert record.entries(Resumed) and models(record) == models(unbroken)


def test_without_a_quorum_the_run_names_a_dead_site_within_a_minute_and_waits_for_it(poc, supervisor, unbroken, out):
    supervisor.begin(tiny_study(), out)
    advance_to_round(supervisor, out, 2)
    kill(poc.nodes["site-2"].processes())
    advance_until(supervisor, out, lambda state, record: record.last(Trouble) or state.status == "waiting", 60)
    advance_until(supervisor, out, lambda state, record: state.detail == "Waiting for site-2.")
    poc.up()
    record = finish(supervisor, out)
    assert [(entry.site, entry.code) for entry in record.entries(Trouble)] == [("site-2", Fault.SILENT)]
    assert models(record) == models(unbroken)


def test_with_a_quorum_the_run_finishes_without_a_site_that_stays_down(poc, supervisor, out):
    supervisor.begin(tiny_study(strategy=QUORUM), out)
    advance_to_round(supervisor, out, 2)
    kill(poc.nodes["site-3"].processes())
    record = finish(supervisor, out)
    assert rounds_with(record, "site-1") == list(range(1, 9))
    assert 8 not in rounds_with(record, "site-3")


@pytest.mark.parametrize("name", ["fedavg", "fedbuff"])
def test_a_site_that_returns_takes_part_again(poc, out, name):
    poc.up()
    # Slowed down, so that rounds are left when it is back.
    study = tiny_study(40, strategy={"name": name, **QUORUM}, simulation={"slowdown": {"site-1": 8, "site-2": 8}})
    with Supervisor(poc.admin_kit, silence=12) as supervisor:
        supervisor.begin(study, out)
        advance_to_round(supervisor, out, 2)
        kill(poc.nodes["site-3"].processes())
        poc.up()
        record = finish(supervisor, out)
    assert {entry.site for entry in record.entries(Trouble)} == {"site-3"}
    assert max(rounds_with(record, "site-3")) > record.last(Resumed).round


def test_a_frozen_site_holds_no_round_past_its_deadline(poc, supervisor, out):
    supervisor.begin(tiny_study(5, strategy={**QUORUM, "deadline": 25}), out)
    done = advance_to_round(supervisor, out, 1)
    frozen = poc.nodes["site-1"].jobs()
    for process in frozen:
        process.suspend()
    try:
        advance_until(supervisor, out, lambda state, record: record.last(Trouble))
    finally:
        for process in frozen:
            process.resume()
    record = finish(supervisor, out)
    late = next(row for row in record.rows if isinstance(row.entry, Trouble))
    before = max(
        row.time
        for row in record.rows
        if getattr(row.entry, "round", None) == late.entry.round - 1 and row.entry.kind == "committed"
    )
    assert (late.entry.site, late.entry.outcome) == ("site-1", "late")
    assert (late.time - before).total_seconds() < 30
    assert Supervision.read(out).jobs == done.jobs


def test_the_command_can_be_interrupted_or_killed_and_resumed(poc, unbroken, out, tmp_path):
    poc.up()
    arguments = ["server", "run", write_study(tiny_study(), tmp_path / "s.yaml"), "--kit", poc.admin_kit, "--out", out]

    def stop_with(ending, condition, *more):
        with subprocess.Popen([FEDWARD, *arguments, *more]) as command:
            try:
                until(condition)
                command.send_signal(ending)
                return command.wait(PATIENCE)
            finally:
                command.kill()

    assert stop_with(signal.SIGINT, lambda: RunRecord(out).rounds) == 1
    assert json.loads((out / "summary.json").read_text())["status"] == "aborted"
    stop_with(signal.SIGKILL, lambda: Supervision.read(out).status == "running", "--resume")
    succeed(*arguments, "--resume")
    assert models(whole_record(out)) == models(unbroken)
    assert len(Supervision.read(out).jobs) == 2


def test_a_job_aborted_at_the_server_is_not_resumed(poc, supervisor, out):
    supervisor.begin(tiny_study(500), out, ["site-1"])
    job = advance_to_round(supervisor, out, 1).jobs[0]
    admin = AdminSession(poc.admin_kit)
    try:
        admin.abort(job)
    finally:
        admin.close()
    state = advance_until(supervisor, out, lambda state, record: state.over)
    assert (state.status, state.jobs) == ("aborted", [job])


def test_a_run_does_not_wait_for_ever(poc, out):
    poc.up()
    with Supervisor(poc.admin_kit, patience=1) as supervisor:
        supervisor.begin(tiny_study(), out)
        poc.nodes["server"].stop()
        supervisor.advance(out)
        time.sleep(1)
        state = supervisor.advance(out)
    assert state.status == "failed" and state.detail.startswith("Gave up after 1 s. The server at")
