"""How a request reaches a site: as the supervisor's question before any job, and then with each job."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from fedward.privacy.secure_sum.signing import Signer
from fedward.settings import RunId
from fedward.site.approvals import LONGEST_REASON, UNSIGNED, key_of, last_decision, note_request, require_consent
from fedward.site.database import open_database
from fedward.site.jobs import require_available, require_room
from fedward.site.policy import Policy, RefusalError
from fedward.site.preview import ExceededLimit
from fedward.site.restores import require_settled_to_begin
from fedward.site.signed_request import one_line, verified_asker
from fedward.study import Study, parse_study, study_hash
from fedward.wire.causes import Cause

APPROVAL_COMMAND = "fedward_approval"


class Question(BaseModel):
    study: dict[str, object]
    run: RunId
    request: str | None = None
    """As it was signed."""


class Answer(BaseModel):
    objection: Cause | None = None
    """Why the site would decline the run's first task."""
    exceeded: ExceededLimit | None = None
    approved: bool = False
    reason: Annotated[str, Field(max_length=LONGEST_REASON), AfterValidator(one_line)] = ""
    """What the steward wrote with the approval or the rejection."""


def answer_to(home: Path, own: Signer, question: Question) -> Answer:
    """The server puts the question to every site. One that is not invited shows its steward nothing."""
    study, run = parse_study(question.study), question.run
    try:
        asker = verified_asker(own, question.request, study, run) if question.request else None
        if asker and own.name not in asker.sites:
            return Answer()
        if (objection := objection_to(home, study, run, key_of(asker), own.name)) is Cause.NOT_APPROVED:
            return Answer(objection=objection)
        if objection is Cause.EPSILON_TOO_GREAT:
            return Answer(objection=objection, exceeded=ExceededLimit.of(Policy.read(home), study))
        with open_database(home) as database:
            last = last_decision(database, study_hash(study), key_of(asker))
    except RefusalError as refusal:
        return Answer(objection=refusal.cause)
    return Answer(objection=objection, approved=bool(last and last.approved), reason=last.reason if last else "")


def objection_to(home: Path, study: Study, run: str, asker: str = UNSIGNED, site: str = "") -> Cause | None:
    """Why the site would decline the run's first task. Asking shows the study to the steward, and spends nothing."""
    try:
        require_room(home)
        with open_database(home) as database:
            note_request(database, site, study, run, asker, _needs_approval(home))
        (policy := Policy.read(home)).require(study)
        with open_database(home) as database:
            require_settled_to_begin(database, run)
            require_consent(database, policy, study, run, only_ask=True, asker=asker)
        require_available(home, policy, run)
    except RefusalError as refusal:
        return refusal.cause
    return None


def note_job(home: Path, site: str, study: Study, run: str, request: bytes | None, startup: Path | None) -> None:
    """Ties the run to its asker for good. Without a kit in `startup`, no signature can be checked, so none counts."""
    asker = verified_asker(Signer.of_kit(startup, home), request, study, run) if request and startup else None
    if asker and site not in asker.sites:
        raise RefusalError(Cause.REQUEST_UNVERIFIED, f"The lead of run {run} did not invite this site.")
    with open_database(home) as database:
        note_request(database, site, study, run, key_of(asker), _needs_approval(home))
        database.execute(
            "INSERT OR IGNORE INTO runs (run, hash, name, dataset, site, asker, request) VALUES (?, ?, ?, ?, ?, ?, ?)",
            (run, study_hash(study), study.name, study.dataset, site, key_of(asker), asker and request),
        )


def _needs_approval(home: Path) -> bool:
    try:
        return Policy.read(home).require_approval
    except RefusalError:
        return True
