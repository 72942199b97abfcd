"""`image.crop: mask`. The images are synthetic, and only the marked one of their two spots tells the label."""

import json
import shutil

import nibabel
import numpy as np
import pytest
from PIL import Image
from pytest import approx

from fedward.data.checks.check import check_dataset
from fedward.data.checks.contact_sheet import write_contact_sheet
from fedward.data.source import Source
from fedward.errors import InputError
from fedward.evaluation.flow import flow_as_json
from fedward.inference.bundle import write_bundle
from fedward.inference.description import describe_model
from fedward.inference.onnx_export import onnx_model
from fedward.inference.prediction import predict
from fedward.modalities import modality_of
from fedward.modalities.base import Scan
from fedward.modalities.crop import box_around
from fedward.report.run_page import render_report
from fedward.server.finished_models import StoredModel, common_spec
from fedward.simulation.rescoring import evaluation_study
from fedward.site.cohort import local_cohort
from fedward.site.local_dataset import LocalDataset
from fedward.site.registry import Entry
from fedward.study.model_spec import ModelSpec
from fedward.wire.causes import Cause
from fedward.wire.data_warnings import DataWarning
from support import synthetic_scans as scans
from support.backbones import probing
from support.loopback import Loopback
from support.models import in_plain_monai, in_runtime, probabilities_in, rows_of, server_model, untrained
from support.studies import PICTURES, VOLUMES, study_of

CROP = "image.crop=mask"
IN_3D = "image={dimensions: 3, size: 8, crop: mask}"
TURNED = np.array([[0, -0.8, 0, 9], [1.1, 0, 0, -4], [0, 0, 3, 2], [0, 0, 0, 1]])


def save(stem, values):
    if values.ndim == 2:
        Image.fromarray(values).save(path := stem.with_suffix(".png"))
    else:
        nibabel.save(nibabel.Nifti1Image(values, TURNED), path := stem.with_suffix(".nii.gz"))
    return path.name


def write_spots(folder, dimensions=2, cases=12):
    folder.mkdir()
    random, rows = np.random.default_rng(0), ["path,mask,label,patient_id,site"]
    for case in range(cases):
        label, depth = ["dark", "light"][case // 2 % 2], (6,) * (dimensions == 3)
        image, mask = random.normal(125, 10, (40, 44, *depth)), np.zeros((40, 44, *depth), np.uint8)
        for name, left in zip(("dark", "light"), random.permutation([1, 30]), strict=True):
            top = random.integers(32)
            spot = slice(top, top + 5 + case % 4), slice(left, left + 7), *[slice(1, 4)] * len(depth)
            image[spot] += 80 if name == "light" else -80
            mask[spot] = name == label
        files = save(folder / f"{case}", image.clip(0, 255).astype(np.uint8)), save(folder / f"{case}_mask", mask)
        rows.append(f"{','.join(files)},{label},P{case},{'ab'[case % 2]}")
    (folder / "cases.csv").write_text("\n".join(rows) + "\n")
    return folder


def checked(data, *keys, **options):
    return check_dataset(Source(path=data, **options), study_of(data.parent, *keys))


@pytest.mark.parametrize(
    ("marked", "keys", "corner", "sides"),
    [
        (np.s_[20:30, 40:60], (), (11, 36), (28, 28)),
        (np.s_[20:30, 40:60], ("image.margin=0",), (15, 40), (20, 20)),
        (np.s_[0:10, 90:100], (), (0, 86), (14, 14)),
        (np.s_[5:45, 10:90], (), (0, 0), (50, 100)),
        (np.s_[20, 20], (), (16, 16), (8, 8)),
    ],
)
def test_the_box_is_a_square_with_a_margin_that_stays_inside(tmp_path, marked, keys, corner, sides):
    mask = np.zeros((50, 100), bool)
    mask[marked] = True
    assert tuple(map(tuple, box_around(mask, np.ones(2), study_of(tmp_path, CROP, *keys)))) == (corner, sides)


def test_a_volumes_box_is_square_in_millimetres_or_has_the_stated_size(tmp_path):
    mask, spacing = np.zeros((99, 99, 20), bool), np.array([0.5, 1, 5])
    mask[40:60, 40:60, 5:10] = True
    assert box_around(mask, spacing, study_of(tmp_path, IN_3D))[1].tolist() == [56, 28, 7]
    corner, sides = box_around(mask, spacing, study_of(tmp_path, IN_3D, "image.spacing=[2, 2, null]"))
    assert (corner.tolist(), sides.tolist()) == ([34, 42, 3], [32, 16, 8])


def test_a_volume_gives_the_same_crop_however_it_is_stored_and_nothing_outside_counts(tmp_path):
    modality = modality_of(study_of(tmp_path, IN_3D), ModelSpec(("image",), ("a", "b")))
    image, mask = np.random.default_rng(0).random((1, 30, 30, 12), np.float32), np.zeros((30, 30, 12), np.uint8)
    mask[4:14, 10:16, 3:8] = 2
    fitted = modality.fit(Scan("a", image, mask, np.eye(4)))
    turned = np.array([[0, 0, -1, 29], [0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1.0]])
    other = image[:, ::-1].transpose(0, 3, 2, 1).copy()
    other[..., :5] = 1000
    assert modality.fit(Scan("a", other, mask[::-1].T, turned)).image == approx(fitted.image, abs=1e-2)
    assert (fitted.placement @ [8.5, 12.5, 5, 1])[:3] == approx(3.5)


@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_network_learns_the_marked_spot_and_predicts_and_draws_it(loopback, tmp_path, dimensions):
    data = write_spots(tmp_path / "data", dimensions, 48)
    keys = CROP if dimensions == 2 else IN_3D, "training={rounds: 4, batch_size: 4, lr: 0.003, precision: float32}"
    federation = loopback(*keys, data=data).run()
    assert federation.summary()["test"]["auc"] > 0.95
    assert evaluation_study([federation.record()]).image.crop == "mask"

    model, table = server_model(federation), data / "few.csv"
    table.write_text("\n".join(line for line in (data / "cases.csv").read_text().splitlines()[:5]))
    save(data / "1_mask", np.zeros((40, 44, 6)[:dimensions], np.uint8))
    outcome = predict(model, Source(path=table), tmp_path / "out", pictures=True)
    rows = rows_of(outcome.table)
    assert len(rows) == 3 and all((tmp_path / "out" / row["picture"]).exists() for row in rows)
    assert ["marks a region" in problem.message for problem in outcome.problems] == [True]

    image, mask = next(data.glob("0.*")), next(data.glob("0_mask.*"))
    (folder := tmp_path / "P0").mkdir()
    shutil.copy(image, folder / image.name.replace("0", "P0_image"))
    with pytest.raises(InputError, match="gives no masks, which"):
        predict(model, Source(path=folder), tmp_path / "bare")
    shutil.copy(mask, folder / mask.name.replace("0_mask", "P0_seg"))
    for alone in (image, folder):
        found = probabilities_in(predict(model, Source(path=alone), tmp_path / f"of-{alone.name}").table)
        assert found[0] == approx(probabilities_in(outcome.table)[0], abs=1e-4)


def test_stored_features_follow_the_mask(loopback, backbone, tmp_path):
    data, document = write_spots(tmp_path / "data", cases=48), probing(PICTURES, backbone)
    first = loopback(CROP, data=data, document=document).run()
    assert first.summary()["test"]["auc"] > 0.95
    for mask in data.glob("*_mask.png"):
        Image.fromarray(np.ones((40, 44), np.uint8)).save(mask)
    again = loopback(CROP, data=data, document=document, folder=first.folder, run="ffffffffffff").run()
    whole = loopback(data=data, document=document).run()
    assert again.model()["head.weight"] == approx(whole.model()["head.weight"], rel=1e-3, abs=1e-3)
    assert again.summary()["test"]["auc"] < 0.9


def test_empty_masks_leave_their_cases_out_and_an_absent_one_is_a_problem(tmp_path):
    data = write_spots(tmp_path / "data")
    save(data / "3_mask", np.zeros((40, 44), np.uint8))
    report = checked(data, CROP)
    assert (len(report.dataset.cases), report.problems, report.kinds) == (11, (), (DataWarning.EMPTY_MASKS,))
    assert "1 of the 12 cases are left out" in report.warnings[0].message
    write_contact_sheet(report.dataset, tmp_path / "sheet.png")
    none = checked(data, CROP, "regions={core: 4}")
    assert "12 for nothing outlined" in str(none.problems[0]) and "marks none of core" in str(none.warnings[0])
    (data / "4_mask.png").unlink()
    assert "4.png: has no usable mask" in str(checked(data, CROP).problems[0])
    assert not checked(data).problems


def test_empty_masks_move_no_other_case_and_are_a_step_of_the_flow(loopback, tmp_path):
    data = write_spots(tmp_path / "data", cases=48)
    for case in range(6):
        save(data / f"{case}_mask", np.zeros((40, 44), np.uint8))
    cropped, whole = loopback(CROP, "training.rounds=1", data=data).run(), loopback(data=data)
    flow = flow_as_json(cropped.record().run_summary)
    assert (flow["assessed"], flow["excluded"]["mask"], flow["included"]) == (48, 6, 42)
    assert "othing outlined" in render_report(cropped.record())
    ours, theirs = (
        {case.id: case.part for case in LocalDataset(one.folder / "a", "a", one.study, one.id).cases}
        for one in (cropped, whole)
    )
    assert ours.items() < theirs.items()


def test_two_lesions_of_one_image_are_two_cases(tmp_path):
    data = write_spots(tmp_path / "data")
    (table := data / "cases.csv").write_text(table.read_text() + "0.png,2_mask.png,light,P0,a\n")
    report = checked(data, CROP)
    masks = {case.label: case.mask.name for case in report.dataset.cases if case.patient == "P0"}
    assert masks == {"dark": "0_mask.png", "light": "2_mask.png"} and not report.problems

    model = untrained(tmp_path, CROP, change=lambda module: module[-1].weight.mul_(20))
    found = []
    for rows in (["0_mask.png", "2_mask.png"], ["0_mask.png"], ["2_mask.png"]):
        (data / "new.csv").write_text("path,mask\n" + "".join(f"0.png,{mask}\n" for mask in rows))
        found += probabilities_in(predict(model, Source(path=data / "new.csv"), tmp_path / f"out-{len(found)}").table)
    assert np.array(found[:2]) == approx(np.array(found[2:]), abs=1e-3) and found[0] != approx(found[1], abs=3e-3)


def test_an_image_that_two_patients_have_is_still_a_duplicate(tmp_path):
    data = write_spots(tmp_path / "data")
    shutil.copy(data / "0.png", data / "2.png")
    assert "with different labels" in str(checked(data, CROP).problems[0])


def test_an_excluded_class_needs_no_masks_and_is_counted(tmp_path):
    data = write_spots(tmp_path / "data")
    save(data / "normal", np.random.default_rng(1).integers(0, 255, (40, 44), np.uint8))
    (table := data / "cases.csv").write_text(table.read_text() + "normal.png,,normal,P99,a\n")
    report = checked(data, CROP, "cohort={label: {not: [normal]}}")
    assert not report.problems and [case.patient for case in report.dataset.excluded] == ["P99"]


@pytest.mark.parametrize("marked", [0, 1])
def test_regions_cannot_single_out_a_patient_to_train_on(loopback, tmp_path, marked):
    data = write_spots(tmp_path / "data", cases=48)
    # Site b has such a region in every case, and site a in one or in none.
    for case in (*range(1, 48, 2), *range(marked)):
        save(data / f"{case}_mask", 4 * np.array(Image.open(data / f"{case}_mask.png")))
    federation = loopback(CROP, "regions={rare: 4}", "training.rounds=1", data=data)
    federation.write_policy("smallest_cell: 3")
    summary = federation.run().summary()
    assert (list(summary["sites"]), summary["left_out"]) == (["b"], {"a": str(Cause.COHORT_TOO_SMALL)})


def test_a_steward_sees_how_many_cases_a_crop_selects(tmp_path):
    data = write_spots(tmp_path / "data")
    save(data / "3_mask", np.zeros((40, 44), np.uint8))
    found = local_cohort(tmp_path / "home", Entry(path=data), study_of(tmp_path, CROP))
    assert (found.assessed, found.cases, found.excluded) == (12, 11, {"nothing outlined in the mask": 1})


def test_a_crop_is_compared_with_whole_images_but_not_with_another_region(loopback, tmp_path):
    data = write_spots(tmp_path / "data", cases=48)
    keys = "training={rounds: 4, batch_size: 4, lr: 0.003, precision: float32}"
    whole = loopback("training.rounds=1", data=data).run()
    cropped = loopback(CROP, keys, data=data, run="c" * 12).run()
    records = [whole.record(), cropped.record()]
    for one in (whole, cropped):
        (whole.folder / one.id).symlink_to(one.server)
    scoring = Loopback(evaluation_study(records), data, whole.folder, run="d" * 12).run()
    for found, run in zip(scoring.summary()["models"], (whole, cropped), strict=True):
        assert found["test"]["auc"] == approx(run.summary()["test"]["auc"])
    with pytest.raises(InputError, match="sees only an outlined region"):
        common_spec(evaluation_study(records, ["regions={core: 1}"]), [StoredModel.read(records[1])], "ab")


@pytest.mark.parametrize("by_folder", [False, True])
def test_case_folders_take_their_label_from_a_table_or_a_class_folder(tmp_path, by_folder):
    volume, rows = np.random.default_rng(0).integers(1, 200, (5, 9, 9, 9), np.uint8), ["case_id,grade"]
    for case in range(5):
        (folder := tmp_path / "data" / (f"G{case % 2}" * by_folder) / f"P{case}").mkdir(parents=True)
        save(folder / f"P{case}_t1", volume[case])
        if case < 4:
            save(folder / f"P{case}_seg", (volume[case] > 190).astype(np.uint8))
            rows.append(f"P{case},G{case % 2}")
    (tmp_path / "grades.csv").write_text("\n".join(rows))
    options = {} if by_folder else {"attributes": tmp_path / "grades.csv"}
    report = checked(tmp_path / "data", IN_3D, *["outcome=grade"] * (not by_folder), **options)
    found = sorted((case.mask.name, case.label) for case in report.dataset.cases)
    assert found == [(f"P{case}_seg.nii.gz", f"G{case % 2}") for case in range(4)]
    # Only a case that has the outcome needs a mask.
    assert bool(report.problems) == by_folder and report.dataset.channels == ("t1",)


def test_a_study_must_choose_among_named_structures(tmp_path):
    for case in range(2):
        (folder := tmp_path / "data" / f"P{case}" / "masks").mkdir(parents=True)
        save(folder.parent / "ct", np.random.default_rng(case).integers(1, 200, (30, 30, 9), np.uint8))
        save(folder / "body", np.ones((30, 30, 9), np.uint8))
        save(folder / "gtv", np.pad(np.ones((4, 4, 3), np.uint8), [(2, 24), (2, 24), (3, 3)]))
    (table := tmp_path / "grades.csv").write_text("case_id,grade\nP0,G2\nP1,G3\n")
    with pytest.raises(InputError, match="has the structures body, gtv"):
        checked(tmp_path / "data", IN_3D, "outcome=grade", attributes=table)
    keys = IN_3D, "outcome=grade", "regions={gtv: 1}"
    case = checked(tmp_path / "data", *keys, attributes=table).dataset.cases[0]
    modality = modality_of(study_of(tmp_path, *keys), ModelSpec(("ct",), ("G2", "G3")))
    assert modality.cropped(modality.read(case)).image.shape == (1, 8, 8, 5)


@pytest.mark.parametrize("kind", ["SEG", "RTSTRUCT"])
def test_a_dicom_export_is_cropped_to_the_named_structure(tmp_path, kind):
    for case in range(2):
        files, folder = scans.slices_of(scans.hounsfield(case), patient=f"P{case}"), tmp_path / "data" / f"P{case}"
        outlines = {name: scans.boxes(inside) for name, inside in scans.STRUCTURES.items()}
        mask = scans.dicom_seg(files) if kind == "SEG" else scans.rtstruct(outlines)
        mask.PatientID = f"P{case}"
        scans.save_series(files, folder / "ct")
        scans.save(mask, folder / "outlines.dcm")
    (table := tmp_path / "grades.csv").write_text("patient_id,grade\nP0,G2\nP1,G3\n")
    keys = IN_3D, "outcome=grade", "regions={lesion: 1}"
    report = checked(tmp_path / "data", *keys, attributes=table)
    assert not report.problems and [case.label for case in report.dataset.cases] == ["G2", "G3"]
    model = untrained(tmp_path, *keys, "image.channels=[ct]")
    box = model.modality.cropped(model.modality.read(report.dataset.cases[0]))
    assert box.mask.shape == (8, 8, 6) and box.mask.sum() == scans.STRUCTURES["lesion"].sum()
    outcome = predict(model, Source(path=tmp_path / "data"), tmp_path / "out")
    assert (len(outcome.summaries), outcome.problems) == (2, [])


def test_what_a_crop_does_not_go_with(tmp_path):
    for keys, document, words in (
        ((CROP,), VOLUMES, "does not apply to segmentation"),
        (("image.margin=0.5",), PICTURES, "it needs image.crop"),
        (("regions={a: 1}",), PICTURES, "does not apply to classification"),
        ((CROP, "browsers.sites=[clinic]"), PICTURES, "a browser has no masks"),
    ):
        with pytest.raises(InputError, match=words):
            study_of(tmp_path, *keys, document=document)


@pytest.mark.process
def test_a_bundle_crops_as_predict_does(tmp_path):
    cases, expected = {}, {}
    for name, dimensions, keys in (
        ("pictures", 2, (CROP, "regions={spot: 1}")),
        ("volumes", 3, (IN_3D, "image.channels=[image]")),
        ("spaced", 3, (IN_3D, "image.channels=[image]", "image.spacing=[1.5, 1.5, null]")),
    ):
        (folder := tmp_path / name).mkdir()
        data = write_spots(folder / "data", dimensions, 4)
        model = untrained(folder, *keys, change=lambda module: module[-1].weight.mul_(20))
        expected[name] = np.array(
            probabilities_in(predict(model, Source(path=data / "cases.csv"), folder / "out").table)
        )
        write_bundle(model, folder / "bundle")
        rows = rows_of(data / "cases.csv")
        cases[str(folder / "bundle")] = [{"image": str(data / r["path"]), "mask": str(data / r["mask"])} for r in rows]
        assert "smallest box" in json.dumps(describe_model(model)["crop"])
    in_plain_monai(cases)
    for name, own in expected.items():
        found = np.loadtxt(tmp_path / name / "bundle/eval/predictions.csv", delimiter=",", usecols=(1, 2, 3))
        assert found == approx(own, abs=3e-3) and np.ptp(own, axis=0).max() > 0.03


@pytest.mark.slow
def test_an_onnx_file_takes_the_box(tmp_path):
    data, model = write_spots(tmp_path / "data", cases=1), untrained(tmp_path, CROP)
    [case] = checked(data, CROP, "classes=[dark, light]").dataset.cases
    box = model.modality.cropped(model.modality.read(case)).image
    expected = probabilities_in(predict(model, Source(path=data / "cases.csv"), tmp_path / "out").table)
    assert in_runtime(onnx_model(model), box.repeat(3, axis=0)[None]) == approx(np.array(expected), abs=1e-3)
