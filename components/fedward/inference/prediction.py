"""From a model and some files to a folder of predictions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fedward.data.cases import Case, Problem
from fedward.data.source import Source
from fedward.data.unlabelled import find_unlabelled
from fedward.errors import InputError
from fedward.inference.labelling import Labeller
from fedward.inference.output import PREDICTIONS_FILE, Output
from fedward.inference.segmenting import Segmenter
from fedward.inference.trained import TrainedModel


@dataclass(frozen=True)
class Outcome:
    table: Path
    problems: list[Problem]
    """A file with a problem is left out, and the rest are predicted."""
    warnings: list[Problem]


def predict(
    model: TrainedModel,
    source: Source,
    out: Path,
    *,
    pictures: bool = False,
    probabilities: bool = False,
    threshold: float | None = None,
    track: Callable[[Sequence[Case]], Iterable[Case]] = iter,
) -> Outcome:
    classifies, outputs = model.study.task == "classification", model.signature.outputs
    if threshold is not None and not (classifies and len(outputs) == 2 and 0 < threshold < 1):
        raise InputError("--threshold takes a probability between 0 and 1, and a classifier of two classes.")
    dataset = find_unlabelled(source, model.study, PREDICTIONS_FILE)
    output = Output(out)
    work: Labeller | Segmenter
    if classifies:
        work = Labeller(model, output, pictures, threshold)
    else:
        work = Segmenter(model, output, pictures, probabilities)
    work.write(track(dataset.cases))
    problems, warnings = [*dataset.problems, *work.problems], list(dataset.warnings)
    output.write_problems(problems)
    if classifies and model.signature.per_patient and all(case.patient == case.id for case in dataset.cases):
        message = "names no patients, and this model was scored on all of a patient's images together"
        warnings.append(Problem(str(source.path), message, "Give a manifest with patient_id, or `--patient-pattern`"))
    return Outcome(out / PREDICTIONS_FILE, problems, warnings)
