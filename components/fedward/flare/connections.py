"""Puts a guard on each of FLARE's TLS connections: it decides whether FLARE gets one, and for how long.

FLARE sends binary WebSocket frames and ignores text, so the guards at the two ends talk in text frames.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
from cryptography import x509
from nvflare.fuel.f3.drivers.aio_http_driver import WS_PATH, AioHttpDriver
from nvflare.fuel.f3.drivers.driver_params import DriverParams

_CLOSE_SECONDS = 2
_MOST_UNREAD = 64
_serve = AioHttpDriver._connection_handler
logger = logging.getLogger(__name__)


class Link:
    """One connection, for its guard. Use it only in FLARE's event loop."""

    def __init__(self, websocket: Any, startup: Path) -> None:
        self.certificate = _peer_of(websocket)
        self.address: str = (websocket.get_extra_info("peername") or ["an unknown address"])[0]
        self.startup = startup
        """The folder of this end's own certificates."""
        self._websocket, self._socket = websocket, websocket.get_extra_info("socket")
        self._admission, self._released = asyncio.Event(), asyncio.Event()
        self._texts: asyncio.Queue[str | None] = asyncio.Queue()
        self._sending: set[asyncio.Task[None]] = set()
        self._early: list[aiohttp.WSMessage] = []
        self.closed = False

    @property
    def admitted(self) -> bool:
        return self._admission.is_set()

    def admit(self) -> None:
        """Until now FLARE has seen nothing of the connection."""
        self._admission.set()

    def send(self, text: str) -> None:
        """It does not wait, so that a peer that reads nothing cannot hold its guard up."""
        self._sending.add(task := asyncio.create_task(self._send(text)))
        task.add_done_callback(self._sending.discard)

    async def first_text(self, seconds: float) -> str | None:
        """None if the peer begins with one of FLARE's frames. Call it before `admit`."""
        frame = await self._websocket.receive(seconds)
        if frame.type is aiohttp.WSMsgType.BINARY:
            self._early.append(frame)
            return None
        if frame.type is not aiohttp.WSMsgType.TEXT:
            raise ConnectionResetError
        return frame.data

    async def receive(self, seconds: float) -> str | None:
        """None if no text came in that time. Raises `ConnectionError` once the connection has ended."""
        try:
            async with asyncio.timeout(seconds):
                text = await self._texts.get()
        except TimeoutError:
            return None
        if text is None:
            raise ConnectionResetError
        return text

    async def close(self) -> None:
        """No more of FLARE's frames pass in either direction. It returns once FLARE has let go of the connection."""
        self.closed = True
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await asyncio.gather(*map(asyncio.shield, self._sending))
                await self._websocket.close()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self.admitted:
            await self._released.wait()

    async def _send(self, text: str) -> None:
        with suppress(ConnectionError):
            await self._websocket.send_str(text)


class _GuardedSocket:
    """What FLARE gets in place of the WebSocket."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def __getattr__(self, name: str) -> Any:
        return getattr(self._link._websocket, name)

    async def send_bytes(self, frame: Any) -> None:
        if not self._link.closed:
            await self._link._websocket.send_bytes(frame)

    async def __aiter__(self) -> AsyncIterator[aiohttp.WSMessage]:
        link = self._link
        while link._early:
            yield link._early.pop()
        async for frame in link._websocket:
            if link.closed or link._texts.qsize() > _MOST_UNREAD:
                return
            if frame.type is aiohttp.WSMsgType.TEXT:
                link._texts.put_nowait(frame.data)
            else:
                yield frame


Guard = Callable[[Link], Coroutine[Any, Any, None]]
"""The connection is closed when its guard returns or raises."""


def guard_connections(guard: Guard) -> None:
    """For every connection that this process makes or accepts from now on."""

    async def handle(driver: AioHttpDriver, websocket: Any) -> None:
        if driver.ssl_context is None:
            return await _serve(driver, websocket)
        if websocket.get_extra_info("ssl_object") is None:
            return None
        link = Link(websocket, Path(driver.connector.params[DriverParams.CA_CERT.value]).parent)
        guarding, admission = asyncio.create_task(_run(guard, link)), asyncio.create_task(link._admission.wait())
        try:
            await asyncio.wait([guarding, admission], return_when=asyncio.FIRST_COMPLETED)
            if link.admitted and not link.closed:
                await _serve(driver, _GuardedSocket(link))
        finally:
            admission.cancel()
            link._released.set()
            link._texts.put_nowait(None)
        return await guarding

    AioHttpDriver._connection_handler = handle


async def _run(guard: Guard, link: Link) -> None:
    try:
        await guard(link)
    except (ConnectionError, TimeoutError):
        pass
    except Exception:
        logger.exception("Closing the connection with %s, since it could not be checked.", link.address)
    finally:
        await link.close()


def ask_guard(
    host: str, port: int, context: ssl.SSLContext, question: Callable[[x509.Certificate], str], seconds: float
) -> str | None:
    """Dial a server, and return its guard's answer, if it gives one in time. FLARE there sees nothing of it."""

    async def ask() -> str | None:
        address = f"wss://{host}:{port}/{WS_PATH}"
        async with aiohttp.ClientSession() as session, session.ws_connect(address, ssl=context) as websocket:
            await websocket.send_str(question(_peer_of(websocket)))
            frame = await websocket.receive()
            return frame.data if frame.type is aiohttp.WSMsgType.TEXT else None

    try:
        return asyncio.run(asyncio.wait_for(ask(), seconds))
    except (aiohttp.ClientError, OSError, RuntimeError):
        return None


def _peer_of(websocket: Any) -> x509.Certificate:
    return x509.load_der_x509_certificate(websocket.get_extra_info("ssl_object").getpeercert(binary_form=True))
