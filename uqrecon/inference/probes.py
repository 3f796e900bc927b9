"""Experiments on a method: does noise move its image, does it keep small nodules, and are regions' means right?"""

from dataclasses import replace
from typing import Any

from uqrecon.data.case import Case
from uqrecon.inference.run import Handler, ScanRun
from uqrecon.inference.scoring import spread_out
from uqrecon.inference.trials import region_trials
from uqrecon.modalities.lesions import place_nodules
from uqrecon.seeds import numpy_rng, torch_rng

NOISE, REPEATS, SLICES, CASES = 0.02, 4, 3, 32


def probe_noise(run: ScanRun) -> None:
    """The variance and error of the image under fresh noise of 2% of the measurement's standard deviation."""
    measured, sampling = run.measured, run.reconstructor.sampler.sampling
    reconstructor = run.reconstructor.drawing(replace(sampling, weight_sets=1, trajectories=2))
    for index in spread_out(measured.scan.slices, SLICES):
        sample = measured.sample_of([index])
        assert sample.truth is not None
        noisy = sample.measurement.with_noise(NOISE, REPEATS, torch_rng(measured.name, index, "probe"))
        images, truth = noisy.in_units(reconstructor.estimate(noisy).mean), sample.measurement.in_units(sample.truth)
        errors = (images - truth) / measured.reference.span
        variance, squares = errors.var(0).mean().item(), errors.square().mean().item()
        run.tally.count(noise_slices=1, noise_variance=variance, noisy_squares=squares)


def probe_lesions(run: ScanRun) -> None:
    """Insert nodules, measure again, and sum the change in the image and in the truth over each nodule's pixels."""
    measured, sampling = run.measured, run.reconstructor.sampler.sampling
    reconstructor = run.reconstructor.drawing(replace(sampling.at_most_fast(), trajectories=2))
    for index in spread_out(measured.scan.slices, SLICES):
        batch = measured.batch([index, index])
        images = measured.modality.truth(batch, measured.grid)
        plain, rng = images[0, 0].numpy().copy(), numpy_rng(measured.name, index, "nodules")
        if not (nodules := place_nodules(plain, measured.reference.body(plain), measured.grid.pixel_spacing, rng)):
            continue
        for nodule in nodules:
            images[1] = nodule.insert(images[1])
        measurement = measured.sample(batch | {"image": images}).measurement
        results = measurement.in_units(reconstructor.estimate(measurement).mean)
        changes = {"kept": results.diff(dim=0)[0, 0].cpu().numpy(), "inserted": images.diff(dim=0)[0, 0].numpy()}
        for nodule in nodules:
            inside = nodule.share >= 0.5
            run.tally.count(**{f"{name} {nodule.name}": change[inside].sum() for name, change in changes.items()})


def probe_regions(run: ScanRun) -> None:
    """Whether the intervals of regions' means hold, and how much narrower a disc's is than its pixels'."""
    measured, reconstructor = run.measured, run.reconstructor.quick()
    if not run.factor or not (basis := run.summary["calibration"]["regions"]):
        return
    for result in reconstructor.slices(measured, spread_out(measured.scan.slices, SLICES)):
        for trial in region_trials(reconstructor, measured, result, measured.condition.difficulty):
            reach = trial.region.halfwidth(basis)
            run.tally.count(**{f"in region_{trial.kind}": 1, f"covered region_{trial.kind}": trial.error <= reach})
            if trial.kind == "discs":
                run.tally.count(narrowing=run.factor * trial.region.pixel_error / reach)


class ProbeHandler(Handler):
    """Runs the experiments on up to 32 test cases that have a truth."""

    def plan(self, cases: list[Case]) -> None:
        tested = [case for case in cases if case.split == "test"]
        self.probed = {tested[index] for index in spread_out(len(tested), CASES)}

    def origin(self, case: Case) -> dict[str, Any]:
        return {"probed": case in self.probed}

    def finish(self, run: ScanRun) -> None:
        if run.case in self.probed and run.measured.condition.source != "measured":
            probe_noise(run)
            probe_regions(run)
            if run.measured.modality.has_lungs and not run.measured.scan.is_measurement:
                probe_lesions(run)
