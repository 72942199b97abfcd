"""A seeded sample of task × strategy × codec × privacy, in which every value of each occurs."""

import random
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from fedward.ledger import Contribution, Spent
from fedward.study.combinations import CODECS, PRIVACY, TASKS, keys_of, page, refusals
from fedward.study.strategy import PRESETS
from support.studies import PICTURES, VOLUMES


def sample(size=24):
    combinations = list(product(TASKS, PRESETS, CODECS, PRIVACY))
    random.Random(0).shuffle(combinations)
    unseen, chosen = {pair for one in combinations for pair in enumerate(one)}, []
    for one in combinations:
        if (unseen.intersection(enumerate(one)) or not unseen) and len(chosen) < size and not refusals(*one):
            chosen.append(one)
            unseen.difference_update(enumerate(one))
    assert not unseen
    return chosen


@pytest.mark.parametrize(("task", "strategy", "codec", "privacy"), sample())
def test_what_passes_validation_runs(loopback, shades, phantoms, task, strategy, codec, privacy):
    data, document = (shades, PICTURES) if task == "classification" else (phantoms, VOLUMES)
    keys = (
        "training.rounds=2",
        "simulation.split=iid",
        "strategy.core_epochs=1",
        "compression.downlink.codec=adaptive",
    )
    federation = loopback(*keys, data=data, document=document | keys_of(strategy, codec, privacy)).run()
    summary = federation.summary()
    assert (summary["status"], summary["rounds"], summary["troubles"]) == ("finished", 2, 0)
    assert federation.entries(Contribution) and all(np.isfinite(values).all() for values in federation.model().values())
    assert bool(federation.entries(Spent)) == ("unit" in PRIVACY[privacy])


def test_the_manuals_table_is_the_codes():
    written = (Path(__file__).parents[1] / "docs" / "combinations.md").read_text()
    assert written == "\n".join(page()) + "\n", "run `make jobs`"
