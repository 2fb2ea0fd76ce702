"""Recursive smoothing, whose cost does not depend on its width, and which can stop at edges."""

import numpy as np

from napari_mmreg.parallel import inline, kernel


@inline
def _follow(line: np.ndarray, before: np.ndarray, decay: np.ndarray) -> None:
    for x in range(len(line)):
        line[x] += decay[x] * (before[x] - line[x])


@kernel
def _recurse(values: np.ndarray, decays: np.ndarray) -> None:
    """Filter both ways along each axis. `decays[axis]` ties each voxel to the one before; it may be a single row."""
    nz, ny, nx = values.shape
    last_z, last_y = decays.shape[1] - 1, decays.shape[2] - 1
    for z in range(nz):
        for y in range(ny):
            line, decay = values[z, y], decays[2, min(z, last_z), min(y, last_y)]
            level = line[0]
            for x in range(nx):
                level = line[x] = (line[x] - decay[x] * line[x]) + decay[x] * level
            for x in range(nx - 1):
                at = np.uintp(nx - 2 - x)
                tie = decay[at + np.uintp(1)]
                level = line[at] = (line[at] - tie * line[at]) + tie * level
            if y:
                _follow(line, values[z, y - 1], decays[1, min(z, last_z), min(y, last_y)])
        for y in range(ny - 2, -1, -1):
            _follow(values[z, y], values[z, y + 1], decays[1, min(z, last_z), min(y + 1, last_y)])
        for y in range(ny if z else 0):
            _follow(values[z, y], values[z - 1, y], decays[0, min(z, last_z), min(y, last_y)])
    for z in range(nz - 2, -1, -1):
        for y in range(ny):
            _follow(values[z, y], values[z + 1, y], decays[0, min(z + 1, last_z), min(y, last_y)])


def _decay(sigma: float) -> float:
    """The a for which the kernel a^|x| has that standard deviation."""
    return 1 + (1 - np.sqrt(1 + 2 * sigma**2)) / sigma**2


def smooth(values: np.ndarray, sigma: float, passes: int = 1) -> np.ndarray:
    """A (z, y, x) array blurred by `sigma` voxels, as float32. More `passes` bring the kernel nearer a Gaussian."""
    decays = np.full((3, 1, 1, values.shape[2]), _decay(sigma / np.sqrt(passes)), np.float32)
    return smooth_within(values, decays, passes)


def edge_decays(guide: np.ndarray, sigma: float, contrast: float) -> np.ndarray:
    """For `smooth_within`: a blur of `sigma` voxels, in which a step of `contrast` in the uint8 guide is as far.

    This is the domain transform of Gastal and Oliveira (2011).
    """
    by_step = np.maximum(_decay(sigma) ** (1 + np.arange(256) * sigma / contrast), 1e-6).astype(np.float32)
    decays = np.zeros((3, *guide.shape), np.float32)
    for axis in range(3):
        low, high = ((slice(None),) * axis + (part,) for part in (slice(None, -1), slice(1, None)))
        decays[axis][high] = by_step[np.maximum(guide[low], guide[high]) - np.minimum(guide[low], guide[high])]
    return decays


def smooth_within(values: np.ndarray, decays: np.ndarray, passes: int = 1) -> np.ndarray:
    """A (z, y, x) array blurred within the regions that `edge_decays` found, as float32."""
    out = np.add(values, 1e-20, dtype=np.float32, order="C")  # decaying to 0 would pass through slow denormal numbers
    for _ in range(passes):
        _recurse(out, decays)
    return out
