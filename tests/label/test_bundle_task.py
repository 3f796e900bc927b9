import sys
from unittest.mock import Mock

import nibabel as nib
import numpy as np

import uqrecon
from tests.support import ROOT, chest, save, voxels_of


def test_monai_labels_own_task_gives_our_reconstruction(tmp_path, monkeypatch):
    for unused in ("torchvision.utils", "shapely.geometry"):  # it imports them for pictures and contours
        monkeypatch.setitem(sys.modules, unused, Mock())
    from monailabel.tasks.infer.bundle import BundleInferTask

    scan = save(tmp_path / "scan.nii.gz", chest(64, 2), np.diag([1.4, -1.3, 2.5, 1]))
    task = BundleInferTask(str(ROOT / "bundles" / "uqrecon_ct"), {}, type="others")
    file, _ = task({"image": str(scan), "device": "cpu"})
    np.testing.assert_allclose(np.squeeze(voxels_of(file)), uqrecon.load().reconstruct(scan).recon, atol=0.01)
    np.testing.assert_allclose(nib.load(file).affine, nib.load(scan).affine, atol=1e-5)
