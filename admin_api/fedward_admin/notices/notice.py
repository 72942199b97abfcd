"""What the service's notices of runs say. None holds a score, or anything else from a site's data."""

from fedward.notices.notice import Notice, make_notice
from fedward_admin.runs.tables import StoredRun


def run_ended(run: StoredRun, service_url: str | None) -> Notice:
    words = "was aborted" if run.status == "aborted" else f"has {run.status}"
    return _of_run(run, service_url, run.status, words, str(run.revision))


def run_awaits_approval(run: StoredRun, service_url: str | None, resumes: int) -> Notice:
    """Once for the same sites, unless the run has ended in between."""
    sites = ", ".join(run.awaiting)
    return _of_run(run, service_url, "awaiting_approval", f"waits for approval at {sites}", f"{sites} {resumes}")


def _of_run(run: StoredRun, service_url: str | None, event: str, words: str, occasion: str) -> Notice:
    name, url = run.study["name"], service_url and f"{service_url}/runs/{run.id}"
    data = run.model_dump(include={"status", "detail", "awaiting", "submitted_by", "study_hash"})
    lines = [run.detail, f"Submitted by {run.submitted_by}.", url or ""]
    title = f"Run {run.id} ({name}) {words}"
    return make_notice(
        f"run.{event}", f"{run.id} {occasion}", title, lines, {"run": run.id, "name": name, "url": url} | data
    )
