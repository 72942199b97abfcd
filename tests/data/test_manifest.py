import csv

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward.data.formats import tables
from fedward.errors import InputError
from fedward.storage.files import sha256_of
from support.synthetic_files import (
    SHAPE,
    check,
    classification,
    find,
    mask_of,
    noise,
    said,
    segmentation,
    write_case,
    write_nifti,
    write_pictures,
)

CLEAN = "path,label,patient_id,site\nimg/a.1.png,no_tumour,007,A\nimg/b.png,tumour,7,A\nimg/c.png,tumour,NA,B\n"
EXPECTED = [
    ("img/a.1.png", "no_tumour", "007", "A"),
    ("img/b.png", "tumour", "7", "A"),
    ("img/c.png", "tumour", "NA", "B"),
]
STUDY = classification(classes=["tumour", "no_tumour"])


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    write_pictures(root := tmp_path_factory.mktemp("images"), "img/a.1.png", "img/b.png", "img/c.png")
    return root


@pytest.fixture
def read(tmp_path, images):
    def read(text, study=STUDY, encoding="utf-8", **options):
        (tmp_path / "m.csv").write_bytes(text.encode(encoding))
        return find(tmp_path / "m.csv", study, images=images, **options)

    return read


def rows(dataset):
    assert dataset.problems == ()
    return [(case.id, case.label, case.patient, case.site) for case in dataset.cases]


SAVED_AS = {
    "clean, with ids that stay text": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "headings": CLEAN.replace("path,label,patient_id", " File Name ,LABEL,Patient ID"),
    "labels": CLEAN.replace("no_tumour", " No Tumour").replace(",tumour", ",ＴUMOUR. "),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Image, label and site of each scan\nsep=;\n\n" + CLEAN.replace(",", ";"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "repeated header": CLEAN.replace("img/c", "path,label,patient_id,site\nimg/c"),
    "a row of totals": CLEAN + "\nTotal,3,,\n",
    "curly quotes": CLEAN.replace("no_tumour", "\u201cno_tumour\u201d"),
    "backslashes": CLEAN.replace("img/", ".\\img\\"),
    "another machine's paths": CLEAN.replace("img/", "D:\\scans\\img\\"),
    "no extension": CLEAN.replace(".png", ""),
    "bare names in capitals": CLEAN.replace("img/", "").replace(".png", ".PNG"),
    "one-hot": "image;Tumour;no_tumour;male;patient;site\na.1;0,0;1,0;1;007;A\nb;1.0;;1;7;A\nc;TRUE;FALSE;0;NA;B\n",
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_table_as_people_save_it_reads_like_the_clean_one(read, text):
    assert rows(read(text)) == EXPECTED


@given(
    st.lists(
        st.text("0179NAnul ,;\"'é|", min_size=1).filter(lambda text: text == text.strip()), min_size=3, max_size=3
    ),
    st.sampled_from(",;\t"),
)
def test_any_id_survives_any_separator(images, tmp_path_factory, patients, separator):
    with (path := tmp_path_factory.mktemp("ids") / "m.csv").open("w", newline="", encoding="utf-8") as file:
        body = [(name, "x", patient) for (name, *_), patient in zip(EXPECTED, patients, strict=True)]
        csv.writer(file, delimiter=separator).writerows([("path", "label", "patient_id"), *body])
    assert [case.patient for case in find(path, images=images).cases] == patients


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(tmp_path, images):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes", "on the export"])
    sheet = workbook.create_sheet("Cases")
    for line in ["Cohort 1", "", *CLEAN.splitlines()]:
        sheet.append([7 if cell == "7" else cell for cell in line.split(",")])
    workbook.save(path := tmp_path / "m.XLSX")
    assert rows(find(path, STUDY, images=images)) == EXPECTED
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(InputError, match="sheets Cases, Cases Copy"):
        find(path, STUDY, images=images)


def test_columns_can_be_named_and_classes_renamed(read):
    text = CLEAN.replace("path,label,patient_id", "Bild,Befund,Fall").replace("no_tumour", "gesund")
    columns = {"path": "bild", "label": "Befund", "patient_id": "Fall"}
    assert rows(read(text, columns=columns, rename={"Gesund": "no_tumour"})) == EXPECTED


def test_without_a_study_spellings_merge_into_the_commonest(read):
    assert read("path,label\nb,grade 10\nb,Grade 10\nb,grade 10\nc,grade 2\n", None).classes == ("grade 2", "grade 10")


def test_repeated_rows_are_cases_of_one_patient(read):
    assert rows(read("path,label\nb,tumour\nb,tumour\n")) == [
        ("img/b.png", "tumour", "img/b.png", None),
        ("img/b.png#2", "tumour", "img/b.png", None),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no column of file names"),
        ("path,label\n", "no rows"),
        ("path,Befund\nb,x\n", "no column of labels; its columns are 'path', 'Befund'"),
        ("path,class,diagnosis\nb,x,y\n", "'class' and 'diagnosis' differ"),
        ('path,label\nb,x\nc,"y\n', "row 3: a quotation mark"),
        ("path,label\nq,x\nr,x\n", r"2 cases \(x 2\), but none of their files"),
        ("path,label" + ",x" * 1000, "limit of 1,000 columns"),
    ],
)
def test_a_table_that_cannot_be_used_names_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_and_not_guessed(read, encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        read("path,label\nb,bénin\n", encoding=encoding)


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(tables, "MAX_CASES", 100)
    with pytest.raises(InputError, match="limit of 100 rows"):
        read("path,label\n" + "b,x\n" * 200)


def test_a_workbook_with_a_far_stray_cell_is_refused_before_it_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["path", "label"])
    workbook.active["XFD9000"] = "x"
    workbook.save(tmp_path / "m.xlsx")
    with pytest.raises(InputError, match="limit of 50,000,000 cells"):
        find(tmp_path)


def test_every_faulty_row_is_listed_with_its_number(read):
    faults = {
        "gone.png,tumour,1,A": "the file 'gone.png' is missing",
        "other/b.png,tumour,1,A": "the file 'other/b.png' is missing",
        "b,,1,A": "'label' is empty",
        "b,tumour,#N/A,A": "'patient_id' is #N/A",
        "b,tumour,1.23457E+11,A": "'patient_id' is 1.23457E+11, a long number",
        "b,tumour,1,5,A": "has more cells than the header",
    }
    dataset = read("Title\n" + CLEAN + "\n".join(faults))
    assert len(dataset.cases) == 3
    for number, (problem, cause) in enumerate(zip(dataset.problems, faults.values(), strict=True), 6):
        assert f"m.csv, row {number}: {cause}" in str(problem)


def test_a_row_marks_exactly_one_class(read):
    problems = said(read("image,tumour,no_tumour\nb,1,1\nc,0,0\n").problems)
    assert "marks tumour, no_tumour" in problems
    assert "marks no class" in problems


def test_one_bad_mark_is_reported_in_its_row(read):
    [problem] = read("image,tumour,no_tumour\n" + "b,1e0,0\n" * 5 + "c,n/a,1\n").problems
    assert "row 7: 'tumour' is 'n/a'" in str(problem)


def test_rows_hidden_between_stray_quotation_marks_are_a_problem_and_a_long_note_is_none(read):
    dataset = read('path,label,note\nb,tumour,"left\nc,tumour,"right\n')
    assert "row 2: has a cell of several lines, which hides the row of 'img/c.png'" in said(dataset.problems)
    assert read('path,label,note\nb,tumour,"left\nsmall, round, dark"\n').problems == ()


def test_a_name_that_fits_two_files_is_not_guessed(tmp_path):
    write_pictures(tmp_path, "x/1.png", "y/1.png", "y/2.png")
    (tmp_path / "m.csv").write_text("path,label\n1,a\n2,b\n")
    assert "'1' could be x/1.png, y/1.png" in said(find(tmp_path).problems)


def test_a_segmentation_manifest_has_a_column_for_each_sequence(tmp_path):
    write_case(tmp_path / "a")
    (tmp_path / "m.csv").write_text("T1,FLAIR,Mask,age\na/a_t1.nii.gz,a/a_flair.nii.gz,a/a_seg.nii.gz,40\n")
    assert find(tmp_path).channels == ("flair", "t1")
    [case] = find(tmp_path, segmentation(["t1", "flair"])).cases
    assert [path.name for path in (*case.images, case.mask)] == ["a_t1.nii.gz", "a_flair.nii.gz", "a_seg.nii.gz"]
    with pytest.raises(InputError, match="no column for the sequence t2"):
        find(tmp_path, segmentation(["t1", "t2"]))


def test_a_segmentation_manifest_can_list_4d_files_with_secure_aggregation_as_labels(tmp_path):
    write_nifti(tmp_path / "a.nii", noise(0, (*SHAPE, 2)))
    write_nifti(tmp_path / "b.nii", mask_of(1))
    (tmp_path / "m.csv").write_text("path,label\na.nii,b.nii\n")
    assert find(tmp_path).channels == ("image_0", "image_1")
    assert check(tmp_path, segmentation(["t2", "adc"])).problems == ()
    assert "2 channels, but the sequences are t2" in said(check(tmp_path, segmentation(["t2"])).problems)


@pytest.mark.parametrize(
    "names", [("IMG.png", "IMG.png"), ("IMG.png", "IMG (2).png"), ("tuesday/IMG.png", "monday/IMG.png")]
)
def test_a_row_with_a_hash_takes_the_file_that_has_it(tmp_path, names):
    write_pictures(tmp_path, "monday/IMG.png", "tuesday/IMG.png", "IMG.png", "other.png")
    monday, tuesday = (sha256_of(tmp_path / day / "IMG.png") for day in ("monday", "tuesday"))
    lines = ["path,label,SHA256", f"{names[0]},tumour,{monday.upper()}", f"{names[1]},no_tumour,{tuesday}"]
    (tmp_path / "m.csv").write_text("\n".join([*lines, "other.png,tumour,"]))
    expected = [("monday/IMG.png", "tumour"), ("other.png", "tumour"), ("tuesday/IMG.png", "no_tumour")]
    assert [row[:2] for row in rows(find(tmp_path / "m.csv", STUDY))] == expected


def test_a_picture_with_a_rows_name_and_another_hash_gets_no_label(read):
    dataset = read(f"path,label,sha256\nimg/b.png,tumour,{'0' * 64}\ngone.png,tumour,{'1' * 64}\n")
    changed, gone = (problem.message for problem in dataset.problems)
    assert (dataset.cases, "does not have the row's sha256" in changed, "is missing" in gone) == ((), True, True)


@pytest.mark.parametrize(
    ("headings", "hashed"),
    [
        ("path,label,note,sha256", "originals/a.png"),
        ("sha256,path,label", "0" * 64),
        ("path,label,sha256", "9f86d081"),
        ("path,label,sha256", "n/a"),
    ],
)
def test_a_column_of_other_hashes_leaves_it_to_the_names(tmp_path, headings, hashed):
    write_pictures(tmp_path, "a.png", "originals/a.png")
    sha256 = sha256_of(tmp_path / hashed) if hashed.endswith(".png") else hashed
    row = {"path": "a.png", "label": "tumour", "note": "", "sha256": sha256}
    (tmp_path / "m.csv").write_text(f"{headings}\n{','.join(row[heading] for heading in headings.split(','))}\n")
    dataset = find(tmp_path / "m.csv", STUDY)
    assert ([row[:2] for row in rows(dataset)], dataset.problems) == ([("a.png", "tumour")], ())


def test_a_clinics_hashes_still_count_after_its_columns_were_moved(tmp_path):
    write_pictures(tmp_path, "monday/IMG.png", "tuesday/IMG.png")
    monday, tuesday = (sha256_of(tmp_path / day / "IMG.png") for day in ("monday", "tuesday"))
    lines = ["path,patient_id,label,sha256", f"IMG.png,1,tumour,{tuesday}", f"IMG.png,2,no_tumour,{monday}"]
    (tmp_path / "m.csv").write_text("\n".join(lines))
    expected = [("monday/IMG.png", "no_tumour"), ("tuesday/IMG.png", "tumour")]
    assert [row[:2] for row in rows(find(tmp_path / "m.csv", STUDY))] == expected
