import pickle

import torch

from uqrecon.physics.geometry import Geometry
from uqrecon.physics.measurement import Measurement, Physics
from uqrecon.physics.radon import radon
from uqrecon.training.parcels import Parcel

CPU = torch.device("cpu")


class Weighted(Physics):
    def __init__(self):
        self.parts, self.device = {"weights": [torch.arange(4.0)]}, CPU

    def forward(self, state):
        return state * self.parts["weights"][0]

    adjoint = forward


def test_a_users_physics_arrives_with_every_tensor_on_the_device():
    parcel = Parcel.of(Measurement(torch.ones(1, 1, 4, 4), Weighted(), torch.ones(1)))
    arrived = parcel.open_on(torch.device("meta"))
    assert {arrived.data.device.type, arrived.scale.device.type, arrived.physics.device.type} == {"meta"}
    assert arrived.physics.parts["weights"][0].is_meta
    assert parcel.open_on(CPU).physics.forward(torch.ones(4)).tolist() == [0, 1, 2, 3]


def test_a_radon_transform_travels_without_its_matrices():
    physics = radon(Geometry.equiangular(64, 21), CPU)
    parcel = Parcel.of(physics)
    assert len(pickle.dumps(parcel)) < 2000 < physics.projector.nbytes
    assert parcel.open_on(CPU) is physics
