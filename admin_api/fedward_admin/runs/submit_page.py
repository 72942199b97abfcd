"""The form that checks a study, states its guarantee, and only then launches it."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from fedward.errors import InputError
from fedward.study import Study, study_hash
from fedward.study.cautions import cautions
from fedward.study.exploring import as_exploration
from fedward.study.loading import Examination, examine
from fedward.study.written import study_text
from fedward_admin.accounts.access import Lead
from fedward_admin.common.errors import RequestError
from fedward_admin.common.forms import Form, Posted, kept_form, show
from fedward_admin.common.rendering import page
from fedward_admin.runs import drafts, submission
from fedward_admin.runs.feasibility import assess
from fedward_admin.runs.study_text import located, read_document, read_study
from fedward_admin.schemas import Fault
from fedward_admin.service import Service, TheService

router = APIRouter()


@dataclass
class _Check:
    study: Study | None = None
    faults: list[Fault] = field(default_factory=list)
    invited: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)


@router.get("/submit")
def submit_page(
    request: Request,
    caller: Lead,
    service: TheService,
    like: str | None = None,
    dataset: str | None = None,
    evaluate: Annotated[list[str] | None, Query(max_length=2)] = None,
) -> Response:
    sites, form, check = service.monitor.sites(caller), kept_form(request), None
    if "text" in form.fields:
        draft = drafts.Draft(form.fields["text"], form.fields.getlist("site"))
        check = (
            _Check(faults=_faults_of(form.error)) if form.error else _check(service, draft, "explore" in form.fields)
        )
    elif like:
        draft = drafts.copy_of(service, caller, like)
    else:
        draft = drafts.evaluation_of(service, caller, evaluate) if evaluate else drafts.starter(sites, dataset)
    checked = submission.validation(check.study) if check and check.study and not check.faults else None
    values = {"draft": draft, "sites": sites, "datasets": drafts.offered(sites), "check": check, "checked": checked}
    return page(request, "submit", 200, key=form.id, changed="launch" in form.fields, **values)


@router.post("/submit")
def submit_from_page(request: Request, caller: Lead, service: TheService, form: Posted) -> Response:
    """It launches only the study whose guarantee was shown, at the sites that were named. Anything else is checked."""
    if study := _launched(form):
        key = "".join(filter(str.isalnum, form.fields.get("key", "")))[:100]
        with form.attempt():
            run, _ = submission.submit(service, caller, study, form.fields.getlist("invited"), key or None)
            return RedirectResponse(f"/runs/{run}", 303)
    return show(request, form, "/submit", "#outcome")


def _launched(form: Form) -> Study | None:
    """Returns the study of the text or, if the hash is that of its exploration, that."""
    # After Back, a browser puts its own ticks into the page that was checked with others.
    if "launch" not in form.fields or sorted(form.fields.getlist("site")) != sorted(form.fields.getlist("ticked")):
        return None
    with suppress(RequestError):
        study = read_study(form.fields.get("text", "").encode(errors="replace"))
        study = study if study_hash(study) == form.fields["launch"] else _exploration_of(study)
        return study if study_hash(study) == form.fields["launch"] else None
    return None


def _exploration_of(study: Study) -> Study:
    """It is read again, so that a study which cannot be explored is refused with its reason."""
    return read_study(study_text(as_exploration(study)).encode())


def _check(service: Service, draft: drafts.Draft, exploring: bool) -> _Check:
    """Every fault at once: those of the text, and those of its sites and runs as far as the text can be read."""
    content, check, examined = draft.text.encode(errors="replace"), _Check(), Examination()
    try:
        study = read_study(content)
        check.study = examined.study = _exploration_of(study) if exploring else study
    except RequestError as error:
        check.faults = _faults_of(error)
        with suppress(RequestError, InputError):
            examined = examine(read_document(content))
    if not examined.study:
        return check
    try:
        found = assess(service, examined.study, draft.sites, service.monitor.poll_now())
    except RequestError as error:
        check.faults += _faults_of(error)
        return check
    certain = [fault for fault in found.faults if _is_certain(fault, examined)]
    check.faults = sorted(check.faults + located(certain, content), key=lambda fault: fault.line or 0)
    check.invited = found.invited
    check.cautions = [] if examined.problems else [*found.cautions, *cautions(examined.study)]
    return check


def _is_certain(fault: Fault, examined: Examination) -> bool:
    """Says whether it does not come from what stands in for a faulty key."""
    doubted = examined.set_aside
    if fault.key == "site" and doubted & {"strategy", "browsers"}:
        return False
    of_the_task = fault.key in ("classes", "model.name") or (examined.study and examined.study.task in fault.message)
    if "task" in doubted and of_the_task:
        return False
    return examined.is_certain(fault.key)


def _faults_of(error: RequestError) -> list[Fault]:
    return error.problems or [Fault(key="", message=error.detail)]
