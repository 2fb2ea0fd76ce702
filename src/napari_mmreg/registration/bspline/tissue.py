"""What one person's tissue resists: a change of volume, above all in what only one scan shows, and strain in bone."""

import numpy as np
from scipy import ndimage

from napari_mmreg.features.smoothing import smooth
from napari_mmreg.geometry.vectors import Vector, cross, dot
from napari_mmreg.parallel import inline, kernel
from napari_mmreg.preparation.intensity import rescaled
from napari_mmreg.preparation.pyramid import Pyramid
from napari_mmreg.registration.bspline.lattice import Lattice, lattice_points
from napari_mmreg.similarity.pair import Pair

_AIR_HU, _BONE_HU = (-1100, -800), 250


_BINS, _MARGIN = 12, 5
_UNEXPLAINED = 1.5  # standard deviations, averaged over a neighbourhood


def bone(pair: Pair, points: np.ndarray, positions: np.ndarray, level: int) -> np.ndarray:
    """Its share at fixed points, or at their moving positions, by whichever scan is in Hounsfield units."""
    for scan, read, at in ((pair.fixed, pair.at_fixed, points), (pair.moving, pair.at_moving, positions)):
        volume = scan.volume
        has_air = _AIR_HU[0] < volume.sorted_values[len(volume.sorted_values) // 200] < _AIR_HU[1]
        if volume.modality == "CT" or (volume.modality is None and has_air):
            return read(Pyramid(volume.intensity > _BONE_HU, volume.grid), level).at(at, zero_outside=True)
    return np.zeros(len(points), np.float32)


def unexplained(pair: Pair, points: np.ndarray, positions: np.ndarray, level: int) -> np.ndarray:
    """From 0 to 1 on and around what only one scan shows, such as a lesion, a cavity or contrast.

    That is a patch whose brightness is far from what the other scan's predicts. A mere misalignment gives thin rims of
    both signs, which cancel. `points` are the (z, y, x, 3) voxels of a level.
    """
    sides = (pair.fixed, pair.at_fixed, points.reshape(-1, 3)), (pair.moving, pair.at_moving, positions)
    values = [read(Pyramid(rescaled(scan.volume), scan.volume.grid), level).at(at) for scan, read, at in sides]
    weights = np.prod([read(scan.interest, level).at(at, zero_outside=True) for scan, read, at in sides], 0)
    found = np.zeros(points.shape[:3], np.float32)
    for known, other in (values, values[::-1]):
        bins, counted = (known * (_BINS - 1) + 0.5).astype(int), weights
        for _ in range(2):  # the second time without the outliers
            counts = np.bincount(bins, counted) + 1e-6
            misses = other - (np.bincount(bins, counted * other) / counts)[bins]
            misses /= np.sqrt(np.bincount(bins, counted * misses**2) / counts + _BINS**-2 / 4)[bins]
            counted = weights * (np.abs(misses) < 3)
        patches = np.abs(smooth((np.clip(misses, -6, 6) * (weights > 0.2)).reshape(found.shape), 1.5, 2))
        found = np.maximum(found, np.clip(patches - _UNEXPLAINED, 0, 1))
    return ndimage.maximum_filter(found, _MARGIN)


class Tissue:
    """Maps of both, under the deformation so far."""

    def __init__(self, pair: Pair, lattice: Lattice, level: int) -> None:
        self._pair, grid = pair, pair.fixed.weights.grid(level)
        points = pair.to_pair(grid.points().reshape(-1, pair.ndim))
        positions, shape = lattice.moved(points), (1, *grid.shape)[-3:]
        maps = (
            unexplained(pair, points.reshape(*shape, 3), positions, level),
            bone(pair, points, positions, level).reshape(shape),
        )
        self._maps = [pair.at_fixed(Pyramid(values, grid), 0) for values in maps]

    def counted(self, points: np.ndarray) -> np.ndarray:
        """The weight of fixed points: little where there is nothing to match, unless blur leaves little else."""
        return 1 - np.float32(0.98 / self._pair.voxels_per_observation) * self._maps[0].at(points)

    def around(self, lattice: Lattice, *, backward: bool) -> np.ndarray:
        """The share of each at the control points, as (2, z, y, x). A `backward` lattice moves the moving scan's."""
        counts = lattice.controls.shape[:3]
        nodes = lattice_points([lattice.origin[axis] + lattice.spacing * np.arange(counts[axis]) for axis in range(3)])
        nodes = lattice.moved(nodes) if backward else nodes
        return np.stack([values.at(nodes, zero_outside=True).reshape(counts) for values in self._maps])


@inline
def _column(c: np.ndarray, at: int, step: int, k: np.float32, axis: int) -> Vector:
    """Of the Jacobian, by central differences."""
    return (
        (c[at + step] - c[at - step]) * k + np.float32(axis == 0),
        (c[at + step + 1] - c[at - step + 1]) * k + np.float32(axis == 1),
        (c[at + step + 2] - c[at - step + 2]) * k + np.float32(axis == 2),
    )


@inline
def _push(gradient: np.ndarray, at: int, step: int, direction: Vector, size: np.float32) -> None:
    for axis in range(3):
        gradient[at + step + axis] += size * direction[axis]
        gradient[at - step + axis] -= size * direction[axis]


@kernel
def resist_strain(
    controls: np.ndarray, spacing: float, volume: np.ndarray, bone: np.ndarray, gradient: np.ndarray
) -> float:
    """Σ volume × (det J − 1)² + bone × |(JᵀJ − I) / 2|² over the inner control points. Adds its gradient."""
    nz, ny, nx, _ = controls.shape
    c, g, k, cost = controls.ravel(), gradient.ravel(), np.float32(0.5 / spacing), 0.0
    steps, one = (4 * ny * nx * (nz > 1), 4 * nx, 4), np.float32(1)
    for z in range(nz > 1, nz - (nz > 1)):
        for y in range(1, ny - 1):
            for x in range(1, nx - 1):
                at = 4 * ((z * ny + y) * nx + x)
                columns = _column(c, at, steps[0], k, 0), _column(c, at, steps[1], k, 1), _column(c, at, steps[2], k, 2)
                across = cross(columns[1], columns[2]), cross(columns[2], columns[0]), cross(columns[0], columns[1])
                change = dot(columns[0], across[0]) - one
                cost += volume[z, y, x] * change * change
                for i in range(3):
                    _push(g, at, steps[i], across[i], np.float32(2) * volume[z, y, x] * change * k)
                for i in range(3 if bone[z, y, x] > 0 else 0):
                    for j in range(3):
                        strain = (dot(columns[i], columns[j]) - np.float32(i == j)) * np.float32(0.5)
                        cost += bone[z, y, x] * strain * strain
                        _push(g, at, steps[i], columns[j], np.float32(2) * bone[z, y, x] * strain * k)
    return cost
