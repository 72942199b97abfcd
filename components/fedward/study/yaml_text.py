"""YAML in which every value stays text until its key gives it a type.

YAML's own guesses would turn the class `no` into false and the id `007` into 7.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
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
_COMMENT, _ENTRY = re.compile(r"(^|\s)#.*"), re.compile(r":(\s|$)|^-|[]}\"']$")
_NO_COLON = "a key needs a colon and a space after it"
_UNCLOSED = {
    "while parsing a flow mapping": "the { on this line is not closed, or what it holds lacks a comma",
    "while parsing a flow sequence": "the [ on this line is not closed, or what it holds lacks a comma",
    "while scanning a quoted scalar": "the quotation mark on this line is not closed",
    "while scanning a simple key": _NO_COLON,
}
_MISPLACED = {
    "mapping values are not allowed": "a second colon, or wrong indentation. Put text with a colon in quotation marks",
    "expected <block end>, but found '<block": "this line is not indented like the others of its section",
}


class LineError(InputError):
    def __init__(self, source: str, line: int, problem: str) -> None:
        super().__init__(f"{source}, line {line}: {problem}")
        self.line = line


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
        line, problem = _slip(error, content)
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        if "\xa0".encode() in content:
            hint += " It holds no-break spaces, as text pasted from a page does: type plain ones."
        raise LineError(source, line, f"this is not valid YAML: {problem}.{hint}") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise InputError(f"{source} holds {len(documents)} documents, divided by ---. Keep one.")
    return documents[0] if documents else None


def lines_of(content: bytes, keys: Iterable[str]) -> dict[str, int | None]:
    """In valid YAML, the line of each dotted key, or of its nearest parent that is there."""
    root = next((one for one in yaml.compose_all(content, yaml.BaseLoader) if one.value), None)
    return {key: _line_of(root, key) for key in keys}


def _line_of(node: yaml.Node | None, key: str) -> int | None:
    line = None
    for part in key.split("."):
        if isinstance(node, yaml.MappingNode):
            children = {name.value: (name, value) for name, value in node.value}
        else:
            items = node.value if isinstance(node, yaml.SequenceNode) else ()
            children = {str(place): (item, item) for place, item in enumerate(items)}
        if part not in children:
            break
        node, line = children[part][1], children[part][0].start_mark.line + 1
    return line


def _slip(error: yaml.MarkedYAMLError, content: bytes) -> tuple[int, str]:
    """The line to mend. The parser marks where it could not go on, which is often a later one."""
    noticed = error.problem_mark.line if error.problem_mark else 0
    began = error.context_mark.line if error.context_mark else noticed
    if (unclosed := _UNCLOSED.get(error.context or "")) and began < noticed:
        return began + 1, unclosed
    lines = list(enumerate(content.decode(errors="replace").split("\n"), 1))
    written = [(number, code) for number, text in lines[:noticed] if (code := _COMMENT.sub("", text).strip())]
    problem = str(error.problem)
    if problem.endswith("'<stream end>'") and written and began == noticed:
        return max(number for number, text in lines if text.strip()), "a bracket is not closed"
    if known := next((words for start, words in _MISPLACED.items() if problem.startswith(start)), None):
        # A key without its colon runs on into the next lines, as one text.
        run_on = list(takewhile(lambda line: not _ENTRY.search(line[1]), reversed(written)))
        return (run_on[-1][0], _NO_COLON) if run_on else (noticed + 1, known)
    return noticed + 1, problem


def _value(event: Any, events: Iterator[Any], source: str, depth: int) -> Any:
    line = event.start_mark.line + 1
    if depth > MAX_DEPTH:
        raise LineError(source, line, f"nested deeper than the limit of {MAX_DEPTH} levels")
    if isinstance(event, yaml.AliasEvent):
        raise LineError(source, line, f"write the value out instead of the alias *{event.anchor}")
    if isinstance(event, yaml.ScalarEvent):
        if event.style is not None:
            return event.value
        if quoted := _IN_CURLY_QUOTES.fullmatch(event.value):
            return quoted[1]
        if _OPEN_CURLY_QUOTE.fullmatch(event.value):
            problem = f'{event.value:.80} has a curly quotation mark that is not closed. Type " marks.'
            raise LineError(source, line, problem)
        return None if event.value in _NULLS else event.value
    items = []
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        items.append((inner.start_mark.line + 1, _value(inner, events, source, depth + 1)))
    if isinstance(event, yaml.SequenceStartEvent):
        return [value for _, value in items]
    mapping: dict[str, Any] = {}
    for (line, key), (_, value) in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, str):
            raise LineError(source, line, "a key must be a word")
        if key in mapping:
            raise LineError(source, line, f"the key {key} is given twice")
        mapping[key] = value
    return mapping
