"""For a service manager and for Prometheus."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy.exc import DBAPIError

from fedward_admin.accounts.access import AdminOrAuditor
from fedward_admin.audit.tables import AuditHead
from fedward_admin.common.shortages import described
from fedward_admin.schemas import Readiness
from fedward_admin.service import TheService

router = APIRouter(tags=["health"])


@router.get("/health")
async def check_health() -> dict[str, bool]:
    """The process answers."""
    return {"alive": True}


@router.get("/ready", responses={503: {"model": Readiness}})
def check_readiness(service: TheService, response: Response) -> Readiness:
    """A study could be submitted now."""
    try:
        with service.database.reading() as session:
            database = bool(session.get(AuditHead, 1))
    except DBAPIError:
        database = False
    parts = {
        "database": database,
        "flare": service.monitor.connected is not None,
        "supervisor": service.supervisor.alive,
    }
    detail = described(shortage) if (shortage := service.shortage) else ""
    response.status_code = 200 if (ready := all(parts.values()) and not detail) else 503
    return Readiness(ready=ready, detail=detail, **parts)


@router.get("/metrics", response_class=Response)
def read_metrics(caller: AdminOrAuditor, request: Request) -> Response:
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)
