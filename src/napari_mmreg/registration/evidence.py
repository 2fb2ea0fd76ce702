"""How much the scans support an alignment. The pose, the situation and the verdict are all decided by this.

Each scan's descriptors are compared at pairs of points a short step apart. Where the scans match, the descriptors
change in the same way over that step; what they share over longer distances, such as an outline's direction or shading,
cancels. The step follows the blur. The scatter between blocks of the overlap then tells how many independent
observations there are, so that blur, thick slices and partial views need no rules of their own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from napari_mmreg.registration.objective import FEW_POINTS, Moved, sample_points
from napari_mmreg.similarity.classic import MIND
from napari_mmreg.similarity.pair import Pair

CLEAR = 2.0
"""The standard errors that chance can explain."""
FIRM = 3 * CLEAR
"""And those that it cannot, even as the best of all poses."""
_BLOCKS = 150
_STEP = 2.5  # in voxels of the level, or in grains where those are larger


@dataclass(frozen=True)
class Evidence:
    shares: np.ndarray
    """Each block's part of the agreement."""
    overlap: float
    """The share of the smaller scan that meets the other."""

    @property
    def agreement(self) -> float:
        """A correlation: 0 by chance, and 1 for a scan against itself."""
        return float(self.shares.sum())

    def support(self, chance: float = CLEAR) -> float:
        """The agreement; less in a small overlap, or at under twice the standard errors that `chance` reaches."""
        return max(self.agreement, 0) * float(np.clip(self.significance / chance - 1, 0, 1)) * self.overlap**0.5

    @property
    def significance(self) -> float:
        """The agreement in standard errors."""
        return _significance(self.shares)

    def lead_over(self, other: "Evidence") -> float:
        """How much better this alignment agrees than another of the same pair, in standard errors."""
        return _significance(self.shares - other.shares)


def _significance(shares: np.ndarray) -> float:
    used = shares[shares != 0]
    return float(used.sum() / (used.std() * len(used) ** 0.5 + 1e-9)) if len(used) > 3 else 0.0


class Changes(NamedTuple):
    """How each scan's descriptors change over a short step at each of some fixed points; 0 outside the overlap."""

    points: np.ndarray
    fixed: np.ndarray
    moving: np.ndarray
    shared_voxels: float


def changes(pair: Pair, level: int, count: int, *moves: Moved | None) -> Iterator[Changes]:
    """After each of some `moves` of the points."""
    rng, used = np.random.default_rng(0), np.arange(3) >= 3 - pair.ndim
    points, stood_for = sample_points(pair.fixed, 0, count, rng, pair.interest(1))
    steps = rng.standard_normal(points.shape) * used
    steps *= _STEP * np.maximum(pair.grain, 2**level) / (2 * np.linalg.norm(steps, axis=1, keepdims=True))
    ends, term = np.concatenate([points - steps, points + steps], dtype=np.float32), pair.term(MIND, level)
    here = pair.at_fixed(pair.fixed.weights, level).at(ends, zero_outside=True).reshape(2, -1).min(0) > 0
    fixed, counted = _change(term.fixed.at(ends)), pair.at_moving(pair.moving.weights, level)
    for moved in moves:
        positions = moved(ends) if moved else ends
        there = counted.at(positions, zero_outside=True).reshape(2, -1)
        weights = (there.min(0) * here)[:, None]
        yield Changes(
            points, fixed * weights, _change(term.moving.at(positions)) * weights, float(stood_for @ there.mean(0))
        )


def _change(descriptors: np.ndarray) -> np.ndarray:
    return np.subtract(*descriptors.reshape(2, -1, descriptors.shape[1]), dtype=np.float32)


def evidence(pair: Pair, level: int, moved: Moved | None = None) -> Evidence:
    """Of the pair's linear transform, after the points have `moved`."""
    return compared(pair, level, moved)[0]


def compared(pair: Pair, level: int, *moves: Moved | None) -> list[Evidence]:
    """The `evidence` after each of some moves."""
    smaller = min(pair.fixed.mass, pair.moving.mass / abs(np.linalg.det(pair.linear.matrix)))
    side = max((min(pair.fixed.mass, pair.moving.mass) / _BLOCKS) ** (1 / pair.ndim), _STEP * 2**level)
    counts, found = (np.array(pair.shape) / side).astype(int) + 1, []
    for points, fixed, moving, shared_voxels in changes(pair, level, FEW_POINTS, *moves):
        products = np.einsum("ij,ij->i", fixed, moving) / (np.linalg.norm(fixed) * np.linalg.norm(moving) + 1e-9)
        blocks = np.ravel_multi_index(tuple((points / side).astype(int).T), counts, mode="clip")
        found.append(Evidence(np.bincount(blocks, products, counts.prod()), min(1.0, shared_voxels / smaller)))
    return found
