"""Renders the dashboard's templates. Each resource has a `templates` folder."""

import secrets
from datetime import UTC, datetime
from typing import Any

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from fedward.report.rendering import environment
from fedward.targets import TARGETS
from fedward_admin.common.caller import ROLE_NAMES
from fedward_admin.common.shortages import described
from fedward_admin.schemas import API, OPEN


def _moment(time: datetime | None) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if time else "–"


def _code(text: str) -> Markup:
    """Messages mark commands and keys with backticks."""
    parts = text.split("`") if text.count("`") % 2 == 0 else [text]
    return Markup().join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts))


_FOLDERS = ("common", "accounts", "audit", "runs", "sites", "browser")
TEMPLATES = environment(*(jinja2.PackageLoader("fedward_admin", f"{folder}/templates") for folder in _FOLDERS))
TEMPLATES.globals |= {"api": API, "roles": ROLE_NAMES, "open_statuses": OPEN, "targets": TARGETS}
TEMPLATES.globals["form_key"] = secrets.token_hex
TEMPLATES.filters |= {"moment": _moment, "code": _code}
TEMPLATES.auto_reload = False


def render(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(f"{template}.html.jinja").render(values)


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    caller = getattr(request.state, "caller", None)
    if caller and (shortage := request.app.state.service.shortage):
        values["shortage"] = described(shortage)
    # A site's console has templates of its own.
    found = getattr(request.app.state, "templates", TEMPLATES).get_template(f"{template}.html.jinja")
    text = found.render(caller=caller, path=request.url.path, query=request.query_params, **values)
    return HTMLResponse(text.encode(errors="replace"), status)
