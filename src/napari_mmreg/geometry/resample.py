"""Reading an image at world points, and warping it onto a grid."""

from dataclasses import replace
from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.geometry.grid import Grid, Image, Space
from napari_mmreg.geometry.transform import POINTS_PER_CHUNK, LinearTransform, Transform
from napari_mmreg.parallel import inline, kernel, map_chunks


@inline
def rows_of(m: np.ndarray) -> Any:
    """A (3, 4) matrix as tuples, which a loop keeps in registers."""
    return (
        (m[0, 0], m[0, 1], m[0, 2], m[0, 3]),
        (m[1, 0], m[1, 1], m[1, 2], m[1, 3]),
        (m[2, 0], m[2, 1], m[2, 2], m[2, 3]),
    )


@inline
def through(rows: Any, a: float, b: float, c: float) -> tuple[float, float, float]:
    """A point through the `rows_of` a matrix."""
    z, y, x = rows
    return (
        z[0] * a + z[1] * b + z[2] * c + z[3],
        y[0] * a + y[1] * b + y[2] * c + y[3],
        x[0] * a + x[1] * b + x[2] * c + x[3],
    )


@inline
def _between(position: float, size: int, stride: int) -> tuple[np.uintp, np.uintp, np.float32]:
    """The offset of the voxel below, the step to the next, and the way between them."""
    clamped = min(max(position, 0.0), size - 1.0)
    low = int(clamped)
    fraction = np.float32(clamped - low)
    return np.uintp(low * stride), np.uintp(stride * (fraction > 0)), fraction  # a weight of 0 may meet a NaN


@inline
def _along_x(flat: np.ndarray, at: np.uintp, step: np.uintp, fraction: np.float32) -> np.float32:
    return np.float32(flat[at]) + fraction * (np.float32(flat[at + step]) - np.float32(flat[at]))


@kernel
def _interpolate(voxels: np.ndarray, to_index: np.ndarray, points: np.ndarray, fill: float, out: np.ndarray) -> None:
    """Trilinear values of (z, y, x, channel) voxels. As in ITK, the image ends half a voxel past its last centre."""
    (nz, ny, nx, channels), flat, rows = voxels.shape, voxels.ravel(), rows_of(to_index)
    for i in range(len(points)):
        z, y, x = through(rows, points[i, 0], points[i, 1], points[i, -1])
        if not ((min(z, y, x) >= -0.5) & (z < nz - 0.5) & (y < ny - 0.5) & (x < nx - 0.5)):
            for k in range(channels):
                out[i, k] = fill
            continue
        z0, sz, fz = _between(z, nz, ny * nx * channels)
        y0, sy, fy = _between(y, ny, nx * channels)
        x0, sx, fx = _between(x, nx, channels)
        for k in range(channels):
            at = z0 + y0 + x0 + np.uintp(k)
            v00, v01 = _along_x(flat, at, sx, fx), _along_x(flat, at + sy, sx, fx)
            v10, v11 = _along_x(flat, at + sz, sx, fx), _along_x(flat, at + sz + sy, sx, fx)
            v0, v1 = v00 + fy * (v01 - v00), v10 + fy * (v11 - v10)
            out[i, k] = v0 + fz * (v1 - v0)


@kernel
def _nearest(shape: tuple[int, int, int], to_index: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    """The flat index of the voxel that holds each point, or −1 outside the image."""
    (nz, ny, nx), rows = shape, rows_of(to_index)
    for i in range(len(points)):
        z, y, x = through(rows, points[i, 0], points[i, 1], points[i, -1])
        z, y, x = z + 0.5, y + 0.5, x + 0.5
        inside = (min(z, y, x) >= 0) & (z < nz) & (y < ny) & (x < nx)
        out[i] = (int(z) * ny + int(y)) * nx + int(x) if inside else -1


def index_matrix(grid: Grid) -> np.ndarray:
    """The (3, 4) matrix from a world point to a (z, y, x) index. A 2D grid is one slice, whatever the point's z."""
    inverse, n = np.linalg.inv(grid.affine), grid.ndim
    matrix = np.zeros((3, 4))
    matrix[3 - n :, :n], matrix[3 - n :, 3] = inverse[:n, :n], inverse[:n, n]
    return matrix


def as_float(image: Image) -> Image:
    """The image as contiguous float32, which `sample` reads without a copy."""
    return image.with_array(np.require(image.array, np.float32, ("C", "W")))


def readable(image: Image) -> Image:
    """`as_float`, except that colour stays bytes, which `sample` also reads: as floats a slide would take gigabytes."""
    if image.has_channels and image.array.dtype == np.uint8:
        return image.with_array(np.require(image.array, None, ("C", "W")))
    return as_float(image)


def sample(image: Image, points: np.ndarray, *, labels: bool = False, fill: float = 0.0) -> np.ndarray:
    """The image's values at (..., n) world points, and `fill` outside it.

    Values are interpolated linearly into float32 or, with `labels`, taken from the nearest voxel in the image's dtype.
    """
    grid, channels = image.grid, image.array.shape[image.ndim :]
    flat = np.require(points, float, ("C", "W")).reshape(-1, image.ndim)
    if labels:
        nearest = np.empty(len(flat), np.intp)
        _nearest((1, *grid.shape)[-3:], index_matrix(grid), flat, nearest)
        values = image.array.reshape(-1, *channels).take(nearest, axis=0)
        values[nearest < 0] = fill
    else:
        voxels = readable(image).array.reshape(*(1, *grid.shape)[-3:], -1)
        values = np.empty((len(flat), voxels.shape[3]), np.float32)
        _interpolate(voxels, index_matrix(grid), flat, float(fill), values)
    return values.reshape(np.shape(points)[:-1] + channels)


def resample(
    image: Image, grid: Grid, transform: Transform | None = None, *, labels: bool = False, fill: float = 0.0
) -> Image:
    """Warp `image` onto `grid`: each voxel takes the value found where `transform` sends it. See `sample`."""
    mapping = transform or LinearTransform.identity(grid.ndim)
    if not image.ndim == grid.ndim == mapping.ndim:
        raise InputError(f"{image.name} is {image.ndim}D, the transform {mapping.ndim}D and the target {grid.ndim}D")
    values, put = (image.codes, image.with_codes) if labels and not fill else (image.array, image.with_array)
    source = image.with_array(np.ascontiguousarray(values)) if labels else readable(image)
    *bent, last = mapping.parts
    if isinstance(last, LinearTransform):  # moving the image is cheaper than moving every point
        source = replace(source, affine=last.inverse().matrix @ source.affine)
    else:
        bent.append(last)
    warped = np.empty(grid.shape + image.array.shape[image.ndim :], source.array.dtype if labels else np.float32)

    def work(start: int, stop: int) -> None:
        points = grid[start:stop].points()
        for part in bent:
            points = part.map_points(points)
        warped[start:stop] = sample(source, points, labels=labels, fill=fill)

    map_chunks(work, grid.shape[0], 4 * POINTS_PER_CHUNK * grid.shape[0] // grid.size)
    space = grid.space or (Space(image.calibrated) if transform else image.space)
    return replace(put(warped), affine=grid.affine).in_space(space)
