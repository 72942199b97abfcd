"""A site's datasets: each one's check, and its cases."""

import math
import os
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from fedward.data.causes import by_cause
from fedward.data.checks.check import Report, check_dataset
from fedward.data.checks.summary import describe
from fedward.data.checks.unused import unused_files
from fedward.data.layouts import table_only
from fedward.errors import InputError
from fedward.site.approvals import KnownStudy, known_studies
from fedward.site.database import open_database
from fedward.site.datasets import remove_dataset
from fedward.site.policy import Policy
from fedward.site.registry import Entry, Registry
from fedward.text.spreadsheet import csv_file
from fedward_admin.common.errors import RequestError
from fedward_admin.common.forms import Posted, kept_form, show
from fedward_admin.common.rendering import page
from fedward_console.console import Console, Steward, TheConsole
from fedward_console.dataset_form import for_stewards, version_of
from fedward_console.forms import attempt, download
from fedward_console.gallery import Gallery
from fedward_console.history import note_look, note_outside_changes
from fedward_console.tasks import Task

router = APIRouter()
_CASES_A_PAGE = {2: 24, 3: 6}


class Checked(NamedTuple):
    report: Report
    study: KnownStudy | None


def registered(console: Console, name: str) -> Entry:
    if not (entry := Registry.read(console.home).datasets.get(name)):
        raise RequestError(404, f"This site has no dataset {name}.")
    return entry


def start_check(console: Console, name: str, entry: Entry, known: KnownStudy | None) -> None:
    def check(task: Task) -> Checked:
        study = known.study if known else None
        report = check_dataset(entry, study, lambda done, total: task.advance("Reading the cases", done, total))
        task.advance("Looking for files that no case uses")
        return Checked(replace(report, unused=unused_files(entry.path, report.dataset)), known)

    console.tasks.start(("check", name, version_of(entry)), "Listing the cases", check)


def _check_of(console: Console, name: str, entry: Entry) -> Task | None:
    """A check with other settings says nothing of these."""
    return console.tasks.find(("check", name, version_of(entry)))


def _studies_of(console: Console, name: str) -> list[KnownStudy]:
    with suppress(InputError), open_database(console.home) as database:
        return [known for known in known_studies(database)[::-1] if known.study.dataset == name]
    return []


def _is_offered(console: Console, name: str) -> bool:
    with suppress(InputError):
        return Policy.read(console.home).offers(name)
    return False


@router.get("/datasets")
def datasets_page(request: Request, console: TheConsole) -> Response:
    rows = [
        (name, entry, os.access(entry.path, os.R_OK), _is_offered(console, name), _check_of(console, name, entry))
        for name, entry in Registry.read(console.home).datasets.items()
    ]
    return page(request, "datasets", rows=rows, form=kept_form(request))


@router.get("/datasets/{name}")
def dataset_page(request: Request, console: TheConsole, name: str) -> Response:
    task = _check_of(console, name, entry := registered(console, name))
    checked: Checked | None = task.result if task else None
    facts = describe(checked.report) if checked else {}
    return page(
        request,
        "dataset",
        name=name,
        entry=entry,
        offered=_is_offered(console, name),
        studies=_studies_of(console, name),
        task=task,
        checked=checked,
        facts={heading: text.replace("--json lists", "the full list has") for heading, text in facts.items()},
        has_images=checked and checked.report.dataset.cases and checked.report.dataset.layout != table_only.LAYOUT,
        by_cause=by_cause,
        for_stewards=for_stewards,
    )


@router.post("/datasets/{name}/check")
def check(console: TheConsole, form: Posted, name: str) -> Response:
    known = next((one for one in _studies_of(console, name) if one.hash == form.fields.get("study")), None)
    start_check(console, name, registered(console, name), known)
    return RedirectResponse(f"/datasets/{name}", 303)


@router.get("/datasets/{name}/findings.csv")
def findings(steward: Steward, console: TheConsole, name: str) -> Response:
    if not ((task := _check_of(console, name, registered(console, name))) and task.result):
        return RedirectResponse(f"/datasets/{name}", 303)
    report: Report = task.result.report
    kinds = {"problem": report.problems, "warning": report.warnings}
    rows = [[kind, one.file, one.message, for_stewards(one.remedy)] for kind, own in kinds.items() for one in own]
    rows += [["not used", file, "", ""] for file in report.unused]
    console.record(steward, "cases.download", f"the check of {name}")
    return download(f"{name}-findings.csv", csv_file([["kind", "file", "message", "remedy"], *rows]))


@router.post("/datasets/{name}/remove")
def remove(request: Request, steward: Steward, console: TheConsole, form: Posted, name: str) -> Response:
    note_outside_changes(console)
    with attempt(form):
        path = remove_dataset(console.home, name).path
        console.record(steward, "dataset.remove", name, f"Its files are at {path}")
        form.success = f"Removed {name}. Its files are still at {path}."
    return show(request, form, "/datasets")


@router.get("/datasets/{name}/cases")
def cases_page(
    request: Request, steward: Steward, console: TheConsole, name: str, number: Annotated[int, Query(alias="page")] = 1
) -> Response:
    if not ((task := _check_of(console, name, registered(console, name))) and task.result):
        return RedirectResponse(f"/datasets/{name}", 303)
    report, form = task.result.report, kept_form(request)
    label, sought = form.fields.get("label", ""), form.fields.get("sought", "").strip().casefold()
    cases = report.cases_with.get(label, report.dataset.cases)
    cases = [case for case in cases if sought in case.id.casefold() or sought in case.patient.casefold()]
    size = _CASES_A_PAGE[report.dataset.dimensions]
    number = min(max(number, 1), pages := math.ceil(len(cases) / size) or 1)
    note_look(console, steward, f"the cases of {name}")
    gallery = Gallery.of(report.dataset, dict.fromkeys(cases[(number - 1) * size : number * size], ""))
    return page(
        request,
        "cases",
        name=name,
        form=form,
        labels=report.cases_with,
        count=len(cases),
        number=number,
        pages=pages,
        gallery=gallery,
        pictures=console.pictures,
    )


@router.post("/datasets/{name}/cases")
def filter_cases(request: Request, console: TheConsole, form: Posted, name: str) -> Response:
    """It is a post so that no patient's id enters the browser's history."""
    registered(console, name)
    return show(request, form, f"/datasets/{name}/cases")


@router.get("/pictures/{key}")
def picture(console: TheConsole, key: str) -> Response:
    if not (content := console.pictures.find(key)):
        raise RequestError(404, "This picture is no longer held. Load its page again.")
    return Response(content, media_type="image/png")
