"""Experiments on a model: does fresh noise move its image, and does it keep small nodules?"""

from uqrecon.data.image import Image
from uqrecon.inference.reconstructor import CaseReader, Reconstructor
from uqrecon.inference.sampling import reconstruct
from uqrecon.inference.scoring import spread_out
from uqrecon.modalities.base import Reference
from uqrecon.modalities.lesions import place_nodules
from uqrecon.model.network import Sampling
from uqrecon.physics.acquisition import Acquisition
from uqrecon.seeds import numpy_rng, torch_rng
from uqrecon.uncertainty.tally import Tally

NOISE, REPEATS, SLICES = 0.02, 4, 3


def probe_noise(
    reconstructor: Reconstructor, reader: CaseReader, acquisition: Acquisition, reference: Reference, tally: Tally
) -> None:
    """The variance and error of the image under fresh noise of 2% of the measurement's standard deviation."""
    sampling = Sampling(1, 2, reconstructor.sampling.steps)
    for index in spread_out(reader.scan.slices, SLICES):
        sample, key = reader.sample(reader.batch([index]), acquisition), (reader.name, index)
        assert sample.truth is not None
        noisy = sample.measurement.with_noise(NOISE, REPEATS, torch_rng(*key, "probe"))
        means = reconstruct(reconstructor.network, noisy, [key] * REPEATS, sampling, reconstructor.seed).mean
        errors = (noisy.in_units(means) - sample.measurement.in_units(sample.truth)) / reference.span
        tally.count(
            noise_slices=1, noise_variance=errors.var(0).mean().item(), noisy_squares=errors.square().mean().item()
        )


def probe_lesions(
    reconstructor: Reconstructor, reader: CaseReader, acquisition: Acquisition, reference: Reference, tally: Tally
) -> None:
    """Insert nodules, measure again, and sum the change in the image and in the truth over each nodule's pixels."""
    if not (reader.modality.has_lungs and isinstance(reader.scan, Image)):
        return
    for index in spread_out(reader.scan.slices, SLICES):
        batch = reader.batch([index, index])
        images = reader.modality.truth(batch, reader.grid)
        plain = images[0, 0].numpy().copy()
        rng = numpy_rng(reader.name, index, "nodules")
        if not (nodules := place_nodules(plain, reference.body(plain), reader.grid.pixel_spacing, rng)):
            continue
        for nodule in nodules:
            images[1] = nodule.insert(images[1])
        measurement = reader.sample(batch | {"image": images}, acquisition).measurement
        sampling = Sampling(min(4, reconstructor.sampling.weight_sets), 2, reconstructor.sampling.steps)
        result = reconstruct(reconstructor.network, measurement, batch["keys"], sampling, reconstructor.seed)
        kept, inserted = (pair.diff(dim=0)[0, 0].cpu().numpy() for pair in (measurement.in_units(result.mean), images))
        for nodule in nodules:
            inside = nodule.share >= 0.5
            tally.count(
                **{f"kept {nodule.name}": kept[inside].sum(), f"inserted {nodule.name}": inserted[inside].sum()}
            )
