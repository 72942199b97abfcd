"""Each notice reaches a real webhook and a real mail server, once."""

import logging
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from sqlmodel import col, select
from typer.testing import CliRunner

from admin.receivers import MAIL_PASSWORD, WEBHOOK_SECRET, configure, mail_receiver, webhook_receiver
from admin.rig import Harness
from fedward.notices import notice as notices
from fedward.supervisor import Supervision
from fedward.wire.causes import Cause
from fedward_admin.common.tables import now
from fedward_admin.common.worker import Worker
from fedward_admin.notices import outbox
from fedward_admin.notices.tables import Delivery
from fedward_admin.runs.tables import StoredRun
from fedward_admin.service import Service
from fedward_admin.sites.tables import KnownSite
from fedward_cli.main import app
from operations.rig import tiny_study, until

on_sqlite = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:aiosmtpd")


@pytest.fixture
def startup(kit, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(kit / "startup" / "rootCA.pem"))
    return kit.parent / "server" / "startup"


@pytest.fixture
def webhook():
    with webhook_receiver() as seen:
        yield seen


@pytest.fixture
def mail(startup):
    with mail_receiver(startup) as seen:
        yield seen


@pytest.fixture
def harness(settings, kit, webhook, mail):
    configure(settings.folder, url="https://fl.example.org", webhook=webhook.settings, email=mail.settings)
    service = Service(settings, kit)
    yield Harness(service)
    service.stop()


def send_all(service):
    while service.outbox.step() == 0:
        pass


def report(harness, run, **fields):
    """As the supervisor does after each look at the run."""
    with harness.database.reading() as session:
        seen = session.get_one(StoredRun, run.number)
    state = Supervision(run=run.id, study=tiny_study(), sites=run.invited, **fields)
    harness.service.supervisor._store_state(seen, state)


def add(harness, notice):
    with harness.database.writing() as session:
        harness.service.outbox.add(session, notice)


def test_a_run_tells_once_that_it_waits_and_each_time_that_it_ends_also_across_a_restart(
    harness, settings, kit, webhook, mail
):
    run, detail = harness.store(tiny_study()), "Größe\r\nBcc: other@example.org\r\n.\r\n<b>\x1b[31m"
    for awaiting in ("ab", "ab", "b", "", "ab"):
        report(harness, run, objections=dict.fromkeys(awaiting, Cause.NOT_APPROVED))
    report(harness, run, status="failed", detail=detail)
    harness.client("lead").post(f"/runs/{run.id}/resume")
    report(harness, run, objections=dict.fromkeys("ab", Cause.NOT_APPROVED))
    for _ in range(2):
        report(harness, run, status="failed", detail=detail)
    assert webhook.notices == mail.messages == []
    for _ in range(2):
        send_all(restarted := Service(settings, kit))
        restarted.stop()

    assert [one["type"] for one in webhook.notices] == ["run.awaiting_approval", "run.failed"] * 2
    assert len({one["id"] for one in webhook.notices}) == 4
    waiting, failed = (one["data"] for one in webhook.notices[:2])
    assert (waiting["awaiting"], failed["detail"]) == (["a", "b"], detail)
    assert [to for to, _ in mail.messages] == [["lee@example.org"]] * 4
    message = mail.messages[1][1]
    assert (message["Subject"], message["Bcc"]) == (f"[fedward] Run {run.id} (tiny) has failed", None)
    assert message.get_content_type() == "text/plain"
    assert all(part in message.get_content() for part in ("Größe", "<b> [31m", f"https://fl.example.org/runs/{run.id}"))


@on_sqlite
def test_text_adds_no_header(harness, mail):
    add(harness, notices.sample().model_copy(update={"title": "é\r\nBcc: a@example.org =?utf-8?q?=0ABcc:_b?="}))
    send_all(harness.service)
    ((_, message),) = mail.messages
    assert (message["Subject"], message["Bcc"]) == ("[fedward] é Bcc: a@example.org = ?utf-8?q?=0ABcc:_b?=", None)


@on_sqlite
def test_a_failure_is_retried_ever_later_and_then_given_up(harness, webhook, mail, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "fedward_admin")
    webhook.statuses, pauses = [503, 429, 408], []
    add(harness, notices.sample())
    for _ in range(4):
        moment = now() + sum(pauses, timedelta())
        monkeypatch.setattr(outbox, "now", lambda moment=moment: moment)
        send_all(harness.service)
        with harness.database.reading() as session:
            next_try = session.exec(select(Delivery.due).where(Delivery.destination == "webhook")).one()
        pauses += [next_try - moment] if next_try else []
    assert [pause.total_seconds() for pause in pauses] == [10, 20, 40]
    assert (webhook.paths, len({one["id"] for one in webhook.notices})) == (["/SECRET-PATH"] * 4, 1)
    assert len(mail.messages) == 1

    webhook.statuses = [500]
    add(harness, notices.sample())
    monkeypatch.setattr(outbox, "now", lambda: now() + outbox.PATIENCE)
    send_all(harness.service)
    assert 'fedward_notices_unsent{state="given_up"} 1' in harness.client("auditor").get("/metrics").text
    own = " ".join(record.getMessage() for record in caplog.records if record.name.startswith("fedward"))
    assert "it answered 503" in own and "given up" in own
    assert not any(secret in own for secret in ("SECRET-PATH", WEBHOOK_SECRET, MAIL_PASSWORD))


def due(harness):
    with harness.database.reading() as session:
        return session.exec(select(Delivery.destination).where(col(Delivery.due).is_not(None))).all()


def test_a_refusal_is_not_retried_before_the_next_start_and_no_redirect_is_followed(
    harness, settings, kit, webhook, mail, monkeypatch
):
    webhook.statuses = [410, 307, 401, 404]
    email = mail.settings | {"to": ["lee@example.org", "gone@example.org", "busy@example.org"]}
    configure(settings.folder, webhook=webhook.settings, email=email | {"password_file": "webhook.secret"})
    mistyped = Service(settings, kit)
    with mistyped.database.writing() as session:
        for _ in range(4):
            mistyped.outbox.add(session, notices.sample())
    send_all(mistyped)
    mistyped.stop()
    assert (due(harness), webhook.paths, mail.messages) == ([], ["/SECRET-PATH"] * 4, [])

    configure(settings.folder, webhook=webhook.settings, email=email)
    mended = Service(settings, kit)
    monkeypatch.setattr(Worker, "start", lambda self: None)
    mended.outbox.start()
    send_all(mended)
    mended.stop()
    assert (set(due(harness)), len(webhook.paths), len(mail.messages)) == ({"busy@example.org"}, 8, 4)


@pytest.mark.parametrize(
    ("own", "greeting"),
    [("fl.example.org",) * 2, ("fl", "[127.0.0.1]"), ("localhost.localdomain", "[127.0.0.1]")],
)
def test_mail_greets_with_a_full_name_or_an_address(mail, own, greeting, tmp_path, monkeypatch):
    monkeypatch.setattr("socket.getfqdn", lambda *_: own)
    assert (notify(tmp_path, email=mail.settings)[0], mail.greetings) == (0, [greeting])


@on_sqlite
def test_a_receiver_that_hangs_holds_no_lock_and_a_notice_that_arrived_is_not_sent_again(harness, webhook, settings):
    webhook.may_answer.clear()
    add(harness, notices.sample())
    harness.service.outbox.start()
    until(lambda: webhook.notices, 60)
    assert harness.client("lead").get("/runs").status_code == 200
    # The database cannot record the arrival at first.
    with closing(sqlite3.connect(settings.folder / "service.sqlite", isolation_level=None)) as raw:
        raw.execute("UPDATE delivery SET due = created")
        # A table whose numbers have run out gives the same error as a full disk.
        raw.execute("CREATE TABLE spent (number INTEGER PRIMARY KEY AUTOINCREMENT)")
        raw.execute("INSERT INTO spent VALUES (?)", [2**63 - 1])
        raw.execute("CREATE TRIGGER full BEFORE UPDATE OF sent ON delivery BEGIN INSERT INTO spent VALUES (NULL); END")
        webhook.may_answer.set()
        until(lambda: harness.service.outbox.shortage, 60)
        raw.execute("DROP TRIGGER full")
        harness.service.outbox.wake()
        until(lambda: raw.execute("SELECT count(sent) FROM delivery").fetchone() == (2,), 60)
    assert len(webhook.notices) == 1


def test_a_certificate_is_announced_once_at_each_step_towards_its_end(harness, webhook, monkeypatch):
    start = now()
    with harness.database.writing() as session:
        for name, seen, days in (("north", 0, 40), ("left", -60, 2), ("silent", 0, None)):
            expires = days and start + timedelta(days)
            session.add(KnownSite(name=name, last_seen=start + timedelta(seen), certificate_expires=expires))
    for day in (0, 11, 12, 34, 39.5, 41, 42, 100_000):
        monkeypatch.setattr(notices, "now", lambda day=day: start + timedelta(day))
        harness.service.certificates.step()
    send_all(harness.service)
    told = [(one["data"]["name"], one["data"]["expired"]) for one in webhook.notices]
    assert told == [("north", False)] * 3 + [("north", True), ("admin", True), ("root", True)]


def notify(folder, **sections):
    configure(folder, **sections)
    result = CliRunner().invoke(app, ["admin", "notify", "--dir", str(folder)])
    return result.exit_code, result.output


@pytest.mark.parametrize("security", ["starttls", "tls", "none"])
def test_the_command_sends_a_test_notice_and_names_who_did_not_take_it(startup, webhook, security, tmp_path):
    with mail_receiver(startup, security) as mail:
        email = mail.settings | {"to": ["gone@example.org", "lee@example.org"]}
        code, printed = notify(tmp_path, webhook=webhook.settings, email=email)
    assert [line.split(": ")[1] for line in printed.splitlines()] == ["sent", "failed", "sent"]
    assert (code, "No such mailbox" in printed, len(mail.messages), len(webhook.notices)) == (1, True, 1, 1)


def test_no_mail_goes_to_a_server_that_is_not_trusted_or_offers_no_tls(startup, tmp_path, monkeypatch):
    with mail_receiver(startup, "none") as plain:
        email = {key: value for key, value in plain.settings.items() if key != "security"}
        assert "STARTTLS extension not supported" in notify(tmp_path, email=email)[1]
    with mail_receiver(startup) as mail:
        assert (
            "refused the user or the password"
            in notify(tmp_path, email=mail.settings | {"password_file": "webhook.secret"})[1]
        )
    monkeypatch.delenv("SSL_CERT_FILE")
    for security in ("starttls", "tls"):
        with mail_receiver(startup, security) as mail:
            assert "CERTIFICATE_VERIFY_FAILED" in notify(tmp_path, email=mail.settings)[1]
        assert plain.messages == mail.messages == []
