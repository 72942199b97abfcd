"""Whole probes and fine-tuning, on a tiny backbone with random weights."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from pytest import approx

from fedward.data.source import Source
from fedward.errors import InputError, RunError
from fedward.inference.bundle import write_bundle
from fedward.inference.onnx_export import onnx_model
from fedward.inference.prediction import predict
from fedward.machine.resources import Machine
from fedward.metrics.fingerprint import Fingerprint
from fedward.report.model_card import model_card
from fedward.report.run_page import render_report
from fedward.site.registry import unregister
from fedward.storage.ledger import Extracting, Planned
from fedward.study import parse_study, study_hash
from fedward.study.model_spec import assumed_spec
from fedward.study.recipe import make_plan
from fedward.training.backbones import BackboneClassifier
from fedward.training.network import Network
from fedward.wire.messages import Answered, decode_message, encode_message
from support.backbones import probing, write_backbone
from support.blocks import blocks_study, write_blocks
from support.command import fedward
from support.loopback import tap
from support.models import in_plain_monai, in_runtime, probabilities_in, rows_of, server_model
from support.studies import PICTURES, study_of, write_study

FOUR_LINES = {"name": "tiny", "task": "classification", "dataset": "shades", "recipe": "auto"}


def test_one_round_gives_the_pooled_head_however_the_sites_differ(probe):
    splits = ("{split: pooled}", "{split: dirichlet, alpha: 0.001, sites: 3}")
    pooled, skewed = (probe(f"simulation={split}", "holdout.validation=0").run() for split in splits)
    hidden = probe("holdout.validation=0", "privacy.secure_aggregation=true").run()
    for other in (skewed, hidden):
        assert other.model()["head.weight"] == approx(pooled.model()["head.weight"], rel=1e-2, abs=0.05)
    summary = skewed.summary()
    assert summary["rounds"] == 1 and summary["test"]["balanced_accuracy"] > 0.95
    assert [row.share for row in skewed.entries(Extracting)] == approx(np.arange(1, 21) / 20)
    assert "probabilities are not calibrated" in render_report(skewed.record())
    assert hidden.summary()["probe"]["shapley"] is None
    assert "there are no contribution scores" in render_report(hidden.record())


def test_shapley_values_add_up_to_the_gain_and_find_the_site_with_shuffled_labels(probe, shades, tmp_path):
    rows = [line.split(",") for line in (shades / "labels.csv").read_text().split()[1:]]
    random = np.random.default_rng(0)
    for place, row in enumerate(rows):
        row[0] = str(shades / row[0])
        row.append(["validation", "test", "train", "train", "train"][place // 2 % 5])
        if row[3:] == ["b", "train"]:
            row[1] = random.choice(["dark", "light", "middle"])
    (data := tmp_path / "labels.csv").write_text("\n".join(["path,label,patient_id,site,split", *map(",".join, rows)]))
    federation = probe(data=data).run()
    summary, validation = federation.summary(), federation.record().learning_curve()[1]
    values = {site: own["contribution"] for site, own in summary["sites"].items()}
    assert sum(values.values()) == approx(validation - 1 / 3) == approx(summary["probe"]["gain"])
    assert min(values, key=values.get) == "b" and "They are exact" in render_report(federation.record())


@pytest.mark.slow
@pytest.mark.parametrize(("task", "dimensions"), [("multilabel", 2), ("ordinal", 2), ("classification", 3)])
def test_findings_grades_and_volumes_are_learned_and_explained(loopback, backbone, tmp_path, task, dimensions):
    data = write_blocks(tmp_path / "data", task, dimensions, cases=90)
    federation = loopback("simulation.split=iid", data=data, document=probing(blocks_study(task, dimensions), backbone))
    assert federation.run().summary()["test"]["auc"] > 0.85
    outcome = predict(server_model(federation), Source(path=data), tmp_path / "out", pictures=True)
    assert not outcome.problems and (tmp_path / "out" / rows_of(outcome.table)[0]["picture"]).exists()


def test_a_site_is_sent_the_weights_once_and_computes_each_feature_once(probe, tmp_path, backbone, monkeypatch):
    def absent(*_, **__):
        raise InputError("no internet")

    monkeypatch.setattr("fedward.site.pretrained.locate_weights", absent)
    seen, features = [], BackboneClassifier.features
    monkeypatch.setattr(
        BackboneClassifier,
        "features",
        lambda own, images: seen.extend([] if images.is_meta else images) or features(own, images),
    )
    first = probe(folder=tmp_path / "sites").run()
    size = sum((backbone / name).stat().st_size for name in ("model.safetensors", "config.json"))
    assert first.summary()["pretrained"]["bytes"] == 3 * size and len(seen) == 180
    second = probe("seed=1", folder=tmp_path / "sites", run="ba9876543210").run()
    assert second.summary()["pretrained"]["bytes"] == 0 and len(seen) == 180
    assert first.summary()["bytes"]["down"] == approx(second.summary()["bytes"]["down"], abs=size / 10)

    [store] = (tmp_path / "sites" / "a" / "fedward-features").glob("*/*")
    assert store.stat().st_mode & 0o077 == 0
    unregister(tmp_path / "sites" / "a", "shades")
    assert not store.exists()


def test_sites_that_restart_at_every_task_give_the_same_head(probe):
    steady, restarting = (probe("simulation.split=pooled", restart=restart).run() for restart in (False, True))
    assert np.array_equal(steady.model()["head.weight"], restarting.model()["head.weight"])


def test_a_policy_keeps_rare_classes_out_of_the_sums_and_can_refuse_them(probe):
    heard = []
    federation = probe(tamper=tap(heard)).write_policy("smallest_cell: 5", "c").run()
    assert federation.summary()["probe"]["sites_left_out"] == ["c"]
    sums = [total for site, reply in heard if site == "c" and isinstance(reply, Answered) for total in reply.totals]
    labels = [total.label for total in sums if total.label[0] not in ("all", "training")]
    assert labels == [("train",)] * 2, "beside Table 1, only its fingerprint and its count"
    with pytest.raises(RunError, match="withholds counts, which a probe's sums show"):
        probe().write_policy("release_counts: false", "c").run()


def test_a_policy_keeps_rare_classes_out_of_a_secure_sum_too(probe):
    with pytest.raises(RunError, match="each label has too few patients"):
        probe("privacy.secure_aggregation=true").write_policy("smallest_cell: 500").run()


def test_class_weights_undo_the_calibration_and_the_card_says_so(probe):
    record = probe("training.class_weights=balanced").run().record()
    assert record.summary()["probe"]["validated"] and not record.summary()["probe"]["calibrated"]
    assert "shifted by class weights" in model_card(record) and "are not calibrated" in model_card(record)
    assert "Class weights then shifted the intercepts" in render_report(record)


def test_sums_that_are_not_finite_are_rejected_and_attributed(probe):
    def tamper(site, task, reply):
        if (site, task) != ("c", "sumfeatures"):
            return reply
        (summed,) = decode_message(reply).totals
        return encode_message(Answered((summed._replace(values=np.float32("nan").tobytes() + summed.values[4:]),)))

    summary = probe(tamper=tamper).run().summary()
    assert summary["troubles"] == 1 and summary["sites"]["c"]["weight"] == 0 and summary["test"]["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("keys", "trained"),
    [("model.blocks=1", "backbone.encoder.layer.2."), ("model.lora=2", "adapters."), ("model.head_only=true", "head.")],
)
def test_fine_tuning_starts_from_the_probe_and_sends_only_what_it_trains(probe, backbone, keys, trained):
    federation = probe("strategy.name=fedavg", "model.name=dinov2_small", "training={rounds: 2, select: last}", keys)
    assert federation.run().record().learning_curve()[0] > 0.95 < federation.summary()["test"]["balanced_accuracy"]
    network, model = Network(federation.study, server_model(federation).spec), federation.model()
    travelling = {spec.name for spec in (*network.layout.parameters, *network.layout.buffers)}
    assert travelling == {name for name in model if name.startswith((trained, "head."))}
    changed = {name for name, first in network.tensors().items() if not np.array_equal(first, model[name])}
    assert any(name.startswith(trained) for name in changed) and changed <= travelling


def test_the_probes_head_is_kept_if_fine_tuning_spoils_it(probe):
    summary = probe("strategy.name=fedavg", "model.name=transformers", "training={rounds: 1, lr: 5}").run().summary()
    assert summary["selected_round"] == 0 and summary["test"]["balanced_accuracy"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        "dinov2",
        "dinov2_with_registers",
        "dinov3_vit",
        "vit",
        "deit",
        "clip",
        "siglip",
        "convnext",
        "convnextv2",
        "resnet",
    ],
)
def test_each_kind_of_backbone_loads_whole_and_keeps_its_published_names(tmp_path, kind):
    import torch

    folder = write_backbone(tmp_path / "weights", kind)
    study = study_of(tmp_path, "image.size=[30, 44]", document=probing(PICTURES, folder))
    network = Network(study, assumed_spec(study))
    published = {
        name.removeprefix("vision_model."): own
        for name, own in safetensors.numpy.load_file(folder / "model.safetensors").items()
    }
    stored = {
        name.removeprefix("backbone.").removeprefix("vision_model."): own
        for name, own in network.tensors().items()
        if "backbone" in name
    }
    assert all(np.array_equal(own, published[name]) for name, own in stored.items())
    shutil.rmtree(folder)
    again = Network(study, assumed_spec(study), source=network.tensors())
    again.load(network.tensors())
    images = torch.randn(2, 3, 30, 44)
    assert torch.equal(again.module(images), network.module(images))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model_type": "bert"}, "its model_type is 'bert'"),
        ({"hidden_size": 32}, "it lacks"),
        ({"hidden_size": 8192, "num_hidden_layers": 50}, "the limit is 500 MB"),
        ({"num_hidden_layers": 10**9}, "more than 100 layers"),
        ({"patch_size": "big"}, "cannot be used"),
        ({"_attn_implementation": "someone/kernel", "attn_implementation": "someone/kernel", "auto_map": "x"}, None),
    ],
)
def test_a_configuration_is_refused_with_its_cause_and_names_no_code(tmp_path, backbone, keys, message):
    config = shutil.copytree(backbone, tmp_path / "weights") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | keys))
    study = study_of(tmp_path, document=probing(PICTURES, config.parent))
    if not message:
        assert Network(study, assumed_spec(study)).module.backbone.config._attn_implementation == "sdpa"
        return
    with pytest.raises(InputError, match=message):
        Network(study, assumed_spec(study))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("training.lr=0.1", "training.lr: the probe trains nothing"),
        ("training.rounds=3", "training.rounds: the probe trains nothing"),
        ("model={name: resnet18}", "needs the foundation model"),
        ("model.lora=4", "leave frozen"),
        ("privacy={unit: site, epsilon: 3}", "not a site"),
        ("privacy={unit: sample, epsilon: 3, noise: shared}", "needs secure_aggregation"),
        ("task=segmentation", "model.pretrained: it does not apply to voxel_probe"),
    ],
)
def test_a_key_that_the_probe_would_ignore_is_refused(probe, key, message):
    with pytest.raises(InputError, match=message):
        probe(key)


@pytest.mark.slow
@pytest.mark.process
def test_the_command_runs_a_planned_probe_that_predicts_and_exports_without_its_backbone(
    shades, backbone, tmp_path, monkeypatch
):
    from PIL import Image

    monkeypatch.chdir(tmp_path)
    weights = shutil.copytree(backbone, tmp_path / "weights")
    study = write_study(tmp_path, FOUR_LINES | {"model": {"pretrained": "weights"}})
    result = fedward("run", study, "--data", shades, "--out", run := tmp_path / "run")
    assert result.returncode == 0 and "computing features" in result.stderr, result.stderr
    plan = (run / "plan.yaml").read_text()
    assert "name: probe" in plan and "secure_aggregation: true" in plan and not list(run.rglob("*features"))
    assert "Each site sends at most" in fedward("plan", run / "plan.yaml").stdout
    shutil.rmtree(weights)
    assert fedward("evaluate", run, "--data", shades, "--out", tmp_path / "again").returncode == 0
    first, second = (json.loads((one / "summary.json").read_text())["test"] for one in (run, tmp_path / "again"))
    assert first == approx(second) and first["balanced_accuracy"] > 0.95

    from fedward.inference.trained import load_model

    model, pictures = load_model(run / "model.safetensors"), tmp_path / "pictures"
    pictures.mkdir()
    file = shutil.copy(shades / "SECRET-a-1-0.png", pictures)
    outcome = predict(model, Source(path=pictures), tmp_path / "predicted")
    [expected] = probabilities_in(outcome.table)
    image = np.asarray(Image.open(file)).transpose(2, 0, 1)[None] / 255
    assert rows_of(outcome.table)[0]["label"] == "light"
    assert in_runtime(onnx_model(model), image)[0] == approx(expected, abs=1e-3)
    write_bundle(model, tmp_path / "bundle")
    in_plain_monai({str(tmp_path / "bundle"): [{"image": str(file)}]})
    row = (tmp_path / "bundle" / "eval" / "predictions.csv").read_text().strip().split(",")
    assert list(map(float, row[1:])) == approx(expected, abs=1e-2)


def planned(machines, cases=3000, side=96.0, **keys):
    study = parse_study(FOUR_LINES | keys)
    return make_plan(study, assumed_spec(study), Fingerprint(2, cases, (1, 1), (1, 1), (side, side)), machines)


def test_the_recipe_picks_the_probe_or_fine_tuning_and_says_why():
    cpu, gpu = Machine(16_000, 256, 2), Machine(16_000, 256, 8, gpu_memory=24_000)
    for plan, name, size, reason in (
        (planned([cpu, gpu]), "probe", 112, "Not every site has a GPU"),
        (planned([cpu, cpu], side=1024.0), "probe", 224, "Not every site has a GPU"),
        (planned([cpu, cpu], 30_000, 1024.0), "probe", 112, "Not every site has a GPU"),
        (planned([gpu, gpu], side=1024.0), "fedavg", 448, "Every site has a GPU"),
        (planned([gpu, gpu], 100), "probe", 112, "would mostly overfit"),
        (planned([gpu, gpu], privacy={"unit": "patient", "epsilon": 3}), "probe", 112, "differential privacy"),
        (planned([cpu], training={"rounds": 2}), "fedavg", 112, "states keys that need training"),
    ):
        study = parse_study(plan.study.model_dump(mode="json"))
        assert (study.strategy.name, study.shape[0]) == (name, size) and reason in plan.reasons["strategy.name"]
        assert study.model.from_probe and bool(study.model.lora) == (name == "fedavg")
    assert study_hash(parse_study(FOUR_LINES)) != study_hash(parse_study(FOUR_LINES | {"strategy": {"name": "fedavg"}}))


@pytest.mark.slow
def test_the_recipe_finds_that_the_labelled_images_are_volumes(loopback, backbone, tmp_path):
    data = write_blocks(tmp_path / "data", "classification", 3, cases=60)
    federation = loopback(data=data, document=FOUR_LINES | {"model": {"pretrained": str(backbone)}}).run()
    assert federation.entries(Planned)[0].study["image"]["size"][:2] == [112, 112]
    assert federation.record().study.dimensions == 3 and federation.summary()["test"]["auc"] > 0.8


def test_a_finding_that_too_few_patients_have_is_never_called(loopback, backbone, tmp_path):
    table = write_blocks(tmp_path / "data", "multilabel", 2) / "cases.csv"
    table.write_text(table.read_text().replace(",left|right,", ",left|right|rare,", 3))
    federation = loopback(data=table.parent, document=probing(blocks_study("multilabel", 2), backbone))
    outcome = predict(
        server_model(federation.write_policy("smallest_cell: 5").run()), Source(path=table.parent), tmp_path / "out"
    )
    labels = " ".join(row["label"] for row in rows_of(outcome.table))
    assert "left" in labels and "rare" not in labels
    assert any("has not learned rare" in warning.message for warning in outcome.warnings)
