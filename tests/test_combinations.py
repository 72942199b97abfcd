"""A seeded sample of task × strategy × codec × privacy, in which every value of each occurs."""

import random
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from fedward.report.run_page import render_report
from fedward.storage.ledger import Contribution, Spent
from fedward.study.combinations import CODECS, PRIVACY, TASKS, keys_of, page, refusals
from fedward.study.strategy import PRESETS
from support.backbones import probing
from support.blocks import blocks_study, write_blocks

pytestmark = pytest.mark.slow

KINDS = list(product(TASKS, (2, 3)))


def sample(size=32):
    """Each kind of study also meets DP-SGD with noised scores, and secure aggregation."""
    combinations = list(product(KINDS, PRESETS, CODECS, PRIVACY))
    random.Random(0).shuffle(combinations)

    def traits(one):
        kind, _, _, privacy = one
        met = {"noised": PRIVACY[privacy].get("unit") == "patient", "summed": "secure_aggregation" in PRIVACY[privacy]}
        return {*enumerate(one), *((kind, name) for name, does in met.items() if does)}

    unseen, chosen = set().union(*map(traits, combinations)), []
    for least in (4, 3, 2, 1):
        for one in combinations:
            if len(unseen & traits(one)) >= least and not refusals(one[0][0], *one[1:]):
                chosen.append(one)
                unseen -= traits(one)
    assert not unseen and len(chosen) <= size
    return [(*kind, *rest) for kind, *rest in chosen]


@pytest.mark.parametrize(("task", "dimensions", "strategy", "codec", "privacy"), sample())
def test_what_passes_validation_runs(loopback, backbone, tmp_path, task, dimensions, strategy, codec, privacy):
    keys = ["training.rounds=2", "training.batch_size=16", "simulation.split=iid", "strategy.core_epochs=1"]
    keys.append("compression.downlink.codec=adaptive")
    data = write_blocks(tmp_path / "data", task, dimensions, cases=24)
    document = blocks_study(task, dimensions, scaled=True) | keys_of(strategy, codec, privacy)
    if strategy == "probe":
        keys, document = ["simulation.split=iid"], probing(document, backbone)
    federation = loopback(*keys, data=data, document=document)
    if PRIVACY[privacy].get("unit") == "patient":
        federation.write_policy("require_unit: patient", federation.sites[1:])
    assert "Privacy" in render_report(federation.run().record())
    summary = federation.summary()
    assert (summary["status"], summary["rounds"], summary["troubles"]) == (
        "finished",
        federation.study.training.rounds,
        0,
    )
    assert federation.entries(Contribution) and all(np.isfinite(values).all() for values in federation.model().values())
    assert bool(federation.entries(Spent)) == ("unit" in PRIVACY[privacy])


@pytest.mark.timeout(900)
def test_the_manuals_table_is_the_codes():
    written = (Path(__file__).parents[1] / "docs" / "combinations.md").read_text()
    assert written == "\n".join(page()) + "\n", "run `make jobs`"
