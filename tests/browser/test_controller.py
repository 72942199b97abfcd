"""Browsers' updates in the buffered schedule, beside real sites in one process."""

import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from browser.rig import STUDY, study_with_browsers
from fedward.errors import InputError, RunError
from fedward.evaluation.record import RunRecord
from fedward.privacy.plan import plan_privacy
from fedward.report.run_page import render_report
from fedward.server.browsers.endpoint import BrowserEndpoint
from fedward.server.browsers.protocol import REQUESTS, RESPONSES, AskHead, AskStatus, Offer, Receipt
from fedward.server.lifecycle import run_study
from fedward.storage.ledger import Committed, Contribution, Joined, Spent, Transfer, Trouble
from fedward.study.cautions import cautions
from support.loopback import RUN

SIZE = 3 * 577
ALONE = ("browsers.alone=true", "strategy.buffer_size=1")
PRIVATE = "privacy={unit: site, epsilon: 8, clip: 0.5}"


class Crash(BaseException):
    pass


class Clinic:
    """Speaks JSON to the endpoint, as the admin service does."""

    def __init__(self, endpoint):
        self._endpoint, self._random = endpoint, np.random.default_rng()

    def ask(self, request):
        answer = self._endpoint.answer(REQUESTS.validate_json(request.model_dump_json()))
        return RESPONSES.validate_json(answer.model_dump_json())

    def head(self, site="clinic"):
        return self.ask(AskHead(site=site))

    def status(self, site="clinic"):
        return self.ask(AskStatus(site=site))

    def offer(self, values=None, head=None, site="clinic", cases=30):
        head = head or self.head(site)
        values = self._random.normal(0, 1e-3, SIZE) if values is None else values
        content = values if isinstance(values, bytes) else np.asarray(values, "<f4").tobytes()
        return self.ask(Offer(site=site, version=head.version, digest=head.digest, cases=cases, values=content))


@pytest.fixture
def attend(loopback, backbone):
    """Runs a study. `script(clinic)` is a generator, which goes on whenever the FLARE sites have nothing to do."""

    def run(script, *overrides, **options):
        federation = loopback(*overrides, document=STUDY, **options)
        (folder := federation.folder / "server").mkdir(exist_ok=True)
        shutil.copy(backbone, folder)
        endpoint, receive = BrowserEndpoint(federation.study), federation.receive
        federation.clinic = Clinic(endpoint)
        steps = iter(script(federation.clinic))
        federation.receive = lambda timeout: receive(timeout) or next(steps, None)
        run_study(federation.study, RUN, folder, federation, endpoint)
        return federation

    return run


def sending(times):
    def script(clinic):
        for _ in range(times):
            assert isinstance(clinic.offer(), Receipt)
            yield

    return script


def test_each_round_waits_for_a_browser_whose_update_is_in_the_ledger(attend):
    federation = attend(sending(3))
    rows = federation.entries(Contribution)
    assert [row.site for row in rows] == ["a", "b", "c", "clinic", *"abc", "clinic", *"abc", "clinic"]
    assert [row.round for row in federation.entries(Committed)] == [1, 2, 3]
    assert [row.cases for row in federation.entries(Joined) if row.site == "clinic"] == [30]
    own = [row for row in federation.entries(Transfer) if row.site == "clinic"]
    assert sum(row.up for row in own) == sum(row.down for row in own) == 3 * 4 * SIZE
    assert federation.summary()["sites"]["clinic"]["weight"] > 0.1
    assert federation.clinic.status().reason == "finished"


def test_alone_the_model_moves_by_the_update_times_its_staleness_discount(attend):
    first, second, heads = np.full(SIZE, 0.01), np.full(SIZE, -0.03), []

    def script(clinic):
        heads.append(clinic.head())
        yield clinic.offer(first) and None
        yield clinic.offer(second, heads[0]) and None
        heads.append(clinic.head())
        assert [(each.version, each.weight) for each in clinic.status().receipts] == [(1, 1), (2, 1 / 2**0.5)]
        clinic.offer()

    federation = attend(script, *ALONE)
    before, after = (np.frombuffer(head.values, "<f4") for head in heads)
    assert after - before == pytest.approx(first + second / 2**0.5, abs=1e-6)
    assert [row.staleness for row in federation.entries(Contribution)] == [0, 1, 0]
    assert {row.site for row in federation.entries(Transfer)} == {"clinic"}
    assert (federation.summary()["status"], federation.summary()["test"]) == ("finished", None)
    assert "clinic" in render_report(RunRecord(federation.folder / "server"))


def test_bad_updates_are_refused_and_leave_the_model_alone(attend):
    def script(clinic):
        old, good = clinic.head(), np.full(SIZE, 0.01)
        yield clinic.offer(good) and None
        head = clinic.head()
        refused = [
            ("repeated", clinic.offer(good, old)),
            ("malformed", clinic.offer(b"")),
            ("malformed", clinic.offer(bytes(4 * SIZE - 1))),
            ("oversized", clinic.offer(np.zeros(SIZE + 1))),
            ("malformed", clinic.offer(np.full(SIZE, np.nan))),
            ("malformed", clinic.offer(np.full(SIZE, 3e38))),
            ("malformed", clinic.offer(np.full(SIZE, 10.01 / SIZE**0.5))),
            ("malformed", clinic.offer(cases=4)),
            ("stale", clinic.offer(head=old)),
            ("stale", clinic.offer(head=head.model_copy(update={"digest": "0" * 16}))),
            ("exhausted", clinic.offer()),
            ("uninvited", clinic.offer(head=head, site="a")),
        ]
        assert [refusal.reason for _, refusal in refused] == [reason for reason, _ in refused]
        yield
        assert clinic.head() == head
        for _ in range(2):
            yield clinic.offer(site="practice") and None

    federation = attend(script, *ALONE, "strategy.max_staleness=0")
    assert Counter(row.outcome for row in federation.entries(Trouble)) == {"rejected": 9, "late": 2}
    assert [row.site for row in federation.entries(Contribution)] == ["clinic", "practice", "practice"]


def test_the_same_values_from_a_later_model_are_another_update(attend):
    def script(clinic):
        for _ in range(2):
            assert isinstance(clinic.offer(np.full(SIZE, 0.01)), Receipt)
            yield

    federation = attend(script, *ALONE, "training.rounds=2")
    assert [row.version for row in federation.entries(Contribution)] == [1, 2]


def test_a_clinics_count_of_cases_is_that_of_its_latest_update_that_was_not_stale(attend):
    def script(clinic):
        old = clinic.head()
        for cases in (30, 30, 45):
            yield clinic.offer(cases=cases) and None
        assert clinic.offer(head=old, cases=60).reason == "stale"
        yield clinic.offer(site="practice") and None

    federation = attend(script, *ALONE, "training.rounds=4", "strategy.max_staleness=0")
    assert [row.cases for row in federation.entries(Joined) if row.site == "clinic"] == [30, 45]
    assert federation.summary()["sites"]["clinic"]["cases"] == 45


def test_no_bytes_make_the_model_anything_but_finite(attend):
    def script(clinic):
        @given(st.binary(min_size=4, max_size=4), st.sampled_from([SIZE - 1, SIZE, SIZE + 1]))
        def offer(value, count):
            answer = clinic.offer(value * count)
            assert not isinstance(answer, Receipt) or abs(np.frombuffer(value, "<f4")[0]) <= 10.001 / SIZE**0.5

        yield offer()

    federation = attend(script, *ALONE, "training.rounds=50", "browsers.patience=2")
    assert all(np.isfinite(tensor).all() for tensor in federation.model().values())


def test_the_sites_go_on_when_no_browser_comes(attend):
    federation = attend(sending(0), "browsers.patience=0.01")
    assert {(row.site, row.outcome) for row in federation.entries(Trouble)} == {
        ("clinic", "late"),
        ("practice", "late"),
    }
    assert (len(federation.entries(Contribution)), federation.summary()["rounds"]) == (9, 3)


def test_with_per_round_0_no_round_waits(attend):
    federation = attend(sending(0), "browsers.per_round=0")
    assert (federation.entries(Trouble), federation.summary()["rounds"]) == ([], 3)


def test_alone_a_run_ends_with_what_came_or_fails(attend):
    federation = attend(sending(1), "browsers.alone=true", "browsers.patience=0.5")
    assert (federation.summary()["rounds"], len(federation.entries(Contribution))) == (1, 1)
    with pytest.raises(RunError, match="No browser sent"):
        attend(sending(0), "browsers.alone=true", "browsers.patience=0.01")


def test_an_update_with_a_receipt_survives_a_crash_and_counts_once(attend, tmp_path):
    keys, values = ("browsers.alone=true", "training.rounds=4", PRIVATE), np.full(SIZE, 0.01)
    heads = []

    def crashing(clinic):
        yield from sending(2)(clinic)
        heads.append(clinic.head())
        assert isinstance(clinic.offer(values, heads[0]), Receipt)
        yield
        raise Crash

    def resuming(clinic):
        assert clinic.offer(values, heads[0]).reason == "repeated"
        yield from sending(1)(clinic)

    with pytest.raises(Crash):
        attend(crashing, *keys, folder=tmp_path / "run")
    federation = attend(resuming, *keys, folder=tmp_path / "run")
    assert [row.version for row in federation.entries(Contribution)] == [1, 1, 2, 2]
    assert (len(federation.entries(Spent)), len(federation.entries(Joined))) == (4, 1)


def test_noise_follows_the_plan_and_every_release_is_spent(attend):
    def script(clinic):
        terms.append(clinic.status().terms)
        old = clinic.head()
        yield clinic.offer(np.random.default_rng(0).normal(0, terms[0].protection.deviation, SIZE)) and None
        assert clinic.offer(head=old).reason == "stale"
        yield from sending(1)(clinic)

    terms = []
    federation = attend(script, *ALONE, PRIVATE, "browsers.sites=[clinic]", "strategy.max_staleness=0")
    plan, protection = plan_privacy(federation.study), terms[0].protection
    assert (protection.clip, protection.deviation, protection.releases) == (0.5, plan.deviation, 3)
    assert [row.epsilon for row in federation.entries(Spent)] == [plan.epsilon_after(n) for n in (1, 2, 3)]
    assert federation.entries(Spent)[-1].epsilon == pytest.approx(8, abs=0.05)
    assert federation.summary()["status"] == "finished"


def test_the_lead_is_told_that_clinics_alone_must_fill_the_buffer(tmp_path):
    (told,) = cautions(study_with_browsers(tmp_path, "browsers.alone=true", "strategy.buffer_size=3"))
    assert "after every 3 updates from the clinics" in told and "strategy.buffer_size: 1" in told
    assert cautions(study_with_browsers(tmp_path, *ALONE)) == cautions(study_with_browsers(tmp_path)) == []


def test_a_flare_site_cannot_be_a_browser_too(attend):
    with pytest.raises(InputError, match="takes part as a FLARE site"):
        attend(sending(0), "browsers.sites=[a]")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("privacy={unit: patient, epsilon: 8}", "cannot meet privacy.unit: patient"),
        ("privacy={unit: sample, epsilon: 8}", "cannot meet privacy.unit: sample"),
        ("privacy.secure_aggregation=true", "cannot meet privacy.secure_aggregation"),
        ("strategy={name: fedavg}", "must be fedbuff or fedasync"),
        ("model.head_only=false", "head_only must be true"),
        ("classes=null", "`classes` must list them"),
        ("browsers.per_round=3", "cannot exceed the number of sites"),
        ("browsers.sites=[x, x]", "twice"),
    ],
)
def test_a_study_that_a_browser_cannot_meet_is_refused(tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        study_with_browsers(tmp_path, override)
