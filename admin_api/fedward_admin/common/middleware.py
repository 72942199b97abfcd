"""For every request, this limits the body, drops repeated forms, adds security headers and times the response."""

import time

from prometheus_client import Histogram
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fedward_admin.common.repeats import OncePerForm

MAX_BODY_BYTES = 4_000_000
"""Above the largest head that a browser can send."""
_POLICY = (
    "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; img-src 'self' blob:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'; object-src 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # These two let onnxruntime-web use several threads.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Middleware:
    def __init__(self, app: ASGIApp, requests: Histogram | None = None) -> None:
        self._app, self._requests = OncePerForm(app, MAX_BODY_BYTES), requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, declared, received = time.monotonic(), int(Headers(scope=scope).get("content-length", 0)), 0

        async def receive_within_limit() -> Message:
            nonlocal received
            if declared <= MAX_BODY_BYTES:
                message = await receive()
                if (received := received + len(message.get("body", b""))) <= MAX_BODY_BYTES:
                    return message
            raise HTTPException(413, f"The request is larger than the limit of {MAX_BODY_BYTES:,} bytes.")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                for name, value in (_HEADERS | {"Cache-Control": caching}).items():
                    headers.setdefault(name, value)
                if self._requests:
                    route = getattr(scope.get("route"), "name", None) or "other"
                    self._requests.labels(route, message["status"]).observe(time.monotonic() - began)
            await send(message)

        return await self._app(scope, receive_within_limit, send_with_headers)
