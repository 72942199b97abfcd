"""From the numbers in a mask's file to the study's mask values, for pictures and volumes alike."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward.data.cases import Case, FileError

WHITE = 255
_LARGEST_MASK_VALUE = 65_535


def mask_values(path: Path, stored: NDArray[Any], case: Case) -> NDArray[np.integer[Any]]:
    """Whole numbers, renumbered. A mask of 0 and 255 is one of 0 and 1, unless the case's renumbering covers 255."""
    if stored.dtype.kind == "f":
        if not np.isfinite(stored).all():
            raise FileError(path, "is a mask with NaN or infinite values", "Replace them with 0")
        # A header's scale factor leaves whole numbers slightly off.
        whole = np.rint(stored)
        if np.abs(stored - whole).max() > 0.01:
            remedy = "Export it again, and resample masks by nearest neighbour only"
            raise FileError(path, "is a mask with values that are not whole numbers", remedy)
        stored = whole
    low, high = int(stored.min()), int(stored.max())
    if low < 0 or high > _LARGEST_MASK_VALUE:
        message = f"is a mask with values from {low} to {high}"
        raise FileError(path, message, f"Number the structures from 1 to {_LARGEST_MASK_VALUE:,}")
    renumber = dict(case.renumber)
    if high == WHITE and np.count_nonzero(stored) == np.count_nonzero(stored == WHITE):
        renumber.setdefault(WHITE, 1)
    changes = {old: new for old, new in renumber.items() if old != new}
    mask: NDArray[Any] = stored.astype(np.uint8 if max([high, *changes.values()]) < 256 else np.int32)
    for old, new in changes.items():
        mask[stored == old] = new
    return mask
