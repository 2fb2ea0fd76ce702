"""Trilinear reading of channels at (z, y, x) points, for the terms' kernels. Edges extend outwards."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_mmreg.parallel import inline, kernel, map_chunks
from napari_mmreg.simd import LANES, floor, load, maximum, minimum, store

_ZERO, _HALF = np.float32(0), np.float32(0.5)
SAMPLES_PER_CHUNK = 8192
BLOCK = 272  # not a power of 2, lest its rows compete for the same lines of the cache


@dataclass(frozen=True)
class Lookup:
    """Float32 (z, y, x) values or packed channels, and the float32 (3, 4) matrix from a point to their index."""

    array: np.ndarray
    to_index: np.ndarray

    def at(self, points: np.ndarray, *, zero_outside: bool = False) -> np.ndarray:
        """The values at float32 (count, 3) points. `zero_outside` is for weights, which end with their grid."""
        out = np.empty((len(points), *self.array.shape[3:]), self.array.dtype)

        def work(start: int, stop: int) -> None:
            if self.array.ndim == 3:
                _read_values(self.array, self.to_index, points[start:stop], zero_outside, out[start:stop])
            else:
                _read_vectors(self.array, self.to_index, points[start:stop], out[start:stop])

        map_chunks(work, len(points), SAMPLES_PER_CHUNK)
        return out


@inline
def index_of(m: np.ndarray, points: np.ndarray, i: int) -> tuple[np.float32, np.float32, np.float32]:
    a, b, c = points[i, 0], points[i, 1], points[i, 2]
    z = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3]
    y = m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3]
    return z, y, m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3]


@inline
def add_gradient(m: np.ndarray, gz: np.float32, gy: np.float32, gx: np.float32, out: np.ndarray, i: int) -> None:
    """Add a gradient with respect to the index to the gradient with respect to point i."""
    a, b = m[0, 0] * gz + m[1, 0] * gy + m[2, 0] * gx, m[0, 1] * gz + m[1, 1] * gy + m[2, 1] * gx
    c = m[0, 2] * gz + m[1, 2] * gy + m[2, 2] * gx
    out[i, 0], out[i, 1], out[i, 2] = out[i, 0] + a, out[i, 1] + b, out[i, 2] + c


@inline
def _along(position: np.float32, size: int, stride: int) -> tuple[int, Any, np.float32]:
    """Offset of the voxel below, step to the one above (0 outside, so the slope is too) and the way between them."""
    last = np.float32(size - 1)
    clamped = min(position, last) if position > _ZERO else _ZERO  # NaN, too, stays in bounds
    low = int(clamped)
    return low * stride, stride * ((position >= _ZERO) & (position < last)), clamped - np.float32(low)


@inline
def cell_of(shape: tuple[int, ...], width: int, index: tuple[np.float32, np.float32, np.float32]) -> Any:
    """The flat offset of the cell around an index, the steps to its other corners, and the position within it."""
    z, sz, fz = _along(index[0], shape[0], shape[1] * shape[2] * width)
    y, sy, fy = _along(index[1], shape[1], shape[2] * width)
    x, sx, fx = _along(index[2], shape[2], width)
    return z + y + x, (sz, sy, sx), (fz, fy, fx)


@inline
def _across(c00: Any, c01: Any, c10: Any, c11: Any, fractions: Any) -> Any:
    """Within a plane: the value, and its slopes along y and x."""
    _, fy, fx = fractions
    x0, x1 = c01 - c00, c11 - c10
    v0 = c00 + x0 * fx
    dy = c10 + x1 * fx - v0
    return v0 + dy * fy, dy, x0 + (x1 - x0) * fy


@inline
def _between(near: Any, far: Any, fz: Any) -> Any:
    dz = far[0] - near[0]
    return near[0] + dz * fz, dz, near[1] + (far[1] - near[1]) * fz, near[2] + (far[2] - near[2]) * fz


@inline
def value_in(v: np.ndarray, at: int, steps: tuple[int, int, int], fractions: Any) -> Any:
    """The interpolated number and its slopes along z, y and x. `v` is flat."""
    sz, sy, sx, a = np.uintp(steps[0]), np.uintp(steps[1]), np.uintp(steps[2]), np.uintp(at)
    near, b = _across(v[a], v[a + sx], v[a + sy], v[a + sy + sx], fractions), a + sz
    far = _across(v[b], v[b + sx], v[b + sy], v[b + sy + sx], fractions) if sz else near
    return _between(near, far, fractions[0])


@inline
def _vectors_across(v: np.ndarray, at: int, sy: int, sx: int, fractions: Any) -> Any:
    return _across(load(v, at), load(v, at + sx), load(v, at + sy), load(v, at + sy + sx), fractions)


@inline
def vector_in(v: np.ndarray, at: int, steps: tuple[int, int, int], fractions: Any) -> Any:
    """Sixteen interpolated channels and their slopes along z, y and x."""
    sz, sy, sx = steps
    near = _vectors_across(v, at, sy, sx, fractions)
    return _between(near, _vectors_across(v, at + sz, sy, sx, fractions) if sz else near, fractions[0])


@kernel
def read_block(flat: np.ndarray, shape: tuple[int, ...], m: np.ndarray, block: np.ndarray, count: int) -> None:
    """Read many points at once. `block` is 16 rows of BLOCK float32, flat, whose first hold their z, y and x.

    Those rows become the slopes along z, y and x, and the fourth the values. Each step is a loop of its own, so that
    the processor overlaps the points' waits for memory.
    """
    nz, ny, nx = shape
    for i in range(0, count, LANES):
        z, y, x = load(block, i), load(block, BLOCK + i), load(block, 2 * BLOCK + i)
        for axis in range(3):
            index = z * m[axis, 0] + y * m[axis, 1] + x * m[axis, 2] + m[axis, 3]
            low = minimum(maximum(floor(index), 0), max(shape[axis] - 2, 0))  # NaN, too, stays in bounds
            store(block, axis * BLOCK + i, index - low)
            store(block, (3 + axis) * BLOCK + i, low)
        store(block, 4 * BLOCK + i, load(block, 3 * BLOCK + i) * ny + load(block, 4 * BLOCK + i))
    sz, sy, sx = np.uintp(ny * nx * (nz > 1)), np.uintp(nx * (ny > 1)), np.uintp(nx > 1)
    for i in range(count):
        a = np.uintp(np.int32(block[4 * BLOCK + i]) * nx + np.int32(block[5 * BLOCK + i]))
        for plane in range(1 + (nz > 1)):
            to, at = np.uintp((8 + 4 * plane) * BLOCK + i), a + np.uintp(plane) * sz
            block[to], block[to + np.uintp(BLOCK)] = flat[at], flat[at + sx]
            block[to + np.uintp(2 * BLOCK)], block[to + np.uintp(3 * BLOCK)] = flat[at + sy], flat[at + sy + sx]
    for i in range(0, count, LANES):
        (fz, in_z), (fy, in_y) = _within(load(block, i)), _within(load(block, BLOCK + i))
        fx, in_x = _within(load(block, 2 * BLOCK + i))
        value, dz, dy, dx = vector_in(block, 8 * BLOCK + i, (4 * BLOCK * (nz > 1), 2 * BLOCK, BLOCK), (fz, fy, fx))
        for axis in range(3):
            store(block, axis * BLOCK + i, dz * in_z * m[0, axis] + dy * in_y * m[1, axis] + dx * in_x * m[2, axis])
        store(block, 3 * BLOCK + i, value)


@inline
def _within(fractions: Any) -> Any:
    """The way across a cell, and 1 within the array or 0 beyond it, where nothing slopes."""
    clamped = minimum(maximum(fractions, 0), 1)
    return clamped, maximum(1 - abs(fractions - clamped) * 1e6, 0)


@kernel
def _read_values(values: np.ndarray, m: np.ndarray, points: np.ndarray, zero_outside: bool, out: np.ndarray) -> None:
    (nz, ny, nx), flat = values.shape, values.ravel()
    for i in range(len(points)):
        z, y, x = index_of(m, points, i)
        inside = -_HALF <= z <= nz - _HALF and -_HALF <= y <= ny - _HALF and -_HALF <= x <= nx - _HALF
        at, steps, fractions = cell_of(values.shape, 1, (z, y, x))
        out[i] = value_in(flat, at, steps, fractions)[0] if inside or not zero_outside else _ZERO


@kernel
def _read_vectors(channels: np.ndarray, m: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    width = channels.shape[3]
    for i in range(len(points)):
        at, steps, fractions = cell_of(channels.shape, width, index_of(m, points, i))
        for block in range(0, width, LANES):
            store(out, i * width + block, vector_in(channels, at + block, steps, fractions)[0])
