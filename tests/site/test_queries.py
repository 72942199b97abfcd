"""Every query keeps to its bound, and no exact answers can be subtracted down to a few patients."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedward.metrics.appearance import AppearanceSums
from fedward.metrics.fingerprint import FingerprintSums, fingerprint_schema, measure
from fedward.metrics.summands import CaseCount, CohortCount, Outer, PatientCount, Results, Summand
from fedward.metrics.traits import Histograms
from fedward.metrics.typical import TypicalProbabilities
from fedward.probe.foreign import DistanceCounts
from fedward.probe.head import pack_floats
from fedward.probe.patients import PatientSums
from fedward.probe.queries import FeatureSums, Shapes
from fedward.probe.voxels import Stage, VoxelGradients, Voxels
from fedward.site.gate.answered import AnsweredSets, is_safe
from fedward.site.gate.predictors import PredictorSums
from fedward.site.gate.queries import Query, Release, bounded_sums, over_all, rows_of
from fedward.site.scoring import ScoreSums
from fedward.targets import TARGETS, LabelTarget
from support.queries import cases_of, disclosure, score_query
from support.scores import random_results

ROWS, WIDTH = 9, 8
LABEL_TASKS = [name for name, target in TARGETS.items() if isinstance(target, LabelTarget)]


class Greedy(CaseCount):
    """It claims far more than its share, and some of that is not even finite."""

    def vectors(self, rows, units):
        return [Outer(rows.values, rows.values[:, ::-1], symmetric=True), Outer.of(rows.values**3)]


class JointlyGreedy(Greedy):
    joint = True


def counts(kind):
    return lambda random: (kind(), np.empty((ROWS, 0)), np.empty((ROWS, 0)))


def greedy(kind):
    return lambda random: (kind(), random.choice([1e9, -3, 0.1, np.inf, np.nan], (ROWS, 3)), np.empty((ROWS, 0)))


def scores(task, final):
    return lambda random: (ScoreSums(TARGETS[task], "abc", final), *random_results(task, final, random, ROWS)[:2])


def fingerprint(random):
    images = [random.normal(0, 900, (1, *random.integers(4, 9, 3))) for _ in range(ROWS)]
    measures = [measure(one, [one[0] > 0], random.uniform(0.3, 6, 3), True) for one in images]
    measures = [one | {"outcome": 1e3 * random.normal(size=1)} for one in measures]
    return FingerprintSums(fingerprint_schema(3, 1, True)), np.array(measures, object), np.empty((ROWS, 0))


def features(task, kind, sums=FeatureSums, predictors=0):
    def make(random):
        shapes, size = (
            Shapes(replace(TARGETS[task].head(WIDTH, len(TARGETS[task].fixed_outputs) or 3), predictors=predictors)),
            10.0 ** random.integers(-3, 30),
        )
        parameters = pack_floats(*(size * random.normal(size=shape) for shape in shapes.of_parameters(kind)))
        values = random.normal(size=(ROWS, WIDTH)) * 10.0 ** random.integers(-3, 4)
        return sums(shapes.head, "abc", kind, parameters), values, random_results(task, True, random, ROWS).truth

    return make


def voxels(random):
    size = 10.0 ** random.integers(-3, 30)
    stage = Stage(
        *((size * random.normal(size=shape)).astype("f4") for shape in ((3, WIDTH), 3, (2, WIDTH), (2, 3), 2))
    )
    each = [Voxels(random.normal(size=(40, WIDTH)), random.integers(-1, 2, (40, 2)), np.ones(40)) for _ in range(ROWS)]
    return VoxelGradients(each.__getitem__, stage, 0, np.ones(2)), np.arange(ROWS), np.empty((ROWS, 0))


QUERIES = {
    "voxels": voxels,
    **{kind.__name__: counts(kind) for kind in (CaseCount, CohortCount, PatientCount)},
    **{kind.__name__: greedy(kind) for kind in (Greedy, JointlyGreedy)},
    **{f"{task} scores {final}": scores(task, final) for task in TARGETS for final in (False, True)},
    "fingerprint": fingerprint,
    "predictors": lambda random: (PredictorSums(1), random.normal(0, 99, (ROWS, 2)), np.empty((ROWS, 0))),
    **{f"{k} beside predictors": features("survival", k, predictors=4) for k in ("centre", "gram", "gradient")},
    "histograms": lambda random: (Histograms(), random.choice([1e30, -3, 0, np.nan], (ROWS, 3)), np.empty((ROWS, 0))),
    "appearance": lambda random: (AppearanceSums(None), random.normal(0, 9, (ROWS, WIDTH)), np.empty((ROWS, 0))),
    "distances": lambda random: (DistanceCounts(), random.lognormal(0, 9, (ROWS, 1)), np.empty((ROWS, 0))),
    "typical": lambda random: (TypicalProbabilities(3), random.normal(0, 30, (ROWS, 3)), np.empty((ROWS, 0))),
    **{f"{t} {k}": features(t, k) for t in LABEL_TASKS for k in ("counts", "centre", "gram", "gradient")},
    **{f"{t} calibration": features(t, "calibration") for t in ("classification", "multilabel", "ordinal")},
    **{f"patients' {k}": features("classification", k, PatientSums) for k in ("counts", "centre", "gram", "gradient")},
}


def test_those_are_all_the_queries():
    def below(kind):
        return {one for child in kind.__subclasses__() for one in (child, *below(child))}

    assert {type(make(np.random.default_rng(0))[0]) for make in QUERIES.values()} == below(Summand)


@pytest.mark.parametrize("name", QUERIES)
@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), unit=st.sampled_from(["patient", "sample"]), overlap=st.integers(1, 2))
def test_one_patient_with_any_rows_moves_a_sum_by_no_more_than_its_bound(name, seed, unit, overlap):
    random = np.random.default_rng(seed)
    summand, values, truth = QUERIES[name](random)
    rows = Results(values, truth, random.integers(3, size=ROWS).astype(str))
    # A row may lie in more groups than the query says.
    groups = {(str(place),): random.random(ROWS) < 0.7 for place in range(1 if "gram" in name else 3)}

    def summed(kept):
        own, cases = rows.only(kept), [(case,) for case in cases_of(rows.patients[kept])]
        query = Query(summand, own, cases, {label: one[kept] for label, one in groups.items()}, overlap=overlap)
        return bounded_sums(replace(query, pooled=isinstance(summand, PatientSums)), unit)

    rest = rows.patients != rows.patients[0] if unit == "patient" else np.arange(ROWS) > 0
    (whole, bound), (fewer, _) = summed(np.ones(ROWS, bool)), summed(rest)
    assert np.isfinite(whole).all() and np.linalg.norm(whole - fewer) <= bound * (1 + 1e-9)


@pytest.mark.parametrize("task", TARGETS)
def test_clipping_takes_nothing_from_honest_scores(task):
    from fedward.metrics.statistics import noised_schema
    from fedward.metrics.summands import noised_statistics

    results, target = (
        random_results(task, True, np.random.default_rng(0), 600 if task != "segmentation" else 9),
        TARGETS[task],
    )
    sums = bounded_sums(score_query(task, results), "patient")[0]
    sent = noised_statistics(noised_schema(target.schema(3, True)), sums, 1)
    assert np.array_equal(sent.table, target.statistics(results, True).coarsened().table)


def marks(*ranges, size=40):
    return np.array([[number in own for number in range(size)] for own in ranges], bool).reshape(-1, size)


@pytest.mark.parametrize(
    ("earlier", "wanted", "safe"),
    [
        ([], range(5), True),
        ([], range(4), False),
        ([range(20)], range(20), True),
        ([range(20)], range(21), False),
        ([range(20)], range(15), True),
        ([range(20)], range(16), False),
        ([range(10), range(10, 20)], range(20), True),
        ([range(10), range(10, 20)], range(21), False),
        ([range(40), range(10)], range(11, 40), False),
        ([range(40), range(10), range(30, 40)], range(10, 26), False),
        ([range(40), range(10), range(30, 40)], range(10, 25), True),
    ],
)
def test_a_set_must_follow_from_the_earlier_ones_or_lie_far_from_all_that_does(earlier, wanted, safe):
    assert is_safe(marks(wanted)[0], marks(*earlier), np.arange(40), 5) == safe


def test_many_images_of_one_patient_are_one_patient():
    patients = np.array([0] * 20 + list(range(1, 21)))
    assert not is_safe(marks(range(40))[0], marks(range(20, 40)), patients, 5)


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_no_sum_or_difference_of_answered_sets_leaves_a_few_patients(tmp_path_factory, seed):
    random, home, cases = np.random.default_rng(seed), tmp_path_factory.mktemp("site"), cases_of(range(40))
    answered = [np.zeros(40, int)]
    for _ in range(12):
        low, high = sorted(random.integers(41, size=2))
        # Each set comes in another job.
        with (record := AnsweredSets(home, "data")).deciding():
            allowed = record.allowed(cases[low:high], "", 5, trim=random.random() < 0.5)
        answered.append(np.pad(allowed, (low, 40 - high)).astype(int))
    assert sum(map(np.any, answered)) >= 2
    for first, second, third in itertools.product(answered, repeat=3):
        assert not any(0 < np.count_nonzero(left) < 5 for left in (first - second, first - second - third))


def counted(home, cases):
    query = Query(CaseCount(), rows_of(cases), [(case,) for case in cases], {("train",): np.ones(len(cases), bool)})
    return [len(places) for places, _ in disclosure("classification", 5, home).released(query).values()]


def test_a_dataset_that_grows_or_shrinks_by_a_patient_is_still_answered(tmp_path):
    cases = cases_of(range(60))
    assert [counted(tmp_path, cases[:size]) for size in (30, 31, 34, 35, 30)] == [[30], [30], [30], [35], [30]]
    # Whoever withdraws is in no later sum, so a few others must go too.
    assert counted(tmp_path, cases[1:30]) == [24]


def test_the_same_pixels_under_another_name_are_the_same_patients(tmp_path):
    cases = [replace(case, digests=(case.id.encode(),)) for case in cases_of(range(20))]
    with (record := AnsweredSets(tmp_path, "first")).deciding():
        assert record.allowed(cases, "", 5, trim=False).all()
    with (record := AnsweredSets(tmp_path, "copy")).deciding():
        assert not record.allowed([replace(case, id=f"x{case.id}") for case in cases[1:]], "", 5, trim=False).any()


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from([1, 3, 8]), st.sampled_from(["classification", "multilabel"]))
def test_no_group_that_leaves_is_small_and_nor_is_the_rest(tmp_path_factory, seed, smallest, task):
    random = np.random.default_rng(seed)
    patients = np.sort(random.integers(size := random.integers(5, 80), size=2 * size))
    groups = random.choice(list("wxyz"), size, p=random.dirichlet([0.7] * 4))[patients]
    labels = np.eye(3)[random.choice(3, size, p=[0.5, 0.4, 0.1])[patients]]
    results = Results(random.normal(size=labels.shape), labels if task == "multilabel" else labels.argmax(1), patients)
    rules, whole = disclosure(task, smallest, tmp_path_factory.mktemp("site")), score_query(task, results)

    def positives(answer):
        """For each sum, the cases that it counts as having each label."""
        for places, rows in answer.values():
            truth = rows.truth if task == "multilabel" else np.eye(3)[rows.truth]
            yield np.array([np.isin(np.arange(len(patients)), places[column == 1]) for column in truth.T])

    total = sum(positives(rules.released(whole)))
    answer = rules.released(replace(whole, groups={(name,): groups == name for name in "wxyz"}, subgroups=True))
    members = [groups == name for (name,) in answer]
    for chosen in (*members, ~np.any(members, axis=0)) if members else ():
        assert not 0 < len(set(patients[chosen])) < max(5, smallest if np.any(total) else 0)
    for cells in (*positives(answer), total - sum(positives(answer))) if members else ():
        assert not any(0 < len(set(patients[cell != 0])) < smallest for cell in cells)


def summed_features(task, home, kept=slice(None), outputs=("a", "b", "rare")):
    """Which of 41 patients are in the probe's sum. The last alone has the third label."""
    labels, cases = np.r_[np.arange(40) % 2, 2], np.array(cases_of(range(41)))[kept].tolist()
    truth = (labels if task == "classification" else np.eye(3)[labels])[kept]
    summand = FeatureSums(TARGETS[task].head(WIDTH, 3), outputs, "exact")
    query = over_all(("train",), summand, rows_of(cases, np.ones((len(cases), WIDTH)), truth), cases, Release())
    return {int(one) for _, rows in disclosure(task, 5, home).released(query).values() for one in rows.patients}


@pytest.mark.parametrize("tasks", list(itertools.permutations(["classification", "multilabel"])))
def test_two_tasks_sums_of_features_do_not_differ_by_the_patient_with_a_rare_label(tmp_path, tasks):
    first, second = (summed_features(task, tmp_path) for task in tasks)
    assert min(len(first), len(second)) >= 25 and not 0 < len(first ^ second) < 5


def test_another_spelling_of_a_class_is_the_same_class(tmp_path):
    first = summed_features("classification", tmp_path)
    fewer = np.setdiff1d(np.arange(41), [0, 1, 3, 5, 7, 9])
    second = summed_features("classification", tmp_path, fewer, ("A", "B", "RARE"))
    assert not 0 < sum(one % 2 == 0 for one in first ^ second) < 5
