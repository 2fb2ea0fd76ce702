"""Patches at several scales (Michel 2013, section 3.1)."""

import itertools

import numpy as np

from napari_mmreg.features.maps import FeatureMaps
from napari_mmreg.parallel import kernel, map_chunks
from napari_mmreg.simd import LANES


@kernel
def _blur(source: np.ndarray, step: int, start: int, stop: int, out: np.ndarray) -> None:
    """Filter rows `start` to `stop` by (1, 2, 1) / 4 along each axis, with taps `step` voxels apart."""
    nz, ny, nx = source.shape
    line = np.empty(nx + 2 * step, np.float32)
    before, middle, after = line[:nx], line[step : step + nx], line[2 * step :]
    for row in range(start, stop):
        z, y = divmod(row, ny)
        middle[:] = 0
        for dz in range(-1, 2):
            for dy in range(-1, 2):
                weight = np.float32((2 - abs(dz)) * (2 - abs(dy)) / 64)
                neighbour = source[min(max(z + dz * step, 0), nz - 1), min(max(y + dy * step, 0), ny - 1)]
                for x in range(nx):
                    middle[x] += weight * neighbour[x]
        line[:step], line[step + nx :] = middle[0], middle[-1]
        target = out[z, y]
        for x in range(nx):
            target[x] = before[x] + middle[x] + middle[x] + after[x]


def blurred(volume: np.ndarray, step: int, out: np.ndarray | None = None) -> np.ndarray:
    """A float32 (z, y, x) volume under a binomial filter whose taps are `step` voxels apart."""
    target = np.empty_like(volume) if out is None else out
    nz, ny, nx = volume.shape
    map_chunks(lambda start, stop: _blur(volume, step, start, stop, target), nz * ny, 262144 // nx)
    return target


def patch_offsets(radius: tuple[int, int, int], flat: bool) -> np.ndarray:
    """The (count, 3) positions in one patch, in the order of its features. A `flat` image has none off its plane."""
    reach = (0, *radius[1:]) if flat else radius
    return np.array(list(itertools.product(*(range(-r, r + 1) for r in reach))))


def patch_features(volume: np.ndarray, scales: int = 3, radius: tuple[int, int, int] = (1, 1, 1)) -> FeatureMaps:
    """The patches around every voxel of a finite (z, y, x) volume, finest scale first; z = 1 for 2D.

    At scale s the samples are 2**s voxels apart, in a copy that is smoothed to match. The volume's edge is repeated.
    """
    within = patch_offsets(radius, len(volume) == 1)
    margin = within.max(0) << (scales - 1)
    shape = tuple(volume.shape + 2 * margin)
    size, strides = int(np.prod(shape)), np.array([shape[1] * shape[2], shape[2], 1])
    values = np.zeros(scales * size + LANES, np.float32)
    levels = values[:-LANES].reshape(scales, *shape)
    levels[0] = np.pad(volume, np.column_stack([margin, margin]), mode="edge")

    for scale in range(1, scales):
        blurred(levels[scale - 1], 1 << (scale - 1), levels[scale])
    offsets = np.concatenate([scale * size + (margin + (within << scale)) @ strides for scale in range(scales)])
    return FeatureMaps(values, offsets.astype(np.intp), (int(strides[0]), int(strides[1])), volume.shape)
