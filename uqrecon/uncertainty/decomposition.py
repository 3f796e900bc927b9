"""Aleatoric and epistemic uncertainty, accumulated so that memory doesn't grow with the number of samples."""

from torch import Tensor


class Moments:
    """The running mean and population variance along the first axis, merged in float64 (Chan et al.)."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: Tensor
        self.squares: Tensor

    def add(self, samples: Tensor) -> None:
        count, mean = len(samples), samples.mean(0)
        mean, squares = mean.double(), (samples - mean).square_().sum(0).double()
        if self.count:
            shift, share = mean - self.mean, count / (self.count + count)
            mean, squares = self.mean + share * shift, self.squares + squares + self.count * share * shift.square()
        self.count, self.mean, self.squares = self.count + count, mean, squares

    @property
    def variance(self) -> Tensor:
        return self.squares / self.count


class Decomposition:
    """Takes each weight set's mean and variance over its trajectories. AU + EU is the variance of all samples."""

    def __init__(self) -> None:
        self.means = Moments()
        self.variances: Tensor

    def add(self, mean: Tensor, variance: Tensor) -> None:
        self.variances = self.variances + variance if self.means.count else variance
        self.means.add(mean[None])

    @property
    def mean(self) -> Tensor:
        return self.means.mean

    @property
    def aleatoric(self) -> Tensor:
        return self.variances / self.means.count

    @property
    def epistemic(self) -> Tensor:
        return self.means.variance
