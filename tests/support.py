"""Tiny settings, and files in the real layouts."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pydicom
import pytest
import torch
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from uqrecon.data.case import Case
from uqrecon.data.readers import open_scan
from uqrecon.modalities.phantoms import brain_phantom, chest_phantom
from uqrecon.model.architecture import Architecture
from uqrecon.model.network import HyperDM
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.measurement import Measurement
from uqrecon.physics.radon import Radon
from uqrecon.training.trainer import Trainer

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the real data are not here")
LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
SMALL_NETWORK = {"network_def#stages": 3, "network_def#varied_stages": 1, "network_def#widths": [16]}
TINY = SMALL_NETWORK | {"image_size": 32, "phantoms": 5, "steps": 2, "report": False}


def chest(size=32, slices=3, seed=0):
    """(column, row, slice) in HU."""
    return chest_phantom(size, slices, np.random.default_rng(seed)).image.T


def brain(size=32, slices=2, seed=0):
    return brain_phantom(size, slices, np.random.default_rng(seed)).image.T.astype(np.float32)


def save(path, voxels, affine=LPS):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels, affine), path)
    return path


def voxels_of(path):
    return np.asarray(nib.load(path).dataobj)


def stack_of(case):
    case = Case("case", case) if isinstance(case, Path) else case
    return open_scan(case).load(True)["image"]


def read_json(path):
    return json.loads(path.read_text())


def weights_of(path):
    return {key: value for key, value in torch.load(path, weights_only=True).items() if key != "uqrecon"}


def flags(settings):
    return [word for key, value in settings.items() for word in (f"--{key}", str(value))]


def bundle_command(config, **settings):
    return [
        sys.executable,
        "-m",
        "monai.bundle",
        "run",
        "--config_file",
        f"{ROOT}/configs/{config}.json",
        *flags(settings),
    ]


def run(command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, check=False, **options)


@contextlib.contextmanager
def interrupted(monkeypatch, at):
    """Training saves after every step, and is stopped by Ctrl-C as step `at` begins."""
    step = Trainer.step

    def stop(self, batch):
        if self.state.iteration == at:
            raise KeyboardInterrupt
        return step(self, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("uqrecon.training.trainer.SAVE_SECONDS", 0)
        patch.setattr(Trainer, "step", stop)
        yield


def small_network(seed=0, **changes):
    network = HyperDM(Architecture(**{"stages": 2, "varied_stages": 1, "widths": (16,)} | changes), seed)
    network.denoiser.mixed_precision = False
    return network


def measured(size=32, slices=1, views=9):
    truth = torch.tensor((chest(size, slices).T[:, None] + 1024) / 4096, dtype=torch.float32).contiguous()
    physics = Radon(Geometry.equiangular(size, views))
    return Measurement(physics.forward(truth), physics, torch.ones(slices)), truth


def write_dicom(path, pixels, position, series, orientation=(1, 0, 0, 0, 1, 0), **tags):
    """`pixels` is (row, column) in HU."""
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.SOPInstanceUID, dataset.SeriesInstanceUID = CTImageStorage, generate_uid(), series
    dataset.Modality, dataset.PatientName, dataset.PatientID = "CT", "Secretname^Private", "MRN7654321"
    dataset.PatientBirthDate = "19470319"
    dataset.ImagePositionPatient = [f"{value:.4f}" for value in position]
    dataset.ImageOrientationPatient = [f"{value:.7f}" for value in orientation]
    dataset.PixelSpacing, dataset.RescaleSlope, dataset.RescaleIntercept = [0.8, 0.6], 1, -1024
    dataset.set_pixel_data(np.ascontiguousarray(pixels + 1024, dtype=np.int16), "MONOCHROME2", 16)
    dataset.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, volume, heights=None, **tags):
    series = generate_uid()
    heights = heights or [2.5 * index for index in range(volume.shape[2])]
    return [
        write_dicom(folder / f"{series[-6:]}_{i}.dcm", volume[..., i].T, (10, 20, z), series, **tags)
        for i, z in enumerate(heights)
    ]


def centred_fft(image):
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image, (-2, -1)), norm="ortho"), (-2, -1))


def write_fastmri(path, coils=3, shape=(64, 40), recon=(32, 32), padding=0, seed=0, patient="p", mask=None):
    """A file as fastMRI lays it out; `coils=0` is a single-coil one, and `mask` makes a test file."""
    (height, width), rng = shape, np.random.default_rng(seed)
    side = min(height, width, *recon)
    image = np.zeros((2, height, width))
    image[:, (height - side) // 2 :, (width - side) // 2 :][:, :side, :side] = brain(side, 2, seed).T * 1e-9
    rows, columns = np.mgrid[:height, :width] / width
    maps = np.stack([np.exp(1j * (k * rows + columns) - (columns - k / 3) ** 2) for k in range(max(coils, 1))])
    kspace = centred_fft(image[:, None] * maps + 3e-9 * rng.standard_normal((2, len(maps), height, width)))
    kspace[..., :padding] = kspace[..., width - padding :] = 0
    full = np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(kspace, (-2, -1)), norm="ortho"), (-2, -1))
    crop = (width, width) if width < recon[1] else recon
    target = np.sqrt((np.abs(full) ** 2).sum(1))[:, (height - crop[0]) // 2 :, (width - crop[1]) // 2 :]
    target = target[:, : crop[0], : crop[1]].astype(np.float32)
    header = f"""<?xml version="1.0" encoding="utf-8"?><ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>
      <encodedSpace><matrixSize><x>{height}</x><y>{width}</y><z>1</z></matrixSize></encodedSpace>
      <reconSpace><matrixSize><x>{recon[0]}</x><y>{recon[1]}</y><z>1</z></matrixSize>
        <fieldOfView_mm><x>{recon[0] * 0.5}</x><y>{recon[1] * 0.75}</y><z>3</z></fieldOfView_mm></reconSpace>
      <encodingLimits><kspace_encoding_step_1><center>{width // 2 - padding}</center>
        <maximum>{width - 2 * padding - 1}</maximum></kspace_encoding_step_1></encodingLimits>
    </encoding></ismrmrdHeader>"""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        kspace = kspace if mask is None else kspace * mask
        file["kspace"], file["ismrmrd_header"] = (kspace if coils else kspace[:, 0]).astype(np.complex64), header
        file.attrs.update(acquisition="AXT1", patient_id=f"{patient:0>64}")
        if mask is None:
            file["reconstruction_rss" if coils else "reconstruction_esc"] = target
            file.attrs.update(max=target.max(), norm=np.linalg.norm(target))
        else:
            file["mask"] = mask
    return path
