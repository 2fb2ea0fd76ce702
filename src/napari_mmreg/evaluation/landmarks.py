"""How well matching points agree with a transform, and with each other."""

import itertools
import math

import numpy as np
from skimage.transform import SimilarityTransform

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Transform

_TRIALS = 100
_TIMES_USUAL = 6.0  # tissue that slides or bends leaves some true pairs several times the median away
# Of the image's width, by its number of axes. In a volume, breathing can slide an organ that far along the ribs.
_LEAST_SHARE, _MOST_SLIDING_MM = {2: 0.02, 3: 0.07}, 25.0


def landmark_errors(transform: Transform, fixed_points: np.ndarray, moving_points: np.ndarray) -> np.ndarray:
    """The distance in mm from each mapped fixed point to its moving partner."""
    if np.shape(fixed_points) != np.shape(moving_points):
        raise InputError(
            f"there are {len(fixed_points)} fixed points and {len(moving_points)} moving ones; each needs one partner"
        )
    return np.linalg.norm(transform.map_points(fixed_points) - moving_points, axis=-1)


def contradicting(fixed: np.ndarray, moving: np.ndarray, grid: Grid) -> dict[int, float]:
    """The indices of the pairs that contradict the rest, each with its distance from where the rest would put it.

    The rest are fitted by a turn, a shift and a scale, by least median of squares. No image is consulted, since a
    deformation meets a wrong pair as readily as a right one. `grid` is the fixed image's. It takes 4 pairs.
    """
    count = len(fixed)
    if count < 4:
        return {}
    rng = np.random.default_rng(0)
    few = math.comb(count, 3) <= _TRIALS
    trios = itertools.combinations(range(count), 3) if few else (rng.permutation(count)[:3] for _ in range(_TRIALS))
    majority = count // 2 + 1

    def misses(chosen: np.ndarray) -> np.ndarray:
        fit = np.ptp(fixed[chosen], axis=0).any() and SimilarityTransform.from_estimate(fixed[chosen], moving[chosen])
        return np.linalg.norm(fit(fixed) - moving, axis=1) if fit else np.full(count, np.inf)

    best = min((misses(np.array(trio)) for trio in trios), key=lambda found: np.sort(found)[majority - 1])
    floor_mm = _LEAST_SHARE[grid.ndim] * np.max(grid.spacing_mm * grid.shape)
    floor_mm = min(floor_mm, _MOST_SLIDING_MM) if grid.ndim == 3 else floor_mm
    for _ in range(2):  # a trio fits itself too well, so fit again to all that agree with it
        limit_mm = max(_TIMES_USUAL * np.sort(best)[majority - 1], floor_mm)
        best = misses(np.flatnonzero(best <= limit_mm))
    return {int(index): float(best[index]) for index in np.flatnonzero(best > limit_mm) if np.isfinite(best[index])}
