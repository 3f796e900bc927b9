import numpy as np
import pytest
from PIL import Image

import uqrecon
from tests.support import LPS, ROOT, SHARED, chest, needs_shared, stack_of
from uqrecon.outputs.windows import anatomy, best_window, offered


def head(size=128):
    radius = np.hypot(*np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j])
    return np.select([radius < 0.6, radius < 0.72, radius < 0.8], [40.0, 1200, 20], -1000).astype(np.float32)


def test_window_follows_the_anatomy():
    abdomen = np.minimum(head(), 60)
    abdomen[50:62, 40:70] = -1000  # bowel gas
    on_table = np.vstack([abdomen, np.full((30, 128), -1000)])
    on_table[130:156, 4:124], on_table[131:155, 5:123] = 200, -900
    found = [anatomy(image) for image in (chest(128)[..., 1].T, head(), abdomen, on_table)]
    assert found == ["lung", "brain", "soft tissue", "soft tissue"]


def test_other_units_keep_their_own_window():
    windows = offered({"full range": (0, 1)}, "input units")
    assert (list(windows), best_window(windows, "input units", head())) == (["full range"], "full range")


def test_a_heads_picture_shows_its_brain_mid_grey(tmp_path):
    model = uqrecon.load(ROOT / "tests" / "released" / "ct.pt")
    model.reconstruct(head(32)[..., None], LPS, name="head").save(tmp_path)
    middle_of_truth = 12 + 2 * 268 + 128, 74 + 128
    assert Image.open(next(tmp_path.rglob("head.png"))).getpixel(middle_of_truth) == pytest.approx((127,) * 3, abs=2)


@needs_shared
@pytest.mark.parametrize(
    ("name", "window"),
    [("001_4", "brain"), ("001_3", "soft tissue"), ("001_0", "lung"), ("013_0", "soft tissue")],
)
def test_real_slices_get_their_window(name, window):
    assert anatomy(np.asarray(stack_of(SHARED / "body_ct_512" / f"ACRIN-FLT-Breast_{name}.nii.gz")[0])) == window
