import pytest
import torch

import uqrecon
from tests.support import TINY, brain, chest
from uqrecon.physics.geometry import Geometry
from uqrecon.physics.radon import RELEASED, Radon, Tuning

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("tuning", [RELEASED, Tuning(matrix_limit=0)], ids=["matrix", "linogram"])
@pytest.mark.parametrize("batch", [1, 2, 16])
def test_radon_equals_the_cpus(batch, tuning):
    geometry, x = Geometry.equiangular(64, 45), torch.rand(batch, 1, 64, 64)
    cpu, cuda = Radon(geometry, "cpu", tuning), Radon(geometry, "cuda", tuning)
    y = cpu.forward(x)
    torch.testing.assert_close(cuda.forward(x.cuda()).cpu(), y, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(cuda.adjoint(y.cuda()).cpu(), cpu.adjoint(y), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(("model", "workers"), [("audiff", 0), ("eudiff", 2)])
@pytest.mark.parametrize(("modality", "image"), [("ct", chest()), ("mri", brain())], ids=["ct", "mri"])
def test_model_trained_on_cuda_gives_the_same_maps_on_the_cpu(tmp_path, model, workers, modality, image):
    settings = TINY | {"steps": 20, "batch_size": 2, "workers": workers}
    checkpoint = uqrecon.train(model, modality=modality, output_dir=tmp_path, device="cuda", **settings)
    cuda, cpu = (
        uqrecon.load(checkpoint, device=device).reconstruct(image).summary["metrics"] for device in ("cuda", "cpu")
    )
    assert cuda["psnr"] == pytest.approx(cpu["psnr"], abs=0.05)
    assert (cuda["au"], cuda["eu"]) == pytest.approx((cpu["au"], cpu["eu"]), rel=0.1)
