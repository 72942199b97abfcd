"""The requests that have come to this site, what each would mean, and the steward's decisions."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request, Response

from fedward.errors import InputError
from fedward.site import approvals
from fedward.site.database import open_database
from fedward.site.policy import Policy
from fedward.site.review import SILENT, review
from fedward.study.written import study_text
from fedward.text.wording import counted
from fedward_admin.common.forms import Posted, kept_form, show
from fedward_admin.common.rendering import page
from fedward_console.console import Steward, TheConsole
from fedward_console.forms import attempt

router = APIRouter()
_ROWS = 20
STATES: dict[approvals.State, tuple[str, str]] = {
    "waiting": ("waits for you", "waiting"),
    "declined": ("against the current policy", "failed"),
    "allowed": ("needed no approval", ""),
    "approved": ("approved", "finished"),
    "rejected": ("rejected", "failed"),
}
"""Each state's words, and the colour of its badge."""


@router.get("/")
def requests_page(request: Request, console: TheConsole, everything: bool = False) -> Response:
    policy = Policy.read(console.home)
    with open_database(console.home) as database:
        found, decisions = approvals.requests(database), approvals.decisions(database)
    stated, most = [(one, one.state(policy)) for one in found], None if everything else _ROWS
    others = [(one, state) for one, state in stated if state != "waiting"]
    return page(
        request,
        "requests",
        waiting=[one for one, state in stated if state == "waiting"],
        others=others[:most],
        decisions=decisions[:most],
        is_cut=not everything and max(len(others), len(decisions)) > _ROWS,
        policy=policy,
        silent=SILENT,
        states=STATES,
        form=kept_form(request),
    )


@router.get("/requests/{number}")
def request_page(request: Request, console: TheConsole, number: int) -> Response:
    with open_database(console.home) as database:
        asked = approvals.find_request(database, number)
        decisions = approvals.decisions(database, asked.hash)
    policy = Policy.read(console.home)
    return page(
        request,
        "request",
        asked=asked,
        policy=policy,
        state=asked.state(policy),
        review=review(console.home, asked.study, asked),
        written=study_text(asked.study),
        decisions=decisions,
        states=STATES,
        longest_reason=approvals.LONGEST_REASON,
        form=kept_form(request),
    )


@router.post("/requests/{number}")
def decide(
    request: Request,
    steward: Steward,
    console: TheConsole,
    form: Posted,
    number: int,
    decision: Annotated[Literal["approve", "reject"], Form()],
    version: Annotated[int, Form()],
    runs: Annotated[int, Form(ge=1, le=1000)] = 1,
    reason: Annotated[str, Form()] = "",
) -> Response:
    approved = decision == "approve"
    with attempt(form):
        if not (approved or reason.strip()):
            raise InputError("Give a reason for the rejection, so that the lead knows what to change.")
        with open_database(console.home) as database:
            # A second click would otherwise approve a second run, once the first had begun.
            if (asked := approvals.find_request(database, number)).version != version:
                raise InputError("A decision was made since this page was opened. It is shown below, and still holds.")
            by = f"{steward.name} (console)"
            approvals.decide(database, asked.hash, approved, runs, request=asked, reason=reason, by=by)
        console.record(steward, f"request.{decision}", asked.study.name, f"Request {number}: {asked.in_words}")
        covered = f" for {counted(runs, 'run')}" * approved
        form.success = f"You have {'approved' if approved else 'rejected'} {asked.study.name}{covered}."
    return show(request, form, f"/requests/{number}", "#decide") if form.error else show(request, form, "/")
