"""FLARE's real server objects, in this process and with no network."""

from argparse import Namespace
from types import SimpleNamespace

import pytest
from nvflare.apis.fl_constant import FLContextKey, ReservedKey
from nvflare.apis.fl_context import FLContext, FLContextManager
from nvflare.apis.impl.wf_comm_server import WFCommServer
from nvflare.private.fed.server.client_manager import ClientManager
from nvflare.private.fed.server.server_engine import ServerEngine
from nvflare.private.fed.server.server_runner import ServerRunner, ServerRunnerConfig

from fedward.controllers import RoundsController


@pytest.fixture
def engine(monkeypatch):
    manager = ClientManager("consortium", 1, 10)
    engine = ServerEngine(SimpleNamespace(client_manager=manager), Namespace(set=[]), manager, None)
    # These three need a running job.
    monkeypatch.setattr(engine, "register_aux_message_handler", lambda **_: None)
    monkeypatch.setattr(engine, "fire_event", lambda *_: None)
    monkeypatch.setattr(engine, "new_context", FLContextManager(engine, "server", "job").new_context)
    return engine


@pytest.fixture
def fl_ctx(engine):
    """As in a request from the site north."""
    context, peer = engine.new_context(), FLContext()
    peer.set_public_props({ReservedKey.IDENTITY_NAME: "north", ReservedKey.RUN_NUM: "job"})
    context.set_peer_context(peer)
    return context


@pytest.fixture
def runner(engine, fl_ctx):
    controller = RoundsController()
    controller.set_communicator(WFCommServer())
    runner = ServerRunner(ServerRunnerConfig(60, 1.0, [], {}, {}), "job", engine)
    runner.status, runner.current_wf = "started", SimpleNamespace(id="study", controller=controller)
    fl_ctx.set_prop(FLContextKey.RUNNER, runner)
    return runner
