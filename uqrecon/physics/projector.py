"""Line integrals by Joseph's method, with their exact transpose."""

import warnings
from functools import reduce
from typing import Protocol

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor

from uqrecon.physics.geometry import Geometry, crossings
from uqrecon.physics.linogram import LinogramProjector

MATRIX_LIMIT = 60_000_000  # entries; the matrix and its transpose take 16 bytes for each
QUICK_ENTRIES, QUICK_MATRIX = 50, 8_000_000  # for each pixel, and in all: past these, applying or building is slower
DENSE_LIMIT = {"cpu": 2**22, "cuda": 2**28}  # pixels of turned copies at once: what the cache, or the card, holds
# Subgroups of the square's symmetries, as (quarter turns, mirrored).
GROUPS = (
    [(0, False)],
    [(0, False), (2, False)],
    [(turns, False) for turns in range(4)],
    [(turns, mirrored) for turns in (0, 2) for mirrored in (False, True)],
    [(turns, mirrored) for turns in range(4) for mirrored in (False, True)],
)


class Projector(Protocol):
    """Maps (batch, size, size) images to (batch, rays) and back, outside autograd."""

    nbytes: int

    def project(self, images: Tensor) -> Tensor: ...

    def transpose(self, rays: Tensor) -> Tensor: ...


def joseph_matrix(theta: np.ndarray, p: np.ndarray, size: int) -> scipy.sparse.csr_array:
    """(rays, pixels), built a block of rays at a time to bound the memory."""
    blocks, line = [], np.arange(size, dtype=np.int32)[None, :, None]
    for first in range(0, len(theta), 2048):
        start, slope, length, steep = (
            part[:, None, None] for part in crossings(theta[first : first + 2048], p[first : first + 2048], size)
        )
        position = start + slope * line
        cell = np.floor(position).astype(np.int32) + np.arange(2, dtype=np.int32)
        weight = ((1 - np.abs(position - cell)) * length).astype(np.float32)
        keep = (cell >= 0) & (cell < size) & (weight > 1e-7)
        pixel = np.where(steep, line * size + cell, cell * size + line)
        rows = np.concatenate([[0], keep.sum((1, 2)).cumsum()]).astype(np.int32)
        blocks.append(scipy.sparse.csr_array((weight[keep], pixel[keep], rows), shape=(len(keep), size * size)))
    return scipy.sparse.vstack(blocks, format="csr")


def fold_rays(theta: np.ndarray, p: np.ndarray, group: list[tuple[int, bool]]) -> tuple[np.ndarray, ...]:
    """One ray (θ, p) from each set that the group maps onto itself; then each ray's set and the symmetry to it."""
    theta, p = np.where(p < 0, theta + np.pi, theta), np.abs(p)
    moved = np.stack([(-theta if mirrored else theta) + turns * np.pi / 2 for turns, mirrored in group])
    ticks = np.round(moved / (2 * np.pi) * 2**21).astype(np.int64) % 2**21
    symmetry, ray = ticks.argmin(0), np.arange(len(p))
    keys = ticks[symmetry, ray] * 2**32 + np.round(p * 2**12).astype(np.int64)
    _, first, member = np.unique(keys, return_index=True, return_inverse=True)
    return moved[symmetry, ray][first], p[first], member, symmetry


class SparseMatrix:
    """A CSR matrix that multiplies dense columns, with whichever of torch's kernels is fastest for their number."""

    def __init__(self, matrix: scipy.sparse.sparray, device: torch.device) -> None:
        csr = matrix.tocsr()
        csr.sort_indices()
        self.rows = torch.as_tensor(csr.indptr, dtype=torch.int32, device=device)
        self.columns = torch.as_tensor(csr.indices, dtype=torch.int32, device=device)
        self.values = torch.as_tensor(csr.data, dtype=torch.float32, device=device)
        with warnings.catch_warnings(action="ignore"):  # that CSR tensors are in beta
            self.matrix = torch.sparse_csr_tensor(self.rows, self.columns, self.values, csr.shape)

    def __call__(self, dense: Tensor) -> Tensor:
        dense = dense.flatten().view(self.matrix.shape[1], -1)
        if dense.shape[1] == 1:
            return (self.matrix @ dense[:, 0])[:, None]
        if dense.shape[1] <= 8 and len(self.values) > 8 * len(self.rows):
            return self.matrix @ dense
        return F.embedding_bag(
            self.columns, dense, self.rows, mode="sum", per_sample_weights=self.values, include_last_offset=True
        )


def selection(index: np.ndarray, width: int) -> scipy.sparse.csr_array:
    """The matrix whose row i picks entry index[i]."""
    ones = np.ones(len(index), dtype=np.float32)
    return scipy.sparse.csr_array((ones, index, np.arange(len(index) + 1)), shape=(len(index), width))


class MatrixProjector:
    """Stores only the rays that the square's symmetries don't repeat, and applies them to turned copies of the image.

    Reading the matrix is what takes the time, so this is up to eight times faster, and as much smaller.
    """

    def __init__(
        self, size: int, group: list[tuple[int, bool]], folded: tuple[np.ndarray, ...], device: torch.device
    ) -> None:
        theta, p, member, symmetry = folded
        pixels = np.arange(size * size).reshape(size, size)
        copies = np.stack([np.rot90(pixels[::-1] if mirrored else pixels, turns) for turns, mirrored in group], -1)
        # Each row is stored rolled, or the pixels of an upright ray would all compete for one set of the cache.
        stored = (pixels - pixels % size + (pixels - 3 * (pixels // size)) % size).ravel()
        factors = [
            selection(copies.reshape(size * size, -1)[stored].ravel(), size * size),
            joseph_matrix(theta, p, size)[:, stored],
            selection(member * len(group) + symmetry, len(p) * len(group)),
        ]
        self.size, self.batch = size, max(1, DENSE_LIMIT[device.type] // copies.size)
        self.nbytes = 16 * sum(factor.nnz for factor in factors)
        self.factors = [SparseMatrix(factor, device) for factor in factors]
        self.transposes = [SparseMatrix(factor.T, device) for factor in reversed(factors)]

    def multiply(self, factors: list[SparseMatrix], rows: Tensor) -> Tensor:
        parts = (reduce(lambda columns, factor: factor(columns), factors, part.T) for part in rows.split(self.batch))
        return torch.cat([columns.T for columns in parts]).contiguous()

    def project(self, images: Tensor) -> Tensor:
        return self.multiply(self.factors, images.flatten(1))

    def transpose(self, rays: Tensor) -> Tensor:
        return self.multiply(self.transposes, rays).view(-1, self.size, self.size)


def make_projector(geometry: Geometry, device: torch.device, matrix_limit: int | None = None) -> Projector:
    """A stored matrix if it has at most `matrix_limit` entries, and otherwise the linogram. None: the faster one."""
    if matrix_limit is None:
        matrix_limit = min(QUICK_ENTRIES * geometry.size**2, QUICK_MATRIX)
    theta, p = geometry.rays()
    most_rays = matrix_limit / (1.4 * geometry.size)
    if len(p) <= 16 * most_rays:  # the symmetries and opposite views repeat a ray at most 16 times
        options = [(group, fold_rays(theta, p, group)) for group in GROUPS]
        group, folded = min(options, key=lambda option: len(option[1][0]) * (8 + len(option[0])))
        if len(folded[0]) <= most_rays:
            return MatrixProjector(geometry.size, group, folded, device)
    return LinogramProjector(geometry, device)
