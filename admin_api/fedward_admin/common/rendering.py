"""Renders the dashboard's templates. Each resource has a `templates` folder."""

from datetime import UTC, datetime
from typing import Any

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from fedward.evaluation.record import saving
from fedward.report.rendering import environment
from fedward.targets import TARGETS
from fedward_admin.common.caller import ROLE_NAMES
from fedward_admin.schemas import API, OPEN


def _moment(time: datetime | None) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if time else "–"


_FOLDERS = ("common", "accounts", "audit", "runs", "sites", "browser")
TEMPLATES = environment(*(jinja2.PackageLoader("fedward_admin", f"{folder}/templates") for folder in _FOLDERS))
TEMPLATES.globals |= {"api": API, "roles": ROLE_NAMES, "open_statuses": OPEN, "targets": TARGETS}
TEMPLATES.filters |= {"saving": lambda moved: saving(dict(moved)), "moment": _moment}
TEMPLATES.auto_reload = False


def render(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(f"{template}.html.jinja").render(values)


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    caller = getattr(request.state, "caller", None)
    return HTMLResponse(
        render(template, caller=caller, path=request.url.path, **values).encode(errors="replace"), status
    )
