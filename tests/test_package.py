import os
import sys

from tests.support import ROOT, chest, run, save


def test_wheel_trains_and_reconstructs_outside_the_checkout(tmp_path):
    built = run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT])
    assert built.returncode == 0, built.stderr
    installed = run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")]
    )
    assert installed.returncode == 0, installed.stderr
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    where = run([sys.executable, "-c", "from uqrecon.resources import CONFIGS; print(CONFIGS)"], **options)
    assert where.stdout.strip() == str(tmp_path / "site" / "uqrecon" / "configs")
    command = [sys.executable, tmp_path / "site" / "bin" / "uqrecon"]
    trained = run([*command, "train", "-o", "model", "--steps", 2, "--image-size", 32, "--phantoms", 3], **options)
    assert trained.returncode == 0, trained.stderr
    scan = save(tmp_path / "scan.nii.gz", chest())
    assert (
        run([*command, "reconstruct", scan, "-o", "out", "--checkpoint", "model/model.pt"], **options).returncode == 0
    )
    assert (tmp_path / "out" / "scan" / "scan_recon.nii.gz").exists()
    assert (tmp_path / "out" / "report.html").exists()
