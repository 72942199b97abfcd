"""What fedward needs of an admin session beyond FLARE's public API."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nvflare.apis.job_def import JobMetaKey
from nvflare.fuel.flare_api.flare_api import Session

# FLARE reports a deployment only as lines of text, `SITE: ANSWER`, and has no code for these cases.
NOT_REFUSED = ("OK", "no reply")
DISCONNECTED_SITES = "invalid_clients"
"""In place of a site's name, on the line that lists the sites that left before the job was deployed."""


def quiet_session(user: str, kit: Path) -> Session:
    """Not yet connected. FLARE's own would print every attempt to connect."""
    session = Session(user, str(kit))
    session.api._print_hci = lambda message: None
    return session


def drop_session(session: Session) -> None:
    """Close it without logging out, which would wait for a server that is down."""
    session.api.close()


def deployment_errors(job_meta: Mapping[str, Any]) -> dict[str, str]:
    """The answer of each site that refused to deploy the job."""
    lines = (line.partition(": ") for line in job_meta.get(JobMetaKey.JOB_DEPLOY_DETAIL.value) or ())
    return {
        site: answer
        for site, _, answer in lines
        if answer and site != DISCONNECTED_SITES and not answer.startswith(NOT_REFUSED)
    }
