"""Commands that turn a finished run into evidence."""

from pathlib import Path
from typing import Annotated

import typer

from fedward.errors import InputError
from fedward_cli.models import Site, writing
from fedward_cli.runs import unused_folder
from fedward_cli.terminal import say


def report(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")],
    paper: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A new or empty folder for figures, tables, methods and checklists."),
    ] = None,
) -> None:
    """Write a run's report, summary and model card anew from its ledger, or with --paper the files for a manuscript."""
    from fedward.evaluation.record import RunRecord
    from fedward.job import require_empty
    from fedward.report.run_page import write_views
    from fedward.storage.files import write_atomically
    from fedward.supervisor.state import is_kept_by_service

    record = RunRecord(folder)
    if record.started and not paper:
        if is_kept_by_service(folder):
            raise InputError(
                f"{folder} is the admin service's own, and it serves no file that was written anew. "
                f"Make the report in a copy: `fedward download {folder.resolve().name}`."
            )
        with writing(folder):
            write_views(record)
        return say(f"Report: {folder / 'report.html'}")
    if not (paper and record.finished):
        raise InputError(f"--paper: the run in {folder} has not finished.")
    from fedward.report.paper import paper_files

    with writing(paper):
        require_empty(paper)
        for name, content in paper_files(record, lambda text: say(f"Warning: {text}", err=True)).items():
            write_atomically(paper / name, content)
    return say(f"Wrote {paper}. captions.csv lists its tables and figures, and checklists.md what is left to you.")


def cases(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id at this site, or a simulation's folder.")],
    out: Annotated[Path | None, typer.Option(help="A new or empty folder.", show_default="cases-N")] = None,
    site: Site = None,
    suspect: Annotated[
        bool, typer.Option("--suspect", help="List instead the training cases whose label the others contradict.")
    ] = False,
) -> None:
    """List this site's test cases with their predictions, worst first, and draw the worst. They stay at the site."""
    from fedward.inference.site_cases import locate_results, write_cases
    from fedward.job import require_empty

    out = out or unused_folder("cases")
    with writing(out):
        require_empty(out)
        names = _write_suspects(run, site, out) if suspect else write_cases(locate_results(run, site), out)
    say(f"Wrote {', '.join(names)} in {out}. They name and show patients, so keep them at this site.")


def _write_suspects(run: str, site: str | None, out: Path) -> list[str]:
    from fedward.inference.site_suspects import SHEET_FILE, SUSPECTS_FILE, write_suspects
    from fedward.inference.trained import open_model

    contradicted, judged = write_suspects(open_model(run, site), out)
    say(f"The other patients contradict the labels of {contradicted:,} of {judged:,} training cases.")
    say("A hard case is contradicted as a wrong label is, so have a clinician look before you change one.")
    return [SUSPECTS_FILE, SHEET_FILE]
