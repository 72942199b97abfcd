"""From a manifest's rows to cases. An image that has several rows is one case."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedward.data.cases import Case, Dataset, FileError, Problem
from fedward.data.formats.files import PICTURE_SUFFIXES, entries, has_image_suffix, is_dicom, is_volume_file
from fedward.data.formats.tables import Table
from fedward.data.layouts.columns import cell, grouping, names_patients
from fedward.data.layouts.label_columns import Labels, RowLabel, merged
from fedward.data.layouts.locator import Locator
from fedward.data.names import fold_heading, some
from fedward.data.source import Role

_BOX = re.compile(r"(bbox|box)?([xy](min|max|[012]|cent(er|re))?|w|h|width|height)|b?box(es)?|boundingbox")
_SHA256 = re.compile(r"[0-9a-fA-F]{64}")
_CLINIC_HEADINGS = ["path", "label", "sha256"]
_SAMPLED_ROWS = 20


class Rows:
    """Collects the cases, and every fault of every row."""

    def __init__(self, table: Table, columns: dict[Role, int], locator: Locator) -> None:
        self.table, self.columns, self.locator = table, columns, locator
        self.cases: list[Case] = []
        self.rejected: list[Case] = []
        self.problems: list[Problem] = []
        self.names: list[str] = []
        self.found_others = False
        """Whether a name led to something that is not the row's image. The row's own problem then says why."""
        self._hashes = _file_hashes(table, columns, locator)
        self._identified = names_patients(table, columns)
        self._labels: dict[int, RowLabel] = {}
        self._seen: Counter[str] = Counter()
        self._width = max(column for column, heading in enumerate(table.headings) if heading) + 1

    def add(self, number: int, images: Sequence[int], mask: int | None, labels: Labels | None) -> None:
        before, root = len(self.problems), self.locator.root
        if beyond := [value for value in self.table.rows[number][self._width :] if value]:
            message = f"has more cells than the header ({some(beyond, 3)})"
            remedy = "Quote any value that holds the separator, or give the column a heading"
            self.problems.append(Problem(self.table.at(number), message, remedy))
        if hidden := self._hidden_file(number, images[0]):
            message = f"has a cell of several lines, which hides the row of {hidden!r:.200}"
            self.problems.append(Problem(self.table.at(number), message, "Remove the stray quotation marks"))
        files = [file for column in images if (file := self._file(number, column)) and self._is_image(number, file)]
        mask_file = None if mask is None else self._file(number, mask)
        label, patient, site, part = RowLabel(), None, None, None
        try:
            label = labels.of_row(number) if labels else label
            patient, site, part = grouping(self.table, number, self.columns)
        except FileError as error:
            self.problems.append(error.problem)
        self._labels[number] = label
        self.names += label.findings or filter(None, [label.label])
        # The mask names a case of several sequences, whichever of them a study takes.
        if not (name := mask_file or next(iter(files), None)):
            return
        paths = tuple(root / file for file in files)
        mask_path = root / mask_file if mask_file else None
        case = Case(
            name,
            patient or name,
            paths,
            mask=mask_path,
            site=site,
            part=part,
            identified=self._identified,
            row=number,
            **label._asdict(),
        )
        self._seen[name] += 1
        if self._seen[name] > 1:
            case = replace(case, id=f"{name}#{self._seen[name]}")
        (self.cases if len(self.problems) == before else self.rejected).append(case)

    def merge(self, labels: Labels | None, *, multilabel: bool) -> None:
        """Makes one case of an image's rows, where it has a row for each box or finding."""
        boxes = box_columns(self.table)
        if not (boxes or multilabel):
            return
        groups: dict[object, list[Case]] = defaultdict(list)
        for case in self.cases:
            # Without labels, any other cell may be a study's outcome, so the rows must agree in all of them.
            cells = () if labels else self.table.rows[case.row]
            rest = tuple(text for column, text in enumerate(cells) if column not in boxes)
            patient = case.patient if "patient_id" in self.columns else None
            groups[case.images, patient, case.site, case.part, rest].append(case)
        self.cases = []
        for first, *others in groups.values():
            if not others:
                self.cases.append(first)
            elif label := merged([self._labels[case.row] for case in (first, *others)], multilabel=multilabel):
                self.cases.append(replace(first, **label._asdict()))
            else:
                message = f"the rows {some([case.row for case in (first, *others)])} give {first.id} different classes"
                remedy = "Keep one. If they are findings, set `task: multilabel` in the study"
                self.problems.append(Problem(str(self.table.path), message, remedy))
                self.rejected.append(first)

    def _hidden_file(self, number: int, column: int) -> str | None:
        """Two stray quotation marks make one cell of all the rows between them, and that is valid CSV."""
        for line in (line for text in self.table.rows[number] for line in text.split("\n")[1:]):
            cells = [text.strip() for text in re.split(r"[,;\t|]", line)]
            if len(cells) > max(column, 1) and cells[column]:
                with suppress(FileError):
                    return self.locator.find(cells[column], self.table.at(number))
        return None

    def _is_image(self, number: int, file: str) -> bool:
        if not (volumes := _volumes_in(self.locator.root / file)):
            return True
        self.found_others = True
        message = f"{file!r:.200} is a folder of volumes ({some(volumes, 3)}), and no image by itself"
        self.problems.append(Problem(self.table.at(number), message, "Give each sequence a column that names its file"))
        return False

    def _file(self, number: int, column: int) -> str | None:
        sha256 = self._hashes.get(number) if column == self.columns.get("path") else None
        try:
            written, where = cell(self.table, number, column), self.table.at(number)
            if sha256 and (file := self.locator.find_by_hash(written, sha256, where)):
                return file
            file = self.locator.find(written, where)
            if sha256:
                self.found_others = True
                message = f"{file!r:.200} does not have the row's sha256, nor has any other file in its dataset"
                remedy = "Restore the image that was labelled. If the files were changed on purpose, rename the column"
                raise FileError(where, message, remedy)
        except FileError as error:
            self.problems.append(error.problem)
            return None
        return file


def _file_hashes(table: Table, columns: dict[Role, int], locator: Locator) -> dict[int, str]:
    """Each row's SHA-256, if the table has those of its pictures' files.

    A user's column may hash something else, such as the pixels, the mask or the file that a picture was made from.
    """
    headings = list(map(fold_heading, table.headings))
    if "sha256" not in headings or "path" not in columns:
        return {}
    column, path = headings.index("sha256"), columns["path"]
    hashes = {number: row[column].lower() for number, row in table.rows.items() if _SHA256.fullmatch(row[column])}
    pictures = [number for number in hashes if table.rows[number][path].lower().endswith(PICTURE_SUFFIXES)]
    # A clinic's table is believed even if other pictures have taken all of its names.
    if pictures and headings[: len(_CLINIC_HEADINGS)] == _CLINIC_HEADINGS:
        return hashes
    shown = any(locator.has_hash(table.rows[number][path], hashes[number]) for number in pictures[:_SAMPLED_ROWS])
    return hashes if shown else {}


def _volumes_in(folder: Path) -> list[str]:
    """The volume files of a folder that holds no DICOM series."""
    if has_image_suffix(folder.name) or not folder.is_dir():
        return []
    files = entries(folder)
    volumes = [entry.name for entry in files if is_volume_file(entry.name)]
    return [] if volumes and any(is_dicom(Path(entry)) for entry in files) else volumes


def box_columns(table: Table) -> set[int]:
    found = {column for column, heading in enumerate(table.headings) if _BOX.fullmatch(fold_heading(heading))}
    # A width and a height alone are the picture's own.
    return found if any("x" in fold_heading(table.headings[column]) for column in found) else set()


def with_masks_merged(dataset: Dataset) -> Dataset:
    """A picture that has a row for each of its masks is one case. Else one lesion is another's background."""
    groups: dict[object, list[Case]] = defaultdict(list)
    for case in dataset.cases:
        is_picture = case.mask and case.mask.name.lower().endswith(PICTURE_SUFFIXES)
        key = case.images, case.identified and case.patient, case.site, case.part
        groups[key if is_picture else case.id].append(case)
    cases = (
        replace(first, more_masks=tuple({case.mask: None for case in others if case.mask and case.mask != first.mask}))
        for first, *others in groups.values()
    )
    return replace(dataset, cases=tuple(cases))
