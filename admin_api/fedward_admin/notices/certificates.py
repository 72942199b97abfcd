"""Watches the ends of the certificates that the consortium depends on."""

import logging
import socket
import ssl
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from cryptography import x509
from sqlmodel import select

from fedward.notices.notice import Holder, certificate_expiring
from fedward_admin.common.database import Database
from fedward_admin.common.tables import now
from fedward_admin.common.worker import Worker
from fedward_admin.notices.outbox import Outbox
from fedward_admin.sites.tables import KnownSite

_CHECK_SECONDS = 600
_WAIT_SECONDS = 10
_GONE_AFTER = timedelta(days=30)
"""A site that has been away for longer has probably left, and no one will renew its certificate."""
logger = logging.getLogger(__name__)


class CertificateWatch(Worker):
    def __init__(self, database: Database, outbox: Outbox, kit: Path, server: tuple[str, int]) -> None:
        super().__init__()
        self._database, self._outbox, self._startup, self._server = database, outbox, kit / "startup", server
        self._server_expires: datetime | None = None
        """As last seen. Once it has expired, no connection shows it."""

    def step(self) -> float:
        if notices := [notice for one in self.expiries() if (notice := certificate_expiring(*one))]:
            with self._database.writing() as session:
                for notice in notices:
                    self._outbox.add(session, notice)
            self._outbox.wake()
        return _CHECK_SECONDS

    def expiries(self) -> Iterator[tuple[Holder, str, datetime]]:
        yield "admin", "admin", self._expiry_in("client.crt")
        yield "root", "root", self._expiry_in("rootCA.pem")
        try:
            self._server_expires = self._ask_server()
        except OSError as error:
            logger.debug("The server's certificate cannot be read now: %s", error)
        if self._server_expires:
            yield "server", "server", self._server_expires
        with self._database.reading() as session:
            sites = session.exec(select(KnownSite).where(KnownSite.last_seen > now() - _GONE_AFTER)).all()
        yield from (("site", site.name, site.certificate_expires) for site in sites if site.certificate_expires)

    def _expiry_in(self, name: str) -> datetime:
        return x509.load_pem_x509_certificate((self._startup / name).read_bytes()).not_valid_after_utc

    def _ask_server(self) -> datetime:
        """A handshake, and no more."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self._startup / "rootCA.pem")
        context.load_cert_chain(self._startup / "client.crt", self._startup / "client.key")
        with (
            socket.create_connection(self._server, _WAIT_SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=self._server[0]) as connection,
        ):
            return x509.load_der_x509_certificate(connection.getpeercert(binary_form=True) or b"").not_valid_after_utc
