import shutil

import numpy as np
from PIL import Image
from pytest import approx
from sklearn.linear_model import LogisticRegression

from fedward.data.cases import Case
from fedward.ledger import Agreed, Joined, Scored
from fedward.storage import load_arrays
from fedward.strategies.fedcmc import prune
from fedward.training.sbelm import Sbelm, posterior, sparse_logistic


def test_pruning_takes_the_easiest_down_to_the_floor_and_spares_the_rarest_classs_patients():
    rows = [
        ("p1", "common"),
        ("p2", "common"),
        ("p3", "common"),
        ("p4", "common"),
        ("p5", "rare"),
        ("p5", "rare"),
        ("p6", "rare"),
    ]
    pool = [Case(str(n), patient, (), label) for n, (patient, label) in enumerate(rows)]
    errors = np.array([0.03, 0.01, 0.02, 0.5, 0.02, 0.01, 0.01])
    assert [case.id for case in prune(pool, pool, errors, 0.1, {"common": 2, "rare": 1})] == ["0", "3", "4", "6"]


def test_the_posterior_is_ridge_logistic_regression_with_its_curvature():
    random = np.random.default_rng(0)
    design, targets = random.normal(size=(80, 3)), random.random(80) < 0.4
    mode, _ = posterior(design, targets, np.full(3, 2.0), np.zeros(3))
    assert mode == approx(
        LogisticRegression(C=0.5, fit_intercept=False, tol=1e-9).fit(design, targets).coef_[0], abs=1e-4
    )
    # Four even cases at x = 1: the mode is 0, and the curvature 4·¼ + α.
    mode, covariance = posterior(np.ones((4, 1)), np.array([True, False] * 2), np.array([3.0]), np.zeros(1))
    assert (mode.item(), covariance.item()) == approx((0, 0.25))


def test_irrelevant_weights_are_pruned():
    random = np.random.default_rng(0)
    design = random.normal(size=(600, 30))
    weights = sparse_logistic(design, random.logistic(size=600) < 2 * design[:, 0] - 2 * design[:, 1])
    assert weights[:2] == approx([2, -2], abs=0.45)
    assert np.count_nonzero(weights) < 15


def test_sbelm_separates_classes_and_bears_one_that_is_absent():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=300)
    features = 3 * np.eye(10)[labels] + random.normal(size=(300, 10))
    machine = Sbelm.fit(features[:200], labels[:200], 4, 50, random)
    assert np.mean(machine.log_probabilities(features[200:]).argmax(axis=1) == labels[200:]) > 0.85


def test_fedcmc_prunes_scores_patients_and_keeps_the_personal_model_at_the_site(loopback):
    federation = loopback("strategy.name=fedcmc").run()
    assert all(0.4 * site.cases <= site.core_cases <= site.cases for site in federation.entries(Joined))
    assert sum(site.cases - site.core_cases for site in federation.entries(Joined)) > 0
    test = next(scored for scored in federation.entries(Scored) if scored.part == "test")
    assert (federation.entries(Agreed)[0].per_patient, test.pooled.count) == (True, 18)
    assert test.pooled.metrics["balanced_accuracy"] > 0.8
    assert "sbelm.weights" in load_arrays(federation.site_folder("a") / "model.safetensors")[0]
    assert "sbelm.weights" not in federation.model()


def test_five_copies_of_each_image_do_not_raise_d(loopback, shades, tmp_path):
    shutil.copytree(shades, data := tmp_path / "copies")
    rows = (data / "labels.csv").read_text().splitlines()
    for row in [row for row in rows if row.endswith(",a")]:
        for copy in range(4):
            # Each a little brighter, so that no two files are the same.
            Image.open(data / row.split(",")[0]).point(lambda value, copy=copy: value + copy + 1).save(
                data / f"{copy}{row.split(',')[0]}"
            )
            rows.append(f"{copy}{row}")
    (data / "labels.csv").write_text("\n".join(rows))
    plain, copied = (
        loopback("strategy.core_set=true", "training.rounds=1", data=d).run().entries(Joined)[0] for d in (shades, data)
    )
    assert copied.cases == 5 * plain.cases
    assert copied.core_cases < 1.5 * plain.core_cases
