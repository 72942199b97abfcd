"""Reads a study that was sent to the service, and puts each of its faults on its line."""

import json
from collections.abc import Sequence
from typing import Any

from fedward.errors import InputError, InvalidDocumentError
from fedward.study import Study, parse_study
from fedward.study.yaml_text import MAX_BYTES, MAX_DEPTH, LineError, lines_of, parse_yaml
from fedward_admin.common.errors import RequestError
from fedward_admin.schemas import Fault


def read_study(content: bytes, as_json: bool = False) -> Study:
    try:
        study = parse_study(read_document(content, as_json))
        study.model_dump_json()
    except InvalidDocumentError as error:
        faults = list(map(fault_of, error.problems))
        raise RequestError.invalid(*(faults if as_json else located(faults, content))) from None
    except InputError as error:
        raise RequestError.at("", str(error)) from None
    except ValueError:
        raise RequestError.at("", "The study holds half of a Unicode character.") from None
    return study


def read_document(content: bytes, as_json: bool = False) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise RequestError(413, f"The study is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        document = _parse_json(content) if as_json else parse_yaml(content, "The study")
    except InputError as error:
        line = error.line if isinstance(error, LineError) else None
        raise RequestError.invalid(Fault(key="", message=str(error), line=line)) from None
    if not isinstance(document, dict):
        raise RequestError.at("", "This is not a study: it needs lines such as `name: my-study`.")
    return document


def located(faults: Sequence[Fault], content: bytes) -> list[Fault]:
    """`content` is valid YAML."""
    lines = lines_of(content, (fault.key for fault in faults))
    return [fault.model_copy(update={"line": lines[fault.key]}) for fault in faults]


def _parse_json(content: bytes) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in pairs:
            if key in mapping:
                raise ValueError(f"the key {key} is given twice")
            mapping[key] = value
        return mapping

    try:
        return json.loads(content, object_pairs_hook=once_each)
    except RecursionError:
        raise InputError(f"The study is nested deeper than the limit of {MAX_DEPTH} levels") from None
    except ValueError as error:
        raise InputError(f"The study is not valid JSON: {error}") from None


def fault_of(line: str) -> Fault:
    line = line.encode(errors="replace").decode()
    key, colon, message = line.partition(": ")
    return Fault(key=key, message=message) if colon and " " not in key else Fault(key="", message=line)
