"""Regions of a mask. They may be nested, so each is a yes or no of its own, and there is no softmax."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedward.ledger import Contrast, Score
from fedward.metrics.disclosure import MIN_PATIENTS, microaggregated
from fedward.metrics.intervals import Estimate, mean_of_dependent
from fedward.metrics.operating_points import Cuts, Thresholds
from fedward.metrics.paired import contrast_regions
from fedward.metrics.segmentation import (
    LEAST_FOR_SPREAD,
    case_histograms,
    flatten_spread,
    means_of,
    region_schema,
    score_regions,
    spreads_of,
)
from fedward.metrics.statistics import Schema, Statistics, total
from fedward.targets.base import Loss, Results, Target
from fedward.update import Array
from fedward.wording import Metric

if TYPE_CHECKING:
    from torch import Tensor

MaskValues = Sequence[Sequence[int]]
"""For each region."""


class Segmentation(Target):
    name = "segmentation"
    title = "Segmentation"
    dense = True
    losses = ("dice_ce", "dice", "dice_focal")
    keys = frozenset({"regions", "strategy.structure"})
    metrics: ClassVar[Mapping[str, Metric]] = {
        "dice": Metric("Dice"),
        "iou": Metric("IoU"),
        "precision": Metric("Precision"),
        "sensitivity": Metric("Sensitivity"),
        "hd95": Metric("HD95", decimals=1, lower_is_better=True, proportion=False, distance=True),
    }
    main_metric = fairness_metric = "dice"
    headline_metrics = ("dice", "hd95")
    activation = "sigmoid"
    decision_rule = "Each region has its own probability, and regions may overlap."

    def loss(self, name: str, focal_gamma: float) -> Loss:
        from fedward.targets.losses import binary_cross_entropy, focal, over_space, soft_dice

        def dice_and_voxels(logits: "Tensor", masks: "Tensor") -> "Tensor":
            dice = soft_dice(logits.sigmoid(), masks)
            if name == "dice":
                return dice
            entropy = binary_cross_entropy(logits, masks)
            return dice + over_space(focal(entropy, focal_gamma) if name == "dice_focal" else entropy)

        return dice_and_voxels

    def sample_losses(self, loss: Loss, logits: "Tensor", truth: "Tensor", weights: "Tensor") -> "Tensor":
        return loss(logits, truth) @ weights / weights.sum()

    def schema(self, outputs: int, final: bool) -> Schema:
        return region_schema(outputs, final)

    def statistics(self, results: Results, final: bool) -> Statistics:
        return total(_by_case(results, final))

    def suppress(self, statistics: Statistics, results: Results, smallest_cell: int) -> None:
        scored = np.array([case["scored"] for case in _by_case(results, "hd95_sum" in statistics)], bool)
        patients = np.array([len(np.unique(results.patients[cases])) for cases in scored.T])
        # A region that one patient alone has would give that patient's score away.
        statistics.table[(patients < MIN_PATIENTS) | (statistics["scored"] < smallest_cell)] = 0
        flatten_spread(statistics, patients < LEAST_FOR_SPREAD)
        for histograms in case_histograms(statistics):
            histograms[patients < LEAST_FOR_SPREAD] = 0
            histograms[:] = [microaggregated(one, smallest_cell) for one in histograms]

    def contrasts(self, models: Sequence[Results], thresholds: Sequence[Cuts], smallest_cell: int) -> list[Contrast]:
        first, second = (_by_case(model, final=True) for model in models)
        return contrast_regions(first, second, models[0].patients, smallest_cell)

    def count(self, statistics: Statistics) -> int:
        return int((statistics["scored"] + statistics["both_empty"]).max())

    def is_consistent(self, statistics: Statistics) -> bool:
        return all(means.max() <= 1 for metric, means in means_of(statistics).items() if metric != "hd95")

    def score(self, statistics: Statistics, outputs: Sequence[str]) -> Score:
        return score_regions(statistics, outputs)

    def intervals(self, statistics: Statistics) -> dict[str, Estimate]:
        means = [spreads["dice"].interval for spreads in spreads_of(statistics) if spreads]
        known = [mean for mean in means if mean]
        return {"dice": mean_of_dependent(known)} if known and len(known) == len(means) else {}

    def details(
        self, outputs: Sequence[str], by_site: Mapping[str, Statistics], thresholds: Thresholds
    ) -> dict[str, Any]:
        regions = zip(outputs, spreads_of(total(by_site.values())), strict=True)
        return {
            "spread": {
                region: {metric: {"sd": one.deviation, "quartiles": one.quartiles} for metric, one in own.items()}
                for region, own in regions
            }
        }


def regions_in(mask: Array, mask_values: MaskValues) -> Array:
    """A boolean mask for each region."""
    return np.stack([np.logical_or.reduce([mask == value for value in values]) for values in mask_values])


def label_map(logits: Array, mask_values: MaskValues) -> Array:
    """Each voxel's likeliest mask value, taking the regions as independent. Of values alike, the least.

    A value's log-odds against the background are the sum over the regions that it is part of.
    """
    values = sorted({value for own in mask_values for value in own})
    mask, best = np.zeros(logits.shape[1:], np.min_scalar_type(values[-1])), np.zeros_like(logits[0])
    for value in values:
        score = sum(one for one, own in zip(logits, mask_values, strict=True) if value in own)
        mask[score > best] = value
        best = np.maximum(best, score)
    return mask


def _by_case(results: Results, final: bool) -> list[Statistics]:
    schema = region_schema(results.values.shape[1], final)
    return [Statistics(schema, table) for table in results.values]
