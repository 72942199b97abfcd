"""Checks a submitted study, chooses its sites and stores it as a run."""

import hashlib
import json
import secrets
from collections.abc import Sequence
from typing import Any

from sqlmodel import Session, select

from fedward.errors import InputError, InvalidDocumentError
from fedward.study import Study, parse_study, study_hash
from fedward.study.statement import privacy_statement
from fedward.study.yaml_text import MAX_BYTES, MAX_DEPTH, parse_yaml
from fedward.supervisor.supervisor import invite
from fedward_admin.audit import log as audit_log
from fedward_admin.common.caller import Caller
from fedward_admin.common.errors import RequestError
from fedward_admin.runs.tables import RunSite, StoredRun
from fedward_admin.schemas import Fault, Validation
from fedward_admin.service import Service


def read_study(content: bytes, as_json: bool = False) -> Study:
    if len(content) > MAX_BYTES:
        raise RequestError(413, f"The study is larger than the limit of {MAX_BYTES:,} bytes.")
    try:
        document = _parse_json(content) if as_json else parse_yaml(content, "The study")
    except InputError as error:
        raise RequestError.at("", str(error)) from None
    if not isinstance(document, dict):
        raise RequestError.at("", "This is not a study: it needs lines such as `name: my-study`.")
    try:
        study = parse_study(document)
        study.model_dump_json()
    except InvalidDocumentError as error:
        raise RequestError.invalid(*map(_fault, error.problems)) from None
    except InputError as error:
        raise RequestError.at("", str(error)) from None
    except ValueError:
        raise RequestError.at("", "The study holds half of a Unicode character.") from None
    return study


def validation(study: Study) -> Validation:
    statement = privacy_statement(study)
    return Validation(
        study=study.model_dump(mode="json"),
        study_hash=study_hash(study),
        guarantees=statement.guarantees,
        outside_guarantee=statement.outside,
    )


def submit(service: Service, caller: Caller, study: Study, sites: Sequence[str], key: str | None) -> tuple[str, bool]:
    """The run's id, and whether it is new. A repeated key gives the first run, even while FLARE is down."""
    digest = hashlib.sha256(json.dumps([study_hash(study), sorted(set(sites))]).encode()).hexdigest()
    with service.database.reading() as session:
        if earlier := _earlier(session, caller, key, digest):
            return earlier, False
    invited = choose_sites(service, caller, study, sites)
    with service.database.writing() as session:
        if earlier := _earlier(session, caller, key, digest):
            return earlier, False
        run = store(session, caller, study, invited)
        run.idempotency_key, run.request_digest = key, digest
    service.supervisor.wake()
    return run.id, True


def store(session: Session, caller: Caller, study: Study, invited: list[str]) -> StoredRun:
    """Add the run to the database, where the run supervisor will find it."""
    document = study.model_dump(mode="json")
    run = StoredRun(
        id=secrets.token_hex(6), study=document, study_hash=study_hash(study), invited=invited, submitted_by=caller.name
    )
    run.stated = list(study.stated)
    session.add(run)
    session.flush()
    sites = sorted({*invited, *document.get("browsers", {}).get("sites", ())})
    session.add_all(RunSite(run=run.id, site=site) for site in sites)
    audit_log.record(session, caller, "run.submit", run.id, f"{study.name} ({run.study_hash}) to {', '.join(sites)}")
    return run


def choose_sites(service: Service, caller: Caller, study: Study, named: Sequence[str]) -> list[str]:
    """The named sites or, without names, all that are connected and offer the dataset."""
    connected = service.monitor.poll_now()
    offers = {site.name: site.datasets for site in service.monitor.sites(caller)}
    if unknown := sorted(set(named) - offers.keys()):
        raise RequestError.at("site", f"{unknown[0]} has never connected. These have: {', '.join(offers) or 'none'}")
    asked = sorted(set(named) or connected)
    lacking = [site for site in asked if (offer := offers.get(site)) is not None and study.dataset not in offer]
    if lacking and (named or lacking == asked):
        offered = sorted({name for site in lacking for name in offers[site] or ()})
        message = (
            f"{study.dataset} is not on offer at {', '.join(lacking)}. On offer: {', '.join(offered) or 'nothing'}"
        )
        raise RequestError.at("dataset", message)
    try:
        return invite(study, sorted(connected - set(lacking)), named)
    except InputError as error:
        raise RequestError.at("site", str(error), 409) from None


def _earlier(session: Session, caller: Caller, key: str | None, digest: str) -> str | None:
    query = select(StoredRun).where(StoredRun.submitted_by == caller.name, StoredRun.idempotency_key == key)
    if not (key and (run := session.exec(query).first())):
        return None
    if run.request_digest != digest:
        raise RequestError(409, f"This idempotency key was used for run {run.id}, with another study or other sites.")
    return run.id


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


def _fault(line: str) -> Fault:
    line = line.encode(errors="replace").decode()
    key, colon, message = line.partition(": ")
    return Fault(key=key, message=message) if colon and " " not in key else Fault(key="", message=line)
