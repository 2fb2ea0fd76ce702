"""Recursive grids with a cosine kernel (Pittaras 2013, section 1.2, after Cootes et al.).

Level k has 2^(k − 1) nodes along each axis of a box, at the centres of equal cells, and a border of nodes at rest.
The kernels take points as (z, y, x) fractions of the box, and all levels' nodes as one float32 (nodes, 3) array of
displacements in units of their own level's spacing, coarsest level first. In 2D, z is left alone.
"""

from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.geometry.field import FieldTransform, InverseTransform
from napari_mmreg.geometry.grid import Grid, Image
from napari_mmreg.geometry.transform import Transform
from napari_mmreg.parallel import inline, kernel

_ONE, _HALF = np.float32(1), np.float32(0.5)
# Within 1e-6 from −π/2 to π/2, without a library call.
_SINE = tuple(np.array([-1.6666657e-1, 8.3330173e-3, -1.9806615e-4, 2.6000547e-6], np.float32))
_COSINE = tuple(np.array([-4.9999932e-1, 4.1663989e-2, -1.3855927e-3, 2.3194386e-5], np.float32))


def node_bound(ndim: int) -> float:
    """The largest displacement of a node along an axis. Below 1 / (nπ) the Jacobian is diagonally dominant.

    The paper's 1 / π is safe in one dimension only.
    """
    return 0.95 / (ndim * np.pi)


def node_counts(levels: int, ndim: int) -> list[int]:
    return [2 ** (level * ndim) for level in range(levels)]


@inline
def _even_polynomial(c: Any, a: np.float32) -> np.float32:
    b = a * a
    return _ONE + b * (c[0] + b * (c[1] + b * (c[2] + b * c[3])))


@inline
def _weights(position: np.float32, count: int) -> Any:
    """The node below a position, then the weights of it and the next (eq. 1.13), and their slopes per node spacing."""
    index = min(max(position * np.float32(count) - _HALF, -_ONE), np.float32(count))
    low = min(int(index + _ONE), count) - 1
    a = (index - np.float32(low) - _HALF) * np.float32(np.pi)
    sine, cosine = a * _even_polynomial(_SINE, a), _even_polynomial(_COSINE, a)
    slope, below, above = cosine * np.float32(np.pi / 2), np.float32(low >= 0), np.float32(low < count - 1)
    nodes = max(low, 0), min(low + 1, count - 1)
    return nodes, ((_HALF - _HALF * sine) * below, (_HALF + _HALF * sine) * above), (-slope * below, slope * above)


@inline
def _cell(point: np.ndarray, level: int, ndim: int) -> Any:
    count, first = 1 << level, ((1 << level * ndim) - 1) // ((1 << ndim) - 1)
    along_z = _weights(point[0], count) if ndim == 3 else ((0, 0), (_ONE, _ONE), (np.float32(0), np.float32(0)))
    return first, count, along_z, _weights(point[1], count), _weights(point[2], count)


@inline
def _step(nodes: np.ndarray, level: int, ndim: int, point: np.ndarray, out: np.ndarray) -> None:
    """Eq. 1.12: move a point by one level's grid."""
    first, count, (kz, wz, _), (ky, wy, _), (kx, wx, _) = _cell(point, level, ndim)
    z, y, x = point[0], point[1], point[2]
    for k in range(ndim - 1):
        for j in range(2):
            for i in range(2):
                node, w = first + (kz[k] * count + ky[j]) * count + kx[i], wz[k] * wy[j] * wx[i] / np.float32(count)
                z, y, x = z + w * nodes[node, 0], y + w * nodes[node, 1], x + w * nodes[node, 2]
    out[0], out[1], out[2] = z, y, x


@kernel
def warp_points(nodes: np.ndarray, levels: int, ndim: int, points: np.ndarray) -> np.ndarray:
    """Eq. 1.14: move float32 (count, 3) points by every level, the finest first."""
    out = points.copy()
    for level in range(levels - 1, -1, -1):
        for p in range(len(out)):
            _step(nodes, level, ndim, out[p], out[p])
    return out


@kernel
def node_gradients(
    nodes: np.ndarray, levels: int, ndim: int, points: np.ndarray, gradients: np.ndarray, each: bool
) -> np.ndarray:
    """Carry a cost's gradients with respect to the warped points back to the nodes.

    Returns (1, nodes, 3) sums or, with `each`, one such row per point.
    """
    out, path = np.zeros((len(points) if each else 1, *nodes.shape), np.float32), np.empty((levels + 1, 3), np.float32)
    for p in range(len(points)):
        path[levels, 0], path[levels, 1], path[levels, 2] = points[p, 0], points[p, 1], points[p, 2]
        for level in range(levels - 1, 0, -1):
            _step(nodes, level, ndim, path[level + 1], path[level])
        gz, gy, gx = gradients[p, 0], gradients[p, 1], gradients[p, 2]
        for level in range(levels):
            first, count, (kz, wz, sz), (ky, wy, sy), (kx, wx, sx) = _cell(path[level + 1], level, ndim)
            hz, hy, hx = gz, gy, gx
            for k in range(ndim - 1):
                for j in range(2):
                    for i in range(2):
                        node, row = first + (kz[k] * count + ky[j]) * count + kx[i], p * each
                        w = wz[k] * wy[j] * wx[i] / np.float32(count)
                        out[row, node, 0] += w * hz
                        out[row, node, 1] += w * hy
                        out[row, node, 2] += w * hx
                        along = hz * nodes[node, 0] + hy * nodes[node, 1] + hx * nodes[node, 2]
                        gz += along * sz[k] * wy[j] * wx[i]
                        gy += along * wz[k] * sy[j] * wx[i]
                        gx += along * wz[k] * wy[j] * sx[i]
    return out


class CosineTransform(Transform):
    """Cosine grids over the box that the voxels of `grid` fill. For ITK it is sampled at that grid's spacing."""

    def __init__(self, grid: Grid, nodes: np.ndarray, levels: int) -> None:
        self.grid, self.levels, self.ndim = grid, levels, grid.ndim
        self.nodes = np.array(nodes, np.float32, order="C")
        if self.nodes.shape != (sum(node_counts(levels, self.ndim)), 3):
            raise InputError(f"{levels} levels of cosine grids need {sum(node_counts(levels, self.ndim))} × 3 numbers")

    def map_chunk(self, points: np.ndarray) -> np.ndarray:
        fractions, used = np.zeros((len(points), 3), np.float32), slice(3 - self.ndim, None)
        fractions[:, used] = (self.grid.to_index(points) + 0.5) / self.grid.shape
        change = warp_points(self.nodes, self.levels, self.ndim, fractions) - fractions
        return points + (change[:, used] * self.grid.shape) @ self.grid.affine[:-1, :-1].T

    def _field_grid(self) -> Grid:
        return Grid.covering(self.grid.corners(max(self.grid.shape) // 8), self.grid.spacing_mm.min())

    def inverse(self) -> Transform:
        return InverseTransform(self, self._field_grid())

    def to_sitk(self) -> Any:
        grid = self._field_grid()
        return FieldTransform(Image(self.displacements(grid), grid.affine)).to_sitk()
