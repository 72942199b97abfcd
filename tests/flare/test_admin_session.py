from contextlib import suppress
from inspect import getsource

from nvflare.apis.fl_exception import FLCommunicationError
from nvflare.fuel.flare_api.api_spec import NoConnection
from nvflare.fuel.flare_api.flare_api import Session
from nvflare.private.fed.server.job_runner import JobRunner

from fedward.flare.admin_session import DISCONNECTED_SITES, NOT_REFUSED, deployment_errors, drop_session, quiet_session
from fedward_provision.flare_files import ADMIN_USER
from fedward_provision.poc import Poc


def test_a_session_prints_nothing_where_flares_own_does_and_closes_without_a_server(tmp_path, capsys):
    kit, printed = Poc.prepare(tmp_path, 1).admin_kit, []
    for session in (Session(ADMIN_USER, str(kit)), quiet_session(ADMIN_USER, kit)):
        with suppress(NoConnection, FLCommunicationError):
            session.try_connect(0.1)
        drop_session(session)
        assert session.api.closed
        printed.append("Connecting" in capsys.readouterr().out)
    assert printed == [True, False]


def test_flare_still_words_a_deployment_as_fedward_expects():
    source = getsource(JobRunner._deploy_job)
    for text in (*(f'"{{client_name}}: {answer}' for answer in NOT_REFUSED), f'"{DISCONNECTED_SITES}: '):
        assert text in source


def test_only_a_sites_own_refusal_is_a_deployment_error():
    lines = ["server: OK", "a: no reply (deployment timeout)", "b: not: allowed", "invalid_clients: c", "0 sites < 1"]
    assert deployment_errors({"job_deploy_detail": lines}) == {"b": "not: allowed"}
    assert deployment_errors({}) == {}
