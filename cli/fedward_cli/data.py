"""`fedward data`: register a site's datasets, and check them before a study needs them."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace as replace_fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedward.errors import InputError
from fedward.text.wording import counted
from fedward_cli.options import DATA_PANEL, AsJson, OneCasePerPatient, Overrides, PatientPattern, SeriesOption
from fedward_cli.reading import reading_progress
from fedward_cli.terminal import say, say_rows

if TYPE_CHECKING:
    from fedward.data.cases import Problem
    from fedward.data.checks.check import Report
    from fedward.site.registry import Entry
    from fedward.study import Study

app = typer.Typer(help="Register this site's datasets, and check them.", no_args_is_help=True)

_WARNINGS_SHOWN = 10

Name = Annotated[str, typer.Argument(metavar="NAME", help="What studies call the dataset.")]
Data = Annotated[
    str | None, typer.Argument(metavar="DATA", help="A path, or a registered name. Default: the study's dataset.")
]
StudyOption = Annotated[
    Path | None, typer.Option("--study", metavar="STUDY", help="Read classes, sequences and regions as it has them.")
]
Images = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="The folder that a manifest's file names start from.", rich_help_panel=DATA_PANEL),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=HEADING",
        help="The column of path, label, mask, patient_id, site or split. Repeatable.",
        rich_help_panel=DATA_PANEL,
    ),
]
Partition = Annotated[
    Path | None, typer.Option(metavar="TABLE", help="A table of each case's site.", rich_help_panel=DATA_PANEL)
]
Attributes = Annotated[
    Path | None,
    typer.Option(
        metavar="TABLE",
        help="A clinical table: each patient's outcomes, sex, age and the like.",
        rich_help_panel=DATA_PANEL,
    ),
]
Rename = Annotated[
    list[str] | None,
    typer.Option(
        metavar="OLD=NEW",
        help="Read a class, a sequence, a structure, a mask value or COLUMN:VALUE as another. Repeatable.",
        rich_help_panel=DATA_PANEL,
    ),
]


@app.command()
def add(
    name: Name,
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A folder, a manifest or an .npz file.")],
    replace: Annotated[bool, typer.Option("--replace", help="Replace a dataset of this name.")] = False,
    one_case_per_patient: OneCasePerPatient = False,
    images: Images = None,
    columns: Columns = None,
    patient_pattern: PatientPattern = None,
    partition: Partition = None,
    rename: Rename = None,
    attributes: Attributes = None,
    series: SeriesOption = None,
) -> None:
    """Let studies use a dataset by name. Nothing is copied."""
    from fedward.data.checks.summary import purpose_of
    from fedward.site.datasets import add_dataset
    from fedward.site.registry import home_of

    options = images, columns, patient_pattern, partition, rename, attributes, one_case_per_patient, series
    entry = entry_of({"path": path}, *options).anchored(Path.cwd())
    with reading_progress():
        dataset, doubts = add_dataset(home_of(), name, entry, replace=replace)
    problems = f", and {counted(len(dataset.problems), 'problem')} so far" if dataset.problems else ""
    say(f"Registered {name}: {counted(len(dataset.cases), 'case')} {purpose_of(dataset)} ({dataset.layout}){problems}.")
    say(f"To read every file: fedward data check {name} --study STUDY")
    say_findings("warning", doubts, _WARNINGS_SHOWN)


@app.command("list")
def list_datasets(as_json: AsJson = False) -> None:
    """Show the registered datasets."""
    from fedward.site.registry import Registry, home_of

    datasets = Registry.read(home_of()).datasets
    if as_json:
        print(json.dumps({name: e.stated() for name, e in datasets.items()}))
    elif datasets:
        say_rows({name: f"{e.path}{'' if _exists(e.path) else '  (missing)'}" for name, e in datasets.items()})
    else:
        say("No dataset is registered. See `fedward data add --help`.")


@app.command("series")
def list_series(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="A folder of DICOM files, or a registered name.")],
    series: SeriesOption = None,
    as_json: AsJson = False,
) -> None:
    """List a folder's DICOM series by protocol, with a name for each. With --series, show what the rules select."""
    from fedward_cli.series import say_series

    say_series(entry_of(stored_options(folder, None), series=series), as_json=as_json)


@app.command()
def remove(name: Name) -> None:
    """Forget a dataset's name. Its files stay."""
    from fedward.site.datasets import remove_dataset
    from fedward.site.registry import home_of

    say(f"Removed {name}. Its files are still at {remove_dataset(home_of(), name).path}.")


@app.command()
def check(
    data: Data = None,
    study_file: StudyOption = None,
    overrides: Overrides = None,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Write a contact sheet.")] = None,
    as_json: AsJson = False,
    images: Images = None,
    columns: Columns = None,
    patient_pattern: PatientPattern = None,
    partition: Partition = None,
    rename: Rename = None,
    attributes: Attributes = None,
    series: SeriesOption = None,
    one_case_per_patient: OneCasePerPatient = False,
) -> None:
    """Read every file once, and list all problems. Exits with 2 if there are any."""
    from fedward.data.cases import FileError
    from fedward.data.checks.summary import summarise, summarise_refusal
    from fedward.data.checks.unused import unused_files

    if sheet and (sheet.suffix.lower() != ".png" or _exists(sheet)):
        raise InputError(f"--sheet {sheet}: give the name of a .png file that does not exist yet.")
    study = _study_of(study_file, overrides)
    options = images, columns, patient_pattern, partition, rename, attributes, one_case_per_patient, series
    entry = entry_of(stored_options(data, study), *options)
    try:
        report = _check_with_progress(entry, study)
        report = replace_fields(report, unused=unused_files(entry.path, report.dataset))
    except FileError as error:
        if as_json:
            print(json.dumps(summarise_refusal(error.problem)))
        raise
    if as_json:
        print(json.dumps(summarise(report)))
    else:
        _say_report(report)
    if sheet:
        _write_sheet(report, sheet)
    if report.problems:
        raise typer.Exit(2)


@app.command()
def export(
    out: Annotated[Path, typer.Option(help="A new or empty folder.", show_default=False)],
    data: Data = None,
    study_file: StudyOption = None,
    overrides: Overrides = None,
    images: Images = None,
    columns: Columns = None,
    patient_pattern: PatientPattern = None,
    partition: Partition = None,
    rename: Rename = None,
    attributes: Attributes = None,
    series: SeriesOption = None,
    one_case_per_patient: OneCasePerPatient = False,
) -> None:
    """Write each case as fedward reads it, to look at in a viewer. Exits with 2 if a case had to be left out."""
    from rich.console import Console
    from rich.progress import track

    from fedward.data.export import CASES_FILE, export_cases

    study = _study_of(study_file, overrides)
    options = images, columns, patient_pattern, partition, rename, attributes, one_case_per_patient, series
    entry = entry_of(stored_options(data, study), *options)
    if (folder := entry.images or entry.path).is_dir() and out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"--out {out}: it lies inside the data, and would be read as cases. Give another folder.")
    dataset, console = _check_with_progress(entry, study).dataset, Console(stderr=True)
    count, problems = export_cases(
        dataset,
        out,
        lambda cases: track(cases, "Writing", console=console, transient=True, disable=not console.is_terminal),
    )
    say(f"Wrote {counted(count, 'case')}, which {out / CASES_FILE} lists. They show patients: keep them at this site.")
    if dataset.regions:
        say_rows({f"Mask values of {name}": ", ".join(map(str, values)) for name, values in dataset.regions.items()})
    problems = [*dataset.problems, *problems]
    say_findings("warning", dataset.warnings, _WARNINGS_SHOWN, "`fedward data check --json` lists")
    say_findings("problem", problems, len(problems), "`fedward data check --json` lists")
    if problems:
        raise typer.Exit(2)


def _study_of(study_file: Path | None, overrides: Sequence[str] | None) -> "Study | None":
    from fedward.study import load_study

    if overrides and not study_file:
        raise InputError("--set changes a study. Name one with --study.")
    return load_study(study_file, overrides or ()) if study_file else None


def _check_with_progress(entry: "Entry", study: "Study | None") -> "Report":
    from fedward.data.checks.check import check_dataset

    with reading_progress() as progress:
        return check_dataset(entry, study, progress)


def stored_options(data: str | None, study: "Study | None") -> dict[str, Any]:
    from fedward.site.registry import Registry, home_of

    if not (name := data or (study and study.dataset)):
        raise InputError("Give a dataset's path or name, or a study that names one.")
    if "/" in name:
        return {"path": name}
    datasets, is_path = Registry.read(home_of()).datasets, bool(data) and _exists(Path(name))
    if name not in datasets:
        if is_path:
            return {"path": name}
        what = "does not exist, and is not" if data else "is not"
        raise InputError(f"{name} {what} a registered dataset. Registered: {', '.join(datasets) or 'none'}.")
    if is_path and not (registered := datasets[name].path.resolve()).is_relative_to(Path(name).resolve()):
        raise InputError(f"{name} is both a path here and the name of {registered}. Write ./{name}, or change folder.")
    return dict(datasets[name])


def entry_of(
    stored: Mapping[str, Any],
    images: Path | None = None,
    columns: Sequence[str] | None = None,
    patient_pattern: str | None = None,
    partition: Path | None = None,
    rename: Sequence[str] | None = None,
    attributes: Path | None = None,
    one_case_per_patient: bool = False,
    series: Sequence[str] | None = None,
) -> "Entry":
    """The stored options, with those of the command line laid over them."""
    from pydantic import ValidationError

    from fedward.data.series_rules import parse_rules
    from fedward.site.registry import Entry
    from fedward.study.loading import explain

    given = {
        "images": images,
        "columns": stored.get("columns", {}) | pairs_of("--column", columns or (), "label=Diagnosis"),
        "patient_pattern": patient_pattern,
        "one_case_per_patient": one_case_per_patient,
        "partition": partition,
        "attributes": attributes,
        "rename": stored.get("rename", {}) | pairs_of("--rename", rename or (), "4=3"),
        "series": stored.get("series", {}) | parse_rules(series or ()),
    }
    try:
        return Entry.model_validate({**stored, **{key: value for key, value in given.items() if value}})
    except ValidationError as error:
        raise InputError("\n  ".join(["These options are not valid:", *explain(error, Entry)])) from None


def pairs_of(flag: str, texts: Iterable[str], example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        if not (key and value):
            raise InputError(f"{flag} {text}: write it as in {flag} {example}")
        if pairs.setdefault(key, value) != value:
            raise InputError(f"{flag} gives {key} twice, as {pairs[key]} and as {value}")
    return pairs


def _write_sheet(report: "Report", path: Path) -> None:
    from fedward.data.checks.contact_sheet import write_contact_sheet

    try:
        write_contact_sheet(report.dataset, path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}") from None
    say(f"Wrote {path}. It shows patients, so keep it at this site.", err=True)


def _say_report(report: "Report") -> None:
    from fedward.data.checks.summary import describe

    say_rows(describe(report))
    say_findings("warning", report.warnings, _WARNINGS_SHOWN)
    say_findings("problem", report.problems, len(report.problems))
    if not report.problems:
        say("\nNo problems.")


def say_findings(kind: str, findings: Sequence["Problem"], most: int, rest: str = "--json lists") -> None:
    """Says `most` causes. One that affects many files is said once, with the next few of them."""
    from fedward.data.causes import by_cause

    if findings:
        say(f"\n{counted(len(findings), kind)}:")
    groups = by_cause(findings)
    for first, *others in groups[:most]:
        say(f"  {first.file}: {first.message}.\n    {first.remedy}.")
        if others:
            say(f"    The same goes for {len(others):,} more, such as {others[0].file}, which {rest}.")
    if left := sum(map(len, groups[most:])):
        say(f"  and {left:,} more, which {rest}.")


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises where it may not look)
