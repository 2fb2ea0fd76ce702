"""The self-similarity context descriptor, MIND-SSC (Heinrich et al., MICCAI 2013)."""

import itertools
from collections.abc import Sequence

import numpy as np

from napari_mmreg.parallel import inline, kernel, map_items
from napari_mmreg.simd import LANES, least, load, maximum, splat, store, total

# Lane k compares two of the six neighbours (−z, +z, −y, +y, −x, +x) that lie on different axes.
_PAIRS = [(a, b) for a, b in itertools.combinations(range(6), 2) if a // 2 != b // 2]
_SIGNS = np.zeros((6, LANES), np.float32)
for _lane, (_first, _second) in enumerate(_PAIRS):
    _SIGNS[_first, _lane], _SIGNS[_second, _lane] = 1, -1
_USED = np.abs(_SIGNS).max(0)
_COUNT = len(_PAIRS)
_TILE = (32, 32)  # planes and rows whose distances stay in the cache


@inline
def _plane_distances(
    v: np.ndarray, z: int, y0: int, signs: np.ndarray, reach: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    """Squared differences between neighbours in rows y0... of plane z, summed over 3 × 3 voxels."""
    nz, ny, nx = v.shape
    (_, ry, rx), own_y, own_x = reach, np.float32(3 - 2 * reach[1]), np.float32(3 - 2 * reach[2])
    below, above = max(z - 1, 0), min(z + 1, nz - 1)
    for j in range(len(rows)):
        y = min(max(y0 + j - 1, 0), ny - 1)
        front, back = max(y - 1, 0), min(y + 1, ny - 1)
        before = here = splat(0)
        for x in range(nx):
            d = load(signs, 0) * v[below, y, x] + load(signs, 16) * v[above, y, x] + load(signs, 96) * v[z, y, x]
            d += load(signs, 32) * v[z, front, x] + load(signs, 48) * v[z, back, x]
            d += load(signs, 64) * v[z, y, max(x - 1, 0)] + load(signs, 80) * v[z, y, min(x + 1, nx - 1)]
            after = d * d
            if x == 0:
                here = after
            else:
                store(rows, (j * nx + x - 1) * LANES, (before + after) * rx + here * own_x)
            before, here = here, after
        store(rows, (j * nx + nx - 1) * LANES, (before + here) * rx + here * own_x)
    step = nx * LANES
    for at in range(0, out.size, LANES):
        store(out, at, (load(rows, at) + load(rows, at + 2 * step)) * ry + load(rows, at + step) * own_y)


@kernel
def _describe(
    v: np.ndarray,
    floor: float,
    signs: np.ndarray,
    reach: np.ndarray,
    z0: int,
    z1: int,
    y0: int,
    y1: int,
    out: np.ndarray,
) -> None:
    nz, ny, nx = v.shape
    rows = np.empty((y1 - y0 + 2, nx, LANES), np.float32)
    planes = np.empty((3, y1 - y0, nx, LANES), np.float32)
    used, step = load(_USED, 0), planes[0].size
    for z in range(z0 - 1, z1 + 1):
        if z < z0 or 0 < z < nz:
            _plane_distances(v, max(z, 0), y0, signs, reach, rows, planes[(z + 1) % 3])
        else:  # beyond either end the outermost plane repeats, so a picture needs only one
            for at in range(0, step, LANES):
                store(planes, (z + 1) % 3 * step + at, load(planes, z % 3 * step + at))
        if z <= z0:
            continue
        middle, rest = z % 3 * step, np.float32(3 - 3 * reach[0])
        for at in range(0, step, LANES):
            distances = load(planes, at) + load(planes, at + step) + load(planes, at + 2 * step)
            distances = distances * reach[0] + load(planes, at + middle) * rest
            distances = (distances - least(distances + (1 - used) * 1e30)) * used
            variance = total(distances) * np.float32(1 / _COUNT) + np.float32(27 * floor)
            e = maximum(1 - distances * (np.float32(1 / 8) / variance), 0)  # (1 − t/8)^8 stands in for exp(−t)
            e *= e
            e *= e
            e *= e
            store(
                out, ((z - 1) * ny + y0) * nx * LANES + at, (e - total(e * used) * np.float32(1 / _COUNT)) * used * 127
            )


def mind(intensity: np.ndarray, *, noise: float = 0.01, reach: Sequence[float] = (1, 1, 1)) -> np.ndarray:
    """Describe each voxel of a float32 (z, y, x) array by how alike the 3³ patches around its six neighbours are.

    Returns int8 (z, y, x, 16): 12 likenesses less their mean, scaled by 127, and 4 zeros. Contrast below `noise`
    fades to 0, so that flat regions describe nothing. `reach` is how far off the neighbours lie along each axis, up
    to 1 voxel: less across thick slices, which describes them as if they had been resampled to cubes.
    """
    nz, ny, _ = intensity.shape
    out = np.empty((*intensity.shape, LANES), np.int8)
    shares = np.array(reach, np.float32)
    signs = _SIGNS * shares.repeat(2)[:, None]
    signs = np.vstack([signs, -signs.sum(0)])

    def work(corner: tuple[int, int]) -> None:
        z, y = corner
        _describe(intensity, noise**2, signs, shares, z, min(z + _TILE[0], nz), y, min(y + _TILE[1], ny), out)

    map_items(work, list(itertools.product(range(0, nz, _TILE[0]), range(0, ny, _TILE[1]))))
    return out
