"""A site tells its steward, through a real HTTP server and a real SMTP server, with no console running."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from admin.receivers import configure, mail_receiver, webhook_receiver
from fedward.site import notices
from fedward.site.approvals import key_of
from fedward.site.asking import objection_to
from fedward.site.registry import home_of
from fedward.site.signed_request import Asker
from fedward.study import study_hash
from fedward_provision.doctor import check_notices
from release.stored import command
from support.site import RealSite
from support.studies import study_of

ASKER = key_of(Asker(lead="Ada", voucher="kit", sites=("north", "south")))


@pytest.fixture
def home(shades):
    return RealSite(home_of(), shades, "require_approval: true").home


def set_up(home, **sections):
    configure(home, **sections)
    (home / "service.yaml").replace(home / "notices.yaml")


def notifier(home, days=300):
    return notices.Notifier(home, "north", datetime.now(UTC).replace(microsecond=0) + timedelta(days=days))


def ask(home, *keys):
    objection_to(home, study := study_of(home.parent, *keys), "a" * 12, ASKER, "north")
    return study_hash(study)


def test_a_request_that_came_before_a_restart_is_told_once_and_a_decided_one_never(home):
    waiting, _ = ask(home), command("site", "reject", ask(home, "name=decided"))
    with webhook_receiver() as hook:
        set_up(home, webhook=hook.settings, url="https://console.example.org")
        for _ in range(2):
            notifier(home).step()
            ask(home)
    (notice,) = hook.notices
    assert (notice["type"], notice["title"]) == ("request.waiting", "The study tiny waits for approval at north")
    assert notice["data"] == {
        **{"site": "north", "request": 1, "name": "tiny", "study_hash": waiting, "dataset": "shades", "lead": "Ada"},
        "url": "https://console.example.org/requests/1",
    }
    assert "SECRET" not in json.dumps(notice) and [one.level for one in check_notices(home)] == ["ok"]


@pytest.mark.parametrize(("status", "tries"), [(503, 2), (410, 1)])
def test_a_notice_is_tried_again_after_a_passing_failure_and_after_a_refusal_only_at_a_restart(
    home, monkeypatch, status, tries
):
    ask(home)
    with webhook_receiver() as hook:
        set_up(home, webhook=hook.settings)
        hook.statuses, running, now = [status] * tries, notifier(home), time.time()
        for later in (0, 1, 11):
            monkeypatch.setattr(notices, "time", type("Clock", (), {"time": lambda later=later: now + later}))
            running.step()
        assert len(hook.notices) == tries
        (finding,) = check_notices(home)
        assert finding.level == "warning" and f"it answered {status}" in finding.detail
        notifier(home).step()
    assert len(hook.notices) == tries + 1 and len({one["id"] for one in hook.notices}) == 1
    assert [one.level for one in check_notices(home)] == ["ok"]


def test_mail_tells_of_a_request_and_of_the_certificate_and_the_command_tests_it(home, tmp_path):
    assert "notices.yaml names no" in command("site", "notify", code=2)
    whole_hash = ask(home)
    with mail_receiver(None, "none") as mail:
        set_up(home, email=mail.settings)
        notifier(home, days=5).step()
        assert "lee@example.org: sent" in command("site", "notify")
    request, certificate, test = (message.get_content() for _, message in mail.messages)
    assert "Ada, with south" in request and f"fedward site studies {whole_hash[:12]} --request 1" in request
    assert "The certificate of the site north expires" in certificate and "your fedward site" in test
    (home / "notices.yaml").rename(home / "Notices.yml")
    assert "Name it notices.yaml" in next(check_notices(home)).detail
