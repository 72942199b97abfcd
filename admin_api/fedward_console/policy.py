"""The page on which a steward sets the hospital's terms, after seeing what they would decline."""

import json
from contextlib import suppress

from fastapi import APIRouter, Request, Response

from fedward.errors import InputError
from fedward.site.approvals import KnownStudy, known_studies
from fedward.site.database import open_database
from fedward.site.policy import Policy, RefusalError
from fedward.site.registry import Registry
from fedward.storage.files import locked
from fedward.study.attributes import attribute_key, outcome_columns
from fedward.study.defaults import networks_for
from fedward.study.predictors import stated_predictors
from fedward.targets import TARGETS
from fedward_admin.common.forms import Posted, kept_form, show
from fedward_admin.common.rendering import page
from fedward_console.console import Console, Steward, TheConsole
from fedward_console.forms import attempt
from fedward_console.history import note_outside_changes
from fedward_console.policy_form import Terms, Value, edits_in
from fedward_console.terms import FOR_IT, SECTIONS, TERMS, UNITS
from fedward_provision.kit import KIT_FOLDER

router = APIRouter()


@router.get("/policy")
def policy_page(request: Request, console: TheConsole) -> Response:
    try:
        terms = Terms.read(console.home)
    except InputError as error:
        return page(request, "policy_unreadable", problem=str(error))
    form, proposed, problem, studies = kept_form(request), terms, "", _studies(console)
    values = terms.values
    if form.fields:
        try:
            values |= edits_in(form.fields)
            proposed = terms.changed_by(edits_in(form.fields))
        except InputError as error:
            problem = str(error)
    return page(
        request,
        "policy",
        form=form,
        problem=problem,
        values=values,
        shown=json.dumps(terms.values),
        changes=list(terms.changes_to(proposed).values()),
        verdicts=[(one, _declined_by(terms.policy, one), _declined_by(proposed.policy, one)) for one in studies],
        offered=_offered(console, studies, [terms.values, values]),
        sections=SECTIONS,
        units=UNITS,
        for_it=FOR_IT,
        unused_home=None if console.node.workspace.exists() or (console.home / KIT_FOLDER).exists() else console.home,
    )


@router.post("/policy")
def change_policy(request: Request, steward: Steward, console: TheConsole, form: Posted) -> Response:
    """It saves only the very changes that the page has listed. Otherwise the page lists them."""
    note_outside_changes(console)
    with locked(console.home):
        try:
            proposed = (terms := Terms.read(console.home)).changed_by(edits_in(form.fields))
        except InputError:
            return show(request, form, "/policy")
        changes = terms.changes_to(proposed)
        if changes and list(changes.values()) == form.fields.getlist("reviewed") and "save" in form.fields:
            with attempt(form):
                proposed.write(console.home, list(changes))
                console.record(steward, "policy.change", "", "\n".join(changes.values()))
                form.success = "Saved. The new terms hold from the site's next task, also for studies that are running."
                if changes.keys() & {term.key for term in SECTIONS[FOR_IT]} - {"models", "hours"}:
                    form.success += " A job that is running may keep its share of the machine."
    return show(request, form, "/policy")


def _studies(console: Console) -> list[KnownStudy]:
    """The newest come first. The Health page tells of a database that cannot be read."""
    with suppress(InputError), open_database(console.home) as database:
        return known_studies(database)[::-1]
    return []


def _declined_by(policy: Policy, known: KnownStudy) -> str:
    """Returns the first term that declines the study, or nothing."""
    try:
        policy.require(known.study)
    except RefusalError as refusal:
        term = next((term for term in TERMS.values() if refusal.cause in term.causes), None)
        if term and term.key == "max_study_epsilon" and known.study.privacy.delta > policy.max_delta:
            term = TERMS["max_delta"]
        return term.label if term else str(refusal)
    return ""


def _offered(console: Console, studies: list[KnownStudy], chosen: list[dict[str, Value]]) -> dict[str, list[str]]:
    """Returns the names to tick in each list: those that are ticked, and those that a steward is likely to need."""
    columns, datasets = ["sex", "age"], list[str]()
    for study in (known.study for known in studies):
        columns += [*outcome_columns(study.target).values(), *(one.name for one in study.evaluation.attributes)]
        columns += [one.name for one in study.criteria if not one.is_of_label(study.target)]
        columns += [one.name for one in stated_predictors(study.predictors)]
    with suppress(InputError):
        datasets = list(Registry.read(console.home).datasets)
    networks = [name for target in TARGETS.values() for axes in (2, 3) for name in networks_for(target, axes)]
    offered = {}
    for key, likely in {"datasets": datasets, "attributes": columns, "models": networks}.items():
        ticked = {name for values in chosen if isinstance(own := values[key], list) for name in own}
        fold = attribute_key if key == "attributes" else str
        others = {fold(name): name for name in likely if fold(name) not in map(fold, ticked)}
        offered[key] = sorted({*ticked, *others.values()}, key=str.casefold)
    return offered
