"""The middle slices of test cases under each model: for the study's figure, and to see where the variances lie."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import scipy.ndimage

from uqrecon.data.case import Case
from uqrecon.downstream.plan import Plan, Variant
from uqrecon.outputs.study_page import case_figure
from uqrecon.outputs.windows import best_window, offered

EDGES = 0.1  # of the body's pixels
PATIENTS = 32


class MiddleSlice:
    def __init__(self, plan: Plan, case: Case) -> None:
        stride = plan.reconstructor.slice_stride
        self.name, self.measured = case.name, plan.reconstructor.open(plan.evaluator.volume(case))
        self.grid = self.measured.grid.thinned(stride)
        self.index = self.grid.stack_shape[0] // 2
        sample = self.measured.sample(self.measured.batch([self.index * stride]))
        measurement = sample.measurement
        assert sample.truth is not None
        images = measurement.physics.direct(measurement.data), sample.truth
        self.direct, self.truth = (measurement.in_units(image)[0, 0].cpu().numpy() for image in images)

    def read(self, folder: Path, kind: str) -> np.ndarray:
        image: Any = nib.load(folder / self.name / f"{self.name}_{kind}.nii.gz")
        return self.grid.to_stack(np.asarray(image.dataobj))[self.index].copy()


def share_on_edges(variance: np.ndarray, truth: np.ndarray, body: np.ndarray) -> float:
    """How much of the variance in the body lies where the truth is steepest. An even map gives `EDGES`."""
    steepness, inside = scipy.ndimage.gaussian_gradient_magnitude(truth, 1)[body], variance[body].astype(float)
    steepest = np.argsort(-steepness)[: round(EDGES * len(inside))]
    return float(inside[steepest].sum() / inside.sum()) if inside.any() else EDGES


def edge_shares(plan: Plan, folders: dict[Variant, Path]) -> dict[Variant, dict[str, list[float]]]:
    """For each model, a value for each of the first test patients."""
    shares: dict[Variant, dict[str, list[float]]] = {variant: defaultdict(list) for variant in folders}
    cases = {case.patient: case for case in plan.dataset.split("test")}
    for case in list(cases.values())[:PATIENTS]:
        middle = MiddleSlice(plan, case)
        body = middle.measured.reference.body(middle.truth)
        for variant, folder in folders.items():
            for kind in ("au", "eu"):
                shares[variant][f"{kind}_on_edges"].append(
                    share_on_edges(middle.read(folder, kind), middle.truth, body)
                )
    return shares


def draw_case(plan: Plan, folders: dict[Variant, Path]) -> bytes:
    middle = MiddleSlice(plan, plan.dataset.split("test")[0])
    modality = middle.measured.modality
    models = {v.title: [middle.read(folder, kind) for kind in ("recon", "au", "eu")] for v, folder in folders.items()}
    windows = offered(modality.windows(middle.measured.reference), modality.unit)
    window = windows[best_window(windows, modality.unit, middle.truth)]
    return case_figure({modality.direct_name: middle.direct, "Truth": middle.truth}, models, window, modality.unit)
