"""Holds each message that reaches the server to the certificate of the connection that carried it."""

from collections.abc import Callable

from nvflare.apis.fl_context import FLContext
from nvflare.fuel.f3.cellnet.defs import CellChannel, CellChannelTopic, MessageHeaderKey, MessagePropKey, ReturnCode
from nvflare.fuel.f3.cellnet.fqcn import FQCN
from nvflare.fuel.f3.cellnet.utils import make_reply
from nvflare.fuel.f3.message import Message
from nvflare.fuel.f3.streaming.stream_const import StreamHeaderKey
from nvflare.private.defs import CellMessageHeaderKeys


def filter_messages(fl_ctx: FLContext, admin: str, refusal_for: Callable[[str], str | None]) -> None:
    """A site can speak only in its own name, and send no admin command.

    FLARE lets a key log in over anybody's connection, which a revoked key could use. A site for which
    `refusal_for` has words gets them in answer to its registration, and FLARE there prints them.
    """

    def drop(message: Message) -> Message | None:
        # The server's own jobs connect over loopback, with no certificate.
        if (site := message.get_prop(MessagePropKey.COMMON_NAME)) in (None, admin):
            return None
        channel = message.get_header(MessageHeaderKey.CHANNEL)
        permitted = (
            FQCN.get_root(message.get_header(MessageHeaderKey.ORIGIN)) == site
            and (message.get_header(CellMessageHeaderKeys.CLIENT_NAME) or site) == site
            and CellChannel.HCI not in (channel, message.get_header(StreamHeaderKey.CHANNEL))
            and (channel == CellChannel.SERVER_MAIN or not refusal_for(site))
        )
        return None if permitted else make_reply(ReturnCode.UNAUTHENTICATED)

    def refuse(message: Message) -> Message | None:
        site, topic = message.get_prop(MessagePropKey.COMMON_NAME), message.get_header(MessageHeaderKey.TOPIC)
        words = site and topic != CellChannelTopic.Challenge and refusal_for(site)
        return make_reply(ReturnCode.UNAUTHENTICATED, words) if words else None

    cell = fl_ctx.get_engine().server.cell.core_cell
    cell.add_incoming_filter("*", "*", drop)
    cell.set_message_interceptor(refuse)
