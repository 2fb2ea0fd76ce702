"""How much the scans support an alignment."""

from typing import NamedTuple

import numpy as np

from napari_mmreg.registration.objective import Moved, sample_points
from napari_mmreg.similarity.pair import Pair

_POINTS, _STEP_VOXELS = 6000, 2.5


class Evidence(NamedTuple):
    agreement: float
    significance: float


def evidence(pair: Pair, level: int, moved: Moved | None = None) -> Evidence:
    """The correlation between how the two scans' descriptors change over a short step."""
    rng, term = np.random.default_rng(0), pair.terms(level)[0]
    points = sample_points(pair.fixed, level, _POINTS, rng, pair.interest(max(level, 1)))[0]
    steps = rng.standard_normal(points.shape, np.float32) * (np.arange(3) >= 3 - pair.ndim)
    steps *= _STEP_VOXELS * 2**level / np.linalg.norm(steps, axis=1, keepdims=True)
    both = np.concatenate([points, points + steps])
    positions = moved(both) if moved else both
    weights = pair.at_moving(pair.moving.weights, level).at(positions, zero_outside=True).reshape(2, -1).min(0)
    fixed, moving = (
        np.subtract(*np.split(values, 2), dtype=np.float32) * weights[:, None]
        for values in (term.fixed.at(both), term.moving.at(positions))
    )
    products = np.sum(fixed * moving, 1) / (np.linalg.norm(fixed) * np.linalg.norm(moving) + 1e-9)
    return Evidence(float(products.sum()), float(products.sum() / (np.linalg.norm(products) + 1e-9)))
