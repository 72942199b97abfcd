"""Writes the kits that the consortium file describes, and leaves alone the files that are already right."""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa

from fedward.errors import InputError, trying_to
from fedward.identity.certificates import SERVER_NAMES, common_name, key_digest
from fedward.identity.revocation import REVOCATION_FILE
from fedward.job import require_empty
from fedward.storage.files import locked, write_atomically
from fedward_provision import certificates
from fedward_provision.authority import AUTHORITY_FILE, Authority, Passphrase
from fedward_provision.consortium import ADMIN, SERVER, Consortium, check_site_name
from fedward_provision.flare_files import ADMIN_ROLE, Files, as_json, flare_files
from fedward_provision.kit import (
    ADMIN_USER,
    KIT_FILE,
    KIT_FORMAT,
    REMOVED_FILE,
    ROOT_FILE,
    Manifest,
    Role,
    certificate_file,
    key_file,
)

PREVIOUS_KEY = "previous.key"
_PRIVILEGES = {
    "server": "NoNewPrivileges=yes",
    "site": "# NoNewPrivileges would hide the GPU: CUDA makes its device files with a setuid helper, nvidia-modprobe.",
}


@dataclass(frozen=True)
class Outcome:
    name: str
    role: Role
    expires: datetime
    fingerprint: str
    changed: list[str]
    """The files of its kit that were written, and that its owner needs."""
    revoked: bool = False
    own_key: bool = False
    """Its owner sent a request, so a renewal keeps its key."""


@dataclass(frozen=True)
class Provisioned:
    kits: list[Outcome]
    removed: list[str]
    root_expires: datetime
    root_fingerprint: str


@dataclass(frozen=True)
class _Participant:
    manifest: Manifest
    subject: str
    requested: rsa.RSAPublicKey | None = None


def provision(
    consortium: Consortium, out: Path, passphrase: Passphrase, renew: Collection[str] = (), revoke: Collection[str] = ()
) -> Provisioned:
    """`out` gets `authority.json`, and a folder for each kit under `kits`. A revoked kit stays so until renewed."""
    participants = list(_participants(consortium))
    names = [participant.manifest.name for participant in participants]
    for name in set(renew) & set(consortium.removed):
        raise InputError(f"--renew {name}: that site was removed. To let it back in, add it under another name.")
    for name in set(renew) - set(names):
        raise InputError(f"--renew {name}: there is no such kit. There are: {', '.join(names)}.")
    if not (out / AUTHORITY_FILE).exists():
        if revoke or renew:
            raise InputError(f"There is no {AUTHORITY_FILE} in {out}. Name the consortium's folder with --out.")
        require_empty(out)
    contents = flare_files(consortium)
    with _writing_to(out):
        authority = Authority(out, consortium.name, passphrase)
        _apply_removals(consortium, authority, names)
        contents[SERVER][REMOVED_FILE] = as_json({"format": KIT_FORMAT, "sites": sorted(authority.removed)})
        # Everything is signed before anything is written, so a wrong passphrase changes nothing.
        known = authority.revocations.entries
        for name in revoke:
            if name not in authority.issued:
                raise InputError(f"--revoke {name}: there is no such kit. There are: {', '.join(authority.issued)}.")
            authority.revoke(authority.issued[name])
        # Sites and the admin keep the revocation list, so a server that is restored from a backup hears of a removal.
        for name in sorted(authority.removed):
            authority.revoke(authority.issued[name])
        for participant in participants:
            kit = participant.manifest
            contents[kit.name] |= _credentials(participant, authority, consortium, kit.name in renew) | _documents(kit)
        if listed := authority.revocation_list:
            for content in contents.values():
                content[REVOCATION_FILE] = listed
        # The server relays the list. Only a false server would not, so its revocation must reach everyone by hand.
        by_hand = any(one.name in SERVER_NAMES for one in authority.revocations.entries - known)
        # A crash in between must not leave kits whose root is lost. `--renew` mends a kit whose key was.
        authority.save()
        outcomes = [_write(one, contents[one.manifest.name], authority, out / "kits", by_hand) for one in participants]
        authority.save()
    root = authority.root
    return Provisioned(
        outcomes, sorted(authority.removed), root.not_valid_after_utc, certificates.fingerprint(root.public_key())
    )


def strengthen_root_key(consortium: Consortium, out: Path, passphrase: Passphrase) -> bool:
    """Gives a root key from an earlier format a memory-hard derivation, and returns whether it needed one."""
    with _writing_to(out):
        authority = Authority(out, consortium.name, passphrase)
        if weak := authority.strengthen_key():
            authority.save()
    return weak


def request_certificate(name: str, kit: Path, request: Path, new_key: bool = False) -> str:
    """Makes a site's key in its kit folder, unless it has one, and a request for it. Returns the key's fingerprint."""
    try:
        check_site_name(name)
    except ValueError as error:
        raise InputError(f"NAME: {error}") from None
    path = kit / key_file("site")
    with trying_to(f"write a request for {name}"):
        # The certified key is kept, to go back to. One that only awaits its certificate is not.
        if new_key and _is_certified(path, kit / certificate_file("site")):
            write_atomically(kit / PREVIOUS_KEY, path.read_bytes())
        if new_key or not path.exists():
            write_atomically(path, certificates.key_pem(certificates.new_key()))
        key = certificates.read_key(path)
        request.write_bytes(certificates.request_pem(name, key))
    return certificates.fingerprint(key.public_key())


def _is_certified(key: Path, certificate: Path) -> bool:
    with suppress(InputError):
        return certificates.read_key(key).public_key() == certificates.read_certificate(certificate).public_key()
    return False


def _participants(consortium: Consortium) -> Iterator[_Participant]:
    server = consortium.server
    versions = {package: version(package) for package in ("fedward", "nvflare")}

    def manifest(role: Role, name: str, host: str | None = None, port: int | None = None) -> Manifest:
        dialled = host or server.host
        return Manifest(
            consortium=consortium.name,
            role=role,
            name=name,
            host=dialled,
            port=port or server.port,
            server_hosts=server.hosts if role == "server" else [dialled],
            versions=versions,
        )

    yield _Participant(manifest("server", SERVER), server.identity)
    yield _Participant(manifest("admin", ADMIN), ADMIN_USER)
    for site in consortium.sites:
        requested = certificates.requested_key(site.request, site.name) if site.request else None
        yield _Participant(manifest("site", site.name, site.host, site.port), site.name, requested)


def _apply_removals(consortium: Consortium, authority: Authority, names: list[str]) -> None:
    for name in authority.removed.intersection(names):
        raise InputError(f"{name} was removed, and its old certificate would work again. Add it under another name.")
    for name in set(consortium.removed) - set(authority.issued) - authority.removed:
        raise InputError(f"removed: {name} never had a kit. These have: {', '.join(authority.issued) or 'none'}.")
    authority.removed.update(consortium.removed)
    for name in set(authority.issued) - set(names) - authority.removed:
        raise InputError(f"{name} has a valid kit, and is no longer under `sites`. Put it back, or under `removed`.")


def _credentials(participant: _Participant, authority: Authority, consortium: Consortium, renew: bool) -> Files:
    """A private key is written once, with the certificate that is made for it."""
    kit, written = participant.manifest, {}
    hosts = kit.server_hosts if kit.role == "server" else []
    issued = authority.issued.get(kit.name)
    if issued and authority.revocations.covers(issued) and not renew and not _asks_for_new_key(participant, issued):
        return _certificates(kit, authority)
    if participant.requested and authority.revocations.has_key(key_digest(participant.requested)):
        raise InputError(
            f"The key in the request of {kit.name} is revoked. "
            f"Have the site send a new request, from `fedward site request {kit.name} --new-key`."
        )
    key = participant.requested or (issued.public_key() if issued and not renew else None)
    if not isinstance(key, rsa.RSAPublicKey):
        private = certificates.new_key()
        key, written[key_file(kit.role)] = private.public_key(), certificates.key_pem(private)
    if issued and issued.public_key() != key:
        authority.revoke(issued)
    fits = issued and issued.public_key() == key and common_name(issued.subject) == participant.subject
    if renew or not (issued and fits) or (hosts and certificates.covered_hosts(issued) != hosts):
        role = ADMIN_ROLE if kit.role == "admin" else None
        authority.issued[kit.name] = authority.sign(participant.subject, key, consortium.certificate_days, role, hosts)
    return written | _certificates(kit, authority)


def _asks_for_new_key(participant: _Participant, issued: x509.Certificate) -> bool:
    return participant.requested is not None and participant.requested != issued.public_key()


def _certificates(kit: Manifest, authority: Authority) -> Files:
    return {
        certificate_file(kit.role): certificates.certificate_pem(authority.issued[kit.name]),
        ROOT_FILE: certificates.certificate_pem(authority.root),
    }


def _documents(kit: Manifest) -> Files:
    templates = files(__package__) / "templates"
    documents = {KIT_FILE: as_json(kit.model_dump()), "README.txt": (templates / f"{kit.role}.txt").read_bytes()}
    if kit.role != "admin":
        unit = (templates / "unit.service").read_text().format(role=kit.role, privileges=_PRIVILEGES[kit.role])
        documents[f"fedward-{kit.role}@.service"] = unit.encode()
    if kit.role == "site":
        documents["fedward-console@.service"] = (templates / "console.service").read_bytes()
    return documents


def _write(participant: _Participant, content: Files, authority: Authority, kits: Path, needs_list: bool) -> Outcome:
    kit = participant.manifest
    folder, certificate = kits / kit.name, authority.issued[kit.name]
    key, written = folder / key_file(kit.role), []
    for name, own in sorted(content.items()):
        if not (folder / name).exists() or (folder / name).read_bytes() != own:
            write_atomically(folder / name, own)
            written.append(name)
    # Copies are deleted once handed out, and writing them again changes nothing for their owners.
    digests = {name: hashlib.sha256(own).hexdigest()[:16] for name, own in content.items() if folder / name != key}
    before, authority.digests[kit.name] = authority.digests.get(kit.name, {}), digests
    changed = [name for name in written if name not in before or before[name] != digests[name]]
    # A site that has gone over to a key of its own must not have it overwritten by the old one.
    if written and key.exists() and certificates.read_key(key).public_key() != certificate.public_key():
        key.unlink()
    fingerprint = certificates.fingerprint(certificate.public_key())
    needed = [name for name in changed if name != REVOCATION_FILE or needs_list or kit.role == "server"]
    revoked = authority.revocations.covers(certificate)
    own_key = participant.requested is not None
    return Outcome(kit.name, kit.role, certificate.not_valid_after_utc, fingerprint, needed, revoked, own_key)


@contextmanager
def _writing_to(out: Path) -> Iterator[None]:
    with trying_to(f"write to {out}"):
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(out):
            yield
