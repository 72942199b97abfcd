import gc
import resource
import threading
import weakref
from contextlib import suppress
from inspect import getsource

import pytest
from nvflare.apis.fl_exception import FLCommunicationError
from nvflare.fuel.f3.stats_pool import StatsPoolManager
from nvflare.fuel.f3.streaming import download_service
from nvflare.fuel.flare_api.api_spec import NoConnection
from nvflare.fuel.flare_api.flare_api import Session
from nvflare.fuel.hci.client import file_transfer
from nvflare.private.fed.server.job_runner import JobRunner

from fedward.flare.admin_session import (
    DISCONNECTED_SITES,
    LOCAL_DOWNLOAD_FAILURES,
    NOT_REFUSED,
    deployment_errors,
    drop_session,
    quiet_session,
)
from fedward_provision.flare_files import ADMIN_USER
from fedward_provision.poc import Poc
from operations.rig import until


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    """Its server is down."""
    return Poc.prepare(tmp_path_factory.mktemp("poc"), 1).admin_kit


def test_a_session_prints_nothing_where_flares_own_does_and_closes_without_a_server(kit, capsys):
    printed = []
    for session in (Session(ADMIN_USER, str(kit)), quiet_session(ADMIN_USER, kit)):
        with suppress(NoConnection, FLCommunicationError):
            session.try_connect(0.1)
        drop_session(session)
        assert session.api.closed
        printed.append("Connecting" in capsys.readouterr().out)
    assert printed == [True, False]


def test_a_failed_connection_leaves_nothing_behind(kit):
    def fail():
        session = quiet_session(ADMIN_USER, kit)
        with pytest.raises(NoConnection):
            session.try_connect(0.1)
        return weakref.ref(session.api.cell.core_cell)

    def freed():
        gc.collect()
        return cell() is None

    fail()
    pools, cell = set(StatsPoolManager.pools), fail()
    # FLARE's event loop holds it until its own thread has cancelled the attempt.
    until(freed, 60)
    assert set(StatsPoolManager.pools) == pools


def test_a_lack_of_threads_or_files_is_not_taken_for_a_server_that_is_down(kit):
    session = quiet_session(ADMIN_USER, kit)
    with pytest.raises(NoConnection):
        session.try_connect(0.1)
    # No machine has room for such a stack, so threads fail as under a limit of processes, which root is exempt from.
    usual = threading.stack_size(2**60)
    try:
        for attempt in (lambda: quiet_session(ADMIN_USER, kit), session.get_connected_client_list):
            with pytest.raises(OSError, match="No new thread can start"):
                attempt()
    finally:
        threading.stack_size(usual)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            session.get_connected_client_list()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert raised.value.strerror == "Too many open files"


def test_flare_still_words_a_failed_download_as_fedward_expects():
    source = getsource(download_service) + getsource(file_transfer)
    assert all(words in source for words in LOCAL_DOWNLOAD_FAILURES)


def test_flare_still_words_a_deployment_as_fedward_expects():
    source = getsource(JobRunner._deploy_job)
    for text in (*(f'"{{client_name}}: {answer}' for answer in NOT_REFUSED), f'"{DISCONNECTED_SITES}: '):
        assert text in source


def test_only_a_sites_own_refusal_is_a_deployment_error():
    lines = ["server: OK", "a: no reply (deployment timeout)", "b: not: allowed", "invalid_clients: c", "0 sites < 1"]
    assert deployment_errors({"job_deploy_detail": lines}) == {"b": "not: allowed"}
    assert deployment_errors({}) == {}
