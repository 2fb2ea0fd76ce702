"""How much a transform stretches space. Derivatives are differences between neighbouring voxels of a grid."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from napari_mmreg.geometry import Grid, Image, LinearTransform, Transform
from napari_mmreg.parallel import map_chunks

Output = TypeVar("Output")

_VOXELS_PER_CHUNK = 2**18


@dataclass(frozen=True)
class Deformation:
    jacobian_min: float
    """The least Jacobian determinant: moving volume over fixed volume."""
    jacobian_max: float
    folded_voxels: int
    """Those whose determinant is 0 or less."""
    harmonic_energy: float
    """The mean squared Frobenius norm of the displacement's Jacobian (Michel 2013, eq. 4.31)."""
    nonrigid_energy: float
    """The harmonic energy once the mean rotation is taken out, as if the images had first been aligned rigidly."""


def measure_deformation(transform: Transform, grid: Grid, inside: np.ndarray | None = None) -> Deformation:
    """Summarise the transform's Jacobian over the grid, or over the voxels where `inside` is true."""
    identity = np.eye(grid.ndim)

    def summarise(gradient: np.ndarray, rows: slice) -> tuple[float, ...]:
        gradient = gradient.reshape(*identity.shape, -1) if inside is None else gradient[:, :, inside[rows]]
        determinants = _determinants(gradient)
        return (
            determinants.min(initial=np.inf),
            determinants.max(initial=-np.inf),
            int(np.count_nonzero(determinants <= 0)),
            len(determinants),
            np.square(gradient).sum(dtype=float),
            *gradient.sum(axis=-1, dtype=float).ravel(),
        )

    if isinstance(transform, LinearTransform) and np.linalg.det(transform.matrix) > 0:
        grid, inside = grid[(slice(2),) * grid.ndim], None  # its Jacobian is the same everywhere
    least, most, folded, counts, squares, *sums = np.array(_map_gradient(summarise, transform, grid)).T
    energy, mean = squares.sum() / counts.sum(), np.sum(sums, axis=1).reshape(identity.shape) / counts.sum()
    left, _, right = np.linalg.svd(identity + mean)
    turn = left @ right - identity
    nonrigid = max(energy - 2 * np.sum(turn * mean) + np.sum(turn**2), 0)
    return Deformation(float(least.min()), float(most.max()), int(folded.sum()), float(energy), float(nonrigid))


def jacobian_determinants(transform: Transform, grid: Grid) -> Image:
    """Moving volume over fixed volume at each voxel: above 1, the moving image shrinks as it is warped."""
    slabs = _map_gradient(lambda gradient, rows: _determinants(gradient), transform, grid)
    return Image(np.concatenate(slabs), grid.affine, "Jacobian determinant")


def _map_gradient(work: Callable[[np.ndarray, slice], Output], transform: Transform, grid: Grid) -> list[Output]:
    """Call `work` on slabs of the displacement's Jacobian, each shaped (n, n, *slab), with the slab's rows."""
    per_mm = np.linalg.inv(grid.affine[:-1, :-1]).T.astype(np.float32)

    def slab(start: int, stop: int) -> Output:
        low = max(start - 1, 0)
        vectors = np.moveaxis(transform.displacements(grid[low : stop + 1]), -1, 0).copy()
        per_voxel = np.array(np.gradient(vectors, axis=tuple(range(1, grid.ndim + 1))))[:, :, start - low : stop - low]
        return work(np.tensordot(per_mm, per_voxel, 1).swapaxes(0, 1), slice(start, stop))

    return map_chunks(slab, grid.shape[0], max(_VOXELS_PER_CHUNK * grid.shape[0] // grid.size, 8))


def _determinants(gradient: np.ndarray) -> np.ndarray:
    """det(I + gradient), for matrices on the first two axes."""
    j = [
        [entry + 1 if row == column else entry for column, entry in enumerate(line)]
        for row, line in enumerate(gradient)
    ]
    if len(j) == 2:
        return j[0][0] * j[1][1] - j[0][1] * j[1][0]
    return np.sum([j[0][k] * (j[1][k - 2] * j[2][k - 1] - j[1][k - 1] * j[2][k - 2]) for k in range(3)], axis=0)
