"""The error that a route raises when it cannot carry out a request."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, get_args

from fedward.settings import Name
from fedward_admin.schemas import HASH, LINE, USER_NAME, Fault

_PATTERNS = {
    USER_NAME: "use up to 100 letters, digits and . _ @ + -, starting with a letter or digit",
    get_args(Name)[1].pattern: "use letters, digits, '.', '_' and '-', starting with a letter or digit",
    LINE: "write one line of text",
    HASH: "a hash has 64 characters, each 0 to 9 or a to f",
}


class RequestError(Exception):
    """The API answers it as JSON, and a page shows it."""

    def __init__(
        self, status: int, detail: str, problems: Sequence[Fault] = (), headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(detail)
        self.status, self.detail, self.problems, self.headers = status, detail, list(problems), headers

    @classmethod
    def invalid(cls, *problems: Fault, status: int = 422) -> Self:
        lines = (f"{fault.key}: {fault.message}" if fault.key else fault.message for fault in problems)
        return cls(status, "\n".join(lines), problems)

    @classmethod
    def at(cls, key: str, message: str, status: int = 422) -> Self:
        return cls.invalid(Fault(key=key, message=message), status=status)

    @classmethod
    def explaining(cls, errors: Iterable[Mapping[str, Any]], skip: int = 0) -> Self:
        """From pydantic's errors, without their values: one may be a password."""
        return cls.invalid(*(Fault(key=".".join(map(str, one["loc"][skip:])), message=_words(one)) for one in errors))

    def as_json(self) -> dict[str, Any]:
        return {"detail": self.detail, "problems": [fault.model_dump() for fault in self.problems]}


class SignInError(RequestError):
    """The session is over, or is not the one that the form came from. Signing in again puts it right."""


def _words(error: Mapping[str, Any]) -> str:
    """Pydantic's own message would show a regular expression."""
    if error["type"] == "string_pattern_mismatch":
        return _PATTERNS.get(error["ctx"]["pattern"], "it does not have the right form")
    return re.sub(r"^(Input|String) should", "it should", error["msg"])
