"""The probe for segmentation: its gradient, its fit through the gate, and its model."""

import itertools

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from fedward.data.source import Source
from fedward.errors import InputError, RunError
from fedward.evaluation.scoring import Scoring
from fedward.inference.bundle import write_bundle
from fedward.inference.onnx_export import onnx_model
from fedward.inference.prediction import predict
from fedward.inference.trained import load_model
from fedward.metrics.summands import Results
from fedward.probe.voxels import _COUNT_WEIGHT, Stage, VoxelGradients, Voxels, draw_voxels, gradient_of
from fedward.report.model_card import model_card
from fedward.report.paper import paper_files
from fedward.report.run_page import render_report
from fedward.simulation.rescoring import evaluation_study
from fedward.site.policy import Policy, RefusalError
from fedward.storage.ledger import Spent, SubrunScored
from fedward.study.statement import privacy_statement
from fedward.study.subruns import subruns_of
from fedward.training.voxel_probe import VoxelProbe
from fedward.wire.messages import SumFeatures, decode_message, decode_values, encode_message
from support.blobs import BLOBS, SMALL_PROBE, write_blobs
from support.loopback import Loopback
from support.models import in_plain_monai, in_runtime, server_model, trained
from support.studies import study_of

OWN = "privacy={unit: patient, epsilon: 8}"
SHARED = "privacy={unit: patient, epsilon: 8, noise: shared, secure_aggregation: true}"


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("blobs") / "pictures", 2, 90)


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    return write_blobs(tmp_path_factory.mktemp("blobs") / "volumes", 3, 18)


@pytest.fixture(scope="module")
def fitted(volumes, tmp_path_factory):
    return trained(tmp_path_factory.mktemp("fitted"), volumes, *SMALL_PROBE, document=BLOBS)


@pytest.fixture
def blobs(loopback, pictures):
    return lambda *keys, data=pictures, **options: loopback(*keys, data=data, document=BLOBS, **options)


def dice_on(model, data, out):
    """Of the bright and the dark blob, from the files that `predict` writes."""
    from PIL import Image

    predict(model, Source(path=data / "SECRET-0.png"), out, allow_shift=True)
    found, real = (np.array(Image.open(file)) for file in (*(out / "masks").iterdir(), data / "SECRET-0_mask.png"))
    return [2 * ((found == n) & (real == n)).sum() / ((found == n).sum() + (real == n).sum()) for n in (1, 2)]


def scored_again(federation, data):
    """Returns the summary of `fedward evaluate` on the run's own test cases."""
    (federation.folder / federation.id).symlink_to(federation.server)
    return Loopback(evaluation_study([federation.record()]), data, federation.folder, run="e" * 12).run().summary()


@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), dimensions=st.sampled_from([2, 3]), inputs=st.integers(1, 3))
def test_a_cases_gradient_is_autograds_and_owes_nothing_to_other_images(seed, dimensions, inputs):
    torch.manual_seed(seed)
    module, images = VoxelProbe(dimensions, inputs, 3, [4, 5]), torch.randn(2, inputs, *(9, 11, 8)[:dimensions])
    random = np.random.default_rng(seed)
    places = random.integers(images[0, 0].numel(), size=500)
    with torch.no_grad():
        features = module.inputs_at(places, 1, images)[0]
        assert features == approx(module.inputs_at(places, 1, images[:1])[0], abs=1e-3)
        assert module(torch.zeros_like(images)).isfinite().all()
    # One region is drawn, with some voxels ignored. One is absent, and one was not drawn.
    truth = np.column_stack([random.choice([-1, 0, 1], 500), np.zeros(500), -np.ones(500)]).astype(np.int8)
    weights = random.uniform(0.1, 2, 500).astype(np.float32)

    logits, real = module.stages[1](*features[None].tensor_split(2, dim=1))[0].T, torch.tensor(truth > 0).float()
    share, smoothing = torch.tensor((truth >= 0) * weights[:, None] / 500), torch.tensor([0, 0.01, 0.01])
    found = logits.sigmoid()
    dice = (2 * (share * found * real).sum(0) + smoothing) / ((share * (found + real)).sum(0) + smoothing)
    entropy = torch.nn.functional.binary_cross_entropy_with_logits(logits, real, share, reduction="sum")
    (entropy - dice.sum()).backward()
    scaled = zip(module.stages[1].parameters(), (1, 1, 1, 0.4, 1), strict=True)
    expected = np.concatenate([scale * one.grad.numpy().ravel() for one, scale in scaled])

    ours = gradient_of(module.read()[1], Voxels(features.T.numpy(), truth, weights), 0, np.ones(3, np.float32))
    assert ours[:-1] / np.linalg.norm(ours[:-1]) == approx(expected / np.linalg.norm(expected), abs=1e-4)
    assert np.linalg.norm(ours) <= 1 + 1e-9


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((14, 11), [0.9694, 0.5586, 1.1235, 2.6021]), ((9, 12, 10), [-0.1775, -0.4257, -0.9516, -0.3802])],
)
def test_a_stored_probe_keeps_its_meaning(shape, expected):
    """Its file holds no features, so a change to them needs a new format."""
    random, module = np.random.default_rng(0), VoxelProbe(len(shape), 2, 2, [3, 3])
    module.write([Stage(*(random.normal(0, 0.2, one.shape) for one in stage)) for stage in module.read()])
    with torch.no_grad():
        logits = module(torch.tensor(random.normal(size=(1, 2, *shape)).cumsum(axis=2)).float()).ravel()
    assert logits[:: len(logits) // 4].tolist() == approx(expected, abs=2e-3)


def test_sampled_voxels_find_a_tiny_region_and_weigh_back_to_the_whole_image():
    regions = np.zeros((2, 40, 40, 40), bool)
    regions[0, :20], regions[1, 30:33, 30:33, 30:33] = True, True
    places, weights = draw_voxels(regions, np.random.default_rng(0))
    inside = regions.reshape(2, -1)[:, places]
    assert inside[1].sum() > 15 and (inside * weights).mean(axis=1) == approx(regions.mean(axis=(1, 2, 3)), rel=0.3)


def test_an_exact_sum_holds_nothing_of_a_region_that_few_patients_have():
    random, stage = np.random.default_rng(0), VoxelProbe(2, 1, 2, [4, 4]).read()[0]
    features = random.normal(size=(500, stage.hidden.shape[1]))

    def summed(rare):
        def voxels_of(case):
            truth = np.column_stack([features[:, 0] > 0, rare * (case == 0)]).astype(np.int8)
            return Voxels(features, truth, np.ones(500))

        rows = Results(np.arange(5), np.empty((5, 0)), np.arange(5))
        return VoxelGradients(voxels_of, stage, 0, np.ones(2)).exact(rows, 5).values

    assert summed(features[:, 1] > 0) == approx(summed(features[:, 2] > 1)) and summed(features[:, 1] > 0)[:-1].any()


def test_it_learns_volumes_of_any_shape_and_its_documents_describe_it(fitted):
    record = fitted.record()
    assert fitted.summary()["test"]["dice"] > 0.8 and record.study.privacy.secure_aggregation
    methods = next(text.decode() for name, text in paper_files(record).items() if "methods" in name)
    for text in (model_card(record), methods, render_report(record)):
        assert "fixed features" in text and "linear head" not in text and "patches" not in text
    assert "2 stages with 6 and 6 hidden units" in methods and "resized to 16 × 16 × 16" in methods


def test_evaluating_it_gives_its_runs_scores(fitted, volumes):
    assert scored_again(fitted, volumes)["test"] == fitted.summary()["test"]


def test_its_pooled_baseline_takes_the_same_steps_and_its_statement_tells_of_no_tuning(tmp_path):
    study = study_of(tmp_path, *SMALL_PROBE, "evaluation.baselines=[pooled]", document=BLOBS)
    assert [one.study.training.local_steps for one in subruns_of(study, "abc")] == [8]
    assert "fine-tunes" not in str(privacy_statement(study_of(tmp_path, "model.name=voxel_probe", document=BLOBS)))


@pytest.mark.process
def test_its_exports_give_predicts_probabilities_on_the_files_grid(fitted, volumes, tmp_path):
    model, file = server_model(fitted), volumes / "SECRET-0.nii.gz"
    predict(model, Source(path=file), tmp_path / "out", probabilities=True)
    [ours] = (nibabel.load(one).get_fdata() for one in (tmp_path / "out" / "probabilities").iterdir())
    upright = nibabel.as_closest_canonical(nibabel.load(file)).get_fdata(dtype=np.float32)
    theirs = np.moveaxis(in_runtime(onnx_model(model), upright[None, None])[0], 0, -1)[::-1]
    assert (ours > 0.5).any() and theirs == approx(ours, abs=0.02)

    write_bundle(model, tmp_path / "bundle")
    in_plain_monai({str(tmp_path / "bundle"): [{"image": [str(file)]}]})
    [mask] = map(nibabel.load, (tmp_path / "bundle" / "eval").rglob("*.nii.gz"))
    assert mask.affine == approx(nibabel.load(file).affine)
    assert ours[mask.get_fdata() != (ours > 0.5)] == approx(0.5, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("privacy", [OWN, SHARED])
def test_the_recipes_private_probe_learns_within_epsilon_though_it_breaks_off(blobs, pictures, privacy, tmp_path):
    keys, sums = (privacy, "image.size=16", "training.local_steps=12"), itertools.count()
    broken = blobs(
        *keys, tamper=lambda site, task, reply: None if task == "sumfeatures" and next(sums) == 43 else reply
    )
    with pytest.raises(RunError, match="was late"):
        broken.run()
    resumed = blobs(*keys, folder=broken.folder).run()
    spent = {row.site: row.epsilon for row in resumed.entries(Spent)}
    assert spent == approx(dict.fromkeys("abc", 8), abs=1e-3) and max(spent.values()) <= 8
    assert (model := server_model(resumed)).study.model.name == "voxel_probe"
    assert min(dice_on(model, pictures, tmp_path / "out")) > 0.7


@pytest.mark.parametrize("change", [{"stage": 16}, {"kind": "exact"}, {"parameters": b""}])
def test_a_site_gives_no_sum_that_the_probe_does_not_have(blobs, change):
    federation = blobs(*SMALL_PROBE, "privacy.secure_aggregation=false")
    send = federation.send

    def changed(site, name, message):
        task = decode_message(message)
        send(site, name, encode_message(task._replace(**change)) if isinstance(task, SumFeatures) else message)

    federation.send = changed
    with pytest.raises(RunError, match=r"(?i)site a"):
        federation.run()


def test_a_site_that_withholds_counts_gives_none_in_its_sums(blobs):
    counts = {}

    def note(site, task, reply):
        if task == "sumfeatures":
            (total,) = decode_message(reply).totals
            counts[site] = decode_values(total, len(total.values) // 4)[-1] / _COUNT_WEIGHT
        return reply

    keys = *SMALL_PROBE, "privacy.secure_aggregation=false", "training.local_steps=1"
    blobs(*keys, tamper=note).write_policy("release_counts: false", ["a"]).run()
    assert counts == approx({"a": 1, "b": 18, "c": 18})


def test_a_region_that_most_masks_leave_undrawn_is_learned_from_the_others(blobs, tmp_path):
    data = write_blobs(tmp_path / "data", 2, 36, undrawn=lambda case: case % 4)
    keys = *SMALL_PROBE, "privacy.secure_aggregation=false", "training.local_steps=14"
    found = {
        stated: dice_on(
            server_model(blobs(*keys, f"regions_may_be_missing={stated}", data=data).run()), data, tmp_path / stated
        )[1]
        for stated in ("true", "false")
    }
    assert found["true"] > 0.8 and found["true"] > found["false"]


@pytest.mark.slow
def test_folds_and_baselines_each_fit_their_own(blobs):
    keys = *SMALL_PROBE, "privacy.secure_aggregation=false", "training.local_steps=6"
    federation = blobs(*keys, "holdout.folds=2", "evaluation.baselines=[local, pooled]").run()
    assert [row.name for row in federation.entries(SubrunScored)] == ["local", "pooled", "fold-1", "fold-2"]
    scoring = Scoring(federation.study.target, tuple(BLOBS["regions"]))
    tallies = [tally for row in federation.entries(SubrunScored) for tally in row.sites.values()]
    assert len(tallies) == 12 and min(scoring.main(scoring.score(scoring.from_ledger(one))) for one in tallies) > 0.7


@pytest.mark.slow
def test_validation_chooses_between_the_probe_and_the_network(blobs, tmp_path, monkeypatch):
    data = write_blobs(tmp_path / "data", 2, 30)
    keys = "image.size=16", "privacy.secure_aggregation=false", "training.rounds=2", "training.precision=float32"
    keys += ("model.from_probe=true",)
    monkeypatch.setattr("fedward.study.defaults.PROBE_STEPS", 8)
    hasty = blobs(*keys, "training.local_steps=1", data=data).run()
    for file in (hasty.server / "model.safetensors", hasty.site_folder("a") / "model.safetensors"):
        assert load_model(file).study.model.name == "voxel_probe"
    assert hasty.summary()["test"]["dice"] > 0.8 and min(dice_on(server_model(hasty), data, tmp_path / "out")) > 0.7
    assert "The probe was kept in place of the network" in (card := model_card(hasty.record()))
    assert "resized to 32 × 32 pixels" in card
    assert scored_again(hasty, data)["test"] == hasty.summary()["test"]
    assert evaluation_study([hasty.record()], [OWN, "holdout.method=independent"]).privacy.differential
    with pytest.raises(InputError, match="is the probe for segmentation"):
        blobs(f"model.pretrained={hasty.server}")

    monkeypatch.setattr("fedward.study.defaults.PROBE_STEPS", 1)
    patient = blobs(*keys, "training.local_steps=25", data=data).run()
    assert server_model(patient).study.model.name == "dynunet" and patient.summary()["test"]["dice"] > 0.7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (("strategy.name=probe", "model.name=unet"), "go together"),
        (("model.name=voxel_probe", "strategy.name=fedprox"), "go together"),
        (("strategy.name=probe", "training.local_steps=501"), "takes 1 to 1000"),
        (("strategy.name=probe", "training.lr=0.1"), "training.lr: the probe"),
        (("strategy.name=probe", "privacy={unit: site, epsilon: 8}"), "not a site"),
        (("model={name: unet, from_probe: true}", OWN), "exact validation scores"),
        (("model={name: unet, from_probe: true}", "strategy.fine_tune_epochs=1"), "cannot personalise"),
    ],
)
def test_keys_that_it_would_ignore_are_refused(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        study_of(tmp_path, *keys, document=BLOBS)


def test_a_policy_that_lists_its_models_must_list_the_probe_beside_a_network(tmp_path):
    study = study_of(tmp_path, "model={name: unet, from_probe: true}", document=BLOBS)
    Policy(models=["unet", "voxel_probe"]).require(study)
    with pytest.raises(RefusalError, match="do not include voxel_probe"):
        Policy(models=["unet"]).require(study)
