"""The configuration in a kit: what FLARE's provisioning writes, locked down."""

import json
import logging
import tempfile
from pathlib import Path
from typing import Any

from nvflare.lighter.constants import CtxKey
from nvflare.lighter.entity import Project, participant_from_dict
from nvflare.lighter.impl.static_file import StaticFileBuilder
from nvflare.lighter.impl.workspace import WorkspaceBuilder
from nvflare.lighter.provisioner import Provisioner

from fedward.errors import RunError
from fedward.identity.certificates import ADMIN_ROLE
from fedward.job import COMPONENT_PREFIXES
from fedward_provision.authority import ORGANISATION
from fedward_provision.consortium import ADMIN, MAX_SITES, SERVER, Consortium
from fedward_provision.kit import ADMIN_USER, POLICY_FILTER

RESOURCES_FILE = "local/resources.json"
AUTHORIZATION_FILE = "local/authorization.json"
PRIVACY_FILE = "local/privacy.json"

# Whatever is not named is refused. A site grants nothing that could read its files, logs or errors.
_NEVER = {"byoc": "none", "shell_commands": "none"}
SITE_RIGHTS = {"submit_job": "any", "manage_job": "any", "check_status": "any", **_NEVER}
SERVER_RIGHTS = {"submit_job": "any", "manage_job": "any", "download_job": "any", "view": "any"}
SERVER_RIGHTS |= {"operate": "any", "app_command": "any", **_NEVER}
_STORAGE = "fedward_provision.hooks.WorkspaceStorage"
_LOG_STREAMING = ("site_log_streamer", "log_receiver")

# With FLARE's window of 64 MB, acknowledged every 16 MB, a link under 2 Mbit/s times out, and heartbeats queue for
# minutes behind a model.
_STREAMING = {"streaming_chunk_size": 256 << 10, "streaming_ack_interval": 512 << 10, "streaming_window_size": 2 << 20}
# FLARE sends a chunk again after 5 s, while the first copy is still in the queue, and so chokes a slow link.
_STREAMING |= {"streaming_retry_wait": 60, "streaming_retry_timeout": 240}

Files = dict[str, bytes]


def flare_files(consortium: Consortium) -> dict[str, Files]:
    """For each kit, its files by their paths within it. Certificates and keys are not among them."""
    with tempfile.TemporaryDirectory(prefix="fedward-") as scratch:
        builders = [WorkspaceBuilder(), StaticFileBuilder(config_folder="config", require_signed_jobs=True)]
        built = Provisioner(scratch, builders).provision(_project(consortium), logger=logging.getLogger(__name__))
        if built.get(CtxKey.BUILD_ERROR):
            raise RunError(f"FLARE could not build the kits: {' '.join(built.get_errors())}")
        stock = Path(built[CtxKey.CURRENT_PROD_DIR])
        return {
            SERVER: _server(stock / consortium.server.identity),
            ADMIN: _configuration(stock / ADMIN_USER),
            **{site.name: _site(stock / site.name) for site in consortium.sites},
        }


def as_json(document: object) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"


def _project(consortium: Consortium) -> Project:
    server = consortium.server
    listening = {"default_host": server.host, "host_names": server.hosts, "fed_learn_port": server.port}
    participants: list[dict[str, Any]] = [
        {"type": "server", "name": server.identity, **listening},
        {"type": "admin", "name": ADMIN_USER, "role": ADMIN_ROLE},
    ]
    for site in consortium.sites:
        target = {"host": site.host or server.host, "port": site.port or server.port}
        participants.append({"type": "client", "name": site.name, "connect_to": target})
    project = Project(consortium.name, "")
    for participant in participants:
        project.add_participant(participant_from_dict(participant | {"org": ORGANISATION}))
    return project


def _configuration(stock: Path) -> Files:
    """Without FLARE's shell scripts, which would start it without fedward's settings."""
    paths = [*stock.glob("startup/*.json"), *stock.glob("local/*.json.default")]
    return {str(path.relative_to(stock)).removesuffix(".default"): path.read_bytes() for path in paths}


def _server(stock: Path) -> Files:
    files = _configuration(stock)
    resources = json.loads(files[RESOURCES_FILE])
    resources["servers"][0] |= {"heart_beat_timeout": 30, "max_num_clients": MAX_SITES, "admin_timeout": 30.0}
    # FLARE's own default is one folder under /tmp for every server on the machine.
    resources["snapshot_persistor"]["args"]["storage"] = {"path": _STORAGE, "args": {"folder": "snapshots"}}
    components = {component["id"]: component for component in resources["components"]}
    components["job_store"] |= {"path": _STORAGE, "args": {"folder": "."}}
    components["job_manager"]["args"]["uri_root"] = "jobs"
    # A job whose sites have left is dropped soon, and the supervisor waits for them instead.
    components["job_scheduler"]["args"] |= {"max_schedule_count": 3, "min_schedule_interval": 5.0}
    return files | _locked(resources, "Server", SERVER_RIGHTS)


def _site(stock: Path) -> Files:
    files = _configuration(stock)
    # FLARE's builder takes a participant's `allow_log_streaming: false` for unset, and writes true.
    resources = json.loads(files[RESOURCES_FILE]) | {"allow_log_streaming": False}
    scope = {"name": "site", "task_result_filters": [{"path": POLICY_FILTER, "args": {}}]}
    # A job that names another scope is refused.
    privacy = {PRIVACY_FILE: as_json({"scopes": [scope], "default_scope": scope["name"]})}
    return files | privacy | _locked(resources, "Site", SITE_RIGHTS)


def _locked(resources: dict[str, Any], side: str, rights: dict[str, str]) -> Files:
    kept = [component for component in resources["components"] if component["id"] not in _LOG_STREAMING]
    launcher = next(component for component in kept if component["id"] == "process_launcher")
    launcher["path"] = f"fedward_provision.hooks.{side}Launcher"
    components = [*kept, {"id": "fedward_hooks", "path": f"fedward_provision.hooks.{side}Hooks"}]
    # FLARE holds the kit's own components to the list too.
    allowed = [*COMPONENT_PREFIXES, *(component["path"] for component in components)]
    return {
        RESOURCES_FILE: as_json(resources | {"components": components, "class_allow_list": allowed}),
        AUTHORIZATION_FILE: as_json({"format_version": "1.0", "permissions": {ADMIN_ROLE: rights}}),
        "local/comm_config.json": as_json(_STREAMING),
    }
