"""An admin command that the server's long-lived process answers, outside any job."""

from collections.abc import Callable
from typing import Any

from nvflare.fuel.flare_api.flare_api import Session
from nvflare.fuel.hci.proto import MetaStatusValue, make_meta
from nvflare.fuel.hci.reg import CommandModule, CommandModuleSpec, CommandSpec
from nvflare.private.fed.server.server_cmd_modules import ServerCommandModules


def answer_at_server(topic: str, answer: Callable[[], dict[str, Any]]) -> None:
    """Call it before the server takes admin commands."""
    ServerCommandModules.register_cmd_module(_Responder(topic, answer))


def query_server(session: Session, topic: str) -> dict[str, Any]:
    """Empty from a server that does not know the topic."""
    parts = session.do_command(topic).get("data") or ()
    return next((part["data"] for part in parts if part.get("type") == "dict"), {})


class _Responder(CommandModule):
    def __init__(self, topic: str, answer: Callable[[], dict[str, Any]]) -> None:
        self._topic, self._answer = topic, answer

    def get_spec(self) -> CommandModuleSpec:
        return CommandModuleSpec(self._topic, [CommandSpec(self._topic, "ask the server", self._topic, self._reply)])

    def _reply(self, conn: Any, args: list[str]) -> None:
        conn.append_dict(self._answer(), meta=make_meta(MetaStatusValue.OK))
