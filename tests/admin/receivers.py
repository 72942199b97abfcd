"""A real HTTP server and a real SMTP server on loopback, which keep what they are sent."""

import base64
import email.policy
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import yaml
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from standardwebhooks import Webhook

from fedward.storage.files import write_atomically
from operations.rig import free_port

WEBHOOK_SECRET = "whsec_" + base64.b64encode(b"thirty-two bytes, only for tests").decode()
MAIL_PASSWORD = "a mail password for tests"


def configure(folder, **sections):
    write_atomically(folder / "webhook.secret", WEBHOOK_SECRET.encode())
    write_atomically(folder / "mail.secret", MAIL_PASSWORD.encode())
    (folder / "service.yaml").write_text(yaml.safe_dump({"format": 1, **sections}))


@contextmanager
def webhook_receiver():
    """It checks each signature with the convention's own library, and answers with `statuses` and then 204."""
    seen = SimpleNamespace(notices=[], paths=[], statuses=[], may_answer=threading.Event())
    seen.may_answer.set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notice = Webhook(WEBHOOK_SECRET).verify(self.rfile.read(int(self.headers["Content-Length"])), self.headers)
            assert notice["id"] == self.headers["webhook-id"]
            seen.notices.append(notice)
            seen.paths.append(self.path)
            seen.may_answer.wait(60)
            self.send_response(seen.statuses.pop(0) if seen.statuses else 204)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        seen.settings = {"url": f"http://127.0.0.1:{server.server_port}/SECRET-PATH", "secret_file": "webhook.secret"}
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield seen
        finally:
            seen.may_answer.set()
            server.shutdown()


@contextmanager
def mail_receiver(startup, security="starttls"):
    """With the certificate of the server's kit in `startup`. It knows no mailbox named `gone`, and defers `busy`."""
    seen, tls = SimpleNamespace(messages=[], greetings=[]), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    if security != "none":
        tls.load_cert_chain(startup / "server.crt", startup / "server.key")

    class Handler:
        async def handle_RCPT(self, server, session, envelope, address, options):
            if address.startswith("gone@"):
                return "550 No such mailbox"
            if address.startswith("busy@"):
                return "451 Try again later"
            envelope.rcpt_tos.append(address)
            return "250 OK"

        async def handle_DATA(self, server, session, envelope):
            seen.greetings.append(session.host_name)
            seen.messages.append(
                (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
            )
            return "250 OK"

    def authenticate(server, session, envelope, mechanism, given):
        return AuthResult(success=given.password == MAIL_PASSWORD.encode(), handled=False)

    options = {
        "starttls": {"tls_context": tls, "require_starttls": True, "auth_required": True},
        "tls": {"ssl_context": tls, "auth_require_tls": False},
        "none": {},
    }[security]
    server = Controller(Handler(), "127.0.0.1", free_port(), ready_timeout=60, authenticator=authenticate, **options)
    seen.settings = {"host": "127.0.0.1", "port": server.port, "sender": "fl@example.org", "to": "lee@example.org"}
    seen.settings |= {"security": security} | ({"user": "fl", "password_file": "mail.secret"} if options else {})
    server.start()
    try:
        yield seen
    finally:
        server.stop()
