"""How much a transform stretches space. Derivatives are differences between neighbouring voxels of a grid."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from napari_mmreg.geometry import Grid, Image, LinearTransform, Transform
from napari_mmreg.geometry.vectors import cross, dot
from napari_mmreg.parallel import inline, kernel, map_chunks

Output = TypeVar("Output")

_VOXELS_PER_CHUNK = 2**18
_LEAST_PLANES = 16  # each slab maps two more, for its differences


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


@inline
def _derivative(before: float, after: float, apart: int) -> float:
    return (after - before) / max(apart, 1)


@kernel
def _differentiate(
    vectors: np.ndarray, first: int, per_mm: np.ndarray, inside: np.ndarray, determinants: np.ndarray, sums: np.ndarray
) -> None:
    """Fill in det(I + G), with G the gradient of (z, y, x, n) `vectors`, for the planes from `first` on.

    To the first two of the (3, 3, 3) `sums`, add G and its squares over the voxels `inside`. The third is scratch.
    """
    nz, ny, nx, n = vectors.shape
    g = sums[2]
    for plane in range(len(determinants)):
        z = first + plane
        z0, z1 = max(z - 1, 0), min(z + 1, nz - 1)
        for y in range(ny):
            y0, y1 = max(y - 1, 0), min(y + 1, ny - 1)
            for x in range(nx):
                x0, x1 = max(x - 1, 0), min(x + 1, nx - 1)
                for row in range(n):
                    dz = _derivative(vectors[z0, y, x, row], vectors[z1, y, x, row], z1 - z0)
                    dy = _derivative(vectors[z, y0, x, row], vectors[z, y1, x, row], y1 - y0)
                    dx = _derivative(vectors[z, y, x0, row], vectors[z, y, x1, row], x1 - x0)
                    for column in range(3):
                        entry = dz * per_mm[0, column] + dy * per_mm[1, column] + dx * per_mm[2, column]
                        g[row, column] = entry
                        if inside[plane, y, x]:
                            sums[0, row, column] += entry
                            sums[1, row, column] += entry * entry
                a, b = (g[0, 0] + 1, g[0, 1], g[0, 2]), (g[1, 0], g[1, 1] + 1, g[1, 2])
                determinants[plane, y, x] = dot(a, cross(b, (g[2, 0], g[2, 1], g[2, 2] + 1)))


def _slab(transform: Transform, grid: Grid, start: int, stop: int, inside: np.ndarray) -> tuple[np.ndarray, ...]:
    """The determinants of `grid[start:stop]`, and the sums of the displacement's gradient and of its squares."""
    low, n = max(start - 1, 0), grid.ndim
    vectors = transform.displacements(grid[low : stop + 1])
    per_mm = np.zeros((3, 3))
    per_mm[:n, :n] = np.linalg.inv(grid.affine[:-1, :-1])
    planes = (*inside.shape, 1)[:3]  # in 2D, each row is a plane of one column
    determinants, sums = np.empty(planes, np.float32), np.zeros((3, 3, 3))
    _differentiate(vectors.reshape(-1, *planes[1:], n), start - low, per_mm, inside.reshape(planes), determinants, sums)
    return determinants.reshape(inside.shape), *sums[:2, :n, :n]


def _map_slabs(work: Callable[[int, int], Output], grid: Grid) -> list[Output]:
    return map_chunks(work, grid.shape[0], max(_VOXELS_PER_CHUNK * grid.shape[0] // grid.size, _LEAST_PLANES))


def measure_deformation(transform: Transform, grid: Grid, inside: np.ndarray | None = None) -> Deformation:
    """Summarise the transform's Jacobian over the grid, or over the voxels where `inside` is true."""
    if isinstance(transform, LinearTransform) and np.linalg.det(transform.matrix) > 0:
        grid, inside = grid[(slice(2),) * grid.ndim], None  # its Jacobian is the same everywhere

    def summarise(start: int, stop: int) -> tuple[Any, ...]:
        counted = np.full(grid[start:stop].shape, True if inside is None else inside[start:stop], bool)
        determinants, total, squares = _slab(transform, grid, start, stop, counted)
        kept = determinants[counted]
        return kept.min(initial=np.inf), kept.max(initial=-np.inf), np.sum(kept <= 0), len(kept), squares.sum(), total

    least, most, folded, counts, squares, totals = zip(*_map_slabs(summarise, grid), strict=True)
    energy, mean, identity = sum(squares) / sum(counts), sum(totals) / sum(counts), np.eye(grid.ndim)
    left, _, right = np.linalg.svd(identity + mean)
    turn = left @ right - identity
    nonrigid = max(energy - 2 * np.sum(turn * mean) + np.sum(turn**2), 0)
    return Deformation(float(min(least)), float(max(most)), int(sum(folded)), float(energy), float(nonrigid))


def jacobian_determinants(transform: Transform, grid: Grid) -> Image:
    """Moving volume over fixed volume at each voxel: above 1, the moving image shrinks as it is warped."""
    determinants = np.empty(grid.shape, np.float32)

    def fill(start: int, stop: int) -> None:
        determinants[start:stop] = _slab(transform, grid, start, stop, np.zeros(grid[start:stop].shape, bool))[0]

    _map_slabs(fill, grid)
    return Image(determinants, grid.affine, "Jacobian determinant")
