"""Labels with probabilities, for pictures and for their patients."""

from collections import Counter
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from fedward.data.cases import Case, FileError, Problem, file_of
from fedward.data.formats.pictures import read_picture
from fedward.inference.classifier import classifier_of
from fedward.inference.grad_cam import grad_cam
from fedward.inference.output import PREDICTIONS_FILE, Cell, Output, not_finite
from fedward.inference.overlays import heat_picture
from fedward.inference.trained import TrainedModel
from fedward.modalities.pictures import fit_picture
from fedward.training.device import Device

_PATIENTS_FILE = "patients.csv"
_BATCH_PIXELS = 16 * 224 * 224


class Labeller:
    def __init__(self, model: TrainedModel, output: Output, pictures: bool, threshold: float | None) -> None:
        """With a `threshold`, the second of two classes is chosen from that probability upwards."""
        self._model, self._output, self._pictures, self._threshold = model, output, pictures, threshold
        self._device = Device.best("float32")
        self._classifier = classifier_of(model).to(self._device.name)
        self._evidence: dict[str, Tensor] = {}
        self._images: Counter[str] = Counter()
        self.problems: list[Problem] = []

    def write(self, cases: Iterable[Case]) -> None:
        headings = ["label", *(f"probability_{name}" for name in self._model.signature.outputs)]
        extra = ["picture"] if self._pictures else []
        self._output.write_table(PREDICTIONS_FILE, ["case", *headings, *extra], self._rows(cases))
        if self._images:
            rows = (
                [name, n, *self._cells(*self._decide(self._evidence[name] / n))] for name, n in self._images.items()
            )
            self._output.write_table(_PATIENTS_FILE, ["patient", "images", *headings], rows)

    def _rows(self, cases: Iterable[Case]) -> Iterator[list[Cell]]:
        for batch in self._batches(cases):
            with torch.no_grad():
                found = self._classifier.evidence(torch.stack([image for _, image in batch]))
            for (case, image), evidence in zip(batch, found, strict=True):
                if not evidence.isfinite().all():
                    self.problems.append(not_finite(file_of(case)).problem)
                    continue
                if self._model.signature.per_patient and case.patient != case.id:
                    self._evidence[case.patient] = self._evidence.get(case.patient, 0) + evidence
                    self._images[case.patient] += 1
                chosen, probabilities = self._decide(evidence)
                picture = [self._draw(case, image, chosen, probabilities[chosen])] if self._pictures else []
                yield [case.id, *self._cells(chosen, probabilities), *picture]

    def _batches(self, cases: Iterable[Case]) -> Iterator[list[tuple[Case, Tensor]]]:
        study, batch = self._model.study, []
        for case in cases:
            try:
                batch.append((case, self._device.tensor(fit_picture(read_picture(case), study))))
            except FileError as error:
                self.problems.append(error.problem)
            if len(batch) * study.shape[0] * study.shape[1] >= _BATCH_PIXELS:
                yield batch
                batch = []
        if batch:
            yield batch

    def _decide(self, evidence: Tensor) -> tuple[int, list[float]]:
        probabilities = self._classifier.decide(evidence[None])[0].softmax(dim=0)
        chosen = probabilities.argmax() if self._threshold is None else probabilities[1] >= self._threshold
        return int(chosen), probabilities.tolist()

    def _cells(self, chosen: int, probabilities: list[float]) -> list[Cell]:
        return [self._model.signature.outputs[chosen], *probabilities]

    def _draw(self, case: Case, image: Tensor, chosen: int, probability: float) -> str:
        name = f"pictures/{self._output.stem(case)}.png"
        verdict = f"{self._model.signature.outputs[chosen]}, with probability {probability:.3f}"
        heat = grad_cam(self._classifier, image, chosen)
        heat_picture(read_picture(case), heat, case.id, verdict).save(self._output.file(name))
        return name
