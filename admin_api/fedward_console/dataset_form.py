"""A dataset's settings as a form's fields."""

import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from starlette.datastructures import ImmutableMultiDict

from fedward.data.catalogue.protocols import Protocol
from fedward.data.formats.files import TABLE_SUFFIXES
from fedward.data.layouts.columns import find_columns, open_table, tables_in
from fedward.data.series_rules import SeriesRule
from fedward.data.source import Role
from fedward.errors import InputError
from fedward.site.registry import Entry
from fedward.study.loading import explain

Fields = ImmutableMultiDict[str, str]
ROLES: dict[Role, str] = {
    "path": "The image's file",
    "label": "The label",
    "mask": "The mask's file",
    "patient_id": "The patient's id",
    "site": "The hospital",
    "split": "Training or test",
}
LABELS = {
    "path": "Folder or file",
    "attributes": "Clinical table",
    "one_case_per_patient": "No patient has two cases",
    "patient_pattern": "Where a name holds the patient's id",
    "images": "Folder of the images",
    "partition": "Table of hospitals",
    "rename": "Other names",
    "columns": "Columns",
    "series": "Series",
}
PREFERENCES = {
    "": "Report it as a problem",
    "first": "Take the first",
    "last": "Take the last",
    "thinnest": "Take the one with the thinnest slices",
    "most_images": "Take the one with most images",
}
_PATHS = ("path", "attributes", "images", "partition")
_OPTION = re.compile(
    r"(`?)--(attributes|one-case-per-patient|patient-pattern|images|partition|rename|column|series)\b([^`]*)\1"
)


class SeriesRow(NamedTuple):
    rule: str
    """As JSON."""
    name: str
    used: bool
    title: str
    note: str


def for_stewards(message: str) -> str:
    """Messages name the commands' options, which are this form's fields."""

    def field(found: re.Match[str]) -> str:
        key, value = found[2].replace("-", "_").replace("column", "columns"), found[3].strip()
        if not found[1]:
            return f"the setting “{LABELS[key]}”{found[3]}"
        is_example = value and key in ("rename", "patient_pattern")
        return f"the setting “{LABELS[key]}”" + (f" (`{value.strip(chr(39))}`)" if is_example else "")

    return _OPTION.sub(field, message)


def version_of(entry: Entry | None) -> str:
    return hashlib.sha256(json.dumps(entry.stated()).encode()).hexdigest() if entry else ""


def fields_of(name: str, entry: Entry) -> Fields:
    stated = entry.stated()
    fields = {"name": name, "was": version_of(entry)} | {
        key: stated.get(key, "") for key in (*_PATHS, "patient_pattern")
    }
    fields |= {f"column.{role}": heading for role, heading in entry.columns.items()}
    fields |= {"one_case_per_patient": "on"} if entry.one_case_per_patient else {}
    # The form has one choice for all series. Where the rules differ in it, each shows its own.
    preferences = {rule.prefer or "" for rule in entry.series.values()}
    fields["prefer"] = preferences.pop() if len(preferences) == 1 else ""
    for number, (channel, rule) in enumerate(stated.get("series", {}).items()):
        rule = {key: value for key, value in rule.items() if not (key == "prefer" and fields["prefer"])}
        fields |= {f"series.{number}": json.dumps(rule), f"channel.{number}": channel}
    return ImmutableMultiDict(fields | {"rename": _lines(entry)})


def _lines(entry: Entry) -> str:
    return "\n".join(f"{old} = {new}" for old, new in entry.rename.items())


def typed_path(text: str, label: str) -> Path | None:
    """A file manager copies a path with quotation marks."""
    if not (text := text.strip().strip("\"'“”")):
        return None
    if "\0" in text or not (path := Path(os.path.expanduser(text))).is_absolute():  # noqa: PTH111
        raise InputError(f"{label}: write the whole path on the site's machine, beginning with /.")
    return path


def paths_in(fields: Fields) -> dict[str, Path | None]:
    return {key: typed_path(fields.get(key, ""), LABELS[key]) for key in _PATHS}


def entry_in(fields: Fields, earlier: Entry | None) -> Entry:
    """What the form has no field for stays as it was."""
    rename = fields.get("rename", "").replace("\r\n", "\n")
    given: dict[str, Any] = {
        "columns": {role: heading for role in ROLES if (heading := fields.get(f"column.{role}"))},
        "one_case_per_patient": "one_case_per_patient" in fields,
        "patient_pattern": fields.get("patient_pattern", "").strip() or None,
        "rename": earlier.rename if earlier and rename == _lines(earlier) else _pairs(rename),
        "series": _rules(fields),
    }
    if earlier and given["columns"] == earlier.columns:
        del given["columns"]
    try:
        return Entry.model_validate(dict(earlier or {}) | paths_in(fields) | given)
    except ValidationError as error:
        lines = (re.sub(r"^\w+", lambda key: LABELS.get(key[0], key[0]), line) for line in explain(error, Entry))
        raise InputError("\n".join(lines)) from None


def _pairs(text: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for line in filter(str.strip, text.split("\n")):
        old, _, new = (part.strip() for part in line.partition("="))
        if not (old and new) or pairs.setdefault(old, new) != new:
            raise InputError(f"{LABELS['rename']}: got “{line}”. Give each name one line, as in mel = melanoma.")
    return pairs


def _ticked(fields: Fields) -> list[tuple[str, str]]:
    """Returns each rule as JSON, with its channel's name."""
    numbers = [key.partition(".")[2] for key in fields if key.startswith("series.")]
    return [(fields[f"series.{number}"], fields.get(f"channel.{number}", "").strip()) for number in numbers]


def _rules(fields: Fields) -> dict[str, SeriesRule]:
    """Several series under one name are one sequence, which scanners describe differently."""
    rules: dict[str, SeriesRule] = {}
    for text, name in _ticked(fields):
        if not name:
            raise InputError("Series: give a name to each one that you tick.")
        rule = SeriesRule.model_validate_json(text)
        if first := rules.get(name):
            if first.orientation and rule.orientation and first.orientation != rule.orientation:
                raise InputError(f"Series: two planes have the name {name}. Give each its own.")
            if not (first.description and rule.description):
                raise InputError(f"Series: {name} has a rule already. Untick that, or choose another name.")
            either = f"{first.description}|{rule.description}"
            rule = first.model_copy(
                update={"description": either, "orientation": first.orientation or rule.orientation}
            )
        rules[name] = rule
    prefer = fields.get("prefer")
    return {name: SeriesRule(**dict(rule) | {"prefer": prefer}) if prefer else rule for name, rule in rules.items()}


def series_rows(fields: Fields, protocols: Sequence[Protocol]) -> list[SeriesRow]:
    """The ticked ones come first, in the order of the channels. A rule that was written by hand gets a row too."""
    scans, offered = [one for one in protocols if one.name], {}
    planes = Counter(one.description.lower() for one in scans)
    for one in scans:
        rule: dict[str, str] = {"description": one.pattern}
        rule |= {"modality": one.modality} if not one.description and one.modality else {}
        rule |= {"orientation": one.orientation} if planes[one.description.lower()] > 1 and one.orientation else {}
        facts = one.modality, one.orientation, f"in {one.studies:,} examination{'s' * (one.studies != 1)}"
        title, note = one.description or "No description", ", ".join(filter(None, facts))
        offered[json.dumps(rule)] = SeriesRow(json.dumps(rule), one.name or "", False, title, note)
    rows = []
    for text, name in _ticked(fields):
        if row := offered.pop(text, None):
            rows.append(row._replace(name=name, used=True))
        else:
            note = ", ".join(f"{key}: {value}" for key, value in json.loads(text).items())
            rows.append(SeriesRow(text, name, True, "A rule of this dataset", note))
    return [*rows, *offered.values()]


def columns_of(fields: Fields) -> tuple[list[str], dict[Role, str]]:
    """Returns the headings of the dataset's tables, and those that are recognised. Saving tells of a faulty table."""
    headings, found, tables = [], dict[Role, str](), []
    with suppress(InputError, ValidationError):
        source = Entry.model_validate(paths_in(fields))
        with suppress(InputError):
            tables += tables_in(source)
        for path in (source.path, source.attributes, source.partition):
            if path and path.suffix.lower() in TABLE_SUFFIXES:
                with suppress(InputError):
                    tables.append(open_table(path, source))
    for table in tables:
        headings += table.headings
        with suppress(InputError):
            found = {role: table.headings[column] for role, column in find_columns(table, {}).items()} | found
    chosen = [fields.get(f"column.{role}", "") for role in ROLES]
    return list(filter(None, dict.fromkeys([*headings, *chosen]))), found
