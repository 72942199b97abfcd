"""How figures are written, in the terminal and in the report."""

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
}


def figure(value: float | None, metric: str = "") -> str:
    return "–" if value is None else f"{value:.1f}" if metric == "hd95" else f"{value:.3f}"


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
