"""Telling which of two scans is in which of a model's modalities, from statistics of their intensities."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from napari_mmreg.features.normalisation import Profile
from napari_mmreg.preparation.volume import Volume

SIGNATURE_LENGTH = 13


def profile_of(volume: Volume) -> Profile:
    """The intensity profile of the voxels that hold data."""
    values = volume.sorted_values
    if values[0] == values[-1]:  # the sample missed a tiny object, or there is none
        values = np.append(volume.intensity, np.float32(2 * abs(values[0]) + 1))
    return Profile.of(values)


def signature(volume: Volume) -> np.ndarray:
    """Numbers that no gain or offset changes: the histogram's shape, the grain, and the rim against the core."""
    profile = profile_of(volume)
    step = max(round((volume.intensity.size / 60_000) ** (1 / volume.grid.ndim)), 1)

    def sampled(shift: int) -> np.ndarray:
        columns = np.minimum(np.arange(0, volume.intensity.shape[2], step) + shift, volume.intensity.shape[2] - 1)
        return np.log1p(4 * profile.rescale(volume.intensity[::step, ::step][..., columns]).clip(0, 32))

    left, here, right = sampled(0), sampled(1), sampled(2)
    body = here > 0.8
    if not body.any():
        return np.zeros(SIGNATURE_LENGTH)
    grain = [np.quantile(np.abs(change[body]), [0.5, 0.9]) for change in (right - left, right + left - 2 * here)]
    depth = ndimage.uniform_filter(np.float32(body), max(body.shape) // 4 + 1, mode="nearest")[body]
    by_depth = [part.mean() if len(part) else 0 for part in np.array_split(here[body][np.argsort(depth)], 3)]
    shape = np.log(profile.relative[[1, 5, 10, 14, 21, 23, 24]] + 0.05)
    return np.r_[shape, np.log(np.ravel(grain) + 0.01), np.diff(by_depth)]


def side_statistics(fixed: Sequence[np.ndarray], moving: Sequence[np.ndarray]) -> np.ndarray:
    """What a model stores of its training scans' signatures: (side, mean or spread, statistic)."""
    return np.array([[np.mean(side, 0), np.hypot(np.std(side, 0), 0.03)] for side in (fixed, moving)], np.float32)


def is_swapped(statistics: np.ndarray, fixed: Volume, moving: Volume) -> bool:
    """Whether the scans look more like the model's sides the other way round.

    It is the difference between the scans that counts, so what a new scanner does to both cancels out.
    """
    expected, variance = statistics[0, 0] - statistics[1, 0], np.sum(statistics[:, 1] ** 2, 0)
    return bool(np.sum((signature(fixed) - signature(moving)) * expected / variance) < 0)
