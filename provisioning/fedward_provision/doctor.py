"""Finds what would keep a kit from working on this machine, and says how to mend it."""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from fedward.errors import InputError
from fedward.identity.certificates import common_name
from fedward.identity.handshake import same_release
from fedward.notices.settings import NOTICES_FILE, NoticeSettings
from fedward.pacs.settings import PACS_FILE, Pacs, read_settings
from fedward.site.database import COUNT_FILE, DATABASE_FILE, open_database
from fedward.site.notices import last_problems
from fedward.site.policy import POLICY_FILE, Policy
from fedward.site.registry import Registry
from fedward.site.restores import restores_of
from fedward_provision import certificates
from fedward_provision.finding import Finding, fault, fine, warning
from fedward_provision.kit import POLICY_FILTER, REMOVED_FILE, Kit
from fedward_provision.node import Node
from fedward_provision.probe import probe_admission, probe_server

_GIGABYTE = 10**9
_GPU_QUERY = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '')"


def examine(kit: Kit, node: Node) -> Iterator[Finding]:
    role = kit.manifest.role
    credentials = list(check_credentials(kit, node))
    yield from credentials
    yield _versions(kit)
    if role != "admin":
        yield check_lockdown(kit)
        yield _disk(node.home)
    if role == "server":
        yield check_port(kit, node)
    elif all(finding.level != "fault" for finding in credentials):
        probed = list(probe_server(kit))
        yield from probed
        if probed[0].level == "ok":
            yield from probe_admission(kit, node)
    if role == "site":
        yield _gpu()
        yield from check_readiness(node.home)
        yield from check_pacs(node.home)
        yield from check_notices(node.home)


def check_readiness(home: Path) -> Iterator[Finding]:
    """Checks whether a site could take part in any study."""
    yield from _datasets(home)
    yield _policy(home)
    yield from check_database(home)


def check_credentials(kit: Kit, node: Node) -> Iterator[Finding]:
    manifest = kit.manifest
    try:
        root, own = certificates.read_certificate(kit.root), certificates.read_certificate(kit.certificate)
        key = certificates.read_key(kit.key)
    except InputError as error:
        requested = "A site that sent a request copies the kit over the folder in which it made that request."
        yield fault("kit", str(error), f"Copy the whole kit again, as the account that runs it. {requested}")
        return
    try:
        own.verify_directly_issued_by(root)
    except (ValueError, InvalidSignature):
        yield fault("kit", "The certificate was not signed by the kit's root.", "Copy the whole kit again.")
        return
    if key.public_key() != own.public_key():
        yield fault("kit", "The key is not the one that the certificate was made for.", kit.renewal)
        return
    root_print = certificates.fingerprint(root.public_key())
    yield fine("kit", f"{manifest.name} of {manifest.consortium}, under the root {root_print}")

    yield from _revocation(kit, node, own)
    if kit.key.stat().st_mode & 0o077:
        yield fault("key", f"Other accounts can read {kit.key}.", "Set its mode to 600, with chmod.")
    covered = certificates.covered_hosts(own) if manifest.role == "server" else manifest.server_hosts
    if missing := [host for host in manifest.server_hosts if host not in covered]:
        detail = f"The certificate covers {', '.join(covered)}, and not {', '.join(missing)}."
        yield fault("names", detail, "Run `fedward provision` again, and copy the server's whole kit.")
    elif manifest.role == "server":
        yield fine("names", ", ".join(covered))

    now, expires = datetime.now(UTC), min(own.not_valid_after_utc, root.not_valid_after_utc)
    if now < own.not_valid_before_utc:
        detail = f"By this machine's clock, the certificate starts only on {own.not_valid_before_utc:%Y-%m-%d %H:%M}Z."
        yield fault("clock", detail, "Set the clock, with NTP.")
    if notice := certificates.expiry_notice(expires):
        yield (fault if expires < now else warning)("expiry", f"The certificate {notice}.", kit.renewal)
    else:
        yield fine("expiry", f"{expires:%Y-%m-%d}")


def _revocation(kit: Kit, node: Node, own: x509.Certificate) -> Iterator[Finding]:
    revocations = kit.revocations(node.home)
    try:
        revocations.require_sound()
    except InputError as error:
        yield fault("revoked", "The revocation list is in doubt.", str(error))
        return
    if revocations.covers(own):
        yield fault("revoked", f"The consortium has revoked this certificate of {kit.manifest.name}.", kit.renewal)
    for path in revocations.damaged:
        yield warning("revoked", f"{path} is damaged. What was revoked before stays so.", "Copy the kit again.")


def check_port(kit: Kit, node: Node) -> Finding:
    port = kit.manifest.port
    if node.state() == "listening":
        return fine("port", f"The server is listening on {port}.")
    loopback = common_name(certificates.read_certificate(kit.certificate).subject) == "localhost"
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1" if loopback else "", port))
        except OSError as error:
            remedy = "Stop the program that has it, or choose another server.port, above 1023, and provision again."
            return fault("port", f"The server cannot listen on {port}: {error.strerror}.", remedy)
    return fine("port", f"{port} is free.")


def _versions(kit: Kit) -> Finding:
    made = kit.manifest.versions
    installed = {package: version(package) for package in made}

    def listed(versions: dict[str, str]) -> str:
        return ", ".join(f"{package} {number}" for package, number in versions.items())

    if all(same_release(made[package], installed[package]) for package in made):
        return fine("versions", listed(installed))
    detail = f"The kit was made with {listed(made)}, and this is {listed(installed)}."
    return warning("versions", detail, "Install the consortium's release, or ask for a kit from this one.")


def check_lockdown(kit: Kit) -> Finding:
    remedy = "Copy the kit again as it was provisioned."
    try:
        resources = json.loads((kit.folder / "local" / "resources.json").read_bytes())
        roles = json.loads((kit.folder / "local" / "authorization.json").read_bytes())["permissions"].values()
        if kit.manifest.role == "server":
            json.loads((kit.folder / REMOVED_FILE).read_bytes())
        filtered = kit.manifest.role != "site" or _has_policy_filter(kit)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        return fault("lockdown", f"The kit's settings cannot be read: {error}", remedy)

    def granted(right: str) -> bool:
        return any(not isinstance(rights, dict) or rights.get(right, "none") != "none" for rights in roles)

    openings = {
        "code in jobs": granted("byoc"),
        "a remote shell": granted("shell_commands"),
        "any class": "*" in resources.get("class_allow_list", "*")
        or resources.get("class_list_enforcement_mode") == "warn",
        "unfiltered replies": not filtered,
        "log streaming": kit.manifest.role == "site" and resources.get("allow_log_streaming") is not False,
    }
    if allowed := [opening for opening, is_open in openings.items() if is_open]:
        return fault("lockdown", f"The kit allows {', '.join(allowed)}.", remedy)
    return fine("lockdown", "No code in jobs, no remote shell, no log streaming.")


def _has_policy_filter(kit: Kit) -> bool:
    """A job can choose its scope, so every scope needs the filter."""
    scopes = json.loads((kit.folder / "local" / "privacy.json").read_bytes())["scopes"]
    paths = [[one.get("path") for one in scope.get("task_result_filters", ())] for scope in scopes]
    return bool(paths) and all(POLICY_FILTER in filters for filters in paths)


def _disk(home: Path) -> Finding:
    place = next(folder for folder in (home, *home.parents) if folder.exists())
    remedy = "FEDWARD_HOME chooses another folder."
    if not os.access(place, os.W_OK):
        return fault("disk", f"This account cannot write to {place}.", f"Change its owner. {remedy}")
    free = shutil.disk_usage(place).free / _GIGABYTE
    detail = f"{free:,.1f} GB are free for {home}."
    return (
        fine("disk", detail) if free >= 10 else (fault if free < 1 else warning)("disk", detail, f"Make room. {remedy}")
    )


def _gpu() -> Finding:
    # In a process of its own: a broken driver can crash or hang the one that asks.
    try:
        answer = subprocess.run([sys.executable, "-P", "-c", _GPU_QUERY], capture_output=True, text=True, timeout=120)
    except subprocess.TimeoutExpired:
        return fault("gpu", "torch did not answer in two minutes.", "Check the driver with nvidia-smi.")
    if answer.returncode:
        last = answer.stderr.strip().rpartition("\n")[2]
        return fault("gpu", f"torch does not load. {last}", "Install fedward again, in a new virtual environment.")
    if name := answer.stdout.strip():
        return fine("gpu", name)
    if shutil.which("nvidia-smi"):
        remedy = "Install the CUDA build of torch that fits the driver, and check CUDA_VISIBLE_DEVICES."
        return warning("gpu", "There is an NVIDIA driver, but torch finds no GPU, and will train on the CPU.", remedy)
    return fine("gpu", "None: this site trains on the CPU.")


def _datasets(home: Path) -> Iterator[Finding]:
    try:
        datasets = Registry.read(home).datasets
    except InputError as error:
        yield fault("datasets", str(error), "Mend the file, or remove it and use `fedward data add`.")
        return
    if not datasets:
        remedy = "Run `fedward data add NAME PATH`, as the account that runs the site."
        yield warning("datasets", f"None is registered in {home}.", remedy)
    for name, entry in datasets.items():
        if unreadable := [path for _, path in entry if isinstance(path, Path) and not os.access(path, os.R_OK)]:
            remedy = f"Mount it and let this account read it, or use `fedward data add {name} PATH --replace`."
            yield fault("datasets", f"{name}: cannot read {unreadable[0]}.", remedy)
        else:
            yield fine("datasets", f"{name}: {entry.path}")


def check_pacs(home: Path) -> Iterator[Finding]:
    """A site starts without this check, since no study needs the PACS."""
    try:
        known = read_settings(home)
    except InputError as error:
        yield fault("pacs", str(error), "Until the file is mended, nothing can be pulled or sent.")
        return
    for name, pacs in known.items():
        yield _pacs(name, pacs)


def _pacs(name: str, pacs: Pacs) -> Finding:
    from fedward.pacs.connection import Connection
    from fedward.pacs.protocol import PacsError

    try:
        with closing(Connection(name, pacs.model_copy(update={"timeout": min(pacs.timeout, 20)}))) as connection:
            connection.check()
    except PacsError as error:
        return fault("pacs", f"{name}: {error.message}.", f"{error.remedy}.")
    except InputError as error:
        return fault("pacs", f"{name}: {error}", f"Correct its section of {PACS_FILE}.")
    detail = f"{name} answers a {'DICOMweb query' if pacs.url else 'C-FIND'}, {'over' if pacs.tls else 'without'} TLS."
    if pacs.is_exposed:
        return warning("pacs", detail, "Images and ids cross the network unencrypted. Use TLS if the PACS has it.")
    return fine("pacs", detail)


def check_database(home: Path) -> Iterator[Finding]:
    if not ((home / DATABASE_FILE).exists() or (home / COUNT_FILE).exists()):
        return
    try:
        with open_database(home) as database:
            unsettled = [restore for restore in restores_of(database) if not restore.settled]
    except InputError as error:
        yield fault("books", str(error), "Until it is mended or restored, the site declines every study.")
        return
    for restore in unsettled[-1:]:
        yield warning("books", f"The site's database may lack spending: {restore.source}.", restore.outcome)


def check_notices(home: Path) -> Iterator[Finding]:
    """It sends nothing, and says nothing of a site that has no notices."""
    from fedward.notices.destinations import destinations

    remedy = f"Mend {NOTICES_FILE}, and test it with `fedward site notify`. Until then, look for requests yourself."
    try:
        if not (names := [place.name for place in destinations(NoticeSettings.read(home), home)]):
            return
        with open_database(home) as database:
            problems = [f"to {name} failed: {why}." for name, why in last_problems(database).items() if name in names]
    except InputError as error:
        yield warning("notices", str(error), remedy)
        return
    detail = " ".join(f"The last notice {problem}" for problem in problems)
    yield warning("notices", detail, remedy) if problems else fine("notices", f"They go to {', '.join(names)}.")


def _policy(home: Path) -> Finding:
    try:
        policy = Policy.read(home)
    except InputError as error:
        return fault("policy", str(error), "Until the file is mended, the site declines every study.")
    with suppress(InputError):
        if (registered := Registry.read(home).datasets) and not any(map(policy.offers, registered)):
            detail = f"It allows none of the registered datasets ({', '.join(registered)})."
            return fault("policy", detail, "Until its `datasets` names one, the site declines every study.")
    if policy.models == []:
        return fault("policy", "It allows no model.", "Until its `models` names one, the site declines every study.")
    terms = policy.model_dump(mode="json", include={"require_approval", "smallest_cell"})
    terms |= policy.model_dump(mode="json", exclude_defaults=True)
    listed = ", ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in terms.items())
    return fine("policy", listed if (home / POLICY_FILE).exists() else f"There is no {POLICY_FILE}, so {listed}")
