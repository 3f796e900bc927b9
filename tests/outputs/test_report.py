import base64
import json
import re
import shutil
import subprocess
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uqrecon
from tests.support import ROOT, chest, read_json, save, voxels_of
from uqrecon.data.grid import Grid
from uqrecon.outputs.findings import Findings
from uqrecon.outputs.page import write_report
from uqrecon.outputs.planes import pack_maps
from uqrecon.outputs.previews import Previews, fitting_previews, spread_ranks
from uqrecon.outputs.records import CaseRecord
from uqrecon.pipeline.configs import run_config

RELEASED = ROOT / "tests" / "released"


def unpack(plane):
    folded = np.frombuffer(zlib.decompress(base64.b64decode(plane["codes"])), np.uint8).reshape(4, -1)
    folded = 256 ** np.arange(4) @ folded
    codes = np.cumsum(np.where(folded % 2, -(folded + 1) // 2, folded // 2))
    return plane["ratio"] ** codes if "ratio" in plane else plane["step"] * codes


def previews_in(folder):
    return json.loads(re.search(r"const previews = (.*);", (folder / "report.html").read_text())[1])


def words_in(folder):
    return " ".join(re.sub(r"(?s)<(script|style)>.*?</\1>|<[^>]*>", " ", (folder / "report.html").read_text()).split())


@pytest.fixture(scope="module")
def single(tmp_path_factory):
    """One scan with a mask of two labels, stored with its axes swapped and two of them reversed."""
    folder = tmp_path_factory.mktemp("single")
    affine = np.array([[0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, -3, 0], [0, 0, 0, 1.0]])
    mask = np.zeros((32, 32, 3), np.uint8)
    mask[8:12, 15:20, 0], mask[20:23, 10:12, 0] = 1, 7
    image, label = save(folder / "a.nii", chest(), affine), save(folder / "mask.nii", mask, affine)
    (folder / "list.json").write_text(json.dumps({"test": [{"image": str(image), "label": str(label)}]}))
    settings = {"checkpoint": RELEASED / "ct.pt", "preset": "fast", "probes": False}
    run_config("inference", dataset_dir=folder / "list.json", output_dir=folder / "out", **settings)
    return folder / "out"


@given(st.integers(0, 99), st.integers(-12, 9), st.sampled_from([0, 1, 1e4]), st.sampled_from([0, 1e-4, 0.1]))
def test_packed_values_are_as_precise_as_the_page_says(seed, power, offset, bar):
    rng, scale = np.random.default_rng(seed), 10.0**power
    recon, truth = (scale * (offset + rng.normal(size=(2, 9, 7)))).astype(np.float32)
    halfwidth, au = (scale * bar * rng.lognormal(0, 2, (2, 9, 7))).astype(np.float32)
    planes = pack_maps({"recon": recon, "truth": truth, "halfwidth": halfwidth, "au": au})
    step = planes["recon"]["step"]
    assert step <= scale / 100
    np.testing.assert_allclose(unpack(planes["recon"]), recon.ravel(), rtol=0, atol=0.5001 * step)
    np.testing.assert_allclose(unpack(planes["halfwidth"]), halfwidth.ravel(), rtol=0.0101, atol=2e-37)
    np.testing.assert_allclose(unpack(planes["au"]), au.ravel(), rtol=0.05, atol=2e-37)
    np.testing.assert_array_equal(unpack(planes["missed"]), (abs(recon - truth) > halfwidth).ravel())


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js 26 to run the page's script")
def test_the_pages_script_reads_each_voxel_as_the_nifti_files_hold_it(single):
    (preview,) = previews_in(single)
    script = (ROOT / "uqrecon" / "outputs" / "templates" / "planes.js").read_text()
    script += f"const preview = {json.dumps(preview)};"
    script += """
        Promise.all(preview.slices.map(async slice => {
          const maps = await unpackAll(slice.planes), width = preview.pixels.width;
          return Array.from(maps.recon, (value, i) =>
            [...voxelOf(preview, slice.index, Math.floor(i / width), i % width),
             value, maps.halfwidth[i], maps.label[i], maps.truth[i]]);
        })).then(rows => console.log(JSON.stringify(rows.flat())));"""
    printed = subprocess.run(["node"], input=script, text=True, capture_output=True, check=True).stdout
    *voxel, recon, halfwidth, label, truth = np.array(json.loads(printed)).T
    voxel = tuple(np.array(voxel, int))
    rounding = 0.5001 * max(piece["planes"]["recon"]["step"] for piece in preview["slices"])
    assert (len(recon), rounding < 1.1) == (32 * 32 * 3, True)
    np.testing.assert_allclose(recon, voxels_of(single / "a" / "a_recon.nii.gz")[voxel], rtol=0, atol=rounding)
    np.testing.assert_allclose(truth, chest().clip(-1024, 3071)[voxel], rtol=0, atol=rounding + 1e-3)
    np.testing.assert_allclose(halfwidth, voxels_of(single / "a" / "a_halfwidth.nii.gz")[voxel], rtol=0.0101)
    np.testing.assert_array_equal(label, voxels_of(single.parent / "mask.nii")[voxel])


def test_a_single_case_opens_on_its_mask_and_has_nothing_about_other_patients(single):
    words, (preview,) = words_in(single), previews_in(single)
    assert min(preview["slices"], key=lambda piece: piece["rank"])["index"] == 0
    assert not [absent for absent in ("Worst", "worst", "Training", "Cases", "1 patient") if absent in words]
    assert re.search(r"[\d.]+ HU with the noise \(aleatoric uncertainty, AU\)", words)
    assert re.search(r"Regions of the mask .* 7 \S+ not calibrated HU 6 18 ", words)


def test_a_released_case_is_shown_with_values_from_its_maps(tmp_path):
    folder = shutil.copytree(RELEASED / "outputs", tmp_path / "out")
    uqrecon.load(RELEASED / "ct.pt", mixed_precision=False).reconstruct_all([RELEASED / "ct.nii.gz"], folder)
    (preview,) = previews_in(folder)
    recon = voxels_of(folder / "ct" / "ct_recon.nii.gz")
    for piece in preview["slices"]:
        plane = piece["planes"]["recon"]
        np.testing.assert_allclose(unpack(plane), recon[..., piece["index"]].T.ravel(), atol=0.5001 * plane["step"])
    assert preview["windows"][0] == ["lung", -1350, 150]


def test_a_method_without_variances_bars_or_truth_gets_a_page(tmp_path):
    uqrecon.load(RELEASED / "ct.pt").reconstruct_all([RELEASED / "ct.npz"], tmp_path, method="direct")
    words, (preview,) = words_in(tmp_path), previews_in(tmp_path)
    assert set(preview["slices"][0]["planes"]) == {"direct", "recon", "uncalibrated_error"}
    assert "This case has no error bars" in words
    assert not [absent for absent in ("aleatoric", "PSNR", "None") if absent in words + preview["about"]]


def test_many_cases_with_long_warnings_give_a_small_page_that_names_flagged_slices(single, tmp_path):
    summary, warning = read_json(single / "a" / "a.json"), "<b>a long warning " * 20
    flags = [{"slice": 0, "deviations": {"predicted error": 3}}]
    cases = [summary | {"case": f"case {n}", "warnings": [warning], "flags": flags * (n == 2999)} for n in range(3000)]
    findings = Findings(cases, {}, {}, "FBP", "HU", 4096, 0.9)
    write_report(tmp_path / "report.html", findings, [CaseRecord(single / "a")] * 3000, None, False)
    words = words_in(tmp_path)
    assert words.count("&lt;b&gt;a long warning") == 20  # once, not in every row
    assert "case 2999 slice 0" in words
    assert previews_in(tmp_path)[0]["name"] == "case 2999"
    assert (tmp_path / "report.html").stat().st_size < 20e6


@pytest.mark.parametrize(
    ("cases", "shown", "slices", "maps"), [(1, 1, 15, 4), (15, 15, 1, 4), (22, 22, 1, 3), (5000, 37, 1, 2)]
)
def test_previews_keep_to_their_room(cases, shown, slices, maps):
    planes = dict.fromkeys(("recon", "halfwidth", "direct", "au"), "x" * 25_000)
    whole = {"slices": [{"index": i, "rank": rank, "planes": planes} for i, rank in spread_ranks(480, 48).items()]}
    previews = fitting_previews([lambda: whole] * cases, 1_900_000 if cases > 15 else 1_550_000)
    first = previews[0]["slices"]
    assert (len(previews), len(first), len(first[0]["planes"])) == (shown, slices, maps)
    assert 245 in [piece["index"] for piece in first]
    assert slices == 1 or np.diff([0, *(piece["index"] for piece in first), 480]).max() <= 2 * 480 / slices


def test_large_previews_get_the_room_that_small_ones_leave():
    def preview(size):
        return {"slices": [{"index": 0, "rank": 0, "planes": {"recon": "x" * size, "au": "x" * size}}]}

    wholes = [preview(20_000), *[preview(1000)] * 9]
    assert fitting_previews([whole.copy for whole in wholes], 60_000) == wholes


def test_a_huge_slice_keeps_true_pixel_values():
    image = np.random.default_rng(0).integers(1000, size=(1000, 1000)).astype(np.float32)
    previews = Previews(Grid.of((1000, 1000, 1), np.eye(4)), "input units")
    previews.add(0, {"recon": image, "halfwidth": image}, 0)
    plane = previews.finish({"all": (0, 1)})["slices"][0]["planes"]["recon"]
    np.testing.assert_array_equal(unpack(plane), image[::2, ::2].ravel())
