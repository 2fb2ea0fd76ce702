"""Telling from statistics of their intensities whether two scans are in a model's modalities, and which in which."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from napari_mmreg.features.normalisation import Profile
from napari_mmreg.preparation.volume import Volume

SIGNATURE_LENGTH = 13
_UNSEEN_SPREAD = 0.07  # a few training scans understate how much a statistic varies
_MOST_DEVIATIONS = 3.5  # so that one odd statistic, as from a large lesion, does not make a scan strange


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


def _contrast(statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The expected difference between the sides' signatures, and the same over its variance."""
    expected = statistics[0, 0] - statistics[1, 0]
    return expected, expected / np.sum(statistics[:, 1] ** 2, 0)


def sides_differ(statistics: np.ndarray) -> bool:
    """Whether the sides' signatures lie far enough apart to tell them surely: by two deviations a statistic."""
    return bool(np.dot(*_contrast(statistics)) > 4 * SIGNATURE_LENGTH)


def sidedness(statistics: np.ndarray, fixed: np.ndarray, moving: np.ndarray) -> float:
    """Near 1 if two signatures differ as the model's sides do, near −1 if the other way round, and 0 if not at all.

    It is the difference between the scans that counts, so what a new scanner does to both cancels out.
    """
    expected, weights = _contrast(statistics)
    return float((fixed - moving) @ weights / (expected @ weights + 1e-9))


def strangeness(statistics: np.ndarray, fixed: np.ndarray, moving: np.ndarray) -> float:
    """How many deviations two signatures lie from those of the model's sides, as a root mean square."""
    deviations = np.abs(np.array([fixed, moving]) - statistics[:, 0]) / np.hypot(statistics[:, 1], _UNSEEN_SPREAD)
    return float(np.sqrt(np.mean(np.minimum(deviations, _MOST_DEVIATIONS) ** 2)))
