"""Every target's statistics add up, and keep to the bounds that they declare."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward.metrics.statistics import Statistic, Statistics, total
from fedward.targets import TARGETS, Results
from support.scores import random_results


@pytest.mark.parametrize("task", TARGETS)
@given(st.integers(0, 999), st.booleans())
def test_statistics_are_the_sum_of_each_cases_and_no_case_passes_the_bound(task, seed, final):
    target, results = TARGETS[task], random_results(task, final, np.random.default_rng(seed))
    each = [target.statistics(Results(*(field[[case]] for field in results)), final) for case in range(6)]
    whole = target.statistics(results, final)
    assert whole.schema == tuple(target.schema(3, final))
    assert np.array_equal(total(each).table, whole.table)
    assert all(np.linalg.norm(case[one.name]) <= one.bound + 1e-9 for case in each for one in whole.schema)
    assert whole.could_come_from(6)
    assert not (whole + whole).could_come_from(1)


def test_statistics_of_unlike_shapes_share_one_table():
    schema = [Statistic("gram", (3, 3)), Statistic("counts", (2,))]
    statistics = Statistics.of(schema, gram=np.arange(9).reshape(3, 3), counts=[5, 7])
    received = Statistics(schema, (statistics + statistics).table.copy())
    assert (received["gram"][2].tolist(), received["counts"].tolist()) == ([12, 14, 16], [10, 14])
