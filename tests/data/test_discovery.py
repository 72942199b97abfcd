import json
import subprocess
import sys

import numpy as np
import pytest

from fedward.data.formats.pictures import read_picture
from fedward.errors import InputError
from support.synthetic_files import (
    BRATS_2023,
    SHAPE,
    check,
    classification,
    find,
    mask_of,
    noise,
    read_volume,
    said,
    segmentation,
    write_case,
    write_nifti,
    write_pictures,
    write_series,
)


def test_stray_files_capitals_and_a_loop_of_links_do_no_harm(tmp_path):
    write_pictures(tmp_path, "b/1.PNG", "a/2.Jpeg", "a/deeper/3.tif", "__MACOSX/a/2.png", ".cache/1.png")
    for name in (".DS_Store", "README.md", "~$labels.xlsx", "a/._2.jpg", "a/Thumbs.db", "b/README", "b/desktop.ini"):
        (tmp_path / name).write_bytes(b"\0\5\x16\7")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    report = check(tmp_path)
    assert [(case.id, case.label) for case in report.dataset.cases] == [
        ("a/2.Jpeg", "a"),
        ("a/deeper/3.tif", "a"),
        ("b/1.PNG", "b"),
    ]
    assert report.problems == report.warnings == ()


def test_class_folders_can_lie_under_a_split(tmp_path):
    write_pictures(tmp_path, "Training/a/1.png", "val/a/2.png", "test/b/3.png", "extra/b/4.png", "test/5.png")
    dataset = find(tmp_path)
    assert [(case.label, case.part) for case in dataset.cases] == [("a", "train"), ("b", "test"), ("a", "validation")]
    assert "extra: lies beside" in said(dataset.problems)
    assert "test/5.png" in said(dataset.warnings)


def test_the_study_gives_order_and_spelling_even_where_a_class_is_absent(tmp_path):
    write_pictures(tmp_path, "normal/1.png", "amd/2.png")
    dataset = find(tmp_path, classification(classes=["Normal", "DME", "AMD"]))
    assert dataset.classes == ("Normal", "DME", "AMD")
    assert [case.label for case in dataset.cases] == ["AMD", "Normal"]


def test_a_folder_above_the_class_folders_is_not_taken_for_a_class(tmp_path):
    write_pictures(tmp_path, "export/a/1.png", "export/b/2.png")
    with pytest.raises(InputError, match=f"give {tmp_path / 'export'}"):
        find(tmp_path)


def test_a_table_that_is_not_understood_is_not_passed_over(tmp_path):
    write_pictures(tmp_path, "images/1.png", "images/2.png")
    (tmp_path / "labels.csv").write_text("Bild,Befund\n1,a\n2,b\n")
    with pytest.raises(InputError, match="its columns are 'Bild', 'Befund'"):
        find(tmp_path)
    assert find(tmp_path, columns={"path": "Bild", "label": "Befund"}).classes == ("a", "b")


def test_a_pattern_finds_patients_and_names_files_without_one(tmp_path):
    write_pictures(tmp_path, "a/x-007-1.png", "b/x-007-2.png", "b/y.png")
    dataset = find(tmp_path, patient_pattern=r"^x-(\d+)")
    assert [case.patient for case in dataset.cases[:2]] == ["007", "007"]
    assert [problem.file for problem in dataset.problems] == [str(tmp_path / "b/y.png")]


def test_what_is_no_dataset_or_not_the_studys_task_is_refused(tmp_path):
    for path, cause in ((tmp_path / "absent", "does not exist"), (tmp_path, "holds no cases")):
        with pytest.raises(InputError, match=cause):
            find(path)
    write_pictures(tmp_path, "a/1.png")
    with pytest.raises(InputError, match="holds classification data"):
        find(tmp_path, segmentation())


@pytest.mark.parametrize("order", "CF")
def test_an_archive_gives_rows_parts_and_class_names(tmp_path, order):
    train, test = np.asarray(noise(0, (3, 6, 5, 3)), order=order), noise(1, (1, 6, 5, 3))
    arrays = {"train_images": train, "train_labels": [[1], [0], [1]], "test_images": test, "test_labels": [0]}
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    assert find(tmp_path).classes == ("0", "1")
    assert [case.label for case in find(tmp_path, classification(classes=["y", "x"])).cases] == ["y", "x", "y", "x"]
    (tmp_path / "classes.txt").write_bytes(b"\xef\xbb\xbfx\r\ny\r\n\r\n")
    cases = find(tmp_path, classification(classes=["y", "x"])).cases
    assert [(case.part, case.label) for case in cases] == [
        ("test", "x"),
        ("train", "y"),
        ("train", "x"),
        ("train", "y"),
    ]
    np.testing.assert_allclose(read_picture(cases[3]) * 255, train[2].transpose(2, 0, 1), atol=1e-4)


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (np.zeros((2, 8, 8)), np.array([{}, {}]), "pickled"),
        (np.zeros((2, 8, 8)), [0], "for 2 images"),
        (np.zeros((2, 8, 8)), [0.5, 1], "not class numbers"),
        (np.zeros((2, 8, 8)), [[1, 1], [0, 1]], "several classes"),
        (np.zeros((2, 8)), [0, 1], "not a stack of pictures or volumes"),
    ],
)
def test_an_unusable_archive_names_the_cause(tmp_path, images, labels, cause):
    np.savez(tmp_path / "a.npz", train_images=images, train_labels=labels)
    with pytest.raises(InputError, match=cause):
        find(tmp_path, classification())


def test_brats_2021_and_2023_give_the_same_sequences_and_mask_values(tmp_path):
    write_case(tmp_path / "old" / "BraTS2021_00001")
    write_case(tmp_path / "new" / "BraTS-GLI-00002-001", BRATS_2023, (1, 2, 3))
    assert find(tmp_path / "old").channels == find(tmp_path / "new").channels == ("flair", "t1", "t1ce", "t2")
    [case] = find(tmp_path / "new", segmentation(["T1ce", "flair"]), rename={"3": "4"}).cases
    assert [path.name[-10:] for path in case.images] == ["t1c.nii.gz", "t2f.nii.gz"]
    assert case.patient == "BraTS-GLI-00002"
    np.testing.assert_array_equal(read_volume(case).mask, mask_of(1, 2, 4))


def test_a_sequence_can_be_a_folder_of_dicom_slices(tmp_path):
    slices = noise(0, (3, 4, 5)).astype(np.uint16)
    write_series(tmp_path / "a" / "T1", slices, [0, 5, 10])
    # As a converter saves it, with the rows reversed.
    affine = np.array([[-3, 0, 0, -10], [0, 2, 0, -26], [0, 0, 5, 0], [0, 0, 0, 1]])
    write_nifti(tmp_path / "a" / "mask.nii.gz", slices.T[:, ::-1], affine)
    volume = read_volume(*find(tmp_path, segmentation(["t1"])).cases)
    np.testing.assert_array_equal(volume.mask, volume.image[0])


def test_a_partition_table_gives_sites_and_two_are_not_guessed_between(tmp_path):
    for name in "abc":
        write_case(tmp_path / name, ("_t1", "_seg"))
    (tmp_path / "one.csv").write_text("Partition_ID,Subject_ID\n1,a\n2,b\n2,c\n3,elsewhere\n")
    assert [case.site for case in find(tmp_path).cases] == ["1", "2", "2"]
    (tmp_path / "two.csv").write_text("case_id;site\na;X\nb;Y\nb;Z\n")
    assert [case.site for case in find(tmp_path).cases] == [None] * 3
    assert "--partition" in said(find(tmp_path).warnings)
    problems = said(find(tmp_path, partition=tmp_path / "two.csv").problems)
    assert "rows 3, 4 disagree about b" in problems
    assert "no row for the case c" in problems


def test_a_decathlon_description_gives_sequences_and_regions(tmp_path):
    write_nifti(tmp_path / "imagesTr/a.nii.gz", voxels := noise(0, (*SHAPE, 2)))
    write_nifti(tmp_path / "labelsTr/a.nii.gz", mask_of(1, 2))
    training = [{"image": f".\\imagesTr\\{name}.nii.gz", "label": "./labelsTr/a.nii.gz"} for name in "ab"]
    description = {"modality": {"1": "t1gd", "0": "FLAIR"}, "labels": {"0": "none", "2": "core", "1": "oedema"}}
    (tmp_path / "dataset.json").write_text(json.dumps(description | {"training": training}), encoding="utf-8-sig")
    dataset = find(tmp_path)
    assert (dataset.channels, dataset.regions) == (("FLAIR", "t1gd"), {"oedema": [1], "core": [2]})
    assert "training case 2" in said(dataset.problems)
    np.testing.assert_array_equal(read_volume(*find(tmp_path, segmentation(["t1ce"])).cases).image, [voxels[..., 1]])
    with pytest.raises(InputError, match="the study asks for t2"):
        find(tmp_path, segmentation(["t2"]))


@pytest.mark.parametrize(
    "text", ["", "[]", '{"training": [1]}', '{"labels": {}, "labels": {}}', pytest.param("[" * 100_000, id="deep")]
)
def test_a_broken_description_is_named(tmp_path, text):
    (tmp_path / "dataset.json").write_text(text)
    with pytest.raises(InputError, match=r"dataset\.json"):
        find(tmp_path)


@pytest.mark.process
def test_checking_pictures_imports_no_heavy_library(tmp_path):
    write_pictures(tmp_path, "a/1.png")
    script = (
        "import sys; from fedward.data.checks.check import Source, check_dataset;"
        "check_dataset(Source(path=sys.argv[1]), None);"
        "print({'torch', 'monai', 'pandas', 'nibabel', 'pydicom'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True, timeout=60) == "set()\n"
