"""What an export holds that differs between a model of labels and a model of masks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import nn

from fedward.errors import InputError
from fedward.inference.bundle_steps import label_steps, mask_steps
from fedward.inference.classifier import LastStep, classifier_of
from fedward.inference.onnx_networks import PROBABILITIES, label_graph, mask_graph
from fedward.inference.trained import TrainedModel
from fedward.modalities.crop import rule_in_words
from fedward.training.windows import as_predicting


class BundleOutput(NamedTuple):
    """In the terms of MONAI's metadata."""

    kind: str
    form: str
    shape: tuple[int, ...]
    in_patches: bool = False


@dataclass(frozen=True)
class Exporter(ABC):
    model: TrainedModel

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of what the exported model gives, in order."""
        return self.model.spec.outputs

    def require_exportable(self) -> None:
        if self.model.study.windows and self.model.study.dimensions == 2:
            raise InputError(
                "A model of pictures with image.window cannot be exported: exports take no DICOM pictures."
            )

    @abstractmethod
    def description(self) -> dict[str, Any]: ...

    @abstractmethod
    def onnx(self, metadata: dict[str, str]) -> bytes: ...

    @abstractmethod
    def bundle_network(self) -> nn.Module:
        """It is the model's own module where nothing wraps that."""

    @abstractmethod
    def bundle_steps(self) -> dict[str, Any]: ...

    @abstractmethod
    def bundle_output(self) -> BundleOutput: ...

    @abstractmethod
    def bundle_usage(self) -> str: ...


class LabelExporter(Exporter):
    @property
    def outputs(self) -> tuple[str, ...]:
        """Classes or findings, or else the columns of predictions.csv."""
        names = self.model.spec.outputs
        return names if self.model.target.activation else tuple(self._numbers(np.zeros(len(names))))

    def require_exportable(self) -> None:
        super().require_exportable()
        logits, target = torch.linspace(-3, 3, 2 * len(self.model.spec.outputs)).reshape(2, -1), self.model.target
        exported, answered = target.exported(logits), [list(self._numbers(row).values()) for row in logits.numpy()]
        if exported.shape != np.shape(answered) or not np.allclose(exported, answered, rtol=1e-4, atol=1e-5):
            raise InputError(f"A {target.name} model cannot be exported: the export would not give predict's numbers.")

    def description(self) -> dict[str, Any]:
        found: dict[str, Any] = {"per_patient": rule} if (rule := self._pooling_rule) else {}
        if (study := self.model.study).image.crop == "mask":
            found["crop"] = {
                "margin": study.image.margin,
                "mask_values": study.crop_values,
                "rule": rule_in_words(study),
            }
        if self.model.target.stores_thresholds:
            found["thresholds"] = [
                float(expit(cut or 0.0)) for cut in self.model.thresholds or [0.0] * len(self.outputs)
            ]
        return found

    def onnx(self, metadata: dict[str, str]) -> bytes:
        return label_graph(self.model, PROBABILITIES if self.model.target.activation else "predictions", metadata)

    def bundle_network(self) -> nn.Module:
        """MONAI's own step applies a softmax or a sigmoid. Any other last step goes into the network."""
        network = classifier_of(self.model) if self.model.sbelm else self.model.module
        return network if self.model.target.activation else nn.Sequential(network, LastStep(self.model.target))

    def bundle_steps(self) -> dict[str, Any]:
        return label_steps(self.model.study)

    def bundle_output(self) -> BundleOutput:
        return BundleOutput("probabilities" if self.model.target.activation else "tuples", "classes", ())

    def bundle_usage(self) -> str:
        target = self.model.target
        value = "probability" if target.activation else "value"
        where = " `configs/metadata.json` lists the thresholds." * target.stores_thresholds
        row = f"Each case adds a row to `eval/predictions.csv`: its file, then each output's {value}."
        if self.model.study.image.crop == "mask":
            row = f"Give each case its `mask` too, on the image's grid: the model sees only the box around it. {row}"
        return " ".join(filter(None, [row, self._pooling_rule, f"{target.decision_rule}{where}".strip()]))

    @property
    def _pooling_rule(self) -> str:
        """It is empty for a model that was scored on single images."""
        model, pooling = self.model, self.model.label_target.pooling
        if not model.spec.per_patient:
            return ""
        rule = pooling.of_features if model.study.pools_features else pooling.of_outputs
        inexact = " That is not exactly the answer of fedward predict, which pools this SBELM's inputs instead."
        opening = "The model's scores hold for patients, so pool the outputs of all of a patient's images."
        return f"{opening} {rule}{inexact * bool(model.sbelm)}"

    def _numbers(self, logits: np.ndarray) -> dict[str, float]:
        cells = self.model.label_target.answer(logits.astype(float), self.model.spec.outputs, None).cells
        return {name: cell for name, cell in cells.items() if not isinstance(cell, str)}


class MaskExporter(Exporter):
    def description(self) -> dict[str, Any]:
        mask_values = [list(values) for values in self.model.spec.mask_values]
        return {"mask_values": mask_values, "prediction": self.model.study.prediction.model_dump()}

    def onnx(self, metadata: dict[str, str]) -> bytes:
        return mask_graph(self.model, metadata)

    def bundle_network(self) -> nn.Module:
        return as_predicting(self.model.module, self.model.study)

    def bundle_steps(self) -> dict[str, Any]:
        return mask_steps(self.model.study, self.model.spec)

    def bundle_output(self) -> BundleOutput:
        return BundleOutput("image", "segmentation", self.model.study.shape, self.model.study.in_patches)

    def bundle_usage(self) -> str:
        if self.model.study.dimensions == 3:
            return "Its mask is written under `eval/`, on that grid, with a channel for each region."
        return "Each picture's mask is written under `eval/`, as a PNG of its size with the study's mask values."
