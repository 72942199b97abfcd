"""A table with one row for each case."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from fedward.data.cases import Case, Dataset, FileError, Problem
from fedward.data.formats.files import is_nifti
from fedward.data.formats.tables import Table
from fedward.data.layouts.columns import cell, find_columns, grouping
from fedward.data.layouts.locator import Locator
from fedward.data.names import fold, fold_heading, fold_sequence, is_sequence, natural_order, some
from fedward.data.source import Role, Source
from fedward.study import Study

_WORDS = {"true": "1", "false": "0", "": "0"}


def is_manifest(table: Table, source: Source) -> bool:
    headings = set(map(fold_heading, table.headings))
    columns = find_columns(table, {role: h for role, h in source.columns.items() if fold_heading(h) in headings})
    if _mask_column(table, columns) is not None:
        return True
    return "path" in columns and ("label" in columns or bool(_one_hot_columns(table, columns)))


def read_manifest(table: Table, source: Source, study: Study | None) -> Dataset:
    columns = find_columns(table, source.columns)
    mask = _mask_column(table, columns)
    if mask is not None and study and study.task == "classification" and columns.get("label", mask) != mask:
        mask = None
    channels = {} if mask is None else _channel_columns(table, source, study, mask)
    if not channels and "path" not in columns:
        remedy = "Head that column `path`, or name it with `--column path=HEADING`"
        if "site" in columns:
            remedy += ". A table of sites alone goes with a folder of cases, as `--partition`"
        raise table.lacks("column of file names", remedy)
    if not table.rows:
        raise FileError(table.path, "has a header and no rows", "Add a row for each case")
    label_of = _label_reader(table, columns, study) if mask is None else None
    images = list(channels.values()) or [columns["path"]]
    if not (example := next(filter(None, table.values(images[0])), None)):
        raise FileError(table.path, f"has nothing under {table.headings[images[0]]!r}", "Fill in the files' names")
    rows = _Rows(table, columns, Locator(source.images or table.path.parent))
    for number in table.rows:
        rows.add(number, images, mask, label_of)
    if not rows.cases and not rows.rejected:
        labels = Counter(filter(None, rows.labels))
        understood = some([f"{label} {labels[label]:,}" for label in natural_order(labels)])
        message = (
            f"lists {len(table.rows):,} cases{f' ({understood})' if labels else ''}, but none of their files, "
            f"such as {example!r:.200}, is in {rows.locator.root.absolute()}"
        )
        raise FileError(table.path, message, "Put the table beside the images, or give their folder with `--images`")
    return Dataset(
        tuple(rows.cases),
        channels=tuple(channels),
        problems=tuple(rows.problems),
        warnings=tuple(_swallowed_rows(table)),
        rejected=tuple(rows.rejected),
        task="classification" if mask is None else "segmentation",
        layout="manifest",
    )


def read_unlabelled_manifest(table: Table, source: Source, study: Study) -> Dataset:
    """Any labels, masks, sites and splits are passed over."""
    columns = find_columns(table, source.columns)
    channels = _channel_columns(table, source, study, _mask_column(table, columns)) if study.image.channels else {}
    if not channels and "path" not in columns:
        raise table.lacks("column of file names", "Head that column `path`, or name it with `--column path=HEADING`")
    locator = Locator(source.images or table.path.parent)
    rows = _Rows(table, {role: column for role, column in columns.items() if role == "patient_id"}, locator)
    for number in table.rows:
        rows.add(number, list(channels.values()) or [columns["path"]], None, None)
    return Dataset(tuple(rows.cases), problems=tuple(rows.problems), warnings=tuple(_swallowed_rows(table)))


def _swallowed_rows(table: Table) -> Iterator[Problem]:
    """Two stray quotation marks make one cell of all the rows between them, and that is valid CSV."""
    if numbers := [number for number, row in table.rows.items() if "\n" in "".join(row)]:
        message = f"has a cell of several lines in row {some(numbers)}"
        yield Problem(str(table.path), message, "Check that no stray quotation mark hides rows inside it")


class _Rows:
    """Collects the cases, and every fault of every row."""

    def __init__(self, table: Table, columns: dict[Role, int], locator: Locator) -> None:
        self.table, self.columns, self.locator = table, columns, locator
        self.cases: list[Case] = []
        self.rejected: list[Case] = []
        self.problems: list[Problem] = []
        self.labels: list[str | None] = []
        self._seen: Counter[str] = Counter()
        self._width = max(column for column, heading in enumerate(table.headings) if heading) + 1

    def add(self, number: int, images: Sequence[int], mask: int | None, label_of: Callable[[int], str] | None) -> None:
        before, root = len(self.problems), self.locator.root
        if beyond := [value for value in self.table.rows[number][self._width :] if value]:
            message = f"has more cells than the header ({some(beyond, 3)})"
            remedy = "Quote any value that holds the separator, or give the column a heading"
            self.problems.append(Problem(self.table.at(number), message, remedy))
        files = [file for column in images if (file := self._file(number, column))]
        mask_file = None if mask is None else self._file(number, mask)
        label = patient = site = part = None
        try:
            label = label_of(number) if label_of else None
            patient, site, part = grouping(self.table, number, self.columns)
        except FileError as error:
            self.problems.append(error.problem)
        self.labels.append(label)
        # The mask names a case of several sequences, whichever of them a study takes.
        if not (name := mask_file or next(iter(files), None)):
            return
        paths = tuple(root / file for file in files)
        case = Case(name, patient or name, paths, label, root / mask_file if mask_file else None, site, part)
        self._seen[name] += 1
        if self._seen[name] > 1:
            case = replace(case, id=f"{name}#{self._seen[name]}")
        (self.cases if len(self.problems) == before else self.rejected).append(case)

    def _file(self, number: int, column: int) -> str | None:
        try:
            return self.locator.find(cell(self.table, number, column), self.table.at(number))
        except FileError as error:
            self.problems.append(error.problem)
            return None


def _mask_column(table: Table, columns: dict[Role, int]) -> int | None:
    if "label" not in columns:
        return columns.get("mask")
    candidates = (columns[role] for role in ("mask", "label") if role in columns)
    return next((column for column in candidates if any(map(is_nifti, table.values(column)))), None)


def _channel_columns(table: Table, source: Source, study: Study | None, mask: int | None) -> dict[str, int]:
    """A column for each sequence. Empty where one column of file names holds them all."""
    others = {fold_sequence(name, source.rename): column for column, name in enumerate(table.headings) if name}
    wanted = (study and study.image.channels) or ()
    if any(fold_sequence(name) in others for name in wanted):
        if absent := [name for name in wanted if fold_sequence(name) not in others]:
            raise table.lacks(f"column for the sequence {some(absent)}", "Add it, or use `--rename OLD=NEW`")
        return {name: others[fold_sequence(name)] for name in wanted}
    found = {
        name: others[name]
        for name in natural_order(others)
        if others[name] != mask and (is_sequence(name) or any(map(is_nifti, table.values(others[name]))))
    }
    path = find_columns(table, source.columns).get("path")
    if "path" in source.columns or list(found.values()) in ([], [path]):
        return {}
    if wanted:
        raise table.lacks(f"column for the sequence {some(wanted)}", "Add it, or use `--rename OLD=NEW`")
    return found


@lru_cache(maxsize=64)
def _mark(value: str) -> bool | None:
    """Whether a cell of a one-hot table is set, or None if it is neither 0 nor 1."""
    folded = fold(value)
    try:
        return {0.0: False, 1.0: True}.get(float(_WORDS.get(folded, folded).replace(",", ".")))
    except ValueError:
        return None


def _one_hot_columns(table: Table, columns: dict[Role, int]) -> list[int]:
    """Columns of mostly 0 and 1, so that one bad cell is reported as that and does not hide its class."""
    candidates = []
    for column, heading in enumerate(table.headings):
        if heading and column not in columns.values():
            filled = list(filter(None, table.values(column)))
            if sum(_mark(value) is not None for value in filled) > 0.75 * len(filled):
                candidates.append(column)
    return candidates if len(candidates) > 1 else []


def _label_reader(table: Table, columns: dict[Role, int], study: Study | None) -> Callable[[int], str]:
    if "label" in columns:
        return lambda number: cell(table, number, columns["label"])
    if not (one_hot := _one_hot_columns(table, columns)):
        raise table.lacks("column of labels", "Head that column `label` or `mask`, or use `--column label=HEADING`")
    classes = {fold(name) for name in (study and study.classes) or ()}

    def marked_class(number: int) -> str:
        cells = {table.headings[column]: table.rows[number][column] for column in one_hot}
        marked = [name for name, value in cells.items() if _mark(value) is not False]
        # Other columns of 0 and 1, such as sex, are no classes if the study says which are.
        marked = [name for name in marked if fold(name) in classes] or marked
        if unclear := [f"{name!r} is {cells[name]!r}" for name in marked if not _mark(cells[name])]:
            raise FileError(table.at(number), some(unclear), "Write 0 or 1")
        if len(marked) != 1:
            message = f"marks {some(marked) or 'no class'}, and a case has exactly one class"
            raise FileError(table.at(number), message, "Put 1 in one class's column and 0 in the others")
        return marked[0]

    return marked_class
