"""Names of cases and files, slips in a datalist's keys, and text in tables."""

import csv
import json
import os
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.data.dicom_files import noise, write_slices
from tests.support import LPS, ROOT, stack_of
from uqrecon import InputError
from uqrecon.data.annotations import annotate
from uqrecon.data.case import Case
from uqrecon.data.datalist import as_datalist, find_dataset, read_datalist
from uqrecon.data.formats import ReadOptions
from uqrecon.data.naming import names_by_folder, numbered
from uqrecon.data.tables import write_table

LUNA_HEADER = "seriesuid,coordX,coordY,coordZ,diameter_mm\n"
PLUS_HEADER = "file,slice,study_level,label\n"


def names_of(paths):
    return numbered(names_by_folder([Case(Path(path).stem, Path("/data", path)) for path in paths]))


def listed(tmp_path, content):
    (tmp_path / "list.json").write_text(json.dumps(content))
    return find_dataset([tmp_path / "list.json"])


def test_name_keeps_the_folders_that_tell_it_apart():
    paths = ["p1/scan/ct.nii", "p2/scan/ct.nii", "p2/scan/ct.mha", "other/ct.nii", "p1/scan/t1.nii"]
    assert names_of(paths) == ["p1_scan_ct", "p2_scan_ct", "p2_scan_ct_2", "other_ct", "t1"]


def test_links_into_one_store_are_named_by_their_own_folders(tmp_path):
    for patient in ("p1", "p2"):
        (tmp_path / patient).mkdir()
        (tmp_path / patient / "ct.nii").symlink_to(tmp_path / "store" / f"{patient}.nii")
    assert names_of([tmp_path / "p1/ct.nii", tmp_path / "p2/ct.nii"]) == ["p1_ct", "p2_ct"]


@given(st.lists(st.lists(st.sampled_from(["a", "A", "a_a", "a_2", "b"]), min_size=1, max_size=4), max_size=12))
def test_names_are_always_distinct(paths):
    assert len({name.casefold() for name in names_of(map("/".join, paths))}) == len(paths)


def test_numbering_many_namesakes_takes_a_few_steps_each():
    steps = []

    class Counted(str):
        def __format__(self, spec):
            steps.append(self)
            return str(self)

    assert numbered([Counted("ct")] * 1000)[-1] == "ct_1000"
    assert len(steps) < 2000


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("stem", [b"scan", b"Sch\xe4del"])
@pytest.mark.parametrize("suffix", [".nii.gz", ".hdr", ".mha", ".mhd", ".nrrd", ".nhdr", ".png", ".dcm"])
def test_latin_1_names_are_read_named_and_listed(tmp_path, suffix, stem):
    stored, clean = noise(1).astype(np.uint16), tmp_path / "clean"
    clean.mkdir()
    if suffix == ".dcm":
        write_slices(clean, stored)[0].rename(clean / "scan.dcm")
    elif suffix == ".png":
        Image.fromarray(stored[0]).save(clean / "scan.png")
    elif suffix == ".hdr":
        nib.save(nib.Nifti1Pair(stored.T, LPS), clean / "scan.hdr")
    else:
        sitk.WriteImage(sitk.GetImageFromArray(stored), clean / f"scan{suffix}")
    for file in list(clean.iterdir()):
        if file.suffix in (".mhd", ".nhdr"):
            file.write_bytes(file.read_bytes().replace(b"scan", stem))
        file.rename(clean / file.name.replace("scan", os.fsdecode(stem)))
    dataset = find_dataset([clean.rename(tmp_path / os.fsdecode(b"M\xfcller"))])
    (case,) = listed(tmp_path, as_datalist(dataset, "mri", None)).cases
    assert case.name.encode() in (b"scan", b"Sch_del")
    np.testing.assert_array_equal(stack_of(case), stored)


def test_datalist_keeps_apart_two_patients_in_one_folder(tmp_path):
    for number in "12":
        write_slices(tmp_path / "in", noise(), prefix=number, SeriesInstanceUID=f"1.2.{number}", PatientID=number)
    dataset = find_dataset([tmp_path / "in"])
    content = as_datalist(dataset, "mri", None)
    content["training"] = [content["test"].pop(0)]
    again = listed(tmp_path, content).cases
    assert [(case.split, case.series) for case in again] == [
        ("training", dataset.cases[0].series),
        ("test", dataset.cases[1].series),
    ]


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        *((key, "patient") for key in ("subject", "Subject ID", "PatientID", "participant_id", "pateint", "patients")),
        *((key, "label") for key in ("mask", "labels", "lable", "seg", "segmentation")),
        ("class", "classes"),
        ("clases", "classes"),
        ("slice_labels", "slice_classes"),
        ("sliceclasses", "slice_classes"),
    ],
)
def test_slip_in_an_entry_is_refused(tmp_path, key, meant):
    with pytest.raises(InputError, match=f"entry 1 of 'training': the key '{key.lower()}' .* rename it '{meant}'"):
        listed(tmp_path, {"training": [{"image": "a.nii", key: "x"}]})


@pytest.mark.parametrize(
    "slip",
    [
        {"tests": [{"image": "b.nii"}]},
        {"tests": ["a_dicom_folder"]},
        {"holdout": ["b.nii.gz"]},
        {"calib": [{"image": "b"}]},
        {"splits": {"test": ["b.nii"]}},
        {"modalities": "CT"},
        {"intensity-range": [0, 255]},
    ],
)
def test_slip_at_the_top_is_refused(tmp_path, slip):
    with pytest.raises(InputError, match=f"'{next(iter(slip))}'.*rename it"):
        listed(tmp_path, {"training": ["a.nii"]} | slip)


def test_other_keys_stay_accepted(tmp_path):
    decathlon = {"name": "Spleen", "description": "a.nii", "reference": "", "licence": "CC", "relase": "1.0"}
    decathlon |= {"tensorImageSize": "3D", "labels": {"0": "background"}, "numTraining": 2, "numTest": 0}
    entries = [
        {"image": "a.nii", "fold": 0, "id": 4, "path": "x", "level": 1, "age": 50, "_subject": "s"},
        {"image": "b.nii", "patient": "p", "subject": "s", "label": "m.nii", "mask": "lungs.nii"},
        {"image": "d.nii", "label": 1, "class_name": "glioma", "group": "treated"},
    ]
    assert len(listed(tmp_path, decathlon | {"training": entries, "unlabeled": ["c.nii"]}).cases) == 3
    assert len(read_datalist(ROOT / "tests/released/outputs/datalist.json", ReadOptions()).cases) == 1


@pytest.mark.parametrize("spelling", ["JOSÉ 1", "Jose\u0301 1", "José\u00a0 1"])
def test_patient_is_one_however_the_name_is_spelt(tmp_path, spelling):
    content = {"training": [{"image": "a.nii", "patient": "José 1"}], "test": [{"image": "b.nii", "patient": spelling}]}
    with pytest.raises(InputError, match="is in both"):
        listed(tmp_path, content)


@pytest.mark.parametrize("table", [LUNA_HEADER + "{},1,2,3,4", PLUS_HEADER + "{},1,No,tear"])
def test_table_must_match_a_scan_but_may_give_its_folder_and_extension(tmp_path, table):
    cases, path = [Case("b", Path("b.nii")), Case("c", Path("c.nii"))], tmp_path / "table.csv"
    path.write_text(table.format("a"))
    with pytest.raises(InputError, match="labels none of the 2 scans. It has names such as 'a'"):
        annotate(cases, path)
    path.write_text(table.format("scans\\B.nii"))
    assert [bool(case.spheres or case.slice_classes) for case in annotate(cases, path)] == [True, False]


@given(st.text('a,"\r\n\u2028 ').map("x{}".format))
def test_any_text_stays_in_its_cell(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    write_table(path, [{"case": text, "psnr": 1.5}, {"case": "next"}])
    with path.open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [["case", "psnr"], [text, "1.5"], ["next", ""]]
