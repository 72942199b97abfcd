"""From a study file and its overrides to a `Study`, or to a message that says what to change."""

import copy
import difflib
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fedward.errors import InputError, InvalidDocumentError
from fedward.settings import RUN_ID, fold_choice
from fedward.study.coherence import conflicts, design_conflicts
from fedward.study.earlier_runs import study_of_model, with_earlier_network
from fedward.study.model import PLANNED_FOR_MASKS, Study
from fedward.study.recipe import provisional
from fedward.study.written import keys_in, with_stated
from fedward.study.yaml_text import parse_yaml, read_yaml
from fedward.targets import TARGETS

JOB_STUDY_FILE = "study.json"
WRITTEN_STUDY_FILE = "study.yaml"
"""Beside a job's study and in a run's folder: the same study, as its author wrote it."""
_MOST_PASSES = 4
_LISTED_WHEN_OPEN = ("compression.", "privacy.")
"""Stored studies state these keys of the recipe, and all keys if they have none. They must keep their hashes."""


def load_job_study(config_folder: Path) -> Study:
    study = parse_study(json.loads((config_folder / JOB_STUDY_FILE).read_bytes()), "The job's study")
    # Only the names of its keys count, so it cannot change what runs.
    with suppress(InputError):
        if isinstance(written := read_yaml(config_folder / WRITTEN_STUDY_FILE), dict):
            return with_stated(study, keys_in(written, study))
    return study


def load_study(path: Path, overrides: Iterable[str] = ()) -> Study:
    """Read a study file and apply `dotted.key=value` overrides to it."""
    document = read_yaml(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} is not a study: it needs lines such as `name: my-study`. See `fedward init`.")
    return parse_study(with_earlier_network(overridden(document, overrides)), str(path))


def overridden(document: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    for override in overrides:
        _apply(override, document)
    return document


def parse_study(document: Mapping[str, Any], source: str = "The study") -> Study:
    examined = examine(document)
    if examined.problems or not (study := examined.study):
        raise invalid(source, examined.problems)
    # A program that sends every key, as a stored study has them, says nothing of what the author wrote.
    keys = tuple(keys_in(document, study))
    return study if keys == tuple(keys_in(study.model_dump(), study)) else with_stated(study, keys)


def parse_stored(document: Mapping[str, Any], source: str) -> Study:
    """Reads the study of a finished model. It must describe a network, but need not be one that could run today."""
    try:
        study = study_of_model(document)
    except ValidationError as error:
        raise invalid(source, explain(error, Study)) from None
    if problems := list(design_conflicts(study)):
        raise invalid(source, problems)
    return study


@dataclass
class Examination:
    study: Study | None = None
    """Where there are problems, what is left of the study without its faulty keys, if that is one."""
    problems: list[str] = field(default_factory=list)
    set_aside: set[str] = field(default_factory=set)
    """The top-level keys that hold a fault."""

    def add(self, problems: Iterable[str]) -> None:
        self.problems += [problem for problem in problems if self.is_certain(problem)]

    def is_certain(self, problem: str) -> bool:
        """One that names a faulty section may come only from the defaults that stand in for it."""
        return not self.set_aside & set(re.findall(r"(?<![\w.])\w+", problem))


def examine(document: Mapping[str, Any]) -> Examination:
    """Every fault at once: faulty keys are set aside, so that the checks across keys can run on the rest."""
    if (found := _examine(document)).study or "task" not in found.set_aside:
        return found
    # The task that was likely meant stands in. Without one, only what is wrong under every task is certain.
    meant = difflib.get_close_matches(fold_choice(str(document.get("task"))), TARGETS, n=1, cutoff=0.8)
    first, *others = (_examine({**document, "task": task}) for task in meant or TARGETS)
    common = [problem for problem in first.problems if all(problem in other.problems for other in others)]
    return Examination(first.study, list(dict.fromkeys(found.problems + common)), first.set_aside | {"task"})


def _examine(document: Mapping[str, Any]) -> Examination:
    found, rest = Examination(), copy.deepcopy(dict(document))
    for _ in range(_MOST_PASSES):
        try:
            found.study = Study.model_validate(rest)
        except ValidationError as error:
            found.add(problem for problem in explain(error, Study) if problem not in found.problems)
            for details in error.errors():
                found.set_aside |= _set_aside(rest, details)
        else:
            found.add(conflicts(provisional(found.study)))
            break
    return found


def _set_aside(document: dict[str, Any], details: ErrorDetails) -> set[str]:
    """Removes a faulty key, or gives a misspelt one its likely name. Returns the section that is now in doubt."""
    holder, path = document, [str(part) for part in details["loc"]]
    depth = 0
    while depth + 1 < len(path) and isinstance(inner := holder.get(path[depth]), dict) and path[depth + 1] in inner:
        holder, depth = inner, depth + 1
    value = holder.pop(path[depth], None) if path else None
    if path[:1] in (["name"], ["dataset"]):
        document[path[0]] = "unnamed"
    if details["type"] == "extra_forbidden" and (meant := _nearest(path, Study)) and meant not in holder:
        holder[meant], path[-1] = value, meant
    return set(path[:1])


def study_hash(study: Study) -> str:
    """What a site approves. Layout and comments do not change it, and nor does a later release's new key."""
    document = study.model_dump(mode="json", exclude_defaults=True)
    # A key that is stated with its default binds the plan, and one that is left out does not.
    newer = (*_LISTED_WHEN_OPEN, *PLANNED_FOR_MASKS * study.target.dense)
    stated = [
        key
        for key in study.planned_keys
        if (key in study.open_keys) == (study.recipe == "none" or key.startswith(newer))
    ]
    return hashlib.sha256(json.dumps([document, stated] if stated else document).encode()).hexdigest()


def invalid(source: object, problems: Sequence[str]) -> InvalidDocumentError:
    return InvalidDocumentError("\n  ".join([f"{source} is not valid:", *problems]), problems)


def explain(error: ValidationError, root: type[BaseModel]) -> list[str]:
    """One line for each fault: the key, its value and what is allowed."""
    return list(dict.fromkeys(_explain_one(details, root).removeprefix(": ") for details in error.errors()))


def _apply(override: str, document: dict[str, Any]) -> None:
    dotted, equals, text = override.partition("=")
    *sections, key = dotted.strip().split(".")
    if not (equals and key and all(sections)):
        raise InputError(f"--set {override}: write it as dotted.key=value, such as training.rounds=10")
    for section in sections:
        if document.get(section) is None:
            document[section] = {}
        document = document[section]
        if not isinstance(document, dict):
            raise InputError(f"--set {override}: {section} is a value, and has no keys")
    document[key] = parse_yaml(text.encode(errors="replace"), f"--set {dotted}")


def _explain_one(details: ErrorDetails, root: type[BaseModel]) -> str:
    # Pydantic adds the branch of a union to the location; only the branch's name has a bracket.
    location = [str(part) for part in details["loc"] if "[" not in str(part) or details["type"] == "extra_forbidden"]
    key, value = ".".join(location), f"{details['input']!r:.80}"
    match details["type"]:
        case "extra_forbidden":
            return f"{key}: unknown key. {_suggest(location, root)}"
        case _ if details["input"] is None:
            return f"{key}: this key needs a value"
        case "missing":
            return f"{key}: this key is required"
        case "value_error":
            return f"{key}: {details['ctx']['error']}"
        case "model_type":
            return f"{key}: got {value}; it takes keys: {', '.join(_section(location, root).model_fields)}"
        case "string_pattern_mismatch" if details["ctx"]["pattern"] == RUN_ID:
            return f"{key}: got {value}; a run's id has 12 characters, each 0 to 9 or a to f"
        case "string_pattern_mismatch":
            return f"{key}: got {value}; use letters, digits, '.', '_' and '-', starting with a letter or digit"
        case "float_parsing" if "," in value:
            return f"{key}: got {value}; write numbers with a decimal point and no commas"
    return f"{key}: got {value}; {details['msg'].replace('Input should', 'it should')}"


def _section(location: Iterable[str], section: type[BaseModel]) -> type[BaseModel]:
    for part in location:
        inner = section.model_fields[part].annotation if part in section.model_fields else None
        inner = get_args(inner)[0] if get_origin(inner) is list else inner
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            section = inner
    return section


def _dotted_keys(section: type[BaseModel]) -> list[str]:
    keys = []
    for name in section.model_fields:
        inner = _section([name], section)
        keys += [name] if inner is section else [f"{name}.{key}" for key in _dotted_keys(inner)]
    return keys


def _nearest(location: list[str], root: type[BaseModel]) -> str | None:
    siblings = _section(location[:-1], root).model_fields
    return next(iter(difflib.get_close_matches(location[-1].lower(), siblings, n=1)), None)


def _suggest(location: list[str], root: type[BaseModel]) -> str:
    *sections, key = location
    siblings = list(_section(sections, root).model_fields)
    elsewhere = [dotted for dotted in _dotted_keys(root) if dotted.split(".")[-1] == key or dotted == key]
    nearest = [".".join([*sections, name])] if (name := _nearest(location, root)) else []
    if guesses := elsewhere[:2] or nearest:
        return f"Did you mean {' or '.join(guesses)}?"
    return f"The keys here are {', '.join(siblings)}."
