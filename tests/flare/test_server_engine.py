from inspect import getsource
from unittest.mock import create_autospec

from nvflare.apis.client import Client
from nvflare.apis.fl_constant import RunProcessKey, ServerCommandKey
from nvflare.apis.job_def import Job, RunStatus
from nvflare.apis.job_def_manager_spec import JobDefManagerSpec
from nvflare.private.fed.server.job_runner import JobRunner

from fedward.flare.server_engine import ServerEngine, end_orphaned_jobs


def test_a_job_that_was_running_before_a_restart_is_ended(engine, fl_ctx, tmp_path, monkeypatch):
    jobs = create_autospec(JobDefManagerSpec, instance=True)
    jobs.get_jobs_by_status.return_value = [Job("old", {}, {}, {})]
    monkeypatch.setattr(engine, "get_component", lambda name: jobs)
    engine.set_job_runner(JobRunner(str(tmp_path)), jobs)
    end_orphaned_jobs(fl_ctx)
    jobs.set_status.assert_called_once_with("old", RunStatus.ABANDONED, fl_ctx)


def test_only_the_named_sites_are_disabled(engine, fl_ctx):
    ServerEngine(fl_ctx).disable_sites(["north"])
    assert [engine.client_manager.is_client_disabled(site) for site in ("north", "south")] == [True, False]


def test_the_jobs_of_a_site_are_found_and_can_be_sent_a_command(engine, fl_ctx, monkeypatch):
    assert "RunProcessKey.PARTICIPANTS: job_clients" in getsource(type(engine))
    for job, site in (("first", "north"), ("second", "south")):
        engine.run_processes[job] = {RunProcessKey.PARTICIPANTS: {"token": Client(site, "token")}}
    send = create_autospec(engine.send_command_to_child_runner_process)
    monkeypatch.setattr(engine, "send_command_to_child_runner_process", send)
    assert ServerEngine(fl_ctx).jobs_with(["south"]) == ["second"]
    ServerEngine(fl_ctx).send_command("second", "topic", {"sites": ["south"]})
    assert send.call_args.kwargs["job_id"] == "second"
    assert send.call_args.kwargs["command_data"][ServerCommandKey.DATA] == {"sites": ["south"]}


def test_a_forgotten_site_is_no_longer_listed(engine, fl_ctx):
    engine.server.remove_client_data, engine.server.admin_server = lambda token: None, None
    engine.client_manager.clients |= {"1": Client("north", "1"), "2": Client("south", "2")}
    ServerEngine(fl_ctx).forget_site("north")
    assert [client.name for client in engine.get_clients()] == ["south"]
