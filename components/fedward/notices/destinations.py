"""Sends one notice to one place: a webhook, signed as Standard Webhooks specifies, or a mailbox."""

import base64
import hmac
import re
import smtplib
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from email.message import EmailMessage
from email.utils import format_datetime
from functools import partial
from pathlib import Path

import httpx

from fedward.notices.notice import Notice
from fedward.notices.settings import LOOPBACK, Email, NoticeSettings, read_secret

_WAIT_SECONDS = 15
_TRY_LATER = (408, 409, 423, 425, 429)
"""The statuses below 500 by which a receiver says that the same request may succeed later."""
_FULL_NAME = re.compile(r"(?!localhost)([a-z0-9-]+\.)+(?!(local|localdomain|arpa)$)[a-z][a-z0-9-]*", re.I | re.ASCII)


class DeliveryError(Exception):
    """Its message holds no secret."""

    def __init__(self, message: str, permanent: bool) -> None:
        """`permanent` says that the notice was refused, and that sending it again would change nothing."""
        super().__init__(message)
        self.permanent = permanent


@dataclass(frozen=True)
class Destination:
    name: str
    """`webhook`, or a mailbox. A webhook's address may itself be a secret."""
    send: Callable[[Notice], None]


def destinations(configuration: NoticeSettings, folder: Path) -> list[Destination]:
    found = []
    if webhook := configuration.webhook:
        found.append(Destination("webhook", partial(_post, webhook.url, webhook.key(folder))))
    if email := configuration.email:
        password = read_secret(folder, email.password_file) if email.password_file else ""
        found += [Destination(to, partial(_mail, email, password, to)) for to in dict.fromkeys(email.to)]
    return found


def _post(url: str, key: bytes, notice: Notice) -> None:
    body, timestamp = notice.model_dump_json().encode(), str(int(time.time()))
    signature = hmac.digest(key, f"{notice.id}.{timestamp}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "webhook-id": notice.id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    try:
        by_proxy, tls = httpx.URL(url).host not in LOOPBACK, ssl.create_default_context()
        # Streamed, so that the answer's body is never read.
        with (
            httpx.Client(timeout=_WAIT_SECONDS, verify=tls, trust_env=by_proxy, follow_redirects=False) as client,
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            if not response.is_success:
                status = response.status_code
                raise DeliveryError(f"it answered {status}", status < 500 and status not in _TRY_LATER)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, UnicodeError) as error:
        raise DeliveryError(f"{type(error).__name__}: {error!s:.200}", _is_permanent(error)) from None


def _mail(settings: Email, password: str, to: str, notice: Notice) -> None:
    tls, own_name = ssl.create_default_context(), socket.getfqdn()
    connect = partial(smtplib.SMTP_SSL, context=tls) if settings.security == "tls" else smtplib.SMTP
    try:
        with closing(connect(*settings.address, local_hostname=own_name, timeout=_WAIT_SECONDS)) as server:
            if server.sock and not _FULL_NAME.fullmatch(own_name):
                # RFC 5321 has a machine without a full name greet with its address, and servers refuse a bare name.
                own = server.sock.getsockname()[0].partition("%")[0]
                server.local_hostname = f"[IPv6:{own}]" if ":" in own else f"[{own}]"
            if settings.security == "starttls":
                server.starttls(context=tls)
            if settings.user:
                server.login(settings.user, password)
            server.send_message(_message(settings.sender, to, notice), settings.sender, [to])
            # The server has taken the message, so nothing after that is a reason to send it again.
            with suppress(OSError):
                server.quit()
    except smtplib.SMTPAuthenticationError as error:
        refusal = f"{settings.host} refused the user or the password, with {error.smtp_code}"
        raise DeliveryError(refusal, _is_permanent(error)) from None
    except (OSError, UnicodeError) as error:
        raise DeliveryError(f"{type(error).__name__}: {error!s:.200}", _is_permanent(error)) from None


def _is_permanent(error: Exception) -> bool:
    """A failure of the network or of a certificate can pass without any change here, so it is not."""
    match error:
        case smtplib.SMTPResponseException():
            return error.smtp_code >= 500
        case smtplib.SMTPRecipientsRefused():
            return all(code >= 500 for code, _ in error.recipients.values())
        case smtplib.SMTPServerDisconnected():
            return False
    # smtplib's other errors say that the server offers no TLS, or no way to sign in.
    return isinstance(error, smtplib.SMTPException | httpx.InvalidURL | UnicodeError)


def _message(sender: str, to: str, notice: Notice) -> EmailMessage:
    message = EmailMessage()
    message["From"], message["To"], message["Date"] = sender, to, format_datetime(notice.timestamp)
    # A header takes one line, and `=?` would begin an encoded word.
    message["Subject"] = f"[fedward] {' '.join(_printable(notice.title).split()).replace('=?', '= ?')}"
    message["Message-ID"] = f"<{notice.id}@{sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(_printable(notice.text), cte="quoted-printable")
    return message


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)
