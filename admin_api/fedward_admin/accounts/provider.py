"""OpenID Connect's code flow, with PKCE. The provider's addresses and keys are fetched anew for each sign-in."""

import logging
import secrets
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import StarletteIntegration, StarletteOAuth2App
from authlib.oidc.discovery import get_well_known_url
from joserfc.errors import JoseError

from fedward.notices.settings import read_secret, require_private
from fedward_admin.common.errors import RequestError
from fedward_admin.common.shortages import refusal, shortage_in
from fedward_admin.configuration import SingleSignOn

START_PATH, RETURN_PATH = "/login/sso", "/login/sso/callback"
_WAIT_SECONDS = 10
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
_NAME_CLAIMS = ("preferred_username", "email")
_ROLES_CLAIM = "roles"
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Attempt:
    """The secrets of one sign-in. The browser keeps them meanwhile, so no one can fill the service's memory."""

    state: str
    nonce: str
    verifier: str

    @classmethod
    def new(cls) -> Self:
        return cls(*(secrets.token_urlsafe(32) for _ in range(3)))


@dataclass(frozen=True)
class Identity:
    issuer: str
    subject: str
    """With the issuer, the only thing that says who this is."""
    name: str
    """A suggestion: users can often change it themselves."""
    groups: frozenset[str]
    roles: frozenset[str]
    too_many_groups: bool
    """Whether the provider left the groups out for their number, as Entra does above 200."""


class Provider:
    def __init__(self, settings: SingleSignOn, service_url: str, folder: Path) -> None:
        self.settings, self._return_url = settings, service_url + RETURN_PATH
        self.start_url = service_url + START_PATH
        self._secret, self._tls = read_secret(folder, settings.client_secret_file), ssl.create_default_context()

    async def sign_in_url(self, attempt: Attempt, ask_again: bool) -> str:
        """`ask_again` has the provider ask who this is, though it still has a session."""
        with _explaining():
            client = await self._client()
            offered = client.server_metadata.get("scopes_supported") or ()
            scopes = self.settings.scopes or ["profile", "email", *["groups"] * ("groups" in offered)]
            made = await client.create_authorization_url(
                self._return_url,
                scope=" ".join(dict.fromkeys(["openid", *scopes])),
                state=attempt.state,
                nonce=attempt.nonce,
                code_verifier=attempt.verifier,
                **({"prompt": "login"} if ask_again else {}),
            )
            return made["url"]

    async def identify(self, attempt: Attempt, answer: Mapping[str, str]) -> Identity:
        """`answer` is the query with which the browser came back."""
        if not secrets.compare_digest(answer.get("state", "").encode(), attempt.state.encode()):
            raise RequestError(401, "This sign-in was begun elsewhere, or a later one took its place. Try again.")
        if "error" in answer:
            logger.warning(
                "The provider refused a sign-in: %.100r %.300r", *map(answer.get, ("error", "error_description"))
            )
            raise RequestError(401, "Your organisation did not sign you in.")
        with _explaining():
            if answer.get("iss", issuer := self.settings.issuer) != issuer:
                raise ValueError("the answer names another issuer")
            client = await self._client()
            token = await client.fetch_access_token(
                self._return_url, code=answer["code"], code_verifier=attempt.verifier
            )
            required: dict[str, Any] = {
                "iss": {"essential": True, "value": issuer},
                "aud": {"essential": True, "value": self.settings.client_id},
            }
            if not (claims := await client.parse_id_token(token, attempt.nonce, required)):
                raise ValueError("the provider sent no ID token")
            subject = claims["sub"]
            if not (isinstance(subject, str) and 0 < len(subject) <= 255 and subject.isprintable()):
                raise ValueError("the ID token's subject is malformed")
            known = dict(claims)
            if self._missing_in(known) and client.server_metadata.get("userinfo_endpoint"):
                require_private(client.server_metadata["userinfo_endpoint"])
                # Given the ID token's claims, authlib checks that the answer is about the same subject.
                known = dict(await client.userinfo(token={**token, "userinfo": claims})) | known
        groups, roles = (_names_in(known, claim) for claim in (self.settings.groups_claim, _ROLES_CLAIM))
        if (missing := self._missing_in(known)) and not (groups or roles):
            logger.warning("The provider sent no claim %s. It sent: %.500s.", " or ".join(missing), sorted(known))
        name = next((known[claim] for claim in _NAME_CLAIMS if isinstance(known.get(claim), str)), "")
        left_out = groups is None and bool(known.get("hasgroups") or _names_in(known, "_claim_names.groups"))
        return Identity(issuer, subject, name, groups or frozenset(), roles or frozenset(), left_out)

    async def _client(self) -> StarletteOAuth2App:
        client = StarletteOAuth2App(
            StarletteIntegration("sso"),
            client_id=self.settings.client_id,
            client_secret=self._secret,
            server_metadata_url=get_well_known_url(self.settings.issuer, external=True),
            client_kwargs={"code_challenge_method": "S256", "timeout": _WAIT_SECONDS, "verify": self._tls},
        )
        metadata = await client.load_server_metadata()
        if metadata["issuer"] != self.settings.issuer:
            raise ValueError(f"the provider calls itself {metadata['issuer']}, and sso.issuer must be just that")
        for endpoint in _ENDPOINTS:
            require_private(metadata[endpoint])
        if "client_secret_basic" not in metadata.get("token_endpoint_auth_methods_supported", ["client_secret_basic"]):
            client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        return client

    def _missing_in(self, claims: Mapping[str, Any]) -> list[str]:
        """The claims that service.yaml relies on, and that are not there."""
        used = ((self.settings.groups_claim, self.settings.groups), (_ROLES_CLAIM, self.settings.roles))
        return [claim for claim, grants in used if grants and _names_in(claims, claim) is None]


def _names_in(claims: Mapping[str, Any], claim: str) -> frozenset[str] | None:
    found: Any = claims
    for key in [claim] if claim in claims else claim.split("."):
        found = found.get(key) if isinstance(found, Mapping) else None
    if isinstance(found, str | list):
        return frozenset(name for name in ([found] if isinstance(found, str) else found) if isinstance(name, str))
    return None


@contextmanager
def _explaining() -> Iterator[None]:
    """The details go to the log, since the visitor is not known yet."""
    try:
        yield
    except httpx2.HTTPError as error:
        if shortage := shortage_in(error):
            raise refusal(shortage) from None
        logger.error("The provider of single sign-on does not answer: %s: %s", type(error).__name__, error)
        raise RequestError(503, "Your organisation's sign-in does not answer. Local accounts still work.") from None
    except (AuthlibBaseError, JoseError, ValueError, KeyError, TypeError, AttributeError) as error:
        logger.error("A sign-in could not be verified: %s: %.300s", type(error).__name__, error)
        raise RequestError(
            401, "The sign-in could not be verified. Try again, or ask an admin to read the log."
        ) from None
