"""Batches for the networks: clouds of matching points from aligned pairs."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from napari_mmreg.features.descriptors import DESCRIPTORS, descriptors, turned_order
from napari_mmreg.features.symmetry import Symmetry, symmetries
from napari_mmreg.learning.distance import Gaps, squared_distances
from napari_mmreg.learning.embedding import Batch
from napari_mmreg.similarity.interface import Side
from napari_mmreg.workflows.training.samples import Sampled, Sampler

Target = Literal["space", "appearance"]

_PAIRS, _CLOUDS = 2, 20  # pairs in a batch, and clouds from each
_GAIN = 0.12  # the standard deviation of the random change of contrast


class _Source(NamedTuple):
    """Where some of a batch's points came from."""

    pair: int
    symmetry: Symmetry
    voxels: np.ndarray


class Clouds:
    """Draws from `pairs`, with contrast varied and pairs mirrored and turned."""

    def __init__(self, sampler: Sampler, pairs: Sequence[Sampled]) -> None:
        self.pairs, self._sampler = pairs, sampler
        """Each may be replaced by a slab of itself, and the last ones may be left out."""
        self.symmetries = symmetries(sampler.ndim) if sampler.features.patches else []
        """Each pair is drawn under one of these, if there are any."""

    def _draw(self, rng: np.random.Generator) -> tuple[list[np.ndarray], np.ndarray, list[_Source]]:
        """Each side's (clouds, points, features), the squared distances within the clouds, and the sources."""
        parts, sources = [], []
        for index in rng.integers(len(self.pairs), size=_PAIRS).tolist():
            pair, symmetry = self.pairs[index], Symmetry()
            voxels, maps = self._sampler.clouds(pair, _CLOUDS, rng), [pair.fixed, pair.moving]
            if self.symmetries:
                symmetry = self.symmetries[rng.integers(len(self.symmetries))]
                maps = [self._sampler.features.turned(side, self._sampler.ndim, symmetry) for side in maps]
            sources.append(_Source(index, symmetry, voxels.reshape(-1, 3)))
            parts.append([*(side.at(sources[-1].voxels) for side in maps), voxels - voxels[:, :1]])
        *columns, points = map(np.concatenate, zip(*parts, strict=True))
        sides = [column.reshape(*points.shape[:2], -1) for column in columns]
        for side in sides:
            side *= 1 + _GAIN * rng.standard_normal((len(side), 1, 1), np.float32)
        return sides, squared_distances(points.astype(np.float32)), sources


class Batches(Clouds):
    """A call draws a batch for the embedding."""

    def __init__(self, sampler: Sampler, pairs: Sequence[Sampled], teacher: Side) -> None:
        super().__init__(sampler, pairs)
        self._teacher, self._descriptors = teacher, [descriptors(pair.normalised[teacher]) for pair in pairs]

    def _targets(self, source: _Source) -> np.ndarray:
        described = self._descriptors[source.pair]
        rows = described.reshape(-1, DESCRIPTORS).take(
            np.ravel_multi_index(tuple(source.voxels.T), described.shape[:3]), 0
        )
        return rows[:, turned_order(source.symmetry)]

    def __call__(self, rng: np.random.Generator) -> Batch:
        sides, squares, sources = self._draw(rng)
        teacher, student = sides[:: 1 if self._teacher == "fixed" else -1]
        targets = np.concatenate([self._targets(source) for source in sources]).reshape(*squares.shape[:2], -1)
        too_close = (squares < self._sampler.near**2) & ~np.eye(squares.shape[1], dtype=bool)
        return Batch(teacher, student, targets * np.float32(1 / 127), too_close)


class GapBatches(Clouds):
    """A call draws a batch for the regression of distances. They level off, as no patch can tell far from further."""

    def __init__(self, sampler: Sampler, pairs: Sequence[Sampled], target: Target) -> None:
        super().__init__(sampler, pairs)
        self._target = target

    def __call__(self, rng: np.random.Generator) -> Gaps:
        (fixed, moving), squares, _ = self._draw(rng)
        if self._target == "space":
            distances = np.sqrt(squares) / np.float32(np.sqrt(self._sampler.near * self._sampler.far))
        else:
            own = (np.sqrt(squared_distances(side)) for side in (fixed, moving))
            distances = np.maximum(*(side / (np.median(side) + 1e-9) for side in own))
        return Gaps(fixed, moving, 1 - np.exp(-distances))
