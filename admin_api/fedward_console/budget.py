"""Each dataset's privacy budget, as a picture."""

from itertools import pairwise
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from fedward.site.budget import Release, balances, growth_of, names_not_compared, releases_of
from fedward.site.database import open_database
from fedward.site.policy import Policy
from fedward.site.registry import Registry
from fedward.site.restores import restores_of
from fedward.site.review import NOT_COMPARED
from fedward.site.state import whole_run
from fedward.text.wording import listed
from fedward_admin.common.rendering import page
from fedward_console.console import TheConsole

router = APIRouter()
_RUNS_APART = 6
"""Each takes a call of the accountant, and a colour."""


class Part(NamedTuple):
    run: str | None
    """None stands for all earlier runs."""
    before: float
    after: float


@router.get("/budget")
def budget_page(request: Request, console: TheConsole) -> Response:
    policy, registered = Policy.read(console.home), Registry.read(console.home).datasets
    with open_database(console.home) as database:
        found, restores = balances(database, policy, registered), restores_of(database)
        releases = {name: releases_of(database, name) for name in found}
        others = {name: names_not_compared(database, name) for name in found}
        runs = {row["run"]: row for row in database.execute("SELECT run, name, dataset, time FROM runs ORDER BY rowid")}
    parts = {name: _parts(own, policy, list(runs)) for name, own in releases.items()}
    uncounted = {
        name: list(dict.fromkeys(whole_run(one.run) for one in balance.runs if one.epsilon is None))
        for name, balance in found.items()
    }
    return page(
        request,
        "budget",
        balances=found,
        parts=parts,
        uncounted=uncounted,
        runs=runs,
        restores=restores,
        policy=policy,
        not_compared={name: NOT_COMPARED.format(listed(names)) for name, names in others.items() if names},
    )


def _parts(releases: list[Release], policy: Policy, in_order: list[str]) -> list[Part]:
    spenders = {whole_run(one.run) for one in releases}
    apart = [run for run in in_order if run in spenders][-_RUNS_APART:]
    totals = growth_of(releases, policy, apart)
    latest = [Part(run, *pair) for run, pair in zip(apart, pairwise(totals), strict=True)]
    return [Part(None, 0, totals[0]), *latest] if totals[0] else latest
