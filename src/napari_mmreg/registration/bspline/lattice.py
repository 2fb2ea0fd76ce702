"""The B-spline deformation as the optimisers hold it: control points over the working grid, in pair coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from napari_mmreg.features.pooling import separable
from napari_mmreg.geometry import BSplineTransform, Grid, Image, LinearTransform
from napari_mmreg.geometry.bspline import displacement_at, spread_at
from napari_mmreg.parallel import inline, kernel, map_chunks
from napari_mmreg.preparation.lookup import SAMPLES_PER_CHUNK


def lattice_points(axes: Sequence[np.ndarray]) -> np.ndarray:
    """Every combination of positions along z, y and x, as float32 (count, 3)."""
    points = np.empty((*map(len, axes), 3), np.float32)
    points[..., 0], points[..., 1], points[..., 2] = np.ix_(*axes)
    return points.reshape(-1, 3)


class Pull(NamedTuple):
    """A cost, and its gradient on the control points from a first plane and row on."""

    cost: float
    plane: int
    row: int
    sums: np.ndarray


@dataclass(frozen=True)
class Lattice:
    """Control points `spacing` voxels apart, centred on a working grid of `shape`.

    `controls` is float32 (z, y, x, 4): a (z, y, x) displacement in voxels and one unused value.
    """

    shape: tuple[int, ...]
    spacing: float
    controls: np.ndarray

    @classmethod
    def at_rest(cls, shape: tuple[int, ...], spacing: float, ndim: int) -> "Lattice":
        counts = [1] * (3 - ndim) + [int(size / spacing) + 4 for size in shape[3 - ndim :]]
        return cls(shape, spacing, np.zeros((*counts, 4), np.float32))

    @property
    def ndim(self) -> int:
        return 2 if len(self.controls) == 1 else 3

    @cached_property
    def origin(self) -> np.ndarray:
        """Where the first control point lies."""
        return (np.array(self.shape) - 1 - (np.array(self.controls.shape[:3]) - 1) * self.spacing) / 2

    def moved(self, points: np.ndarray) -> np.ndarray:
        """Where float32 (count, 3) points go. Beyond the working grid the displacement at its edge carries on."""
        out, frame = np.empty_like(points), self.frame
        map_chunks(lambda a, b: move(self.controls, frame, points[a:b], out[a:b]), len(points), 2 * SAMPLES_PER_CHUNK)
        return out

    @cached_property
    def frame(self) -> np.ndarray:
        """For the kernels to find a point's lattice index: per axis the origin, 1 / spacing and the last voxel."""
        return np.array([self.origin, np.full(3, 1 / self.spacing), np.array(self.shape) - 1], np.float32)

    def basis(self, axis: int, positions: np.ndarray) -> np.ndarray:
        """The (positions, control points) weights along an axis."""
        count = self.controls.shape[axis]
        away = np.abs((positions[:, None] - self.origin[axis]) / self.spacing - np.arange(count))
        outer, inner = np.maximum(2 - away, 0), np.maximum(1 - away, 0)
        return (outer * outer * outer - 4 * inner * inner * inner) / 6 if count > 1 else np.ones((len(positions), 1))

    def _stations(self) -> list[np.ndarray]:
        return [
            np.linspace(0, size - 1, 2 * count - 1)
            for size, count in zip(self.shape, self.controls.shape, strict=False)
        ]

    def _fit(self, axis: int, positions: np.ndarray) -> np.ndarray:
        """Least squares from values at positions to control points, with the outer ones carrying the trend on."""
        basis = self.basis(axis, positions)
        slope, bend = (np.diff(np.eye(basis.shape[1]), order, axis=0) for order in (1, 2))
        return np.linalg.solve(basis.T @ basis + 2e-3 * bend.T @ bend + 1e-5 * slope.T @ slope, basis.T)

    def respaced(self, spacing: float) -> "Lattice":
        """The nearest deformation on control points with another spacing."""
        new = Lattice.at_rest(self.shape, spacing, self.ndim)
        matrices = [new._fit(axis, at) @ self.basis(axis, at) for axis, at in enumerate(new._stations())]
        return replace(new, controls=separable(self.controls, matrices))

    def fitted_to(self, moved: Callable[[np.ndarray], np.ndarray]) -> "Lattice":
        """The deformation on these control points that comes nearest to a map of float32 (count, 3) points."""
        stations = self._stations()
        flat, vectors = lattice_points(stations), np.zeros((*map(len, stations), 4), np.float32)

        def work(start: int, stop: int) -> None:
            vectors.reshape(-1, 4)[start:stop, :3] = moved(flat[start:stop]) - flat[start:stop]

        map_chunks(work, len(flat), SAMPLES_PER_CHUNK)
        return replace(self, controls=separable(vectors, [self._fit(axis, at) for axis, at in enumerate(stations)]))

    def after(self, update: "Lattice", times: int = 1) -> "Lattice":
        """The composition x ↦ self(update(x)), on this lattice's control points. `update` is applied `times` over."""
        return self.fitted_to(lambda points: reduce(lambda at, step: step.moved(at), [update] * times + [self], points))

    def reconciled(self, back: "Lattice") -> "Lattice":
        """Halfway between this deformation and the inverse of `back`, which should nearly undo it."""
        return self.fitted_to(lambda points: self.moved(1.5 * points - 0.5 * back.moved(self.moved(points))))

    def in_world(self, grid: Grid) -> BSplineTransform:
        """The deformation as a transform, given the working grid."""
        n, voxel_mm = self.ndim, float(grid.spacing_mm[0])
        vectors = self.controls[..., 3 - n : 3].reshape(*self.controls.shape[3 - n : 3], n) @ grid.affine[:-1, :-1].T
        lattice = LinearTransform.affine(self.spacing * np.eye(n), self.origin[3 - n :])
        return BSplineTransform(Image(vectors, grid.affine @ lattice.matrix), voxel_mm)


@inline
def _lattice_index(frame: np.ndarray, points: np.ndarray, i: int) -> tuple[np.float32, np.float32, np.float32]:
    zero = np.float32(0)
    z = (min(max(points[i, 0], zero), frame[2, 0]) - frame[0, 0]) * frame[1, 0]
    y = (min(max(points[i, 1], zero), frame[2, 1]) - frame[0, 1]) * frame[1, 1]
    return z, y, (min(max(points[i, 2], zero), frame[2, 2]) - frame[0, 2]) * frame[1, 2]


@kernel
def move(controls: np.ndarray, frame: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(points)):
        z, y, x = _lattice_index(frame, points, i)
        uz, uy, ux = displacement_at(controls, z, y, x)
        out[i, 0], out[i, 1], out[i, 2] = points[i, 0] + uz, points[i, 1] + uy, points[i, 2] + ux


@kernel
def spread(
    controls: np.ndarray, frame: np.ndarray, points: np.ndarray, vectors: np.ndarray
) -> tuple[int, int, np.ndarray]:
    """The adjoint of `move`, on only the planes and rows of control points that the points reach.

    Returns the first plane, the first row, and the sums.
    """
    nz, ny, nx, width = controls.shape
    low_z, low_y, high_z, high_y = nz, ny, 0, 0
    for i in range(len(points)):
        z, y, _ = _lattice_index(frame, points, i)
        low_z, low_y, high_z, high_y = min(low_z, int(z)), min(low_y, int(y)), max(high_z, int(z)), max(high_y, int(y))
    plane, row = max(low_z - 1, 0), low_y - 1
    sums = np.zeros((min(high_z + 3, nz) - plane, high_y + 3 - row, nx, width), np.float32)
    for i in range(len(points)):
        z, y, x = _lattice_index(frame, points, i)
        spread_at(sums, z - np.float32(plane), y - np.float32(row), x, (vectors[i, 0], vectors[i, 1], vectors[i, 2]))
    return plane, row, sums
