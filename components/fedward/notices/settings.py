"""Where notices go. Each secret lies in a file of its own, which the settings name."""

import base64
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, ValidationError, model_validator

from fedward.errors import InputError
from fedward.settings import Section
from fedward.study.loading import explain, invalid
from fedward.study.yaml_text import read_yaml

NOTICES_FILE = "notices.yaml"
"""In a site's home."""
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MAILBOX = re.compile(r"[A-Za-z0-9_%+'-]+(\.[A-Za-z0-9_%+'-]+)*@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*")
_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]*|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:]+")
_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_SECRET_BYTES = 4096


def require_private(url: str) -> str:
    """Accepts only an address to which nothing travels in clear."""
    parts = urlsplit(url)
    protected = parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK)
    if not (protected and parts.hostname and parts.port != 0 and re.fullmatch("[!-~]+", url)):
        raise ValueError("write an address that begins with https://, or with http:// on this machine alone")
    if "@" in parts.netloc:
        raise ValueError("write the address without a name and password")
    return url


def _origin(url: str) -> str:
    parts = urlsplit(url)
    if parts.path.strip("/") or parts.query or parts.fragment:
        raise ValueError("write only the host and its port, as in https://fl.example.org:8443")
    return f"{parts.scheme}://{parts.netloc.lower()}"


def _matching(pattern: re.Pattern[str], example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not pattern.fullmatch(text):
            raise ValueError(f"got {text!r:.80}; write {example}")
        return text

    return AfterValidator(check)


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]
Url = Annotated[Text, AfterValidator(require_private)]
_Mailbox = Annotated[Text, _matching(_MAILBOX, "one plain address, such as lee@example.org, and several as a list")]
_ONE_OR_MORE = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)


class Webhook(Section):
    url: Url
    secret_file: Text

    def key(self, folder: Path) -> bytes:
        secret = read_secret(folder, self.secret_file)
        try:
            if len(key := base64.b64decode(secret.removeprefix("whsec_"), validate=True)) >= 24:
                return key
        except ValueError:
            pass
        raise InputError(f"{folder / self.secret_file} must hold 24 bytes or more in base64: `openssl rand -base64 32`")


class Email(Section):
    host: Annotated[Text, _matching(_HOST, "a host's name or address, and its port under `port`")]
    security: Literal["starttls", "tls", "none"] = "starttls"
    port: Annotated[int, Field(ge=1, le=65_535)] | None = None
    user: Annotated[Text, _matching(re.compile("[ -~]+"), "it in ASCII")] | None = None
    password_file: Text | None = None
    sender: _Mailbox
    to: Annotated[list[_Mailbox], _ONE_OR_MORE, Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _follow_the_port(cls, given: Any) -> Any:
        implicit = isinstance(given, dict) and str(given.get("port")) == str(_PORTS["tls"])
        return {"security": "tls"} | given if implicit else given

    @model_validator(mode="after")
    def _protect_the_password(self) -> Self:
        if bool(self.user) != bool(self.password_file):
            raise ValueError("user and password_file go together")
        if self.user and self.security == "none":
            raise ValueError("with security: none, the password would travel in clear")
        return self

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or _PORTS[self.security]


class NoticeSettings(Section):
    """A site's own. The service's file has more keys."""

    file: ClassVar[str] = NOTICES_FILE

    format: Annotated[int, Field(ge=1, le=1)] = 1
    url: Annotated[Url, AfterValidator(_origin)] | None = None
    """Where users reach the service or the console. A request's own `Host` is the sender's to choose."""
    webhook: Webhook | None = None
    email: Email | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / cls.file
        if not (path.exists() or path.is_symlink()):
            for other in (one for one in folder.glob("*.[Yy]*") if one.name.lower().startswith(f"{path.stem}.y")):
                raise InputError(f"{other} is not read. Name it {cls.file}, or move it away.")
            return cls()
        if not isinstance(document := read_yaml(path) or {}, dict):
            raise InputError(f"{path} needs lines such as `url: https://fl.example.org`.")
        for key in (key for key, value in document.items() if value is None):
            raise InputError(f"{path}: {key} has no value. Give it one, or remove the line.")
        # The innermost first, so that a slip is compared with the keys of its own section.
        for key, section, given in cls.sections(document):
            try:
                section.model_validate(given)
            except ValidationError as error:
                raise invalid(path, [_under(key, problem) for problem in explain(error, section)]) from None
        return cls.model_validate(document)

    @classmethod
    def sections(cls, document: dict[str, Any]) -> Iterator[tuple[str, type[Section], Any]]:
        inner: dict[str, type[Section]] = {"webhook": Webhook, "email": Email}
        yield from ((key, section, document[key]) for key, section in inner.items() if key in document)
        yield "", cls, document


def _under(key: str, problem: str) -> str:
    """A problem begins with its own key, unless it concerns the whole section."""
    return f"{key}{'.' if re.match(r'[^ ]+: ', problem) else ': '}{problem}" if key else problem


def read_secret(folder: Path, name: str) -> str:
    """`name` may be absolute. No message quotes the file's content."""
    try:
        with (folder / name).open("rb") as file:
            secret = file.read(_SECRET_BYTES + 1).decode("utf-8-sig", "replace").strip()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {folder / name}: {getattr(error, 'strerror', error)}.") from None
    if not (0 < len(secret) < _SECRET_BYTES and secret.isascii() and secret.isprintable()):
        raise InputError(f"{folder / name} must hold the secret alone, as one line of ASCII.")
    if _anyone_can_read(path := (folder / name).resolve()):
        raise InputError(f"Every account on this machine can read {path}. Set its mode to 600, with chmod.")
    return secret


def _anyone_can_read(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IROTH) and all(one.stat().st_mode & stat.S_IXOTH for one in path.parents)
