"""An admin command by which the server collects its sites' cards."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from nvflare.fuel.hci.proto import MetaStatusValue, make_meta
from nvflare.fuel.hci.reg import CommandModule, CommandModuleSpec, CommandSpec
from nvflare.private.admin_defs import Message
from nvflare.private.fed.client.admin import RequestProcessor

from fedward.site.card import CARDS_COMMAND, Card, datasets_on_offer
from fedward.site.registry import home_of
from fedward_provision.certificates import read_certificate
from fedward_provision.kit import certificate_file

_REPLY_SECONDS = 2


class CardWriter(RequestProcessor):
    """At a site, whose working folder holds the kit that it runs with."""

    def __init__(self) -> None:
        self._expires = read_certificate(Path(certificate_file("site"))).not_valid_after_utc
        self._version = version("fedward")

    def get_topics(self) -> list[str]:
        return [CARDS_COMMAND]

    def process(self, req: Message, app_ctx: object) -> Message:
        card = Card(datasets=datasets_on_offer(home_of()), certificate_expires=self._expires, version=self._version)
        return Message(topic=f"reply_{CARDS_COMMAND}", body=card.model_dump_json())


class CardCollector(CommandModule):
    """At the server. FLARE says whose each reply is, so no site can answer for another."""

    def get_spec(self) -> CommandModuleSpec:
        command = CommandSpec(CARDS_COMMAND, "list what each site offers", CARDS_COMMAND, self._collect)
        return CommandModuleSpec("fedward", [command])

    def _collect(self, conn: Any, args: list[str]) -> None:
        engine = conn.app_ctx
        requests = {site.token: Message(topic=CARDS_COMMAND, body="") for site in engine.get_clients()}
        with engine.new_context() as fl_ctx:
            server = engine.server.admin_server
            replies = server.send_requests(requests, fl_ctx, _REPLY_SECONDS, optional=True) if requests else []
        cards = {one.client_name: one.reply.body for one in replies if one.reply and isinstance(one.reply.body, str)}
        conn.append_dict(cards, meta=make_meta(MetaStatusValue.OK))
