"""Carries out a form once, however often it is sent. A double click's second post gets the first one's answer."""

import asyncio
import hashlib
import time
from dataclasses import dataclass, field, replace

from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedward_admin.common.forms import KEY_FIELD, Form

_KEPT_SECONDS, _MOST_ANSWERS, _MOST_ANSWER_BYTES = 60, 500, 100_000


@dataclass
class _Answer:
    cookies: dict[str, str]
    """Those of the browser that asked."""
    messages: list[Message] = field(default_factory=list)
    with_secret: Form | None = None
    time: float = float("inf")
    """When it was complete."""
    done: asyncio.Event = field(default_factory=asyncio.Event)

    def is_for(self, cookies: dict[str, str]) -> bool:
        """It may sign a browser in, so it goes to no other. The first may have taken its new cookies meanwhile."""
        given = Headers(raw=self.messages[0]["headers"]).getlist("set-cookie")
        new = cookie_parser(";".join(line.partition(";")[0] for line in given))
        return cookies in (self.cookies, self.cookies | new)

    @property
    def is_worth_keeping(self) -> bool:
        """After an outage, the form must be tried again. A large answer is a page of faults, and changed nothing."""
        size = sum(len(message.get("body", b"")) for message in self.messages)
        return bool(self.messages) and self.messages[0]["status"] < 500 and size <= _MOST_ANSWER_BYTES


class OncePerForm:
    """Each showing of a form has its own key, so only the same showing, with the same text, counts as a repeat."""

    def __init__(self, app: ASGIApp, most_bytes: int) -> None:
        self._app, self._most_bytes, self._answers = app, most_bytes, dict[bytes, _Answer]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, aged = Headers(scope=scope), time.monotonic() - _KEPT_SECONDS
        self._answers = {key: one for key, one in list(self._answers.items())[-_MOST_ANSWERS:] if one.time > aged}
        is_form = headers.get("content-type", "").startswith("application/x-www-form-urlencoded")
        if not (
            scope["method"] == "POST" and is_form and 0 < int(headers.get("content-length", 0)) <= self._most_bytes
        ):
            return await self._app(scope, receive, send)
        received = [await receive()]
        while received[-1].get("more_body"):
            received.append(await receive())
        body = b"".join(message.get("body", b"") for message in received)

        async def receive_again() -> Message:
            return received.pop(0) if received else await receive()

        if f"&{KEY_FIELD}=".encode() not in body:
            return await self._app(scope, receive_again, send)
        cookies = cookie_parser(headers.get("cookie", ""))
        key = hashlib.sha256(repr((scope["path"], scope["query_string"], body)).encode()).digest()
        while first := self._answers.get(key):
            await first.done.wait()
            if self._answers.get(key) is first:
                if not first.is_for(cookies):
                    return await self._app(scope, receive_again, send)
                return await _repeat(first, scope, send)
        self._answers[key] = answer = _Answer(cookies)

        async def keep(message: Message) -> None:
            answer.messages.append(message)

        try:
            await self._app(scope, receive_again, keep)
            if (form := scope.get("state", {}).get("form")) and form.secret:
                answer.with_secret = replace(form)
        finally:
            if not answer.is_worth_keeping:
                self._answers.pop(key, None)
            answer.time = time.monotonic()
            answer.done.set()
        for message in answer.messages:
            await send(dict(message))
        return None


async def _repeat(answer: _Answer, scope: Scope, send: Send) -> None:
    start, *rest = answer.messages
    headers = start["headers"]
    if form := answer.with_secret:
        # A secret is shown once, and the page that the browser abandoned may have taken it.
        fresh = scope["app"].state.forms.keep(replace(form))
        headers = [(name, value.replace(form.id.encode(), fresh.encode())) for name, value in headers]
    for message in ({**start, "headers": headers}, *rest):
        await send(message)
