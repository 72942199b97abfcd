"""A study as a FLARE job folder: JSON alone, with no code in it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedward.errors import InputError
from fedward.site.signed_request import REQUEST_FILE
from fedward.study import Study
from fedward.study.loading import JOB_STUDY_FILE, WRITTEN_STUDY_FILE
from fedward.study.written import study_text
from fedward.wire.messages import OTHER_TASKS, TRAIN

COMPONENT_PREFIXES = ("fedward.controllers.", "fedward.executors.", "fedward.filters.")
"""What a FLARE site or server must add to its `class_allow_list`."""

_CONTROLLERS = {"rounds": "RoundsController", "buffer": "BufferedController"}


def export_job(
    study: Study,
    folder: Path,
    *,
    run: str | None = None,
    poll_seconds: float = 1.0,
    sites: Sequence[str] = (),
    silence: float | None = None,
    request: str | None = None,
) -> None:
    """Write the job into a folder that is new or empty.

    `poll_seconds` is how often an idle site asks for work. Without `sites`, the job goes to all that are connected.
    A site that says nothing for `silence` seconds is given up; the simulator's sites send no heartbeat, and need None.
    `request` is the lead's signed name, as the supervisor makes it.
    """
    require_empty(folder)
    controller = f"fedward.controllers.{_CONTROLLERS[study.strategy.schedule]}"
    executor = f"fedward.executors.{study.target.executor}"
    stages = ["PrivacyFilter", "CompressionFilter"] if study.privacy.differential else ["CompressionFilter"]
    filters = [{"path": f"fedward.filters.{stage}", "args": {}} for stage in stages]
    arguments = {name: value for name, value in {"run": run, "silence": silence}.items() if value}
    documents: dict[str, Any] = {
        "meta.json": {
            "name": study.name,
            "resource_spec": {},
            "min_clients": sites_needed(study, len(sites)),
            "deploy_map": {"app": ["server", *sites] if sites else ["@ALL"]},
        },
        "app/config/config_fed_server.json": {
            "format_version": 2,
            "server": {"task_request_interval": poll_seconds},
            "workflows": [{"id": "s", "path": controller, "args": arguments}],
            "components": [],
        },
        "app/config/config_fed_client.json": {
            "format_version": 2,
            **({"job_heartbeat_interval": silence / 8} if silence else {}),
            "executors": [{"tasks": [TRAIN, OTHER_TASKS], "executor": {"path": executor, "args": {}}}],
            "task_result_filters": [{"tasks": [TRAIN], "filters": filters}],
            "components": [],
        },
        # Apart from FLARE's own configuration, in which `{name}` in a user's text would be substituted.
        f"app/config/{JOB_STUDY_FILE}": study.model_dump(mode="json"),
    }
    for name, document in documents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(document, indent=2) + "\n")
    (folder / "app/config" / WRITTEN_STUDY_FILE).write_text(study_text(study), encoding="utf-8")
    if request:
        (folder / "app/config" / REQUEST_FILE).write_text(request, encoding="utf-8")


def sites_needed(study: Study, invited: int) -> int:
    """Without a quorum, every site that was invited must take part."""
    if study.browsers.alone:
        # FLARE runs no job without a site. This one is sent no task.
        return 1
    return max(study.strategy.quorum or invited, study.strategy.sites_per_round or 1)


def require_empty(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not empty. Name another folder, or remove it.")
