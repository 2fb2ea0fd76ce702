"""A similarity's cost between any two points, for the distance and mismatch maps (Michel 2013, figure 5.4)."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_mmreg.features.choice import FeatureKind, Features
from napari_mmreg.features.normalisation import Normalisation
from napari_mmreg.geometry import Image, LinearTransform, Transform
from napari_mmreg.learning.statistics import whitening
from napari_mmreg.parallel import map_chunks
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.interface import Measure, Side, Similarity, pack
from napari_mmreg.similarity.models.learned import LearnedChannels
from napari_mmreg.similarity.models.modalities import profile_of
from napari_mmreg.similarity.pair import Pair
from napari_mmreg.similarity.terms import Candidates, Term

_SAMPLES = 20_000
_CHUNK = 8192


@dataclass
class Mahalanobis(Similarity):
    """The distance between raw features under their covariance in the fixed scan (section 3.5), for one modality."""

    kind: FeatureKind
    name: str = "mahalanobis"

    def measures(self, fixed: Volume, moving: Volume) -> Sequence[tuple[float, Measure]]:
        features = Features(kind=self.kind, scales=4 if self.kind.endswith("gabor") else 1)
        normalise, ndim = Normalisation.fit([profile_of(fixed)]), fixed.grid.ndim
        own = features.maps(normalise(fixed.intensity, profile_of(fixed)), ndim)
        voxels = np.random.default_rng(0).integers(0, own.shape, (_SAMPLES, 3))
        layers = [whitening(own.at(voxels)) / 6]  # six standard deviations fit the packed range
        own_channels = own.project(layers, finish=pack)

        def describe(volume: Volume, side: Side) -> np.ndarray:
            if volume is fixed:
                return own_channels
            return features.maps(normalise(volume.intensity, profile_of(volume)), ndim).project(layers, finish=pack)

        return [(1.0, LearnedChannels(describe, swapped=False))]


class Comparison:
    """Two scans under a similarity. Points are in world millimetres; a cost is NaN where either scan holds no data.

    Costs are those that registration minimises, so they are fitted to an alignment: `transform`.
    """

    def __init__(self, fixed: Image, moving: Image, similarity: Similarity, transform: Transform | None = None) -> None:
        self._pair = pair = Pair(fixed, moving, similarity)
        self.fixed, self.moving = pair.fixed.volume, pair.moving.volume
        chosen = np.random.default_rng(0).choice(np.flatnonzero(self.fixed.valid), _SAMPLES)
        self._samples = self.fixed.grid.to_world(np.column_stack(np.unravel_index(chosen, self.fixed.grid.shape)))
        self._fit(transform or LinearTransform.identity(pair.ndim))

    def following(self, transform: Transform) -> "Comparison":
        """The same scans under another alignment. This one stays readable; call it from one thread at a time."""
        other = copy.copy(self)
        other._fit(transform)
        return other

    def _fit(self, transform: Transform) -> None:
        pair, targets = self._pair, transform.map_points(self._samples)
        pair.follow(self._samples, targets)
        self.transform, self._terms, self._to_fixed = transform, pair.terms(0), pair.linear.inverse()
        self._valid = pair.at_fixed(pair.fixed.weights, 0), pair.at_moving(pair.moving.weights, 0)
        self._searched: tuple[np.ndarray, list[np.ndarray]] | None = None
        (points, here), (positions, there) = self._in_fixed(self._samples), self._in_moving(targets)
        weights = (here & there) + np.float32(1e-9)
        for term in self._terms:
            term.reestimate(term.fixed.at(points), term.moving.at(positions), weights)

    def _in_fixed(self, world: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = self._pair.to_pair(world)
        return points, self._valid[0].at(points, zero_outside=True) > 0.5

    def _in_moving(self, world: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = self._pair.to_pair(self._to_fixed.map_points(world))
        return points, self._valid[1].at(points, zero_outside=True) > 0.5

    def _sum(self, points: np.ndarray, moving: Sequence[np.ndarray]) -> np.ndarray:
        """The cost of each of the terms' `moving` channels against the matching one of `points`, or the only one."""
        out = np.zeros(len(moving[0]), np.float32)

        def add(term: Term, channels: np.ndarray) -> None:
            fixed = term.fixed.at(points)
            weights = term.emphasis.at(points) if term.emphasis else np.ones(len(points), np.float32)

            def work(start: int, stop: int) -> None:
                rows, first = np.arange(start, stop), np.zeros(1, np.intp)
                if len(points) == 1:
                    term.add_candidates(
                        Candidates(fixed, weights, channels, first, np.arange(2), rows), out[None, start:stop]
                    )
                else:
                    groups, column = np.arange(start, stop + 1), out[start:stop].reshape(-1, 1)
                    term.add_candidates(Candidates(fixed, weights, channels, everything, groups, first), column)

            everything = np.arange(len(points))
            map_chunks(work, len(out), _CHUNK)

        for term, channels in zip(self._terms, moving, strict=True):
            add(term, channels)
        return out

    def costs(self, fixed_points: np.ndarray, moving_points: np.ndarray) -> np.ndarray:
        """The cost of each of (..., n) moving points against its own fixed point, or against a single one."""
        points, here = self._in_fixed(np.reshape(fixed_points, (-1, self._pair.ndim)))
        positions, there = self._in_moving(np.reshape(moving_points, (-1, self._pair.ndim)))
        costs = self._sum(points, [term.moving.at(positions) for term in self._terms])
        return np.where(here & there, costs, np.float32(np.nan)).reshape(np.shape(moving_points)[:-1])

    def typical_range(self) -> tuple[float, float]:
        """Costs between which a map shows its detail: a good match's, and that of two points taken at random."""
        targets = self.transform.map_points(self._samples)
        matched, random = self.costs(self._samples, targets), self.costs(self._samples, targets[::-1])
        if np.isnan(matched).all() or np.isnan(random).all():
            return 0.0, 1.0
        low = float(np.nanquantile(matched, 0.02))
        return low, max(float(np.nanquantile(random, 0.8)), low + 1e-6)

    def prepare_search(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The flat indices of the moving voxels that `nearest` tries, and their channels. It is slow only once."""

        def work(start: int, stop: int) -> list[np.ndarray]:
            voxels = start + np.flatnonzero(valid[start:stop])
            positions = self._in_moving(self._moving_points(voxels))[0]
            channels = [term.moving.at(positions) for term in self._terms]
            differs = np.arange(len(voxels)) == 0  # a voxel that repeats the one before, as blank ones do, cannot win
            for values in channels:
                differs[1:] |= (values[1:] != values[:-1]).any(tuple(range(1, values.ndim)))
            return [part[differs] for part in (voxels, *channels)]

        if self._searched is None:
            valid = self.moving.valid.ravel()
            voxels, *channels = map(np.concatenate, zip(*map_chunks(work, len(valid), 8 * _CHUNK), strict=True))
            self._searched = voxels, channels
        return self._searched

    def _moving_points(self, voxels: np.ndarray) -> np.ndarray:
        return self.moving.grid.to_world(np.stack(np.unravel_index(voxels, self.moving.grid.shape), -1))

    def nearest(self, fixed_point: np.ndarray) -> np.ndarray | None:
        """The centre of the moving voxel that matches a fixed point best; None if the fixed scan has no data there."""
        (voxels, channels), (point, inside) = self.prepare_search(), self._in_fixed(np.reshape(fixed_point, (1, -1)))
        return self._moving_points(voxels[self._sum(point, channels).argmin()]) if inside[0] else None
