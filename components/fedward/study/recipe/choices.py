"""A plan while it is being made."""

from copy import copy, deepcopy
from typing import Any, TypeVar

from fedward.study.model import Study, holder_of

T = TypeVar("T")


class Choices:
    def __init__(self, study: Study) -> None:
        self.study, self._document = study, study.model_dump(mode="json")
        self.reasons: dict[str, str] = {}
        self._planned: Study | None = None

    def copy(self) -> "Choices":
        """For trying out further choices."""
        other = copy(self)
        other._document, other.reasons = deepcopy(self._document), dict(self.reasons)
        return other

    def is_open(self, key: str) -> bool:
        return key in self.study.open_keys

    def stated(self, key: str) -> Any:
        """None where the key is open."""
        holder, name = holder_of(self._document, key)
        return holder.get(name) if not self.is_open(key) else None

    def choose(self, key: str, value: T, reason: str) -> T:
        """Returns the value that holds, which is the study's own where it states one."""
        if not self.is_open(key):
            return self.stated(key)
        section, _, name = key.rpartition(".")
        (self._document[section] if section else self._document)[name] = value
        self.reasons[key], self._planned = reason, None
        return value

    def planned(self) -> Study:
        """Keys that no rule chose keep their defaults."""
        if not self._planned:
            self._planned = Study.model_validate(Study.model_validate(self._document).closed().model_dump(mode="json"))
        return self._planned
