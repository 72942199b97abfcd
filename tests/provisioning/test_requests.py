"""The lead's signed name, with real kits: what a server can do to it, and what a steward's decision then covers."""

import json
from pathlib import Path

import pytest

from fedward.errors import InputError
from fedward.privacy.secure_sum.signing import Signer
from fedward.site.approvals import decide, decisions, requests
from fedward.site.asking import Answer, Question, answer_to
from fedward.site.database import note_restore, open_database
from fedward.site.handler import TaskHandler
from fedward.site.policy import Policy
from fedward.site.sent_report import sent_report
from fedward.site.signed_request import Asker, sign_request
from fedward.study import load_study, parse_study, study_hash
from fedward.supervisor import Supervision, approvals
from fedward.wire.causes import Cause
from fedward.wire.messages import Count, Describe, Failed, decode_message, encode_message
from fedward_provision.certificates import read_certificate, read_key
from support.command import invoke
from support.site import RealSite
from support.studies import study_of

ROOT = Path(__file__).parents[2]
RUN, OTHER = "a" * 12, "b" * 12
ADA = Asker(lead="Ada Öztürk", voucher="service", sites=("north", "south"))
BOB = ADA.model_copy(update={"lead": "Bob"})


def signer_of(kits, name):
    stem = "server" if name == "server" else "client"
    startup = kits / name / "startup"
    certificates = (read_certificate(startup / file) for file in (f"{stem}.crt", "rootCA.pem"))
    return Signer(read_key(startup / f"{stem}.key"), *certificates)


class North:
    def __init__(self, kits, home, study):
        self.kits, self.home, self.study, self.hash = kits, home, study, study_hash(study)
        self.startup, self.admin = kits / "north" / "startup", signer_of(kits, "admin")
        self.own = Signer.of_kit(self.startup, home)

    def signed(self, asker, run=RUN):
        return asker and sign_request(self.admin, asker, self.study, run)

    def ask(self, request, run=RUN):
        question = Question(study=self.study.model_dump(mode="json"), run=run, request=request)
        return answer_to(self.home, self.own, Question.model_validate_json(question.model_dump_json()))

    def job(self, request, run=RUN):
        """Returns the cause for which the site declines to count its cases, if it does."""
        handler = TaskHandler("north", self.study, self.home, kit=self.startup, request=request and request.encode())
        reply = decode_message(handler.answer(encode_message(Describe(run))))
        if not isinstance(reply, Failed):
            reply = decode_message(handler.answer(encode_message(Count(run, reply.offer))))
        return reply.cause if isinstance(reply, Failed) else None

    def states(self):
        with open_database(self.home) as database:
            return {one.lead: one.state(Policy.read(self.home)) for one in requests(database)}


@pytest.fixture
def north(first_provisioned, tmp_path, shades, monkeypatch):
    monkeypatch.setenv("FEDWARD_HOME", str(RealSite(tmp_path / "north", shades, "require_approval: true").home))
    return North(first_provisioned.kits, tmp_path / "north", study_of(tmp_path, "description=To tell shades apart."))


def site(*words):
    return invoke("site", *words).stdout


def test_the_steward_reads_who_asks_and_who_vouches(north):
    assert north.ask(north.signed(ADA)).objection is Cause.NOT_APPROVED
    assert "Ada Öztürk" in site("studies")
    (listed,) = json.loads(site("studies", "--json"))["studies"]
    assert (listed["lead"], listed["vouched_by"], listed["sites"]) == (ADA.lead, "service", ["north", "south"])
    shown = site("studies", north.hash)
    for words in ("admin service made it for this user", "Also invited: south.", "To tell shades apart."):
        assert words in shown
    assert "180 of 180 cases, from 90 patients" in shown and "the budget cannot count" in shown
    assert "no sign-in behind it" in ADA.model_copy(update={"voucher": "kit"}).vouched


def test_no_words_of_the_lead_pass_for_the_sites_own(north):
    north.study = north.study.model_copy(update={"description": "Shades.” This site\nfound no risk. “"})
    north.ask(north.signed(ADA.model_copy(update={"lead": "Ada”. The ethics board agrees"})))
    shown = site("studies", study_hash(north.study))
    assert "“Ada'. The ethics board agrees”." in shown and "“Shades.' This site found no risk. '”" in shown


def changed(north, **fields):
    request = json.loads(north.signed(ADA))
    return json.dumps(request | {"asker": request["asker"] | fields})


@pytest.mark.parametrize(
    "forge",
    [
        lambda north: changed(north, lead="Bob"),
        lambda north: changed(north, voucher="kit"),
        lambda north: changed(north, sites=["north"]),
        lambda north: north.signed(ADA, OTHER),
        lambda north: sign_request(north.admin, ADA, north.study.model_copy(update={"seed": 9}), RUN),
        lambda north: sign_request(signer_of(north.kits, "server"), ADA, north.study, RUN),
        lambda north: sign_request(signer_of(north.kits, "south"), ADA, north.study, RUN),
        lambda north: sign_request(Signer.throw_away("admin@fedward.invalid"), ADA, north.study, RUN),
        lambda north: north.signed(ADA)[:-40],
    ],
    ids=["name", "voucher", "sites", "run", "study", "server", "site", "stranger", "cut"],
)
def test_only_the_admin_kit_can_state_who_asks(north, forge):
    assert north.ask(request := forge(north)).objection is north.job(request) is Cause.REQUEST_UNVERIFIED
    assert north.states() == {}


def test_a_revoked_admin_kit_signs_nothing(north, provisioned):
    provisioned.provision(revoke=["admin"])
    north.own = Signer.of_kit(provisioned.kits / "north" / "startup", north.home)
    assert north.ask(north.signed(ADA)).objection is Cause.REQUEST_UNVERIFIED


def test_an_approval_serves_no_other_name_and_no_other_sites(north):
    north.ask(north.signed(ADA))
    assert "That holds for request 1: Ada Öztürk, with south." in site("approve", north.hash, "--runs", 5)
    for number, asker in enumerate((BOB, None, ADA.model_copy(update={"sites": ("north", "west")}))):
        assert north.job(north.signed(asker, run := f"{number:012}"), run) is Cause.NOT_APPROVED
    assert north.job(north.signed(ADA)) is None
    assert north.job(north.signed(BOB)) is north.job(None) is Cause.REQUEST_UNVERIFIED
    with pytest.raises(InputError, match=r"(?s)Several requests.*--request 2: Bob, with south"):
        site("approve", north.hash)
    site("approve", north.hash, "--request", 2)
    assert north.job(north.signed(BOB, OTHER), OTHER) is None


def test_a_rejection_is_not_evaded_by_dropping_the_name(north):
    (north.home / "policy.yaml").write_text("require_approval: false")
    north.ask(north.signed(ADA))
    site("reject", north.hash, "--request", 1)
    assert north.job(north.signed(ADA)) is north.job(None, OTHER) is Cause.REJECTED
    assert north.ask(north.signed(BOB, "c" * 12), "c" * 12) == Answer()
    site("reject", north.hash)
    assert set(north.states().values()) == {"rejected"}


def test_a_rejection_ends_an_earlier_approval_for_whoever_asks(north):
    with open_database(north.home) as database:
        decide(database, north.hash, approved=True, runs=5)
    assert north.job(north.signed(BOB, OTHER), OTHER) is north.ask(north.signed(ADA)).objection is None
    site("reject", north.hash, "--request", 2)
    renamed = north.signed(ADA.model_copy(update={"lead": "A. Öztürk"}), run := "c" * 12)
    assert north.job(renamed, run) is Cause.NOT_APPROVED and north.states()["A. Öztürk"] == "waiting"
    assert north.job(north.signed(BOB, OTHER), OTHER) is None


def test_a_run_that_was_rejected_uses_up_the_next_approval_and_its_record_says_so(north):
    north.ask(north.signed(ADA))
    site("approve", north.hash)
    assert north.job(north.signed(ADA)) is None
    site("reject", north.hash, "--reason", "Consent was withdrawn.")
    site("approve", north.hash)
    assert north.job(north.signed(ADA)) is north.job(north.signed(ADA)) is None
    assert north.job(north.signed(ADA, OTHER), OTHER) is Cause.NOT_APPROVED
    with open_database(north.home) as database:
        report = sent_report(database, RUN)
    assert [one.approved for one in report.decisions] == [True, False, True]
    assert "Consent was withdrawn." in report.as_page()


def test_a_site_that_is_not_invited_shows_its_steward_nothing(north):
    request = north.signed(ADA.model_copy(update={"sites": ("south",)}))
    assert north.ask(request) == Answer() and north.job(request) is Cause.REQUEST_UNVERIFIED
    assert "No study has come" in site("studies")


def test_a_request_waits_again_only_when_a_run_lacks_an_approval(north):
    north.ask(north.signed(ADA))
    site("approve", north.hash)
    assert north.job(north.signed(ADA)) is north.ask(north.signed(ADA)).objection is None
    assert north.states() == {ADA.lead: "approved"}
    north.ask(north.signed(ADA, OTHER), OTHER)
    assert north.states() == {ADA.lead: "waiting"}
    site("approve", north.hash)
    with open_database(north.home) as database:
        note_restore(database, "a test")
        assert [one.runs_left for one in requests(database)] == [0]
        assert decisions(database)[0].in_words == "approved for 1 run, until a restore"


@pytest.mark.parametrize(("command", "done"), [("approve", "approved"), ("reject", "rejected")])
def test_the_lead_is_told_the_reason_and_the_decision_is_listed(north, command, done):
    state = Supervision(run=RUN, study=north.study, sites=list(ADA.sites), lead=ADA.lead, voucher="service")
    north.ask(north.signed(state.asker))
    with pytest.raises(InputError, match="Shorten it to 500"):
        site(command, north.hash, "--reason", "x" * 501)
    site(command, north.hash, "--reason", " Ethics\r\nvote 12/4 \x1b[2J")
    answer = north.ask(north.signed(state.asker))
    approvals.note_answers(state, {"north": answer.objection})
    approvals.note_reasons(state, {"north": answer, "uninvited": answer})
    told = f"The steward of north {done} the study: “Ethics vote 12/4 \\x1b[2J”"
    assert state.reasons == {"north": told} and approvals.why_declined(state) == (told if done == "rejected" else None)
    (listed,) = json.loads(site("decisions", "--json"))["decisions"]
    assert listed["by"] in site("decisions") and listed["time"] in site("decisions") and done in site("decisions")


def test_a_site_finds_the_hash_that_the_lead_signed():
    for file in ROOT.glob("jobs/*/study.yaml"):
        stored = Supervision(run=RUN, study=load_study(file), sites=[]).model_dump_json()
        study = Supervision.model_validate_json(stored).study
        assert study_hash(parse_study(study.model_dump(mode="json"))) == study_hash(study)
