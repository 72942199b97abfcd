"""`service.yaml`: single sign-on, and where notices go. Each secret lies in a file of its own, which it names."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from fedward.notices.settings import NoticeSettings, Text, Url
from fedward.settings import Name, Section
from fedward_admin.schemas import Role
from fedward_admin.settings import CONFIGURATION_FILE

_WORDS = BeforeValidator(lambda given: given.replace(",", " ").split() if isinstance(given, str) else given)


class Grant(Section):
    role: Role
    site: Name | None = None

    @model_validator(mode="after")
    def _give_members_a_site(self) -> Self:
        if (self.role == "member") != bool(self.site):
            raise ValueError("only a member has a site" if self.site else "a member needs a site")
        return self


class SingleSignOn(Section):
    issuer: Url
    client_id: Text
    client_secret_file: Text
    groups: dict[str, Grant] = Field(default_factory=dict)
    roles: dict[str, Grant] = Field(default_factory=dict)
    """App roles, from the claim `roles`. Entra sends these also for a user whose groups are too many to send."""
    groups_claim: Text = "groups"
    """With dots, a claim inside another, as in `realm_access.roles`."""
    scopes: Annotated[list[Text], _WORDS] | None = None
    """Besides `openid`. Default: `profile` and `email`, and `groups` if the provider offers it."""
    token_days: Annotated[int, Field(ge=1, le=365)] = 7
    """For how long after their last sign-in a user's API tokens work."""

    @model_validator(mode="after")
    def _let_someone_in(self) -> Self:
        if not (self.groups or self.roles):
            raise ValueError("groups or roles must say who gets which role")
        return self


class Configuration(NoticeSettings):
    file: ClassVar[str] = CONFIGURATION_FILE

    sso: SingleSignOn | None = None

    @model_validator(mode="after")
    def _know_where_users_return(self) -> Self:
        if self.sso and not self.url:
            raise ValueError("sso needs url, the address at which users reach the service")
        return self

    @classmethod
    def sections(cls, document: dict[str, Any]) -> Iterator[tuple[str, type[Section], Any]]:
        for key in ("groups", "roles"):
            if isinstance(sso := document.get("sso"), dict) and isinstance(grants := sso.get(key), dict):
                yield from ((f"sso.{key}.{name}", Grant, grant) for name, grant in grants.items())
        if "sso" in document:
            yield "sso", SingleSignOn, document["sso"]
        yield from super().sections(document)
