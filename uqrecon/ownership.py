"""Tells what uqrecon wrote from the user's own files beside it."""

from pathlib import Path

RUN_FILE, CASE_FILE = "uqrecon.json", ".record.npz"
OUR_FOLDERS = ("resume", "tensorboard", "phantoms", "fastmri")


def is_output(path: Path) -> bool:
    """Whether a folder or datalist holds our results, and so no scans."""
    in_run = (path.parent / RUN_FILE).exists()
    if path.is_dir():
        made_by_label = path.name == "labelling" and (path / RUN_FILE).exists()
        return (path / CASE_FILE).exists() or made_by_label or (in_run and path.name in OUR_FOLDERS)
    return in_run and path.name == "datalist.json" and b'"digest"' in path.read_bytes()
