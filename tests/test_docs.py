"""Runs the docs' Python blocks and quick commands on generated files. A `text` block is what the one before prints."""

import re
import shlex

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile

from scripts.raw_files import Protocol, Readout, write_twix
from tests.support import ROOT, brain, chest, save
from uqrecon.cli import main
from uqrecon.files import write_json

PAGES = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/**/*.md")) - {ROOT / "docs/extending.md"})]
QUICK = re.compile(r"^uqrecon ((?:reconstruct|info|simulate) [\w.]+\.\w+(?: [^#\n\[]*)?)(?:#.*)?$", re.MULTILINE)
NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


def blocks_of(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def examples(tmp_path, monkeypatch):
    """The files that the docs name, in the working folder, and the arrays that they name."""
    monkeypatch.chdir(tmp_path)
    shading = np.exp(np.linspace(-1, 1, 64) * np.array([1 + 1j, -1])[:, None, None])
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(brain(64, 1)[..., 0] * shading, (1, 2))), (1, 2))
    for name in ("kspace.npy", "brain.npy"):
        np.save(name, kspace)
    scipy.io.savemat("brain.mat", {"kspace": kspace[0, ..., None]})
    lines = [Readout(kspace[..., n], {"line": n, "contrast": echo}) for echo in (0, 1) for n in range(64)]
    write_twix(tmp_path / "meas.dat", Protocol((32, 64, 1), (128, 256, 5)), lines)

    degrees = np.arange(60) * 3.0
    distances = np.linspace(-1, 1, 64) - 0.2 * np.cos(np.radians(degrees))[:, None]
    sinogram = 2 * np.sqrt(np.maximum(0.3 - distances**2, 0))
    tifffile.imwrite("sinogram.tif", sinogram.astype(np.float32))
    with h5py.File("tooth.h5", "w") as file:
        frames = {"data": 1e4 * np.exp(-sinogram[:, None]), "data_white": np.full((1, 1, 64), 1e4)}
        file.create_group("exchange").update(frames, theta=degrees)

    for seed in range(25):
        folder = tmp_path / ("SCANS" if seed < 20 else "TEST_SCANS")
        save(folder / f"{seed}.nii", chest(64, 1, seed), np.diag([-5.0, -5, 5, 1]))
    save(tmp_path / "scan.nii.gz", chest(64, 1, 99))
    statistics = {"relative": False, "floors": [1, 1], "means": [0] * 3, "deviations": [1] * 3}
    write_json(tmp_path / "runs/segmentation/channels.json", statistics)
    return {"kspace": kspace, "sinogram": sinogram, "angles": np.radians(degrees)}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.stem
)
def test_python_blocks_run_and_print_what_the_page_shows(page, examples, capsys):
    printed = None
    for language, text in blocks_of(page):
        if language == "python":
            exec(text, examples)
            printed = capsys.readouterr().out
        elif language == "text":
            assert NUMBER.sub("N", printed).endswith(NUMBER.sub("N", text)), printed
            shown = [float(number) for number in NUMBER.findall(text)]
            found = [float(number) for number in NUMBER.findall(printed)][-len(shown) :]
            assert found == pytest.approx(shown, rel=0.03), printed


def test_quick_commands_run(examples, tmp_path):
    commands = sorted({command for page in PAGES for command in QUICK.findall(page.read_text())})
    assert len(commands) > 8
    for number, words in enumerate(map(shlex.split, commands)):
        if "-o" not in words:
            main(words)
            continue
        place = words.index("-o") + 1
        words[place] = f"{number}/{words[place]}"
        main(words)
        assert (tmp_path / words[place]).exists(), words
