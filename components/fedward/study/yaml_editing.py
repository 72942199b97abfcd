"""Changes single keys of a YAML file that people edit too. Every other line stays as they wrote it."""

import codecs
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from fedward.errors import InputError, trying_to
from fedward.storage.files import write_atomically
from fedward.study.yaml_text import parse_yaml

Changes = Mapping[tuple[str, ...], Any]
"""Each key, after those of its sections, with its new value. None removes the key."""
_LINES = re.compile("[^\n\x85\u2028\u2029]*.", re.DOTALL)
"""As YAML counts them."""
_COMMENT = re.compile(r"(^|\s)#")


def edit_file(path: Path, changes: Changes) -> None:
    """A link stays a link, and the file keeps its mode. Hold a lock on its folder."""
    if not changes:
        return
    with trying_to(f"change {path}"):
        target = path.resolve()
        mode = target.stat().st_mode if target.exists() else None
        # Replacing the file would get round the wish of whoever made it read-only.
        if mode is not None and not (mode & 0o200 and os.access(target, os.W_OK)):
            raise InputError(f"{path} is read-only, so nothing was changed.")
        write_atomically(target, edited(b"" if mode is None else target.read_bytes(), changes, str(path)))
        if mode is not None:
            target.chmod(mode)


def edited(content: bytes, changes: Changes, source: str) -> bytes:
    """An entry that holds a comment stays above its successor, as a comment."""
    document = parse_yaml(content, source) or {}
    text = content.decode("utf-16" if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    newline = "\r\n" if "\r\n" in text else "\n"
    text = re.sub(r"\r\n?", "\n", text)
    text += "\n" * bool(text and not text.endswith("\n"))
    for keys, value in changes.items():
        document = _with(document, keys, value)
        # The lines are changed by their marks, so the result is read back. An unusual file is written anew.
        if not _reads_as(changed := _spliced(text, keys, document), document):
            changed = _replaced(_LINES.findall(text), _dumped(document), "")
        text = changed
    parse_yaml(result := text.replace("\n", newline).encode(), source)
    return result


def _with(section: Any, keys: Sequence[str], value: Any) -> Any:
    if not keys:
        return value
    own = dict(section) if isinstance(section, dict) else {}
    own[keys[0]] = _with(own.get(keys[0]), keys[1:], value)
    if own[keys[0]] is None:
        del own[keys[0]]
    return own


def _spliced(text: str, keys: Sequence[str], wanted: Any) -> str:
    lines: list[str] = _LINES.findall(text)
    node = next((one for one in yaml.compose_all(text, yaml.BaseLoader) if one.value), None)
    start, end, indent, entry = len(lines), len(lines), "", {keys[0]: wanted.get(keys[0])}
    for key in keys:
        if not (isinstance(node, yaml.MappingNode) and not node.flow_style and wanted):
            break
        indent, entry = " " * node.value[0][0].start_mark.column, {key: wanted.get(key)}
        start = end = _end_of(node)
        name, node = next((pair for pair in node.value if pair[0].value == key), (None, None))
        if name:
            start, end, wanted = name.start_mark.line, _end_of(node), wanted.get(key)
    new = _dumped({key: value for key, value in entry.items() if value is not None})
    return "".join([*lines[:start], _replaced(lines[start:end], new, indent), *lines[end:]])


def _end_of(node: Any) -> int:
    """Returns the line after the node's last value. Its own mark lies beyond the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _end_of(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])
    return node.end_mark.line + bool(node.end_mark.column)


def _replaced(old: Sequence[str], new: str, indent: str) -> str:
    kept = old if any(map(_COMMENT.search, old)) else ()
    comments = (
        line if line.lstrip()[:1] in ("#", "") else f"{indent}# was: {line.removeprefix(indent)}" for line in kept
    )
    return "".join([*comments, *(indent + line for line in _LINES.findall(new))])


def _dumped(entries: Mapping[str, Any]) -> str:
    return yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, width=10_000) if entries else ""


def _reads_as(text: str, document: Mapping[str, Any]) -> bool:
    try:
        return parse_yaml(text.encode(), "") == parse_yaml(_dumped(document).encode(), "")
    except InputError:
        return False
