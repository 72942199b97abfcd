"""FedCMC's core set, reconstructed from its Figure 2: the images that a model of the others does not already know."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import softmax
from torch.nn.functional import adaptive_avg_pool2d, normalize

from fedward.data.cases import Case
from fedward.data.splits import grouped, hold_out
from fedward.metrics.classification import score_classes, tally_classes
from fedward.training.classification import Classification
from fedward.training.trainer import Trainer
from fedward.update import Array

_MAX_PASSES = 10
_LEAST_REMOVAL = 0.01
# Each pass holds out other patients, so its AUC wanders by about this much with nothing lost.
_AUC_TOLERANCE = 0.05
_SAME_PICTURE = 0.999
_THUMBNAIL = 16
_ROWS = 1024


def extract_core_set(
    trainer: Trainer, workload: Classification, cases: Sequence[Case], random: np.random.Generator
) -> list[Case]:
    """Leaves the network as it found it."""
    network, study = trainer.network, workload.study
    first = network.read(network.whole)
    # Copies fall on the same side of a split by patient, where the passes below could never see them as copies.
    pool = [case for own in grouped(cases, lambda case: case.label).values() for case in _distinct(workload, own)]
    floors = {label: math.ceil(study.strategy.core_floor * n) for label, n in Counter(c.label for c in pool).items()}
    before, first_auc = pool, None
    for _ in range(_MAX_PASSES):
        parts = grouped(hold_out(pool, {"validation": 0.2}, random), lambda case: case.part)
        if not (held := parts.get("validation")):
            break
        trainer.fit(parts["train"], study.strategy.core_epochs, study.training.lr, random)
        logits, labels = workload.logits(network.module, held), workload.labels(held)
        network.write(network.whole, first)
        auc = score_classes(tally_classes(logits, labels, with_histograms=True)).metrics["auc"]
        first_auc = first_auc or auc
        if auc and first_auc and auc < first_auc - _AUC_TOLERANCE:
            pool = before
            break
        errors = 1 - softmax(logits, axis=1)[np.arange(len(held)), labels]
        before, pool = pool, prune(pool, held, errors, study.strategy.core_threshold, floors)
        if len(before) - len(pool) < _LEAST_REMOVAL * len(before):
            break
    return sorted(pool, key=lambda case: case.id)


def prune(
    pool: Sequence[Case], held: Sequence[Case], errors: Array, threshold: float, floors: dict[str | None, int]
) -> list[Case]:
    """Drop the easiest held-out images first. No class goes below its floor, and the rarest keeps all its patients."""
    counts = Counter(case.label for case in pool)
    rarest = min(floors, key=lambda label: (floors[label], label or "")) if len(floors) > 1 else None
    of_rarest = Counter(case.patient for case in pool if case.label == rarest)
    dropped = set()
    for place in np.argsort(errors, kind="stable")[: np.count_nonzero(errors < threshold)]:
        case = held[place]
        if counts[case.label] > floors[case.label] and (case.label != rarest or of_rarest[case.patient] > 1):
            dropped.add(case.id)
            counts[case.label] -= 1
            of_rarest[case.patient] -= case.label == rarest
    return [case for case in pool if case.id not in dropped]


def _distinct(workload: Classification, cases: Sequence[Case]) -> list[Case]:
    """One of each picture, also where a copy was saved again or at another size."""
    small = torch.stack([adaptive_avg_pool2d(torch.tensor(workload.samples[c][0]).float(), _THUMBNAIL) for c in cases])
    # The constant keeps blank pictures alike.
    prints = normalize((small - small.mean(dim=(2, 3), keepdim=True)).flatten(1) + 1e-4)
    copies = [
        (prints[start : start + _ROWS] @ prints[: start + _ROWS].T > _SAME_PICTURE).tril(start - 1).any(dim=1)
        for start in range(0, len(cases), _ROWS)
    ]
    return [case for case, is_copy in zip(cases, torch.cat(copies).tolist(), strict=True) if not is_copy]
