"""What a hospital's data steward does at the site: read the policy, decide on studies, and see what was spent."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedward.errors import InputError, trying_to
from fedward.text.wording import counted
from fedward_cli.options import AsJson, Overrides
from fedward_cli.terminal import print_json, say, say_privacy, say_table

if TYPE_CHECKING:
    from fedward.site.approvals import Request
    from fedward.study import Study

Named = Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or a hash from `fedward site studies`.")]
Asked = Annotated[
    int | None, typer.Option("--request", metavar="N", help="Which request, if several leads ask for the study.")
]
Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why. The lead reads it, so name no patient.")]
_DECISIONS = {True: "approved", False: "rejected", None: "undecided"}


def policy(
    study_file: Annotated[Path | None, typer.Argument(metavar="[STUDY]", help="Say whether it is allowed.")] = None,
    overrides: Overrides = None,
) -> None:
    """Check this site's policy, and print it with every default."""
    from fedward.data.discovery import find_cases
    from fedward.site.policy import POLICY_FILE, Policy
    from fedward.site.registry import Registry, home_of
    from fedward.study import load_study

    path, terms = home_of() / POLICY_FILE, Policy.read(home_of())
    if study_file:
        terms.require(study := load_study(study_file, overrides or ()))
        entry = Registry.read(home_of()).datasets.get(study.dataset)
        if entry and study.privacy.unit == "patient" and not find_cases(entry, study).names_patients:
            raise InputError(
                f"The study protects each patient, and {study.dataset} lacks patient ids. "
                "Add them, or register it with `fedward data add --one-case-per-patient`."
            )
        approval = ", once it is approved" if terms.require_approval else ""
        say(f"The policy allows {study.name}{approval}.")
        return _say_cohort(study)
    say(f"# {path}" if path.exists() else f"# There is no {path}, so these defaults hold.")
    for key, value in terms.model_dump(mode="json").items():
        say(f"# {key}: no limit" if value is None else f"{key}: {json.dumps(value, ensure_ascii=False)}")
    return None


def studies(
    named: Annotated[str | None, typer.Argument(metavar="[STUDY]", help="A hash or a file: show all of it.")] = None,
    number: Asked = None,
    as_json: AsJson = False,
) -> None:
    """List the studies that this site was asked to join, and who asks."""
    from fedward.site.approvals import SHORT_HASH, Request, known_studies, last_decision, requests, runs_left
    from fedward.site.database import open_database
    from fedward.site.registry import home_of

    if named:
        return _show(_study(named, None), number, as_json)
    rows: list[dict[str, Any]] = []
    with open_database(home_of()) as database:
        for known in known_studies(database):
            study, asked = known.study, list[Request | None](reversed(requests(database, known.hash)))
            for request in asked or [None]:
                last = request.decision if request else last_decision(database, known.hash)
                rows.append(
                    {"hash": known.hash, "name": study.name, "dataset": study.dataset}
                    | {"privacy": study.privacy.in_words, "first_seen": known.first_seen}
                    | {"decision": _DECISIONS[last.approved if last else None]}
                    | {"runs_left": request.runs_left if request else runs_left(database, known.hash)}
                    | _asked(request)
                )
    if as_json:
        return print_json(studies=rows)
    keys = {"Request": "request", "Study": "name", "Asked by": "lead", "Dataset": "dataset", "Privacy": "privacy"}
    keys |= {"First seen": "first_seen", "Decision": "decision", "Runs left": "runs_left"}
    cells = [[row["hash"][:SHORT_HASH], *(row[key] for key in keys.values())] for row in rows]
    return say_table(["Hash", *keys], cells, "No study has come to this site.")


def approve(
    named: Named,
    overrides: Overrides = None,
    runs: Annotated[int, typer.Option(min=1, max=1_000_000, metavar="N", help="The new runs that it covers.")] = 1,
    reason: Reason = "",
    number: Asked = None,
) -> None:
    """Let this very study run here once, with its resumes. Another lead, or any change, needs a new approval."""
    _decide(_study(named, overrides), number, reason, approved=True, runs=runs)


def reject(named: Named, overrides: Overrides = None, reason: Reason = "", number: Asked = None) -> None:
    """Decline this study from its next task on, even if it was approved. Without --request, whoever asks."""
    _decide(_study(named, overrides), number, reason, approved=False)


def decisions(as_json: AsJson = False) -> None:
    """List every approval and rejection, with who made it, when and why."""
    from fedward.site import approvals
    from fedward.site.database import open_database
    from fedward.site.registry import home_of

    with open_database(home_of()) as database:
        found = approvals.decisions(database)[::-1]
    if as_json:
        return print_json(decisions=[asdict(one) for one in found])
    rows = [
        [one.time, one.by, one.in_words, one.hash[: approvals.SHORT_HASH], one.name, one.asked_by, one.reason]
        for one in found
    ]
    return say_table(["When", "By", "Decision", "Hash", "Study", "For", "Reason"], rows, "Nothing has been decided.")


def budget(as_json: AsJson = False) -> None:
    """Show what each dataset has spent of its privacy budget, and on which runs."""
    from fedward.site.budget import balances
    from fedward.site.database import open_database
    from fedward.site.policy import Policy
    from fedward.site.registry import Registry, home_of
    from fedward.site.restores import restores_of
    from fedward.text.wording import epsilon

    terms = Policy.read(home_of())
    with open_database(home_of()) as database:
        found, restores = balances(database, terms, Registry.read(home_of()).datasets), restores_of(database)
    if as_json:
        datasets = {name: asdict(balance) for name, balance in found.items()}
        return print_json(datasets=datasets, restores=[asdict(restore) for restore in restores])
    for restore in restores:
        say(f"Since {restore.time[:10]} the site's database may lack spending: {restore.source}. {restore.outcome}")
    for name, balance in found.items():
        limit = "no limit" if balance.limit is None else f"a limit of {balance.limit:g}"
        say(f"{name}: ε = {epsilon(balance.epsilon)} spent, with {limit}, at δ = {balance.delta:g}")
        if balance.own_epsilon is not None:
            say(f"  That trusts other sites' noise. This site's own gives ε = {epsilon(balance.own_epsilon)}.")
        if balance.shared_with:
            say(f"  It has images in common with {', '.join(balance.shared_with)}, whose runs count here too.")
        rows = [
            [run.run, run.name, run.unit, run.updates, "no guarantee" if run.epsilon is None else epsilon(run.epsilon)]
            for run in balance.runs
        ]
        headings = ["  Run", "Study", "Unit", "Updates", "ε alone"]
        if balance.own_epsilon is not None:
            headings.append("ε by its own noise")
            for row, run in zip(rows, balance.runs, strict=True):
                row.append(epsilon(run.own_epsilon) if run.own_epsilon else row[-1])
        say_table(headings, [[f"  {run}", *rest] for run, *rest in rows])
    units = {run.unit for balance in found.values() for run in balance.runs}
    if "none" in units:
        say("Runs with no guarantee have no ε, so the total cannot count them.")
    if weaker := sorted(units - {"none", *terms.units}):
        say(f"The total counts runs for the unit {' and '.join(weaker)}, which protects less than the policy's.")
    return None if found else say("No dataset is registered, and nothing has been spent.")


def settle(
    spent: Annotated[
        list[str] | None, typer.Option(metavar="DATASET=ε", help="What a dataset spent since the backup, or 0.")
    ] = None,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Go on without knowing what the other datasets spent.")
    ] = False,
) -> None:
    """After a restore, state what was spent since the backup, so that studies can run again."""
    from fedward.site import restores
    from fedward.site.database import open_database
    from fedward.site.policy import Policy
    from fedward.site.registry import Registry, home_of

    stated: dict[str, float] = {}
    for text in spent or ():
        name, _, number = text.partition("=")
        try:
            stated[name] = stated.get(name, 0) + restores.checked_epsilon(float(number))
        except ValueError:
            raise InputError(f"--spent {text}: write DATASET=ε, with ε zero or from 0.001 to 500.") from None
    with open_database(home_of()) as database:
        restores.settle(database, Policy.read(home_of()), Registry.read(home_of()).datasets, stated, accept_loss)
    budget()
    say(
        "The site has forgotten which patients it answered exactly since the backup. "
        "Reject a study that repeats one from that time with a slightly different cohort, split or groups."
    )


def sent(
    run: Annotated[str | None, typer.Argument(help="A run's id: print each of its messages, as JSON lines.")] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write what left in the run as a page to print, in HTML.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show this site's own record of all that it has sent."""
    from fedward.site.database import open_database
    from fedward.site.registry import home_of
    from fedward.site.sent_log import answered_checks, messages_of, run_totals
    from fedward.text.wording import byte_size

    if report:
        return _write_report(run, report)
    # Read first and print afterwards: a pager must not hold the database while a job waits for them.
    with open_database(home_of()) as database:
        totals, messages = run_totals(database), list(messages_of(database, run)) if run else []
        checks = answered_checks(database)
    if run and not messages:
        raise InputError(f"This site has sent nothing in run {run}. `fedward site sent` lists its runs.")
    if run:
        return print(*map(json.dumps, messages), sep="\n")
    if as_json:
        return print_json(runs=[asdict(one) for one in totals], checks=[asdict(one) for one in checks])
    rows = [[t.run, t.name, t.dataset, t.began, t.messages, t.updates, byte_size(t.bytes)] for t in totals]
    nothing = "Nothing was sent in a run." if checks else "Nothing was sent."
    say_table(["Run", "Study", "Dataset", "Began", "Messages", "Updates", "Size"], rows, nothing)
    if checks:
        say("\nAnswers to leads who checked a study:")
    answers = [[one.name, one.dataset, one.last, one.times, one.words] for one in checks]
    return say_table(["Study", "Dataset", "Last", "Times", "What was told"], answers)


def _study(named: str, overrides: Overrides) -> "Study":
    from fedward.site.approvals import find_study
    from fedward.site.database import open_database
    from fedward.site.registry import home_of
    from fedward.study import load_study

    if overrides or not set(named.lower()) <= set("0123456789abcdef"):
        return load_study(Path(named), overrides or ())
    with open_database(home_of()) as database:
        return find_study(database, named).study


def _write_report(run: str | None, file: Path) -> None:
    from fedward.site.database import open_database
    from fedward.site.registry import home_of
    from fedward.site.sent_report import sent_report

    if not run:
        raise InputError("--report needs a run's id. `fedward site sent` lists the runs.")
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report {file}: the page is HTML, so end its name in .html. A browser prints it as a PDF.")
    with open_database(home_of()) as database:
        found = sent_report(database, run)
    with trying_to(f"write {file}"):
        file.write_text(found.as_page(), encoding="utf-8")
    say(f"Wrote what left in run {found.run} to {file}. Open it in a browser to print it.")


def _asked(request: "Request | None") -> dict[str, Any]:
    asker = request.asker if request else None
    return {
        "request": request and request.number,
        "lead": asker and asker.lead,
        "vouched_by": asker and asker.voucher,
        "sites": asker and asker.sites,
    }


def _show(study: "Study", number: int | None, as_json: bool) -> None:
    from fedward.site.approvals import request_for
    from fedward.site.database import open_database
    from fedward.site.registry import home_of
    from fedward.site.review import review
    from fedward.study.loading import study_hash
    from fedward.study.written import study_text

    with open_database(home_of()) as database:
        request = request_for(database, whole_hash := study_hash(study), number)
    if as_json:
        return print_json(hash=whole_hash, study=study.model_dump(mode="json"), **_asked(request), **_cohort(study))
    say(f"{study_text(study)}\nHash: {whole_hash}")
    found = review(home_of(), study, request)
    for heading, lines in found.sections.items():
        say("\n  ".join([f"\n{heading}:", *(" ".join(line.split()) for line in lines)]))
    for warning in found.warnings:
        say(f"Warning: {warning}", err=True)
    return None


def _cohort(study: "Study") -> dict[str, Any]:
    """Returns the key `cohort` for a study that has one: its counts at this site, or the `problem` in counting."""
    from fedward.site.registry import home_of
    from fedward.site.review import cohort_here

    try:
        return {"cohort": asdict(cohort_here(home_of(), study))} if study.exclusions else {}
    except InputError as error:
        return {"cohort": {"problem": str(error)}}


def _say_cohort(study: "Study") -> None:
    from fedward.site.registry import home_of
    from fedward.site.review import cohort_here, cohort_lines

    if not study.exclusions:
        return
    try:
        warnings = (here := cohort_here(home_of(), study)).warnings
    except InputError as error:
        here, warnings = None, [f"it cannot be counted here. {error}"]
    say("\n  ".join(cohort_lines(study, here)))
    for warning in warnings:
        say(f"Warning: {warning}", err=True)


def _decide(study: "Study", number: int | None, reason: str, approved: bool, runs: int = 0) -> None:
    from fedward.site.approvals import SHORT_HASH, decide, note_study, request_for
    from fedward.site.database import open_database
    from fedward.site.policy import Policy, RefusalError
    from fedward.site.registry import home_of

    with open_database(home_of()) as database:
        stated = note_study(database, study)
        request = request_for(database, stated, number) if approved or number is not None else None
        decide(database, stated, approved, runs, request=request, reason=reason)
    covered = f" for {counted(runs, 'run')}" if approved else ""
    say(f"{_DECISIONS[approved].capitalize()} {study.name} ({stated[:SHORT_HASH]}){covered}, in {home_of()}.")
    say(f"That holds for {f'request {request.number}: {request.in_words}' if request else 'whoever asks for it'}.")
    if approved:
        _say_cohort(study)
        say_privacy(study)
        try:
            Policy.read(home_of()).require(study)
        except RefusalError as refusal:
            say(f"Warning: it still cannot run here. {refusal}", err=True)
