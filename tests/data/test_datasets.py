import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import SHARED, chest, needs_shared, save, write_fastmri
from uqrecon import InputError
from uqrecon.data.annotations import annotate, read_fastmri_plus, read_luna
from uqrecon.data.cache import SliceCache
from uqrecon.data.case import Case
from uqrecon.data.datalist import Dataset, find_dataset
from uqrecon.data.readers import open_scan
from uqrecon.data.splits import split_patients
from uqrecon.pipeline.scans import Scans


def listed(tmp_path, content, encoding="utf-8"):
    (tmp_path / "datalist.json").write_text(content if isinstance(content, str) else json.dumps(content), encoding)
    return find_dataset([tmp_path])


def split_sizes(patients, seed=0):
    cases = [Case(f"{p}_{scan}", Path(f"{p}_{scan}"), patient=str(p)) for p in range(patients) for scan in range(2)]
    pairs = {(case.patient, case.split) for case in split_patients(Dataset(cases), seed, 9).cases}
    assert len(pairs) == patients
    return Counter(split for _, split in pairs), pairs


@given(st.integers(1, 200))
def test_split_is_by_patient_and_calibration_takes_at_most_half(patients):
    sizes, _ = split_sizes(patients)
    assert sizes["training"] >= max(1, sizes["calibration"])
    assert sizes["calibration"] in (0, *range(9, 21))


def test_split_is_70_10_20_and_seeded():
    assert split_sizes(100)[0] == {"training": 50, "calibration": 20, "validation": 10, "test": 20}
    assert split_sizes(100) == split_sizes(100) != split_sizes(100, seed=1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            {"training": [{"image": "a.nii", "patient": 7}], "test": [{"image": "b.nii", "patient": "7 "}]},
            "patient 7 is in both",
        ),
        ({"training": ["a.nii"], "test": ["./a.nii"]}, "listed in both"),
        ({"training": [{"img": "a.nii"}]}, "entry 1 of 'training': image"),
        ({"scans": ["a.nii"]}, "lists no scans"),
        ({"training": ["a.nii"], "modality": "PET"}, "PET"),
        ('{"training": ["a.nii"], "training": ["b.nii"]}', "twice"),
        ('{"training": ["a.nii",]}', "line 1"),
    ],
)
def test_bad_datalist_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        listed(tmp_path, content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_datalist_saved_on_windows(tmp_path, encoding):
    content = {"Modality": {"0": "MR"}, "train": [{"Image": "scans\\é.nii ", "patient": 7.0, "classes": "glioma"}]}
    dataset = listed(tmp_path, json.dumps(content, ensure_ascii=False), encoding)
    (case,) = dataset.split("training")
    assert (dataset.modality, case.path, case.patient, case.classes) == (
        "mri",
        tmp_path / "scans/é.nii",
        "7",
        ("glioma",),
    )


def test_names_are_distinct_and_masks_are_not_scans(tmp_path):
    for name in (
        "a/scan.nii",
        "b/scan.nii",
        "a/scan_mask.nii",
        "x.1.2.nii",
        "x.1.3.nii",
        "y.nii",
        "Y.nii.gz",
        "labelsTr/y.nii",
    ):
        save(tmp_path / name, chest(16, 1))
    cases = {case.name: case for case in find_dataset([tmp_path]).cases}
    assert set(cases) == {"a_scan", "b_scan", "x.1.2", "x.1.3", "Y", "y_2"}
    assert (cases["a_scan"].label, cases["b_scan"].label) == (tmp_path / "a/scan_mask.nii", None)


def test_luna16_tree_brings_its_annotations_and_not_its_lung_masks(tmp_path):
    for name in ("subset0/1.3.6.nii", "subset1/1.3.7.nii", "seg-lungs-LUNA16/1.3.6.nii"):
        save(tmp_path / name, chest(16, 1))
    (tmp_path / "annotations.csv").write_text("seriesuid,coordX,coordY,coordZ,diameter_mm\n1.3.7,1,2,3,4\n")
    assert {case.name: case.spheres for case in Scans(tmp_path).found.cases} == {
        "1.3.6": (),
        "1.3.7": ((1, 2, 3, 4),),
    }


def test_fastmri_files_are_grouped_by_patient_id(tmp_path):
    for name, patient in (("a", "1"), ("b", "2"), ("c", "1")):
        write_fastmri(tmp_path / f"{name}.h5", patient=patient)
    assert [case.patient for case in find_dataset([tmp_path]).cases] == ["a", "b", "a"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffseriesuid,coordX,coordY,coordZ,diameter_mm\r\n1.2,-1.5,2,3,4.25\r\n\r\n",
        "Nodules\n\nSeriesUID;coordX;coordY;coordZ;Diameter mm\n1.2;-1,5;2;3;4,25\n;;;;\n",
        'diameter_mm\tnote\tcoordZ\tcoordY\tcoordX\tseriesuid\n4.25\t"a, b"\t3\t2\t-1.5\t 1.2 \n',
    ],
)
def test_table_as_a_spreadsheet_saves_it(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, newline="")
    assert read_luna(tmp_path / "table.csv") == {"1.2": [(-1.5, 2, 3, 4.25)]}


def test_bad_cell_is_named(tmp_path):
    (tmp_path / "table.csv").write_text("seriesuid,coordX,coordY,coordZ,diameter_mm\n1.2,1,2,3,n/a\n")
    with pytest.raises(InputError, match="line 2: diameter_mm is 'n/a'"):
        read_luna(tmp_path / "table.csv")


def test_fastmri_plus_quirks(tmp_path):
    rows = [
        "a,0,Yes,,,,,Motion artifact",
        "a,3,No,1,-1,0,0,Joint Effusion ",
        "a,3,No,1,-1,0,0,Joint Effusion ",
        "b,0,Yes,,,,,Normal for age",
    ]
    rows += ["c,0,No,1,1,1,1,Bone- Fracture", "c,0,No,1,1,1,1,Bone – Fracture", "d,0,Yes,,,,,Small vessel disease"]
    (tmp_path / "knee.csv").write_text("\n".join(["file,slice,study_level,x,y,width,height,label", *rows]))
    (tmp_path / "knee_file_list.csv").write_text("a\nb\nc\nd\ne\nKnee data\n")
    cases = annotate([Case(name, Path(f"{name}.h5")) for name in "abcdef"], tmp_path / "knee.csv")
    assert [case.slice_classes for case in cases] == [((3, "joint effusion"),), (), ((0, "bone-fracture"),), (), (), ()]
    assert [case.name for case in cases if case.classes is None] == ["d", "f"]


@needs_shared
@pytest.mark.parametrize(("anatomy", "boxed", "slices", "clear"), [("knee", 969, 9581, 198), ("brain", 476, 3621, 4)])
def test_real_fastmri_plus_tables(anatomy, boxed, slices, clear):
    findings = read_fastmri_plus(SHARED / "formats" / "fastmri_plus" / f"{anatomy}.csv")
    assert sum(map(bool, findings.values())) == boxed
    assert len(findings) >= boxed + clear
    assert len({(name, index) for name, pairs in findings.items() for index, _ in pairs}) == slices
    assert len({label for pairs in findings.values() for _, label in pairs}) == 21


@needs_shared
def test_real_luna16_table():
    assert sum(map(len, read_luna(SHARED / "formats" / "luna16" / "annotations.csv").values())) == 1186


def test_cache_notices_a_changed_file_and_ignores_a_killed_write(tmp_path):
    case, cache = Case("a", save(tmp_path / "a.nii.gz", chest())), SliceCache(tmp_path / "cache")
    litter = cache.folder / f".uqrecon-partial.{cache.entry(case).name}"
    litter.mkdir(parents=True)
    (litter / "image.npy").write_bytes(b"half")
    assert not cache.stacks(case)
    cache.fill(case, open_scan(case))
    np.testing.assert_array_equal(cache.stacks(case)["image"], chest().T)
    os.utime(save(case.path, chest(seed=1)), ns=(1, 1))
    assert not cache.stacks(case)
