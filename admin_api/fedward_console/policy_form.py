"""The policy as a form's fields. Only what the steward changed in the form is written, so other edits survive."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ValidationError
from starlette.datastructures import ImmutableMultiDict

from fedward.errors import InputError
from fedward.site.policy import POLICY_FILE, Policy
from fedward.study.loading import explain
from fedward.study.yaml_editing import edit_file
from fedward.study.yaml_text import read_yaml
from fedward_console.terms import TERMS, UNITS, Term

Value = bool | str | list[str]
"""As a field holds it. A list of names may be `all`."""
_SIZES = ("max_memory", "max_disk")
_KEY = re.compile(rf"^(?:{'|'.join(TERMS)})(?:\.[^:]*)?(?=:)|\b(?:{'|'.join(key for key in TERMS if '_' in key)})\b")


@dataclass(frozen=True)
class Terms:
    policy: Policy
    document: dict[str, Any]
    """The keys that the file states, as text."""

    @classmethod
    def read(cls, home: Path) -> Self:
        policy = Policy.read(home)
        return cls(policy, (read_yaml(path) if (path := home / POLICY_FILE).exists() else None) or {})

    @property
    def values(self) -> dict[str, Value]:
        return {key: self._value(term) for key, term in TERMS.items()}

    def _value(self, term: Term) -> Value:
        value = self.document.get(term.key) if term.key in _SIZES else getattr(self.policy, term.key)
        if term.kind == "flag":
            return bool(value)
        if term.kind == "names":
            return "all" if value in (None, "all") else sorted(set(value))
        if isinstance(value, float):
            return np.format_float_positional(value, trim="-")
        return ", ".join(map(str, value)) if isinstance(value, list) else str(value or "")

    def changed_by(self, edits: Mapping[str, Value]) -> "Terms":
        stated = {key: None if value == "all" and key != "attributes" else value for key, value in edits.items()}
        document = {key: value for key, value in (self.document | stated).items() if value not in (None, "")}
        try:
            return Terms(Policy.model_validate(document), document)
        except ValidationError as error:
            problems = "\n".join(f"{line[0].upper()}{line[1:]}." for line in map(_labelled, explain(error, Policy)))
            raise InputError(f"Nothing was saved.\n{problems}") from None

    def changes_to(self, other: "Terms") -> dict[str, str]:
        """Returns a line in words for each key that differs."""
        old, new = self.values, other.values
        return {
            key: f"{term.label}: from {in_words(term, old[key])} to {in_words(term, new[key])}"
            for key, term in TERMS.items()
            if old[key] != new[key]
        }

    def write(self, home: Path, keys: list[str]) -> None:
        values = self.policy.model_dump(mode="json") | {key: self.document.get(key) for key in _SIZES}
        edit_file(home / POLICY_FILE, {(key,): values[key] if key in self.document else None for key in keys})


def typed_values(fields: ImmutableMultiDict[str, str]) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for key, term in TERMS.items():
        if term.kind == "flag":
            values[key] = key in fields
        elif term.kind == "names":
            names = (*fields.getlist(key), *re.split(r"[,;]", fields.get(f"{key}.more", "")))
            own = sorted({name.strip() for name in names} - {""})
            values[key] = "all" if fields.get(f"{key}.which") == "all" else own
        else:
            values[key] = fields.get(key, "").strip()
    return values


def edits_in(fields: ImmutableMultiDict[str, str]) -> dict[str, Value]:
    """Returns the values that differ from those with which the form was shown."""
    try:
        shown = json.loads(fields["shown"])
        return {key: value for key, value in typed_values(fields).items() if value != shown[key]}
    except (KeyError, TypeError, ValueError):
        raise InputError("The form was not complete, so nothing was saved. Open the page again.") from None


def in_words(term: Term, value: Value) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return f"“{', '.join(value)}”" if value else "none"
    if term.kind == "unit":
        return f"“{re.split('[.,]', UNITS[value])[0].lower()}”"
    return value or term.blank


def _labelled(problem: str) -> str:
    return _KEY.sub(lambda found: f"“{TERMS[found[0].partition('.')[0]].label}”", problem)
