"""Drives the real server on loopback. These run in the MONAI Label environment."""

import contextlib
import os
import socket
import subprocess
import sys
import time

import nibabel as nib
import numpy as np
import pytest
import requests
import SimpleITK as sitk
from monailabel.client.client import MONAILabelClient, MONAILabelClientException

import uqrecon
from tests.support import chest, read_json, save, voxels_of
from uqrecon.cli import main
from uqrecon.pipeline.configs import run_config

AFFINE = np.array([[1.4, 0, 0, -90], [0, -1.3, 0, 40], [0, 0, 2.5, 7], [0, 0, 0, 1]])
SLICER = {"result_extension": ".nrrd", "result_dtype": "uint8", "result_compress": False}


@contextlib.contextmanager
def serving(studies, *options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen([sys.executable, "-m", "uqrecon.label", studies, "--port", str(port), *options])
    try:
        for _ in range(600):
            assert server.poll() is None
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.2)
        (replies := studies.with_name(f"{studies.name}_replies")).mkdir()
        yield MONAILabelClient(f"http://127.0.0.1:{port}", str(replies))
    finally:
        server.terminate()
        server.wait()


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("label") / "studies"
    save(folder / "plain.1.2.nii.gz", chest(256, 2), AFFINE)
    save(folder / "other.nii", chest(256, 1, seed=1), AFFINE)
    strange = chest(256, 1, seed=2)
    strange[100:108, 90:160:3] = 3000
    save(folder / "strange.nii.gz", strange, AFFINE)
    os.truncate(save(folder / "broken.nii.gz", chest(256, 2), AFFINE), 9000)
    main(
        [
            "simulate",
            str(save(folder.parent / "private.nii.gz", chest(256, 1, seed=3), AFFINE)),
            "-o",
            str(folder / "raw.npz"),
        ]
    )
    return folder


@pytest.fixture(scope="module")
def client(studies):
    with serving(studies) as client:
        yield client


def test_reconstruction_equals_the_command_lines_and_its_maps_are_stored(client, studies, tmp_path):
    main(["reconstruct", str(studies / "plain.1.2.nii.gz"), "-o", str(tmp_path)])
    file, told = client.infer("reconstruction", "plain.1.2", {})
    files = {"recon": file} | {kind: client.download_label("plain.1.2", kind) for kind in ("au", "eu", "halfwidth")}
    for kind, path in files.items():
        np.testing.assert_array_equal(voxels_of(path), voxels_of(tmp_path / "plain.1.2" / f"plain.1.2_{kind}.nii.gz"))
        np.testing.assert_allclose(nib.load(path).affine, AFFINE, atol=1e-5)
    assert told["source"] == "simulated from your image; not an enhancement"


def test_slicer_gets_unreliable_regions_in_place_from_a_study_or_an_upload(client, studies):
    scan = studies / "plain.1.2.nii.gz"
    assert client.info()["models"]["unreliable_regions"]["type"] == "segmentation"
    expected, original = uqrecon.load().reconstruct(scan).halfwidth > 60, sitk.ReadImage(scan)
    assert 0 < expected.mean() < 1
    session = client.create_session(str(scan))["session_id"]
    for extra in ({}, {"file": str(scan)}, {"session_id": session}):
        mask = sitk.ReadImage(client.infer("unreliable_regions", "plain.1.2", SLICER | {"threshold": 60}, **extra)[0])
        assert mask.GetPixelID() == sitk.sitkUInt8
        np.testing.assert_array_equal(sitk.GetArrayFromImage(mask).T, expected)
        np.testing.assert_allclose(
            *(image.TransformIndexToPhysicalPoint((3, 200, 1)) for image in (mask, original)), atol=1e-3
        )


def test_unfamiliar_scan_comes_first_and_scores_are_cached(client, studies):
    assert client.next_sample("epistemic", {})["id"] == "strange"
    written = (studies / "labelling" / "epistemic.json").stat().st_mtime_ns
    assert client.next_sample("epistemic", {})["id"] != "strange"
    scores = requests.post(f"{client.get_server_url()}/scoring/epistemic?run_sync=true", timeout=60).json()
    assert max(scores, key=scores.get) == "strange"
    assert (studies / "labelling" / "epistemic.json").stat().st_mtime_ns == written


@pytest.mark.parametrize(("image", "cause"), [("broken", "truncated"), ("absent", "no study called")])
def test_bad_study_gives_its_cause(client, image, cause):
    with pytest.raises(MONAILabelClientException) as caught:
        client.infer("reconstruction", image, {})
    assert cause in caught.value.msg


def test_a_request_reaches_no_file_outside_the_studies(client, studies, tmp_path):
    private, url = studies.parent / "private.nii.gz", client.get_server_url()
    (studies.parent / "private.raw").write_bytes(chest(256, 1).T.tobytes())
    header = "NRRD0004\ntype: short\ndimension: 3\nsizes: 256 256 1\nendian: little\nencoding: raw\n"
    header += f"data file: {studies.parent}/private.raw\n"
    (tmp_path / "pointer.nrrd").write_text(header)
    for attempt in (
        lambda: client.infer("reconstruction", str(private), {}),
        lambda: client.infer("reconstruction", "../../../private", {}),
        lambda: client.infer("reconstruction", "other", {"image": str(private)}),
        lambda: client.infer("reconstruction", "x", {}, file=str(tmp_path / "pointer.nrrd")),
        lambda: client.upload_image(str(tmp_path / "pointer.nrrd"), "pointer"),
        lambda: client.upload_image(str(private), "../../escape"),
        lambda: client.upload_image(str(private), "strange"),
        lambda: client.save_label("other", str(private), "../../../escape"),
    ):
        with pytest.raises(MONAILabelClientException) as caught:
            attempt()
        assert "Status: 400" in caught.value.msg
    assert requests.delete(f"{url}/datastore/image?id=strange", timeout=60).status_code == 400
    assert requests.get(f"{url}/info/", headers={"Origin": "http://localhost:1"}, timeout=60).status_code == 403
    assert (studies / "strange.nii.gz").exists()


def test_labels_on_reconstructions_train_a_segmenter_that_the_server_then_offers(client, studies, tmp_path):
    shown = requests.get(f"{client.get_server_url()}/datastore/image?image=raw", timeout=60).content
    (tmp_path / "shown.nii.gz").write_bytes(shown)
    np.testing.assert_array_equal(
        voxels_of(tmp_path / "shown.nii.gz"), uqrecon.load().reconstruct(studies / "raw.npz").recon
    )
    sitk.WriteImage(sitk.ReadImage(tmp_path / "shown.nii.gz") > 300, tmp_path / "label.seg.nrrd")
    client.save_label("raw", str(tmp_path / "label.seg.nrrd"), "final")
    (entry,) = read_json(studies / "labelling" / "datalist.json")["training"]
    np.testing.assert_array_equal(voxels_of(entry["label"]), voxels_of(tmp_path / "shown.nii.gz") > 300)

    run_config(
        "train_segmentation",
        dataset_dir=studies / "labelling",
        output_dir=tmp_path / "task",
        setting=3,
        steps=300,
        batch_size=4,
    )
    main(["reconstruct", str(studies / "other.nii"), "-o", str(tmp_path / "output")])
    with serving(tmp_path / "output", "--segmenter", tmp_path / "task" / "model.pt") as second:
        assert list(second.datastore()["objects"]) == ["other"]
        found = sitk.GetArrayFromImage(sitk.ReadImage(second.infer("segmentation", "other", SLICER)[0])).T
    bone = chest(256, 1, seed=1) > 300
    assert 2 * (found & bone).sum() / (found.sum() + bone.sum()) > 0.5
