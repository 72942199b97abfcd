"""The values that metrics produce. Messages and ledgers store them, so their fields are part of those formats."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict


class Score(BaseModel):
    """A model's metrics on one set of cases."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    count: int
    """The images, volumes or patients that were scored."""
    metrics: dict[str, float | None]
    confusion: list[list[int]] | None = None
    regions: dict[str, dict[str, int | float | None]] | None = None
    noise: float | None = None
    """Where sites noised their statistics: the deviation that this gives the main metric."""


class Design(NamedTuple):
    """How alike the scored cases of one patient are; see `fedward.metrics.clustering`."""

    cases: int
    patients: int
    effects: tuple[tuple[str, float], ...]
    """For each metric, and for each output's AUC under that output's place."""


PairedStatistic = Literal[
    "auc", "nri", "continuous_nri", "idi", "dice", "hd95", "c_index", "mae", "balanced_accuracy", "kappa"
]


class Contrast(NamedTuple):
    """The second model less the first, on the same cases."""

    output: int | None
    """The class or region. None stands for all of them together."""
    statistic: PairedStatistic
    patients: int
    others: int
    """Patients without the class."""
    first: float | None
    """The first model's own figure, where the statistic is a difference of two."""
    difference: float
    error: float
    """The difference's standard error."""
