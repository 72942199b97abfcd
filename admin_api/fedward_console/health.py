"""Whether the site works, as `fedward doctor` finds it."""

from fastapi import APIRouter, Request, Response

from fedward_admin.common.rendering import page
from fedward_console.console import TheConsole
from fedward_provision.doctor import check_readiness

router = APIRouter()


@router.get("/health")
def health_page(request: Request, console: TheConsole) -> Response:
    return page(request, "health", state=console.node.state(), findings=list(check_readiness(console.home)))
