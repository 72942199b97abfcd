"""Masks for volumes, on each volume's own grid."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import expit

from fedward.data.cases import Case, FileError, Problem, file_of
from fedward.data.formats.grids import Grid
from fedward.data.formats.nifti import write_nifti
from fedward.data.formats.volumes import read_case
from fedward.inference.output import PREDICTIONS_FILE, Cell, Output, not_finite
from fedward.inference.overlays import mask_picture
from fedward.inference.trained import TrainedModel
from fedward.modalities import modality_of
from fedward.modalities.base import Scan
from fedward.targets.segmentation import label_map
from fedward.training.device import Device
from fedward.training.windows import window_logits
from fedward.update import Array


class Segmenter:
    def __init__(self, model: TrainedModel, output: Output, pictures: bool, probabilities: bool) -> None:
        self._model, self._output, self._pictures, self._probabilities = model, output, pictures, probabilities
        self._device = Device.best("float32")
        self._device.place(model.module)
        self.problems: list[Problem] = []

    def write(self, cases: Iterable[Case]) -> None:
        wanted = {"mask": True, "probabilities": self._probabilities, "picture": self._pictures}
        volumes = [f"ml_{name}" for name in self._model.signature.outputs]
        headings = ["case", *volumes, *(heading for heading, is_wanted in wanted.items() if is_wanted)]
        self._output.write_table(PREDICTIONS_FILE, headings, self._rows(cases))

    def _rows(self, cases: Iterable[Case]) -> Iterator[list[Cell]]:
        for case in cases:
            reading = read_case(case)
            self.problems += reading.problems
            try:
                if not reading.problems:
                    yield self._row(case, reading.image(), reading.images[0])
            except FileError as error:
                self.problems.append(error.problem)

    def _row(self, case: Case, image: Array, grid: Grid) -> list[Cell]:
        signature, stem = self._model.signature, self._output.stem(case)
        logits = self._logits(case, image, grid)
        mask = label_map(logits, signature.mask_values)
        regions = {name: np.isin(mask, own) for name, own in zip(signature.outputs, signature.mask_values, strict=True)}
        files = [f"masks/{stem}.nii.gz"]
        write_nifti(self._output.file(files[-1]), mask, grid)
        if self._probabilities:
            files.append(f"probabilities/{stem}.nii.gz")
            write_nifti(self._output.file(files[-1]), np.moveaxis(expit(logits), 0, -1), grid)
        if self._pictures:
            files.append(f"pictures/{stem}.png")
            mask_picture(image, grid.affine, signature.channels, regions, case.id).save(self._output.file(files[-1]))
        millilitres = abs(float(np.linalg.det(grid.affine[:3, :3]))) / 1000
        return [case.id, *(np.count_nonzero(own) * millilitres for own in regions.values()), *files]

    def _logits(self, case: Case, image: Array, grid: Grid) -> Array:
        study, modality = self._model.study, modality_of(self._model.study, self._model.signature)
        fitted, placement = modality.fit(Scan(file_of(case), image, None, grid.affine))
        try:
            logits = window_logits(self._model.module, fitted, study.shape, self._device)
        except FloatingPointError:
            raise not_finite(file_of(case)) from None
        return modality.restore(logits, placement, grid.shape)
