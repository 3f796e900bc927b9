"""The paper's own denoiser: one U-Net that sees the noisy image beside the FBP or zero-filled one."""

import torch
from monai.networks.nets import DiffusionModelUNet
from torch import Tensor, nn

from uqrecon.model.denoiser import Condition, Denoiser, Encoding
from uqrecon.model.layers import fold, pad, unfold
from uqrecon.physics.measurement import Measurement

MEAN, SCALE = 0.15, 0.15  # these bring a scaled slice to about zero mean and unit variance


class PlainDenoiser(Denoiser):
    """Every weight is generated, and all of it runs in float32: here rounding would pass for uncertainty."""

    folding = 1
    feature_channels = 4
    predicts_mean = False

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.unet = DiffusionModelUNet(
            spatial_dims=2,
            in_channels=2,
            out_channels=1,
            num_res_blocks=1,
            channels=widths,
            attention_levels=(False,) * len(widths),
            norm_num_groups=8,
        )
        self.unet.middle_block.attention = nn.Identity()

    def varied(self) -> nn.Module:
        return self.unet

    def encode(self, measurement: Measurement) -> Encoding:
        physics, data = measurement.physics, measurement.data
        state, direct = physics.adjoint(physics.precondition(data)), (physics.direct(data) - MEAN) / SCALE
        return Encoding(measurement, state, measurement.data_step(state), fold(direct, 2), physics.describe(data))

    def condition(self, encoding: Encoding, exact: bool = True) -> Condition:
        direct = unfold(encoding.features, 2, encoding.state.shape)
        return Condition(torch.full_like(direct, MEAN), torch.full_like(direct, SCALE), pad(direct))

    def velocity(self, residual: Tensor, time: Tensor, condition: Condition) -> Tensor:
        return self.unet(torch.cat([residual, condition.features.expand_as(residual)], 1), time.expand(len(residual)))
