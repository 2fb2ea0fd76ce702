"""Drawing matches and mismatches from the features of aligned pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.features.choice import Features
from napari_mmreg.features.maps import FeatureMaps
from napari_mmreg.learning.max_margin import Triplets
from napari_mmreg.similarity.interface import Side

_CLOUD = 16  # points


class TooFewSamples(InputError):
    """The pairs hold too little to learn from."""


@dataclass(frozen=True, eq=False)
class Sampled:
    """An aligned pair's features, and the voxels to draw from."""

    fixed: FeatureMaps
    moving: FeatureMaps
    normalised: dict[Side, np.ndarray]
    usable: np.ndarray
    """(z, y, x): true where both scans hold data."""
    centres: np.ndarray
    """The flat indices of the usable voxels in or beside the body."""

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, 3) random centres."""
        return np.column_stack(
            np.unravel_index(self.centres[rng.integers(len(self.centres), size=count)], self.usable.shape)
        )

    def split(self, share: float) -> tuple["Sampled", "Sampled"]:
        """Two slabs along y, the first with `share` of the centres."""
        rows = np.unravel_index(self.centres, self.usable.shape)[1]
        first = np.arange(self.usable.shape[1])[:, None] < np.quantile(rows, share)
        parts = [self.usable & first, self.usable & ~first]
        a, b = (replace(self, usable=part, centres=self.centres[part.ravel()[self.centres]]) for part in parts)
        return (a, b) if len(a.centres) else (self, self)

    def holds(self, voxels: np.ndarray) -> np.ndarray:
        """Whether each of (count, 3) voxels is usable."""
        flat = np.ravel_multi_index(tuple(voxels.T), self.usable.shape, mode="clip")
        return ((voxels >= 0) & (voxels < self.usable.shape)).all(1) & self.usable.ravel()[flat]


@dataclass(frozen=True)
class Sampler:
    """Mismatches lie from `near` to `far` voxels away from the match."""

    features: Features
    ndim: int
    near: float
    far: float

    def _scatter(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        """Standard normal vectors, within the plane for 2D."""
        return rng.standard_normal((*shape, 3), np.float32) * np.array([self.ndim == 3, 1, 1], np.float32)

    def voxel_pairs(self, pair: Sampled, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` voxels, and a mismatch for each. Their distance is uniform on a log scale."""
        voxels, steps = pair.draw(3 * count, rng), self._scatter(rng, 3 * count)
        lengths = self.near * (self.far / self.near) ** rng.random((len(steps), 1))
        others = voxels + np.rint(steps * lengths / np.linalg.norm(steps, axis=1, keepdims=True)).astype(int)
        kept = np.flatnonzero(pair.holds(others) & (others != voxels).any(1))[:count]
        return voxels[kept], others[kept]

    def triplets(self, pairs: Sequence[Sampled], count: int, rng: np.random.Generator) -> Triplets:
        """About `count` triplets, in equal shares from the pairs."""
        parts = []
        for pair in pairs:
            voxels, others = self.voxel_pairs(pair, -(-count // len(pairs)), rng)
            parts.append([pair.fixed.at(voxels), pair.moving.at(voxels), pair.moving.at(others)])
        triplets = Triplets(*map(np.concatenate, zip(*parts, strict=True)))
        if len(triplets.fixed) < count / 20:
            raise TooFewSamples(f"the scans are too small for mismatches {self.near:g} voxels away; lower near_voxels")
        return triplets

    def clouds(self, pair: Sampled, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, points, 3) voxels around random centres. Some clouds are tight, and some wide."""
        tightest = self.near + 0.5
        spread = tightest * max(self.far / 2 / tightest, 1) ** rng.random((count, 1, 1))
        centres = pair.draw(count, rng)[:, None]
        voxels = centres + np.rint(self._scatter(rng, count, _CLOUD) * spread).astype(int)
        return np.where(pair.holds(voxels.reshape(-1, 3)).reshape(count, _CLOUD, 1), voxels, centres)
