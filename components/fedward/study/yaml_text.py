"""YAML in which every value stays text until its key gives it a type.

YAML's own guesses would turn the class `no` into false and the id `007` into 7.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from fedward.errors import InputError

MAX_BYTES = 256_000
MAX_DEPTH = 12
# Word processors and chat programs curl the quotation marks that a person types.
_IN_CURLY_QUOTES = re.compile(r"[\u201c\u201d\u201e\u2018\u201a]([^\u201c\u201d]*)[\u201c\u201d\u2018\u2019]")
_OPEN_CURLY_QUOTE = re.compile(r"[\u201c\u201e][^\u201c\u201d]*")
_NULLS = ("", "~", "null", "Null", "NULL")


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return parse_yaml(file.read(MAX_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}") from None


def parse_yaml(content: bytes, source: str) -> Any:
    if len(content) > MAX_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_BYTES:,} bytes")
    try:
        events = yaml.parse(content, Loader=yaml.BaseLoader)
        documents = [
            _value(next(events), events, source, depth=0)
            for event in events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.reader.ReaderError as error:
        raise InputError(f"{source} is not UTF-8 text (see byte {error.position}). Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        if "\xa0".encode() in content:
            hint += " It holds no-break spaces, as text pasted from a page does: type plain ones."
        raise InputError(f"{source}, line {line}: this is not valid YAML: {error.problem}.{hint}") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise InputError(f"{source} holds {len(documents)} documents, divided by ---. Keep one.")
    return documents[0] if documents else None


def _value(event: Any, events: Iterator[Any], source: str, depth: int) -> Any:
    where = f"{source}, line {event.start_mark.line + 1}"
    if depth > MAX_DEPTH:
        raise InputError(f"{where}: nested deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(event, yaml.AliasEvent):
        raise InputError(f"{where}: write the value out instead of the alias *{event.anchor}")
    if isinstance(event, yaml.ScalarEvent):
        if event.style is not None:
            return event.value
        if quoted := _IN_CURLY_QUOTES.fullmatch(event.value):
            return quoted[1]
        if _OPEN_CURLY_QUOTE.fullmatch(event.value):
            raise InputError(f'{where}: {event.value:.80} has a curly quotation mark that is not closed. Type " marks.')
        return None if event.value in _NULLS else event.value
    items = []
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        items.append((inner.start_mark.line + 1, _value(inner, events, source, depth + 1)))
    if isinstance(event, yaml.SequenceStartEvent):
        return [value for _, value in items]
    mapping: dict[str, Any] = {}
    for (line, key), (_, value) in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):
            raise InputError(f"{source}, line {line}: a key must be a word")
        if key in mapping:
            raise InputError(f"{source}, line {line}: the key {key} is given twice")
        mapping[key] = value
    return mapping
