import os

import pytest
import torch
from hypothesis import settings

import uqrecon
from tests.support import SMALL_NETWORK

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
os.environ["OMP_NUM_THREADS"] = "1"  # the tests run side by side, on images too small to share out
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def ct_run(tmp_path_factory):
    """The real EUDiff config, from nothing, on 32-pixel phantoms with 9 views."""
    folder = tmp_path_factory.mktemp("ct")
    settings = {"image_size": 32, "views": 9, "phantoms": 30, "hyperdm_steps": 150, "reduction_steps": 60}
    uqrecon.train("eudiff", output_dir=folder, **SMALL_NETWORK, **settings)
    return folder


@pytest.fixture(scope="session")
def mri_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mri")
    settings = {"image_size": 40, "acceleration": 4, "phantoms": 26, "steps": 120, "report": False}
    uqrecon.train("hyperdm", modality="mri", simulator="clean", output_dir=folder, **SMALL_NETWORK, **settings)
    return folder


@pytest.fixture
def ct_model(ct_run):
    return uqrecon.load(ct_run / "model.pt")


@pytest.fixture
def mri_model(mri_run):
    return uqrecon.load(mri_run / "model.pt")
