"""Adding a dataset, or changing one: where it lies, and then its series and columns.

A path can name a patient, so the steps pass it on in kept forms and never in an address.
"""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import ImmutableMultiDict

from fedward.data.catalogue.listing import list_folder
from fedward.data.catalogue.protocols import Protocol, protocols_in, series_of
from fedward.data.source import Role
from fedward.errors import InputError
from fedward.site.datasets import add_dataset
from fedward.site.registry import Entry, Registry, require_name
from fedward_admin.common.caller import Caller
from fedward_admin.common.errors import RequestError
from fedward_admin.common.forms import Form, Posted, kept_form, show
from fedward_admin.common.rendering import page
from fedward_console import dataset_form
from fedward_console.console import Console, Steward, TheConsole
from fedward_console.dataset_form import LABELS, Fields, typed_path, version_of
from fedward_console.datasets import registered, start_check
from fedward_console.history import note_outside_changes
from fedward_console.places import listed_in, require_data
from fedward_console.tasks import Task

router = APIRouter()
# No dataset's name begins with a dash.
_PLACE, _SETTINGS = "/datasets/-/place", "/datasets/-/settings"
_MOST_LISTED = 200


@router.get(_PLACE)
def place_page(request: Request, console: TheConsole) -> Response:
    form, folder, listed = kept_form(request), Path("/"), None
    try:
        path = typed_path(form.fields.get("path", ""), LABELS["path"]) or folder
        folder = next(one for one in (path, *path.parents) if os.path.isdir(one))  # noqa: PTH112
        listed = listed_in(console.home, folder) if "browse" in form.fields else None
    except (InputError, OSError):
        listed = [] if "browse" in form.fields else None
    return page(request, "dataset_place", form=form, folder=folder, listed=listed, most=_MOST_LISTED)


@router.post(_PLACE)
def choose_place(request: Request, console: TheConsole, form: Posted) -> Response:
    name, text = form.fields.get("name", "").strip(), form.fields.get("browse") or form.fields.get("path", "")
    if "browse" in form.fields:
        form.fields = ImmutableMultiDict(name=name, path=text, browse="")
        return show(request, form, _PLACE, "#folders")
    try:
        require_name(name)
        if name in Registry.read(console.home).datasets:
            raise InputError(f"There is a dataset {name} already. Choose another name, or change that one's settings.")
        if not ((path := typed_path(text, LABELS["path"])) and os.access(path, os.R_OK)):
            raise InputError(f"The site's machine has nothing at “{text}” that the site may read. Try “Browse”.")
        require_data(console.home, "path", path)
    except InputError as error:
        form.error = RequestError(422, str(error))
        return show(request, form, _PLACE)
    return _open_settings(request, console, ImmutableMultiDict(name=name, path=str(path)))


@router.post("/datasets/{name}/change")
def change_settings(request: Request, console: TheConsole, name: str) -> Response:
    return _open_settings(request, console, dataset_form.fields_of(name, registered(console, name)))


def _open_settings(request: Request, console: Console, fields: Fields) -> Response:
    _survey(console, fields["path"], anew=True)
    return show(request, Form(fields), _SETTINGS)


def _survey(console: Console, path: str, anew: bool = False) -> Task:
    def protocols(_: Task) -> list[Protocol]:
        if folder := typed_path(path, LABELS["path"]):
            require_data(console.home, "path", folder)
        return protocols_in(series_of(list_folder(Entry(path=folder))), {}) if folder and folder.is_dir() else []

    key = "series", path
    return (None if anew else console.tasks.find(key)) or console.tasks.start(key, "Listing the files", protocols)


@router.get(_SETTINGS)
def settings_page(request: Request, console: TheConsole) -> Response:
    if not {"name", "path"} <= (fields := (form := kept_form(request)).fields).keys():
        return RedirectResponse("/datasets", 303)
    saving = console.tasks.find(("saving", form.id))
    if saving and saving.ended and not saving.error:
        return RedirectResponse(f"/datasets/{fields['name']}", 303)
    survey = _survey(console, fields["path"])
    running = next((task for task in (saving, survey) if task and not task.ended), None)
    headings, found = list[str](), dict[Role, str]()
    with suppress(InputError):
        _require_places(console, fields)
        headings, found = (headings, found) if running else dataset_form.columns_of(fields)
    return page(
        request,
        "dataset_settings",
        fields=fields,
        running=running,
        problem=saving.error if saving else survey.error,
        series=dataset_form.series_rows(fields, survey.result or ()),
        headings=headings,
        found=found,
        words=dataset_form,
    )


@router.post(_SETTINGS)
def save_settings(request: Request, steward: Steward, console: TheConsole, form: Posted) -> Response:
    response = show(request, form, _SETTINGS)
    console.tasks.start(("saving", form.id), "Listing the cases", partial(_save, console, steward, form.fields))
    return response


def _save(console: Console, steward: Caller, fields: Fields, _: Task) -> None:
    name = fields.get("name", "")
    if version_of(earlier := Registry.read(console.home).datasets.get(name)) != fields.get("was", ""):
        raise InputError(f"Someone else has changed {name} meanwhile, so nothing was saved. Open it again in Datasets.")
    entry = dataset_form.entry_in(fields, earlier)
    _require_places(console, fields)
    if not earlier or earlier.changes_to(entry):
        _register(console, steward, name, entry, earlier)
    start_check(console, name, entry, None)


def _require_places(console: Console, fields: Fields) -> None:
    for key, path in dataset_form.paths_in(fields).items():
        if path:
            require_data(console.home, key, path)


def _register(console: Console, steward: Caller, name: str, entry: Entry, earlier: Entry | None) -> None:
    note_outside_changes(console)
    add_dataset(console.home, name, entry, replace=earlier is not None)
    changes = earlier.changes_to(entry) if earlier else {key: (None, value) for key, value in entry.stated().items()}
    lines = [
        f"{LABELS.get(key, key)}: {f'from {_in_words(old)} to ' * bool(earlier)}{_in_words(new)}"
        for key, (old, new) in changes.items()
    ]
    console.record(steward, "dataset.change" if earlier else "dataset.add", name, "\n".join(lines))


def _in_words(value: object) -> str:
    if isinstance(value, dict):
        return f"({', '.join(f'{key} = {_in_words(own)}' for key, own in value.items())})"
    return "yes" if value is True else str(value or "none")
