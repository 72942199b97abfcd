"""Tells a study lead whether the patients suffice for the study's ε, before any site spends its budget."""

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.errors import InputError
from fedward.text.wording import counted
from fedward_cli.terminal import say

if TYPE_CHECKING:
    from fedward.privacy.sufficiency import Verdict
    from fedward.study import Study

Cases = Annotated[
    list[int] | None,
    typer.Option(
        min=1,
        max=10**7,
        help="Under privacy: a site's training patients or, with unit: sample, images. Once for all, or for each site.",
    ),
]


def stated_counts(sites: int, cases: Sequence[int] | None) -> dict[str, int] | None:
    """`cases` is what `--cases` states."""
    if cases and len(cases) not in (1, sites):
        raise InputError(f"--cases: got {len(cases)} for {counted(sites, 'site')}. Give one for all, or one for each.")
    return {f"SITE-{place + 1}": cases[place % len(cases)] for place in range(sites)} if cases else None


def stated_verdict(study: "Study", sites: int, cases: Sequence[int] | None) -> "Verdict | None":
    from fedward.privacy.sufficiency import Patients, judge_patients

    counts = stated_counts(sites, cases)
    return judge_patients(study, sites, Patients(counts) if counts else None)


def in_words(verdict: "Verdict") -> str:
    return "\n  ".join(verdict.lines)


def confirm_patients(study: "Study", invited: Callable[[], Iterable[str]], cases: Sequence[int] | None) -> None:
    """Call it before a study goes to real sites. A person is asked, and a script stopped only by its own counts."""
    trainers = sum(map(study.evaluation.trains_at, set(invited()))) if study.privacy.in_training else 0
    if not (trainers and (verdict := stated_verdict(study, trainers, cases))):
        return
    say(in_words(verdict), err=True)
    if verdict.level == "too few":
        raise InputError("Nothing was begun, since the patients are too few. To run it even so, leave out --cases.")
    if not verdict.is_reassuring and sys.stdin.isatty() and sys.stderr.isatty():
        typer.confirm("The sites spend their budgets even if the model learns nothing. Go on?", abort=True, err=True)
