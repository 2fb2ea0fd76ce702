"""Block averages and separable filters of (z, y, x) arrays and of packed channels."""

from collections.abc import Sequence

import numpy as np

from napari_mmreg.geometry import Grid
from napari_mmreg.parallel import kernel, map_chunks
from napari_mmreg.simd import LANES, load, splat, store

_VOXELS_PER_CHUNK = 1 << 17


@kernel
def _pool_values(values: np.ndarray, fz: int, fy: int, fx: int, start: int, stop: int, out: np.ndarray) -> None:
    nz, ny, nx = values.shape
    sums, counts = np.empty(nx, np.float32), np.empty(nx, np.float32)
    for row in range(start, stop):
        z, y = divmod(row, out.shape[1])
        sums[:], counts[:] = 0, 0
        for k in range(fz):
            for j in range(fy):
                line = values[min(z * fz + k, nz - 1), min(y * fy + j, ny - 1)]
                for x in range(nx):
                    known = line[x] == line[x]
                    sums[x] += line[x] if known else np.float32(0)
                    counts[x] += np.float32(known)
        for x in range(out.shape[2]):
            summed = count = np.float32(0)
            for i in range(x * fx, min((x + 1) * fx, nx)):
                summed, count = summed + sums[i], count + counts[i]
            out[z, y, x] = summed / count


@kernel
def _halve_channels(channels: np.ndarray, fz: int, fy: int, fx: int, start: int, stop: int, out: np.ndarray) -> None:
    nz, ny, nx, width = channels.shape
    for row in range(start, stop):
        z, y = divmod(row, out.shape[1])
        for x in range(out.shape[2]):
            for block in range(0, width, LANES):
                summed = splat(0)
                for k in (fz * z, min(fz * z + fz - 1, nz - 1)):
                    for j in (fy * y, min(fy * y + fy - 1, ny - 1)):
                        for i in (fx * x, min(fx * x + fx - 1, nx - 1)):
                            summed += load(channels, ((k * ny + j) * nx + i) * width + block)
                store(out, (row * out.shape[2] + x) * width + block, summed * 0.125)


def pool(values: np.ndarray, factors: tuple[int, ...] = (2, 2, 2)) -> np.ndarray:
    """Means over blocks of a float32 (z, y, x) array, leaving out NaN. Packed channels take factors of 1 or 2."""
    shape = tuple(-(-size // factor) for size, factor in zip(values.shape, factors, strict=False))
    out = np.empty(shape + values.shape[3:], values.dtype)

    def work(start: int, stop: int) -> None:
        (_pool_values if values.ndim == 3 else _halve_channels)(values, *factors, start, stop, out)

    map_chunks(work, shape[0] * shape[1], _VOXELS_PER_CHUNK // (values.shape[2] * factors[0] * factors[1]))
    return out


def separable(array: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Multiply a (z, y, x, channel) array by one (new, old) matrix along each of its first three axes."""
    mz, my, mx = (matrix.astype(np.float32, copy=False) for matrix in matrices)
    (nz, ny, nx, width), out = array.shape, np.empty((len(mz), len(my), len(mx), array.shape[3]), np.float32)
    flat, along_z = array.reshape(nz, -1), np.empty((len(mz), ny * nx * width), np.float32)

    def work(start: int, stop: int) -> None:
        planes = np.matmul(mz[start:stop], flat, out=along_z[start:stop]).reshape(-1, ny, nx * width)
        rows = (my @ planes).reshape(-1, nx, width).transpose(0, 2, 1).reshape(-1, nx)
        out[start:stop] = (rows @ mx.T).reshape(stop - start, len(my), width, -1).transpose(0, 1, 3, 2)

    map_chunks(work, len(mz), max(6, 40_000 // out[0].size))
    return out


def pooled_grid(grid: Grid, factors: int | np.ndarray) -> Grid:
    """The grid of the block means: each voxel lies at the centre of its block."""
    within = np.diag(np.append(np.broadcast_to(factors, grid.ndim), 1.0))
    within[:-1, -1] = (factors - 1) / 2
    return Grid(tuple((-(-np.array(grid.shape) // factors)).tolist()), grid.affine @ within)
