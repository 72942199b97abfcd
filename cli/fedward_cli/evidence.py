"""Commands that turn runs into evidence: sweep, compare and evaluate."""

import json
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedward.errors import InputError, RunError
from fedward_cli.data import stored_options
from fedward_cli.options import Overrides, StudyFile
from fedward_cli.runs import Data, simulate, unused_folder
from fedward_cli.terminal import say

if TYPE_CHECKING:
    from fedward.evaluation.record import RunRecord
    from fedward.simulation.grid import Sweep
    from fedward.simulation.sweeping import Sweeper

RunsData = Annotated[
    str | None, typer.Option("--data", help="Simulate the sites from this.", show_default="what the run used")
]
Kit = Annotated[Path | None, typer.Option(help="An admin kit: use that server's real sites.", show_default=False)]
Target = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="The validation score to reach.", show_default="95% of the reference's best"),
]


def sweep(
    study_file: StudyFile,
    out: Annotated[Path, typer.Option(help="A new folder, or that of a sweep to go on with.", show_default=False)],
    sweep_file: Annotated[Path | None, typer.Argument(metavar="[SWEEP]", help="A grid or a search.")] = None,
    data: Data = None,
    varied: Annotated[
        list[str] | None, typer.Option("--vary", metavar="KEY=A,B", help="Add an axis to the grid.")
    ] = None,
    seeds: Annotated[str | None, typer.Option(metavar="0,1,2", help="Repeat the grid with each.")] = None,
    overrides: Overrides = None,
    target: Target = None,
) -> None:
    """Simulate a grid of studies and compare them, or search for the best. The same command resumes it."""
    from fedward.simulation.grid import cells_of, load_sweep
    from fedward.simulation.sweeping import Sweeper
    from fedward.site.registry import Entry

    plan = load_sweep(sweep_file, varied or (), seeds)
    sweeper = Sweeper(out, lambda study: Entry(**stored_options(data, study)), simulate, partial(say, err=True))
    if plan.trials:
        return _search(sweeper, study_file, plan, overrides or [])
    cells = cells_of(study_file, plan, overrides or ())
    failed = sweeper.run_grid(list(plan.grid), cells)
    if len(failed) < len(cells):
        compare([out], out, target)
    if failed:
        raise RunError(f"{len(failed)} of {len(cells)} runs failed: {', '.join(failed)}.")
    return None


def _search(sweeper: "Sweeper", study_file: Path, plan: "Sweep", overrides: list[str]) -> None:
    from fedward.simulation.search import search, write_search
    from fedward_cli.tables import print_search

    trials = search(sweeper, study_file, plan, overrides)
    print_search(trials, write_search(sweeper.out, trials), sweeper.out)


def compare(
    folders: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Runs or a sweep. The first is the reference.")
    ],
    out: Annotated[Path | None, typer.Option(help="The folder to write to.", show_default="runs/comparison-N")] = None,
    target: Target = None,
    paired: Annotated[
        bool, typer.Option("--paired", help="Have the sites test each run against the reference of its seed.")
    ] = False,
    data: RunsData = None,
    kit: Kit = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the comparison as JSON.")] = False,
) -> None:
    """Compare runs: means over seeds, curves, cost to a target, effect sizes and paired tests."""
    from dataclasses import replace

    from fedward.evaluation.comparison import Comparison
    from fedward.evaluation.comparison_page import COMPARISON_PAGE, write_comparison
    from fedward_cli.tables import print_comparison

    if (data or kit) and not paired:
        raise InputError("--data and --kit say where paired tests run. Add --paired.")
    comparison, out = Comparison.read(folders, target), out or unused_folder("comparison")
    if paired:
        found = [_paired(pair, out, data, kit) for pair in comparison.pairs()]
        comparison = replace(comparison, evaluations=[*comparison.evaluations, *found])
    write_comparison(comparison, out)
    if as_json:
        print(json.dumps(comparison.as_json(), indent=2))
    else:
        print_comparison(comparison)
        print(f"Comparison: {out / COMPARISON_PAGE}")


def _paired(pair: Sequence["RunRecord"], out: Path, data: str | None, kit: Path | None) -> "RunRecord":
    """An evaluation that is already there is read, and one that was cut short is made again."""
    from fedward.evaluation.record import RunRecord

    folder = out / f"paired-{pair[0].run}-{pair[1].run}"
    if (record := RunRecord(folder)).finished:
        return record
    shutil.rmtree(folder, ignore_errors=True)
    with redirect_stdout(sys.stderr):
        return _evaluate(pair, folder, data, kit, [], [])


def evaluate(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN [RUN]", help="With two, the sites also compare them.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder for the results.", show_default=False)],
    data: RunsData = None,
    kit: Kit = None,
    sites: Annotated[
        list[str] | None, typer.Option("--site", metavar="NAME", help="With --kit: invite this site.")
    ] = None,
    overrides: Overrides = None,
) -> None:
    """Score a finished run's model across sites, and train nothing."""
    from fedward.evaluation.record import RunRecord
    from fedward_cli.display import print_results

    if len(folders) > 2:
        raise InputError("Give one run or two. `fedward compare --paired` takes more.")
    if sites and not kit:
        raise InputError("--site names a real site, and needs --kit.")
    record = _evaluate([RunRecord(folder) for folder in folders], out, data, kit, sites or [], overrides or [])
    if not kit:
        print_results(record, out)


def _evaluate(
    runs: Sequence["RunRecord"], out: Path, data: str | None, kit: Path | None, sites: list[str], overrides: list[str]
) -> "RunRecord":
    from fedward.evaluation.record import RunRecord
    from fedward.simulation.rescoring import evaluation_study, source_of
    from fedward.site.registry import Entry
    from fedward_cli import supervised

    if data and kit:
        raise InputError("Give --data for a simulation or --kit for real sites, not both.")
    study = evaluation_study(runs, overrides)
    if not kit:
        source = (None if data else source_of(runs[0], study)) or Entry(**stored_options(data, study))
        return simulate(study, source, out, scored=runs)
    with tempfile.TemporaryDirectory(prefix="fedward-") as scratch:
        (study_file := Path(scratch, "study.json")).write_text(study.model_dump_json(), encoding="utf-8")
        supervised.run(study_file, kit, out, sites=sites)
    return RunRecord(out)
