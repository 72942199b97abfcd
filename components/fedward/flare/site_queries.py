"""An admin command that asks every connected site one question, outside any job."""

from collections.abc import Callable
from typing import Any

from nvflare.apis.fl_context import FLContext
from nvflare.fuel.flare_api.flare_api import Session
from nvflare.fuel.hci.proto import MetaStatusValue, make_meta
from nvflare.fuel.hci.reg import CommandModule, CommandModuleSpec, CommandSpec
from nvflare.fuel.hci.server.constants import ConnProps
from nvflare.private.admin_defs import Message
from nvflare.private.fed.client.admin import RequestProcessor
from nvflare.private.fed.server.server_cmd_modules import ServerCommandModules

_REPLY_SECONDS = 2


def answer_at_site(fl_ctx: FLContext, topic: str, answer: Callable[[str], str]) -> None:
    fl_ctx.get_engine().admin_agent.register_processor(_Responder(topic, answer))


def register_at_server(topic: str) -> None:
    ServerCommandModules.register_cmd_module(_Collector(topic))


def ask_sites(session: Session, topic: str, question: str = "") -> dict[str, str]:
    """The answers of the sites that reply in time. A server that does not know the topic gives none."""
    parts = session.do_command(topic, question).get("data") or ()
    return {site: text for part in parts if part.get("type") == "dict" for site, text in part["data"].items()}


class _Responder(RequestProcessor):
    def __init__(self, topic: str, answer: Callable[[str], str]) -> None:
        self._topic, self._answer = topic, answer

    def get_topics(self) -> list[str]:
        return [self._topic]

    def process(self, req: Message, app_ctx: object) -> Message:
        return Message(topic=f"reply_{self._topic}", body=self._answer(req.body))


class _Collector(CommandModule):
    """FLARE names the sender of each reply, so no site can answer for another."""

    def __init__(self, topic: str) -> None:
        self._topic = topic

    def get_spec(self) -> CommandModuleSpec:
        return CommandModuleSpec("fedward", [CommandSpec(self._topic, "ask every site", self._topic, self._collect)])

    def _collect(self, conn: Any, args: list[str]) -> None:
        engine, question = conn.app_ctx, conn.get_prop(ConnProps.CMD_PROPS) or ""
        requests = {site.token: Message(topic=self._topic, body=question) for site in engine.get_clients()}
        with engine.new_context() as fl_ctx:
            server = engine.server.admin_server
            replies = server.send_requests(requests, fl_ctx, _REPLY_SECONDS, optional=True) if requests else []
        answers = {one.client_name: one.reply.body for one in replies if one.reply and isinstance(one.reply.body, str)}
        conn.append_dict(answers, meta=make_meta(MetaStatusValue.OK))
