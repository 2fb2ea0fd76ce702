"""Batches for the networks: clouds of matching points from aligned pairs."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from napari_mmreg.features.descriptors import DESCRIPTORS, descriptors, mirrored_order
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
    mirrored: bool
    voxels: np.ndarray


class Clouds:
    """Draws from `pairs`, with contrast varied and some pairs mirrored."""

    def __init__(self, sampler: Sampler, pairs: Sequence[Sampled]) -> None:
        self.pairs, self._sampler = pairs, sampler
        """Each may be replaced by a slab of itself, and the last ones may be left out."""
        self._views = [[[pair.fixed, pair.moving] for pair in pairs]]
        mirrored = [[turned for maps in pair if (turned := sampler.features.mirrored(maps))] for pair in self._views[0]]
        self._views += [mirrored] * bool(mirrored[0])

    def _draw(self, rng: np.random.Generator) -> tuple[list[np.ndarray], np.ndarray, list[_Source]]:
        """Each side's (clouds, points, features), the squared distances within the clouds, and the sources."""
        parts, sources = [], []
        for index in rng.integers(len(self.pairs), size=_PAIRS).tolist():
            view, voxels = rng.integers(len(self._views)), self._sampler.clouds(self.pairs[index], _CLOUDS, rng)
            sources.append(_Source(index, bool(view), voxels.reshape(-1, 3)))
            parts.append([*(maps.at(sources[-1].voxels) for maps in self._views[view][index]), voxels - voxels[:, :1]])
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
        return rows[:, mirrored_order()] if source.mirrored else rows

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
