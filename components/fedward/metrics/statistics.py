"""Named counts and sums that add up across sites. All that a site says of its scores takes this form."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedward.errors import PayloadError
from fedward.update import Array


@dataclass(frozen=True)
class Statistic:
    """An array of whole numbers. Its first axis runs over the classes, findings or regions."""

    name: str
    shape: tuple[int, ...]
    most: int = 1
    """The most that one case adds to the sum of a row."""
    rows: int | None = None
    """The most rows that one case adds to. Default: all."""

    @property
    def bound(self) -> float:
        """The greatest Euclidean norm of what one case adds."""
        return self.most * math.sqrt(self.rows or self.shape[0])

    def could_come_from(self, values: Array, cases: int) -> bool:
        sums = values.reshape(len(values), -1).sum(axis=1, dtype=np.float64)
        most = self.most * cases
        return bool(values.min() >= 0 and sums.max() <= most and sums.sum() <= most * (self.rows or len(sums)))


Schema = Sequence[Statistic]


def table_shape(schema: Schema) -> tuple[int, int]:
    """Messages and ledgers hold statistics side by side in one table, in the schema's order."""
    rows = math.gcd(*(one.shape[0] for one in schema))
    return rows, sum(math.prod(one.shape) for one in schema) // rows


class Statistics:
    """The values of a schema's statistics. `statistics[name]` is a view of `table`."""

    def __init__(self, schema: Schema, table: Array | None = None) -> None:
        self.schema = tuple(schema)
        self.table = np.zeros(table_shape(schema), np.int64) if table is None else table
        if self.table.shape != table_shape(schema):
            raise PayloadError("its scores do not fit the study")
        self._columns, start = {}, 0
        for one in schema:
            self._columns[one.name] = slice(start, start := start + math.prod(one.shape) // len(self.table)), one.shape

    @classmethod
    def of(cls, schema: Schema, **values: Array) -> Self:
        """Values that the schema does not name are left out."""
        statistics = cls(schema)
        for one in schema:
            statistics[one.name] = values[one.name]
        return statistics

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> Array:
        columns, shape = self._columns[name]
        return self.table[:, columns].reshape(shape)

    def __setitem__(self, name: str, values: Array) -> None:
        self.table[:, self._columns[name][0]] = np.reshape(values, (len(self.table), -1))

    def __add__(self, other: "Statistics") -> "Statistics":
        if other.schema != self.schema:
            raise ValueError("only statistics of one schema add up")
        return Statistics(self.schema, self.table + other.table)

    def copy(self) -> "Statistics":
        return Statistics(self.schema, self.table.copy())

    def could_come_from(self, cases: int) -> bool:
        return all(one.could_come_from(self[one.name], cases) for one in self.schema)


def total(parts: Iterable[Statistics]) -> Statistics:
    first, *others = parts
    return sum(others, first)
