"""The form that checks a study, states its guarantee, and only then launches it."""

import secrets
from typing import Annotated, Any

import yaml
from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import RedirectResponse

from fedward.settings import Name
from fedward.study.cautions import cautions
from fedward.study.written import study_text
from fedward_admin.accounts.access import Lead
from fedward_admin.common.caller import Caller
from fedward_admin.common.errors import RequestError
from fedward_admin.common.rendering import page, render
from fedward_admin.runs import submission
from fedward_admin.runs.queries import find
from fedward_admin.schemas import Line
from fedward_admin.service import Service, TheService

router = APIRouter()


@router.get("/submit")
def submit_page(request: Request, caller: Lead, service: TheService, like: str | None = None) -> Response:
    offered = sorted({name for site in service.monitor.sites(caller) for name in site.datasets or ()})
    with service.database.reading() as session:
        earlier = like and study_text(find(session, caller, like).parsed_study())
    return _form(request, caller, service, earlier or render("starter", dataset=next(iter(offered), "my-images")), [])


@router.post("/submit")
def submit_from_page(
    request: Request,
    caller: Lead,
    service: TheService,
    text: Annotated[str, Form()] = "",
    site: Annotated[list[Name] | None, Form()] = None,
    launch: Annotated[str, Form(description="The hash of the study whose guarantee was shown.")] = "",
    key: Annotated[Line | None, Form()] = None,
) -> Response:
    chosen = site or []
    try:
        study = submission.read_study(text.encode(errors="replace"))
        if (checked := submission.validation(study)).study_hash == launch:
            return RedirectResponse(f"/runs/{submission.submit(service, caller, study, chosen, key)[0]}", 303)
        invited = submission.choose_sites(service, caller, study, chosen)
    except RequestError as error:
        keys = [fault.key for fault in error.problems if fault.key]
        # Text that is not YAML has a fault with no key.
        tree = yaml.compose(text, yaml.BaseLoader) if keys else None
        lines = {key: _line_of(tree, key) for key in keys}
        return _form(request, caller, service, text, chosen, error, lines=lines)
    return _form(
        request, caller, service, text, chosen, checked=checked, study=study, invited=invited, cautions=cautions(study)
    )


def _line_of(node: yaml.Node | None, key: str) -> int | None:
    """The line of a dotted key, or of its nearest parent that is in the text."""
    line = None
    for part in key.split("."):
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        if not (found := next((pair for pair in pairs if pair[0].value == part), None)):
            break
        node, line = found[1], found[0].start_mark.line + 1
    return line


def _form(
    request: Request,
    caller: Caller,
    service: Service,
    text: str,
    chosen: list[str],
    error: RequestError | None = None,
    **outcome: Any,
) -> Response:
    sites = service.monitor.sites(caller)
    values = {"text": text, "chosen": chosen, "sites": sites, "key": secrets.token_hex(16), "error": error}
    return page(request, "submit", error.status if error else 200, **values, outcome=outcome)
