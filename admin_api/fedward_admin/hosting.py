"""Serves a web application from one process: the admin service, or a site's console."""

import fcntl
import ipaddress
import json
import logging
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import uvicorn
from cryptography import x509
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from fedward.errors import InputError, trying_to
from fedward.machine.logs import start_logging
from fedward_admin.schemas import API
from fedward_admin.settings import LOCK_FILE

_CLOSING_SECONDS = 2
_WITHOUT_SECRETS = (f"{API}/health", f"{API}/ready")
_PLAIN_HTTP = (
    "Reach this service by HTTPS. A reverse proxy must connect from the address in --proxy, "
    "and set X-Forwarded-Proto.\n"
)
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Address:
    host: str = "127.0.0.1"
    port: int = 8000
    certificate: Path | None = None
    key: Path | None = None
    proxy: str | None = None
    """The address of a reverse proxy that ends TLS. Its forwarded headers are trusted."""

    def check(self) -> None:
        _check_tls(self)
        _check_proxy(self.proxy)

    @property
    def name(self) -> str:
        """For a link. No browser can open an address that stands for all, so the certificate's name takes its place."""
        if self.certificate and self.host in ("0.0.0.0", "::"):
            with suppress(x509.ExtensionNotFound, ValueError):
                certificate = x509.load_pem_x509_certificate(self.certificate.read_bytes())
                names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
                for name in (name for name in names.get_values_for_type(x509.DNSName) if "*" not in name):
                    return name
        return f"[{self.host}]" if ":" in self.host else self.host

    def url(self, port: int) -> str:
        return f"http{'s' * bool(self.certificate)}://{self.name}:{port}"


@contextmanager
def listening(folder: Path, address: Address, what: str = "service") -> Iterator[tuple[socket.socket, str]]:
    """Yields the socket and its URL. The folder's lock keeps a second process out, and names the first."""
    with (folder / LOCK_FILE).open("ab", buffering=0) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"A {what} is already running in {folder}.") from None
        lock.truncate(0)
        listener = _listen(address)
        url = address.url(listener.getsockname()[1])
        with trying_to(f"write to {folder}"):
            lock.write(json.dumps({"pid": os.getpid(), "url": url}).encode() + b"\n")
        log_to(folder)
        logger.info("fedward %s serves %s.", version("fedward"), url)
        yield listener, url


def run(app: ASGIApp, address: Address, listener: socket.socket) -> None:
    """Serves until the process is told to stop."""
    # asyncio sets this only on sockets that it made, and without it each response waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        refusing_plain_http(app),
        log_level="warning",
        server_header=False,
        proxy_headers=bool(address.proxy),
        forwarded_allow_ips=address.proxy,
        ssl_certfile=address.certificate,
        ssl_keyfile=address.key,
        ssl_ciphers="ECDHE+AESGCM:ECDHE+CHACHA20",
        timeout_graceful_shutdown=_CLOSING_SECONDS,
    )
    uvicorn.Server(config).run([listener])


def log_to(folder: Path) -> None:
    start_logging(folder)
    # FLARE would print every attempt to reach a server that is down.
    logging.getLogger().addHandler(logging.NullHandler())
    # For a service manager's journal, which may be on a disk that still has room.
    (console := logging.StreamHandler()).setLevel(logging.WARNING)
    logging.getLogger("fedward_admin").addHandler(console)


def _check_tls(address: Address) -> None:
    if bool(address.certificate) != bool(address.key):
        raise InputError("TLS needs both --certificate and --key.")
    if address.certificate:
        with trying_to(f"use {address.certificate} with {address.key}"):
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(address.certificate, address.key, "")


def _check_proxy(proxy: str | None) -> None:
    """Whoever is trusted can claim that a request came over TLS, and from any address."""
    for part in proxy.split(",") if proxy else ():
        try:
            if ipaddress.ip_network(part.strip()).prefixlen:
                continue
        except ValueError:
            pass
        raise InputError(f"--proxy: got {part!r}; give the proxy's own IP address, or its network, as in 10.0.5.0/24.")


def refusing_plain_http(app: ASGIApp) -> ASGIApp:
    """Passwords must not cross a network in clear. A trusted proxy's headers say how the user reached the proxy."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        exposed = scope.get("scheme") == "http" and not is_loopback(scope["client"][0])
        answer = PlainTextResponse(_PLAIN_HTTP, 403) if exposed and scope["path"] not in _WITHOUT_SECRETS else app
        await answer(scope, receive, send)

    return guarded


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _listen(address: Address) -> socket.socket:
    with trying_to(f"listen on {address.host}:{address.port}"):
        family, *_, place = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        if not (address.certificate or address.proxy or is_loopback(str(place[0]))):
            raise InputError(
                f"Passwords would reach {address.host} in clear. Give --certificate and --key, or --proxy."
            )
        return socket.create_server(place, family=family)
