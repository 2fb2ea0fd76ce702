"""Cubic B-spline free-form deformations (Michel 2013, eq. 2.8 and 2.9).

The kernels hold control points as float32 (z, y, x, 4): a world vector and one unused value, so that the four
neighbours along x are one SIMD load. A 2D lattice is a single z plane.
"""

from typing import Any

import numpy as np

from napari_mmreg.geometry.field import InverseTransform
from napari_mmreg.geometry.grid import Grid, Image
from napari_mmreg.geometry.resample import index_matrix
from napari_mmreg.geometry.transform import Transform
from napari_mmreg.parallel import inline, kernel
from napari_mmreg.simd import load, repeat_vector, splat, store, sum_vectors

# Row k holds the coefficients of t^(3 − k) in the four basis functions, each repeated for a control point's lanes.
_BASIS = np.repeat(np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-3, 0, 3, 0], [1, 4, 1, 0]], np.float32) / 6, 4, axis=1)
_ONE, _HALF, _SIXTH = np.float32(1), np.float32(1 / 2), np.float32(1 / 6)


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


@kernel
def _deform(controls: np.ndarray, to_index: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    nz, ny, nx, _ = controls.shape
    m, last = to_index, points.shape[1] - 1
    for i in range(len(points)):
        a, b, c = points[i, 0], points[i, 1], points[i, last]
        z = np.float32(m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3])
        y = np.float32(m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3])
        x = np.float32(m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3])
        ux = uy = uz = np.float32(0)
        if (nz == 1 or 1 <= z < nz - 2) and 1 <= y < ny - 2 and 1 <= x < nx - 2:
            ux, uy, uz = displacement_at(controls, z, y, x)
        out[i, last] = c + uz
        out[i, 0], out[i, 1] = a + ux, b + uy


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
        return InverseTransform(self, Grid.covering(self.coefficients_mm.grid.corners(-1), self.voxel_mm))

    def to_sitk(self) -> Any:
        import SimpleITK as sitk

        array, lattice = self.coefficients_mm.array, self.coefficients_mm.grid
        return sitk.BSplineTransform([lattice.to_sitk(array[..., axis].astype(float)) for axis in range(self.ndim)], 3)
