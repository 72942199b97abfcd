"""The plans for stated fingerprints and machines."""

import itertools

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from fedward.errors import InputError
from fedward.machine.resources import Machine
from fedward.metrics.fingerprint import Fingerprint, FingerprintSums, Region, fingerprint_schema, measure, summarise
from fedward.metrics.statistics import Statistics, total
from fedward.metrics.summands import Results
from fedward.study import Study, parse_study, study_hash
from fedward.study.levels import levels_of
from fedward.study.loading import overridden
from fedward.study.model_spec import ModelSpec
from fedward.study.recipe import make_plan
from fedward.study.written import plan_text, study_text
from support.organs import AUTO

GPU = Machine(memory=64_000, cache=1024, cores=16, gpu_memory=11_000)
CPU = Machine(memory=16_000, cache=1024, cores=2)
LESION = Region(0.8, (1e-4, 2e-3, 3e-2), (True, True, True), None)


def volumes(spacing, shape, regions=(LESION,), **more):
    extent = tuple(mm * side for mm, side in zip(spacing, shape, strict=True))
    return Fingerprint(3, 300, spacing, more.pop("fine", spacing), extent, regions=regions, **more)


def study_with(*keys):
    return parse_study(overridden(dict(AUTO), keys))


def plan(found, *keys, machines=(GPU,) * 3, names=("tumour",), sequences=1):
    spec = ModelSpec(tuple("abcd"[: sequences * (found.dimensions == 3)]), names)
    return make_plan(study_with(*keys), spec, found, machines)


@pytest.mark.parametrize(
    ("found", "sequences", "spacing", "patch"),
    [
        (volumes((1, 1, 1), (240, 240, 155)), 4, (1, 1, 1), (128, 128, 128)),
        (volumes((1, 1, 1), (138, 169, 138)), 4, (1, 1, 1), (128, 128, 128)),
        (volumes((0.77, 0.77, 1), (512, 512, 400), ct=True), 1, (0.77, 0.77, 1), (128, 128, 128)),
        (volumes((1, 1, 1), (35, 50, 36)), 1, (1, 1, 1), (40, 56, 40)),
        (volumes((0.62, 0.62, 3.6), (320, 319, 20)), 2, (0.62, 0.62, 3.6), (320, 256, 20)),
    ],
    ids=["brats", "cropped brats", "liver", "hippocampus", "prostate"],
)
def test_plans_agree_with_nnunets_published_ones_within_a_quarter(found, sequences, spacing, patch):
    study = plan(found, sequences=sequences).study
    assert study.image.spacing == pytest.approx(spacing, rel=0.25)
    assert study.shape == pytest.approx(patch, rel=0.25)


def test_a_coarse_axis_takes_its_tenth_percentile_and_is_pooled_later():
    study = plan(volumes((0.6, 0.6, 3.6), (320, 320, 20), fine=(0.5, 0.5, 3))).study
    assert study.image.spacing == [0.6, 0.6, 3]
    levels = list(levels_of(study.shape, study.image.spacing, 4))
    assert [level.stride[2] for level in levels] == [1, 1, 1, 2]
    assert [level.kernel[2] for level in levels] == [1, 1, 3, 3]


def test_thick_slices_get_a_2d_network_unless_the_study_says_otherwise():
    found = volumes((1, 5, 1), (256, 30, 256))
    assert (study := plan(found).study).shape == (256, 1, 256) and study.image.spacing == [1, None, 1]
    assert plan(found, "image.size=64").study.image.spacing == [1, 5, 1]
    assert 1 not in plan(found, "privacy={unit: patient, epsilon: 8}").study.shape


@pytest.mark.parametrize(
    ("names", "sides", "axes"),
    [
        (("a", "b"), (False, True, True), ["y", "z"]),
        (("Parotid_L", "ParotidRight"), (True, True, False), ["y"]),
        (("liver", "lesion"), (True, True, False), ["x", "y"]),
    ],
)
def test_nothing_is_mirrored_across_an_axis_that_tells_regions_apart(names, sides, axes):
    study = plan(volumes((1, 1, 1), (64,) * 3, (LESION, LESION._replace(two_sided=sides))), names=names).study
    assert study.augment.flip == study.prediction.mirror == axes


def test_an_absent_organ_counts_as_undrawn_and_an_absent_lesion_does_not():
    organ = Region(0.7, (0.01, 0.015, 0.02), (False,) * 3, None)
    found = volumes((1, 1, 1), (64,) * 3, (organ, LESION))
    assert plan(found, names=("organ", "lesion")).study.regions_may_be_missing == ["organ"]
    assert plan(found._replace(regions=(organ,))).study.regions_may_be_missing is False


sides, sizes = st.floats(8, 700), st.floats(0.3, 8)
stated_keys = st.sets(
    st.sampled_from(
        [
            "training.rounds=30",
            "training.lr=0.001",
            "training.batch_size=3",
            "training.local_epochs=2",
            "training.optimizer=sgd",
            "model.name=unet",
            "model.channels=[4, 8, 16]",
            "augment.flip=false",
            "image.intensity=minmax",
            "privacy={unit: patient, epsilon: 3}",
            "strategy.name=fsf3a",
        ]
    ),
    max_size=4,
)


@given(st.tuples(sizes, sizes, sizes), st.tuples(sides, sides, sides), st.booleans(), stated_keys, st.integers(9, 64))
def test_any_plan_is_a_valid_study_that_fits_and_keeps_the_stated_keys(spacing, shape, ct, keys, gigabytes):
    smallest, keys = CPU._replace(memory=1000 * gigabytes), sorted(keys)
    try:
        made = plan(volumes(spacing, shape, ct=ct), *keys, machines=[GPU, smallest])
    except InputError as error:
        assert "smallest plan needs" in str(error)
        return
    assert made.needs.megabytes <= smallest.memory
    text = plan_text(study_with(*keys), made.study, made.reasons)
    again = parse_study(yaml.safe_load(text))
    assert again == made.study.model_copy(update={"recipe": "none"})
    assert parse_study(overridden(again.model_dump(mode="json"), keys)) == again
    assert all(f"# {reason}" in text for reason in made.reasons.values())


@given(st.floats(15, 600))
def test_a_plan_fits_the_stated_minutes(minutes):
    made = plan(volumes((1, 1, 1), (128,) * 3), f"training.minutes={minutes}", machines=[GPU, CPU])
    assert made.needs.minutes <= minutes + 0.05


def test_minutes_that_no_plan_can_keep_are_refused():
    with pytest.raises(InputError, match=r"training\.minutes: the shortest plan needs"):
        plan(volumes((1, 1, 1), (128,) * 3), "training={minutes: 10, rounds: 99, local_steps: 999}", machines=[CPU])


def test_less_memory_gives_a_smaller_plan_and_too_little_says_what_to_change():
    found = volumes((1, 1, 1), (240, 240, 155))
    small, large = (plan(found, machines=[GPU, GPU._replace(gpu_memory=size)]) for size in (3000, 11_000))
    assert small.needs.gpu_megabytes <= 3000 < large.needs.gpu_megabytes
    with pytest.raises(InputError, match=r"a site has 1,000 MB.*image\.spacing"):
        plan(found, machines=[CPU._replace(memory=1000)])


def test_a_key_that_is_stated_with_its_default_binds_the_recipe_and_changes_the_hash():
    free, bound = study_with(), study_with("training.rounds=30")
    assert free != bound and study_hash(free) != study_hash(bound)
    for study in (free, bound):
        stored = Study.model_validate_json(study.model_dump_json())
        assert (stored, study_hash(stored)) == (study, study_hash(study))
        assert parse_study(yaml.safe_load(study_text(stored))) == study
    assert "rounds" not in free.model_dump()["training"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["recipe=none", "training.minutes=5"], "only `recipe: auto` goes by it"),
        (["image.size=[1, 1, 64]"], "only one"),
        (["image.size=[64, 64, 64]", "image.dimensions=2"], "takes one number or 2"),
        (["image.size=1"], "only one"),
        (["image.size=[4, 64, 64]"], "8 or more"),
        (["augment.flip=[x]", "prediction.mirror=[y]"], "augment.flip must have each"),
        (["training={local_steps: 5, local_epochs: 2}"], "state one of them"),
        (["training.loss=batch_dice_ce", "privacy={unit: sample, epsilon: 8}"], "mixes a batch"),
    ],
)
def test_what_cannot_work_is_refused_by_name(keys, message):
    with pytest.raises(InputError, match=message):
        study_with(*keys)


def fingerprints_of_splits(spacings, extent):
    """Of 25 random splits of synthetic scans, at three sites that merge their cases as real ones do."""
    schema, found = fingerprint_schema(3, 1), []
    blank = measure(np.ones((1, 4, 4, 4)), [np.ones((4, 4, 4), bool)], np.ones(3), False)
    cases = np.array([blank | {"spacing": np.array(own), "extent": np.array(extent)} for own in spacings], object)
    for seed in range(25):
        training = np.random.default_rng(seed).permutation(len(cases))[: round(0.7 * len(cases))]
        sums = (FingerprintSums(schema).exact(Results(cases[own], own, own), 1) for own in np.array_split(training, 3))
        found.append(summarise(total(Statistics(schema, one.values) for one in sums), 3))
    return found


@pytest.mark.parametrize(
    ("protocols", "extent", "dimensions"),
    [
        ({(3.75, 3.75, 2.5): 26, (3.75, 3.75, 4.1): 30, (3.75, 3.75, 5): 14, (3.75, 3.75, 7): 40}, (240, 240, 150), 2),
        ({(0.8, 0.8, 1): 50, (0.8, 0.8, 5): 50}, (400, 400, 300), 3),
        ({(1, 1, 3.99): 50, (1, 1, 4.01): 50}, (240, 240, 160), 2),
        ({(3.9, 3.9, 2.5): 35, (4.7, 4.7, 3): 25}, (270, 270, 210), 3),
        ({(1, 1, 1): 100}, (35, 50, 36), 3),
    ],
    ids=["mostly thick", "half thin and half thick", "a nominal 4 mm", "coarse within a slice", "isotropic"],
)
def test_no_split_or_machine_turns_a_2d_plan_into_a_3d_one(protocols, extent, dimensions):
    spacings = [spacing for spacing, count in protocols.items() for _ in range(count)]
    machines = [CPU._replace(cores=0.4), CPU._replace(cores=0.4, bfloat16=True), CPU, GPU]
    pairs = zip(fingerprints_of_splits(spacings, extent), itertools.cycle(machines))
    plans = (plan(found, machines=[machine] * 3) for found, machine in pairs)
    assert {3 - one.study.shape.count(1) for one in plans} == {dimensions}


@pytest.mark.parametrize(
    ("keys", "sites", "secure", "uplink"),
    [
        ((), 3, True, ("linear", 100)),
        (("model.channels=[8, 16, 32]",), 3, True, ("linear", None)),
        (("training.rounds=10",), 3, True, ("none", None)),
        (("strategy.quorum=3",), 5, True, ("linear", 100)),
        ((), 2, False, ("adaptive", 102)),
        (("strategy.quorum=2",), 3, False, ("adaptive", 102)),
        (("strategy.quorum=3",), 6, False, ("adaptive", 102)),
        (("strategy.name=fedbuff",), 3, False, ("adaptive", 102)),
        (("strategy.name=fedce",), 3, False, ("adaptive", 102)),
        (("strategy.combine=median",), 3, False, ("adaptive", 102)),
        (("holdout.folds=sites",), 3, False, ("adaptive", 102)),
        (("compression.uplink.codec=fp16",), 3, False, ("fp16", None)),
        (("privacy.secure_aggregation=false",), 3, False, ("adaptive", 102)),
    ],
)
def test_updates_are_hidden_wherever_the_study_needs_no_single_one(keys, sites, secure, uplink):
    study = plan(volumes((1, 1, 1), (240, 240, 155)), "training.rounds=40", *keys, machines=[GPU] * sites).study
    link = study.compression.uplink
    assert (study.privacy.secure_aggregation, (link.codec, link.ratio)) == (secure, uplink)


def private(patients, sites=3, noise="own", *keys):
    privacy = f"privacy={{unit: patient, epsilon: 3, noise: {noise}, secure_aggregation: true}}"
    found = volumes((1, 1, 3), (240, 240, 50))._replace(cases=patients)
    return plan(found, privacy, *keys, machines=(CPU,) * sites).study


def test_under_privacy_the_probe_grows_with_the_patients_and_shrinks_with_the_doses_of_noise():
    sizes = [private(*terms).model.channels[0] for terms in ((None,), (200, 10), (200, 3), (200, 3, "shared"))]
    assert sizes == sorted(sizes) and sizes[0] < sizes[2] < sizes[3]
    study = private(200)
    assert (study.model.name, study.strategy.name, study.image.spacing) == ("voxel_probe", "probe", None)
    assert study.shape[0] / study.shape[2] == pytest.approx(240 / 150, rel=0.05)


def test_the_private_probe_needs_no_spacing_and_gives_way_to_keys_that_need_a_network():
    assert plan(Fingerprint(3), "privacy={unit: sample, epsilon: 3}").study.model.name == "voxel_probe"
    assert private(200, 3, "own", "image.spacing=[1, 1, 3]", "training.minutes=5").model.name == "voxel_probe"
    assert private(200, 3, "own", "training.rounds=9").model.name == "dynunet"


def test_without_privacy_the_probe_is_a_candidate_only_where_patients_or_minutes_are_few():
    def weighs(cases, *keys):
        return plan(
            volumes((1, 1, 1), (40, 40, 40))._replace(cases=cases), *keys, machines=(CPU,) * 3
        ).study.weighs_probe

    assert weighs(25) and weighs(300, "training.minutes=3") and not weighs(300)
    assert not any(
        weighs(25, key)
        for key in (
            "model.name=unet",
            "holdout.validation=0",
            "training.select=last",
            "training.rounds=9",
            "training.minutes=0.5",
        )
    )
