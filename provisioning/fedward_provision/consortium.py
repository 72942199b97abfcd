"""The consortium file: where the server is, and who the sites are."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from fedward.errors import InputError
from fedward.settings import Section
from fedward.study.loading import explain, invalid
from fedward.study.yaml_text import read_yaml

SERVER, ADMIN = "server", "admin"
MAX_SITES = 500
_HOST_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"


def _name(name: str) -> str:
    # FLARE builds folders, addresses and command lines from it, and reads a number or `true` as no text at all.
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,49}", name) or name.lower() in ("true", "false", "nan", "inf"):
        raise ValueError(f"got {name!r:.80}; use up to 50 letters, digits, '_' and '-', starting with a letter")
    return name


def check_site_name(name: str) -> str:
    if name.lower() in (SERVER, ADMIN, "local", "localhost", "startup"):
        raise ValueError(f"{name!r} is reserved; give the site another name")
    return _name(name)


def _host(text: str) -> str:
    host = text.strip().lower().removesuffix(".")
    if re.fullmatch(r"[0-9.]+", host):
        if ipaddress.IPv4Address(host).is_unspecified:
            raise ValueError("got 0.0.0.0; give the name or address that the sites dial")
    elif len(host) > 253 or not re.fullmatch(rf"{_HOST_LABEL}(\.{_HOST_LABEL})*", host):
        raise ValueError(f"got {text!r:.80}; give a host name or an IPv4 address alone, with no scheme or port")
    return host


def _listed(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str) else value


SiteName = Annotated[str, AfterValidator(check_site_name)]
Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65_535)]


class Server(Section):
    host: Host
    """The name or address that the sites dial."""
    port: Port = 8002
    aliases: Annotated[list[Host], BeforeValidator(_listed)] = Field(default_factory=list)
    """Its other names and addresses."""

    @property
    def hosts(self) -> list[str]:
        return list(dict.fromkeys([self.host, *self.aliases]))

    @property
    def identity(self) -> str:
        """FLARE binds loopback for `localhost` and every interface otherwise. Moving the server keeps its identity."""
        return "localhost" if set(self.hosts) <= {"localhost", "127.0.0.1"} else SERVER


class Site(Section):
    name: SiteName
    request: Path | None = None
    """The file from `fedward site request`. Listing it approves it."""
    host: Host | None = None
    """Which of the server's names this site dials."""
    port: Port | None = None
    """Where a forwarder stands between the site and the server."""

    @model_validator(mode="before")
    @classmethod
    def _take_a_bare_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class Consortium(Section):
    format: Annotated[int, Field(ge=1, le=1)] = 1
    name: Annotated[str, AfterValidator(_name)]
    server: Server
    sites: Annotated[list[Site], Field(min_length=1, max_length=MAX_SITES), BeforeValidator(_listed)]
    removed: Annotated[list[SiteName], BeforeValidator(_listed)] = Field(default_factory=list)
    """Sites that may never connect again."""
    certificate_days: Annotated[int, Field(ge=1, le=3650)] = 365

    def conflicts(self) -> list[str]:
        names = [*(site.name for site in self.sites), *self.removed]
        folded = [name.lower() for name in names]
        twice = dict.fromkeys(name for name in names if folded.count(name.lower()) > 1)
        return [f"sites: {name} is listed twice, here or under `removed`" for name in twice] + [
            f"sites: {site.name} dials {site.host}; add that to server.aliases"
            for site in self.sites
            if site.host and site.host not in self.server.hosts
        ]

    @classmethod
    def read(cls, path: Path) -> Self:
        if not isinstance(document := read_yaml(path), dict):
            raise InputError(f"{path} is not a consortium file: it needs the keys `name`, `server` and `sites`.")
        try:
            consortium = cls.model_validate(document)
            problems = consortium.conflicts()
        except ValidationError as error:
            problems = explain(error, cls)
        if problems:
            raise invalid(path, problems)
        sites = [
            site.model_copy(update={"request": site.request and path.parent / site.request})
            for site in consortium.sites
        ]
        return consortium.model_copy(update={"sites": sites})
