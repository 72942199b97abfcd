"""The error that a route raises when it cannot carry out a request."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from fedward_admin.schemas import Fault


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
        return cls.invalid(*(Fault(key=".".join(map(str, one["loc"][skip:])), message=one["msg"]) for one in errors))

    def as_json(self) -> dict[str, Any]:
        return {"detail": self.detail, "problems": [fault.model_dump() for fault in self.problems]}
