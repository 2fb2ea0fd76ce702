"""Cubic B-spline free-form deformations (Michel 2013, eq. 2.8 and 2.9).

The kernels hold control points as float32 (z, y, x, 4): a world vector and one unused value, so that the four
neighbours along x are one SIMD load. A 2D lattice is a single z plane.
"""

from typing import Any

import numpy as np

from napari_mmreg.geometry.field import InverseTransform
from napari_mmreg.geometry.grid import Grid, Image
from napari_mmreg.geometry.resample import index_matrix, rows_of, through
from napari_mmreg.geometry.transform import Transform
from napari_mmreg.geometry.vectors import Vector, dot, inverted, minus, times
from napari_mmreg.parallel import inline, kernel
from napari_mmreg.simd import load, repeat_vector, splat, store, sum_vectors

# Row k holds the coefficients of t^(3 − k) in the four basis functions, each repeated for a control point's lanes.
_BASIS = np.repeat(np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-3, 0, 3, 0], [1, 4, 1, 0]], np.float32) / 6, 4, axis=1)
_ONE, _HALF, _SIXTH = np.float32(1), np.float32(1 / 2), np.float32(1 / 6)
_AT_REST = (np.float32(0),) * 3
_PLAIN_STEPS, _NEAR_VOXELS = 8, 8
_LAST_STEP_VOXELS = 0.02  # Newton's error after such a step is of the order of its square


@inline
def cubic_weights(t: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """The weights of the four control points around a position that is `t` past the second."""
    s = _ONE - t
    first, last = s * s * s * _SIXTH, t * t * t * _SIXTH
    second = np.float32(2 / 3) + t * t * (_HALF * t - _ONE)
    return first, second, _ONE - first - second - last, last


@inline
def _support(shape: tuple[int, ...], z: np.float32, y: np.float32, x: np.float32) -> Any:
    """The offset of the first control point that moves index (z, y, x), and the weights along each axis."""
    iz, iy, ix = int(z), int(y), int(x)
    t = x - np.float32(ix)
    along_x = ((load(_BASIS, 0) * t + load(_BASIS, 16)) * t + load(_BASIS, 32)) * t + load(_BASIS, 48)
    along_z = cubic_weights(z - np.float32(iz)) if shape[0] > 1 else (_ONE, _ONE, _ONE, _ONE)
    offset = 4 * ((max(iz - 1, 0) * shape[1] + iy - 1) * shape[2] + ix - 1)
    return offset, along_z, cubic_weights(y - np.float32(iy)), along_x


@inline
def displacement_at(controls: np.ndarray, z: np.float32, y: np.float32, x: np.float32) -> Any:
    """The spline's vector at a lattice index, which must be at least 1 and below size − 2 along each axis."""
    offset, along_z, along_y, along_x = _support(controls.shape, z, y, x)
    row, summed = 4 * controls.shape[2], splat(0)
    for k in range(4):
        at = offset + k * row * controls.shape[1]
        plane = load(controls, at) * along_y[0] + load(controls, at + row) * along_y[1]
        plane += load(controls, at + 2 * row) * along_y[2] + load(controls, at + 3 * row) * along_y[3]
        summed += plane * along_z[k]
        if controls.shape[0] == 1:
            break
    return sum_vectors(summed * along_x)


@inline
def spread_at(controls: np.ndarray, z: np.float32, y: np.float32, x: np.float32, vector: Any) -> None:
    """The adjoint of `displacement_at`: add a vector to the control points around an index, by their weights."""
    offset, along_z, along_y, along_x = _support(controls.shape, z, y, x)
    row, share = 4 * controls.shape[2], repeat_vector(vector[0], vector[1], vector[2]) * along_x
    for k in range(4):
        plane = share * along_z[k]
        for j in range(4):
            at = offset + (k * controls.shape[1] + j) * row
            store(controls, at, load(controls, at) + plane * along_y[j])
        if controls.shape[0] == 1:
            break


@inline
def _cubic_slopes(t: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    first, last = -_HALF * (_ONE - t) * (_ONE - t), _HALF * t * t
    second = t * (np.float32(1.5) * t - np.float32(2))
    return first, second, -first - second - last, last


@inline
def _slopes_at(controls: np.ndarray, z: np.float32, y: np.float32, x: np.float32) -> Any:
    """`displacement_at`, then its derivatives along the lattice's z, y and x."""
    offset, along_z, along_y, along_x = _support(controls.shape, z, y, x)
    t, slopes_y = x - np.float32(int(x)), _cubic_slopes(y - np.float32(int(y)))
    slopes_x = (load(_BASIS, 0) * (np.float32(3) * t) + load(_BASIS, 16) * np.float32(2)) * t + load(_BASIS, 32)
    slopes_z, row = _cubic_slopes(z - np.float32(int(z))), 4 * controls.shape[2]
    summed = by_z = by_y = splat(0)
    for k in range(4):
        at = offset + k * row * controls.shape[1]
        a, b, c, d = (
            load(controls, at),
            load(controls, at + row),
            load(controls, at + 2 * row),
            load(controls, at + 3 * row),
        )
        plane = a * along_y[0] + b * along_y[1] + c * along_y[2] + d * along_y[3]
        summed += plane * along_z[k]
        by_y += (a * slopes_y[0] + b * slopes_y[1] + c * slopes_y[2] + d * slopes_y[3]) * along_z[k]
        if controls.shape[0] == 1:
            break
        by_z += plane * slopes_z[k]
    vector, dz = sum_vectors(summed * along_x), sum_vectors(by_z * along_x)
    return vector, dz, sum_vectors(by_y * along_x), sum_vectors(summed * slopes_x)


@inline
def _index_in(shape: tuple[int, ...], rows: Any, a: float, b: float, c: float) -> Any:
    """Whether the spline moves a world point, and the point's lattice index."""
    index = through(rows, a, b, c)
    z, y, x = np.float32(index[0]), np.float32(index[1]), np.float32(index[2])
    inside = (min(y, x) >= _ONE) & (y < np.float32(shape[1] - 2)) & (x < np.float32(shape[2] - 2))
    return inside & ((shape[0] == 1) | ((z >= _ONE) & (z < np.float32(shape[0] - 2)))), z, y, x


@kernel
def _deform(controls: np.ndarray, to_index: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    rows = rows_of(to_index)
    for i in range(len(points)):
        a, b, c = points[i, 0], points[i, 1], points[i, -1]
        inside, z, y, x = _index_in(controls.shape, rows, a, b, c)
        ux, uy, uz = displacement_at(controls, z, y, x) if inside else _AT_REST
        out[i, -1] = c + uz
        out[i, 0], out[i, 1] = a + ux, b + uy


@inline
def _column(m: Any, axis: int, dz: Vector, dy: Vector, dx: Vector) -> Any:
    """The derivative of x + u(x) along a world axis."""
    z, y, x = m[0][axis], m[1][axis], m[2][axis]
    return (
        (axis == 0) + dz[0] * z + dy[0] * y + dx[0] * x,
        (axis == 1) + dz[1] * z + dy[1] * y + dx[1] * x,
        (axis == 2) + dz[2] * z + dy[2] * y + dx[2] * x,
    )


@kernel
def _invert(
    controls: np.ndarray,
    to_index: np.ndarray,
    voxel_mm: float,
    targets: np.ndarray,
    out: np.ndarray,
    failed: np.ndarray,
) -> None:
    """Plain Newton steps, which start from the previous point's solution if near. A success clears `failed`."""
    rows = rows_of(to_index)
    point, mapped = (0.0, 0.0, 0.0), (np.inf, 0.0, 0.0)
    inverse = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
    for i in range(len(targets)):
        target = targets[i, 0], targets[i, 1], targets[i, 2] if targets.shape[1] == 3 else 0.0
        miss = minus(mapped, target)
        if not dot(miss, miss) < (_NEAR_VOXELS * voxel_mm) ** 2 or failed[i - 1]:
            point, miss = target, (0.0, 0.0, 0.0)
        point = minus(point, times(inverse, miss))
        for _ in range(_PLAIN_STEPS):
            inside, z, y, x = _index_in(controls.shape, rows, point[0], point[1], point[2])
            u, dz, dy, dx = _slopes_at(controls, z, y, x) if inside else (_AT_REST, _AT_REST, _AT_REST, _AT_REST)
            determinant, turned = inverted(
                _column(rows, 0, dz, dy, dx), _column(rows, 1, dz, dy, dx), _column(rows, 2, dz, dy, dx)
            )
            if not determinant > 1e-3:
                break
            inverse, miss = turned, minus((point[0] + u[0], point[1] + u[1], point[2] + u[2]), target)
            step = times(inverse, miss)
            point, mapped = minus(point, step), target
            if dot(step, step) < (_LAST_STEP_VOXELS * voxel_mm) ** 2:
                failed[i] = False
                break
        out[i, -1] = point[2]
        out[i, 0], out[i, 1] = point[0], point[1]


class BSplineTransform(Transform):
    """x ↦ x + u(x), with u a cubic B-spline. As in ITK, u is 0 wherever a point lacks four control points per axis.

    `coefficients_mm` holds one world vector per control point. `voxel_mm` is the spacing at which the inverse is
    sampled for ITK; by default a quarter of the control points' spacing.
    """

    def __init__(self, coefficients_mm: Image, voxel_mm: float | None = None) -> None:
        self.coefficients_mm, self.ndim = coefficients_mm, coefficients_mm.ndim
        lattice = coefficients_mm.grid
        self.voxel_mm = voxel_mm or float(lattice.spacing_mm.min()) / 4
        self._to_index = index_matrix(lattice)
        self._controls = np.zeros((*(1, *lattice.shape)[-3:], 4), np.float32)
        self._controls[..., : self.ndim] = coefficients_mm.array

    def map_chunk(self, points: np.ndarray) -> np.ndarray:
        mapped = np.empty(points.shape)
        _deform(self._controls, self._to_index, np.require(points, float, ("C", "W")), mapped)
        return mapped

    def inverse(self) -> Transform:
        return _InverseBSpline(self, Grid.covering(self.coefficients_mm.grid.corners(-1), self.voxel_mm))

    def to_sitk(self) -> Any:
        import SimpleITK as sitk

        array, lattice = self.coefficients_mm.array, self.coefficients_mm.grid
        return sitk.BSplineTransform([lattice.to_sitk(array[..., axis].astype(float)) for axis in range(self.ndim)], 3)


class _InverseBSpline(InverseTransform):
    """Solves nearly all points in one kernel, and leaves the rest to the damped method."""

    forward: BSplineTransform

    def map_chunk(self, points: np.ndarray) -> np.ndarray:
        spline, points, solution = self.forward, np.require(points, float, ("C", "W")), np.empty(points.shape)
        failed = np.ones(len(points), bool)
        _invert(spline._controls, spline._to_index, spline.voxel_mm, points, solution, failed)
        if failed.any():
            solution[failed] = super().map_chunk(points[failed])
        return solution
