"""How figures are written, in the terminal and in the report."""

import math

METRIC_NAMES = {
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro-F1",
    "accuracy": "Accuracy",
    "auc": "AUC",
    "dice": "Dice",
    "iou": "IoU",
    "precision": "Precision",
    "sensitivity": "Sensitivity",
    "hd95": "HD95 (mm)",
    "nri": "NRI at the thresholds",
    "continuous_nri": "Continuous NRI",
    "idi": "IDI",
}
HEADLINE_METRICS = ("balanced_accuracy", "macro_f1", "auc", "dice", "hd95")


def figure(value: float | None, metric: str = "") -> str:
    return "–" if value is None else f"{value:z.{1 if metric in ('hd95', 'rounds') else 3}f}".replace("-", "−")


def with_interval(estimate: tuple[float, float, float] | None, metric: str = "") -> str:
    if estimate is None:
        return "–"
    value, low, high = (figure(one, metric) for one in estimate)
    return f"{value} ({low} to {high})" if estimate[1] < 0 else f"{value} ({low}–{high})"


def probability(value: float | None) -> str:
    return "–" if value is None else "< 0.001" if value < 0.001 else "> 0.999" if 0.999 < value < 1 else f"{value:.3f}"


def epsilon(spent: float) -> str:
    """Rounded up, so that it claims no more privacy than there was."""
    return f"{math.ceil(round(spent * 100, 6)) / 100:.2f}"


def withheld(count: int | None) -> str:
    return "withheld" if count is None else f"{count:,}"


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} TB"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
