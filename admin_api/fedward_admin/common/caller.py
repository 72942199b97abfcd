"""Who is asking."""

from dataclasses import dataclass

from fedward_admin.schemas import Role

ROLE_NAMES: dict[Role, str] = {"admin": "admin", "lead": "study lead", "member": "site member", "auditor": "auditor"}


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    site: str | None = None
    """Set for a member, who sees only this site's rows."""
    address: str = ""
    credential: str = ""
    """The id of the token or session."""
    csrf: str = ""
    """What a session's forms and scripts must send back."""

    def sees(self, site: str) -> bool:
        return self.role != "member" or site == self.site


# No user can have these names.
SERVICE = Caller("(service)", "admin")
PROVIDER = Caller("(provider)", "admin")
"""Of single sign-on."""
CONSOLE = Caller("(console)", "admin")
"""Someone with a shell on the service's machine."""
