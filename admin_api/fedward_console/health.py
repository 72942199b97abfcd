"""Whether the site works, as `fedward doctor` finds it."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from fedward.errors import InputError
from fedward_admin.common.rendering import page
from fedward_console.console import TheConsole
from fedward_console.tasks import Task
from fedward_provision.doctor import check_credentials, check_readiness, examine
from fedward_provision.finding import Finding, fault

router = APIRouter()
_TOPICS = {
    "kit": "The site's kit",
    "key": "The site's key",
    "expiry": "Certificate's expiry",
    "revoked": "Revocation",
    "versions": "Software",
    "lockdown": "Locked down",
    "names": "The server's name",
    "admitted": "Admission",
    "gpu": "GPU",
    "pacs": "PACS",
    "books": "The site's records",
}
_STATES = {
    "connected": "The site is running, and connected to the server.",
    "connecting": "The site is running, but is not connected to the server.",
}
_FAULTS_FIRST = ("fault", "warning", "ok")


@router.get("/health")
def health_page(request: Request, console: TheConsole) -> Response:
    """What takes no time is checked now. Dialling the server and the PACS, and loading torch, wait to be asked for."""
    node = console.node
    try:
        findings, state = list(check_credentials(console.kit(), node)), node.state()
    except InputError as error:
        findings, state = [fault("kit", str(error), "Until then the site cannot start.")], "stopped"
    findings += check_readiness(console.home)
    task = console.tasks.find("doctor")
    fresh = {"kit", "key", "revoked", "datasets", "policy", "books"}
    earlier = [one for one in (task and task.result) or () if one.check not in fresh and one not in findings]
    standing = node.standing()
    return page(
        request,
        "health",
        state=state,
        in_words=_STATES.get(state, "The site is not running, so no study can use it. Your IT staff can start it."),
        standing=standing.refusal if state == "stopped" else standing.warning,
        findings=_sorted(findings),
        earlier=_sorted(earlier),
        task=task,
        topics=_TOPICS,
    )


@router.post("/health")
def check_everything(console: TheConsole) -> Response:
    def work(task: Task) -> list[Finding]:
        findings = []
        for finding in examine(console.kit(), console.node):
            findings.append(finding)
            task.advance("Checking", len(findings))
        return findings

    console.tasks.start("doctor", "Checking", work)
    return RedirectResponse("/health", 303)


def _sorted(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: _FAULTS_FIRST.index(finding.level))
