"""Spreading strokes over one scan, quickly enough to do it again after every stroke.

A class is likely where a random walk ends at its strokes, where an easy path leads to them, and where the scan looks as
it does around them. That is decided on supervoxels, and then each border is fitted to the scan's edges voxel by voxel.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from napari_mmreg.features.smoothing import edge_decays, smooth_within
from napari_mmreg.features.supervoxels import Supervoxels
from napari_mmreg.learning.walker import Walker
from napari_mmreg.mrf.smoothing import most_likely
from napari_mmreg.parallel import map_items

_REGIONS = 36_000
# The rates at which a walk is ended: by a stroke, by any region (so that far strokes count less), and in the second
# round by the first one's result.
_PAINTED, _TIRING, _SETTLING = np.float32(100), np.float32(2e-3), np.float32(0.1)
_BOLDNESS = {2: 0.3, 3: 2.0}  # log-odds for an organ; in a volume, it must reach far from the painted slices
_SWELL = 0.25  # log-odds; blurring wears a little off anything convex
_HEART = 0.3  # of an organ's radius
_REACH, _REACH_PER_REGION = 0.3, 0.06  # of a correction, as a `Walker.distances`
_REACH_ANEW = np.float32(1.5)  # and of one that marks a whole object which was missed


class Strokes(NamedTuple):
    voxels: np.ndarray
    """(3, count)."""
    labels: np.ndarray
    """(count,), from 0 to `classes` − 1."""
    classes: int
    background: int | None
    """The class that has whatever no other claims."""


def _bins(values: np.ndarray, width: float) -> np.ndarray:
    return ((values - values.min()) / width).astype(np.intp)


def _density(bins: np.ndarray, weights: np.ndarray, blur: float) -> np.ndarray:
    """Of a weighted histogram, at each sample."""
    counts = ndimage.gaussian_filter1d(np.bincount(bins, weights), blur) + 1e-30
    return (counts / counts.sum()).astype(np.float32)[bins]


class StrokeLearner:
    """Holds what is known of a scan before any stroke. It is from `tissue_levels`, with any tints: see `brightness`."""

    def __init__(self, levels: np.ndarray) -> None:
        values = 150 * np.arcsinh(levels.reshape(*levels.shape[:3], -1), dtype=np.float32)  # hot spots are compressed
        self._ndim = ndim = 2 + (len(values) > 1)
        self._graph = graph = Supervoxels.of(values, max(round((values[..., 0].size / _REGIONS) ** (1 / ndim)), 2))
        self._walker = Walker(graph)
        self._bulk = graph.sizes / graph.sizes.mean() * np.float32(self._walker.scale**2)
        self._looks = [_bins(channel, 2) for channel in graph.values.T]
        self._grains = _bins(np.log1p(graph.grain), 1 / 30)
        guides = (np.minimum((part - part.min()) / 2, 255).astype(np.uint8) for part in np.moveaxis(values, 3, 0))
        self._decays = reduce(np.minimum, (edge_decays(guide, graph.step, 15) for guide in guides))

    def spread(self, strokes: Strokes) -> np.ndarray:
        """uint8 (class, z, y, x) probabilities, out of 255. Every piece of an organ has a stroke in it."""
        shares = self._on_voxels(self._on_regions(self._tally(strokes), strokes.background), strokes.background)
        shares[:, *strokes.voxels] = 0
        shares[strokes.labels, *strokes.voxels] = 255
        if strokes.background is not None:
            _drop_strays(shares, strokes)
        return shares

    def correct(self, proposed: np.ndarray, strokes: Strokes) -> np.ndarray:
        """Probabilities like those of `spread`, mended where strokes contradict them, and elsewhere as they were.

        Each such stroke frees the regions around it, a longer one more of them. The rest act as strokes themselves.
        """
        graph, walker, labels = self._graph, self._walker, most_likely(proposed)
        wrong = labels[*strokes.voxels] != strokes.labels
        against = self._tally(strokes._replace(voxels=strokes.voxels[:, wrong], labels=strokes.labels[wrong])) > 0
        shares = proposed.copy()
        if wrong.any():
            held, seeds = graph.tally(graph.regions, labels, strokes.classes), self._tally(strokes)
            before, changed, free = held.argmax(0), against.max(0), seeds.sum(0) > 0
            for label, starts in enumerate(against):
                for stroke in walker.pieces(starts):
                    free |= self._freed(stroke, label, before, strokes.background)
            found = self._on_regions(np.where(free, seeds, held), strokes.background)
            after = found.argmax(0)
            for label, starts in enumerate(against):
                changed |= walker.joined((after == label) & ((before != label) | starts), starts)
            mended = self._on_voxels(np.where(changed, found, held / graph.sizes), strokes.background)
            np.copyto(shares, mended, where=self._beside(changed)[graph.regions])
        shares[:, *strokes.voxels] = 0
        shares[strokes.labels, *strokes.voxels] = 255
        return shares

    def _freed(self, stroke: np.ndarray, label: int, before: np.ndarray, background: int | None) -> np.ndarray:
        """The regions that a stroke may take from the classes that it lies in."""
        walker, centres = self._walker, self._graph.centres
        reach = np.float32(_REACH + _REACH_PER_REGION * walker.scale * stroke.sum())
        if label != background and label not in before[self._beside(stroke)]:
            reach = max(reach, _REACH_ANEW)
        distances, freed = walker.distances(stroke, float(reach)), np.zeros_like(stroke)
        for other in set(before[stroke].tolist()) - {label}:
            piece, limit = walker.joined(before == other, stroke), reach
            miss = np.linalg.norm(centres[stroke] - centres[piece].mean(0), axis=1).min()
            # Only a stroke through its heart denies a whole organ. Otherwise its far half stays, to compete.
            if other != background and miss > _HEART * np.sqrt(centres[piece].var(0).sum()):
                limit = np.median(distances[piece])
            freed |= piece & (distances < limit)
        return freed

    def _beside(self, regions: np.ndarray) -> np.ndarray:
        return regions | (self._graph.matrix(self._graph.areas) @ regions > 0)

    def _tally(self, strokes: Strokes) -> np.ndarray:
        return self._graph.tally(self._graph.regions[*strokes.voxels], strokes.labels, strokes.classes)

    def _appearance(self, inside: np.ndarray, around: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Given how far each region is in a class, and around it: the logarithms of how typical of the class each
        region's values are, and of how much likelier its grain is inside than around."""
        inside, around = inside * self._graph.sizes, around * self._graph.sizes
        densities = np.array([_density(bins, inside, 1.5) for bins in self._looks])
        grains = [_density(self._grains, weights, 5) + 1e-3 for weights in (inside, around)]
        return np.log(densities / densities.max(1, keepdims=True) + 0.01).min(0), np.log(grains[0] / grains[1])

    def _on_regions(self, seeds: np.ndarray, background: int | None) -> np.ndarray:
        """(class, region) probabilities, from the (class, region) counts of painted voxels."""
        walker, painted, shares = self._walker, seeds.sum(0) > 0, seeds / np.maximum(seeds.sum(0), 1)

        def decide(log_odds: Callable[[int], np.ndarray]) -> np.ndarray:
            def score(label: int) -> np.ndarray:
                if label == background or not seeds[label].any():
                    return np.full(len(painted), 0 if label == background else -99, np.float32)
                return log_odds(label)

            scores = np.array(map_items(score, range(len(seeds))), np.float32)
            return np.where(painted, shares, special.softmax(scores, 0))

        stops = _PAINTED * painted + _TIRING * self._bulk
        walks = np.array(map_items(lambda share: walker.arrivals(stops, _PAINTED * share, 60), list(shares))) + 1e-4
        likely = walks**2 / np.sum(walks**2, 0)

        def from_strokes(label: int) -> np.ndarray:
            distance, others = walker.distances(seeds[label] > 0), np.delete(walks, label, 0).sum(0)
            typical, grain = self._appearance(
                likely[label] ** 2 * np.exp(-distance / 0.3), (1 - likely[label]) ** 2 * np.exp(-distance)
            )
            by_walks = 1.5 * np.log(walks[label]) - 1.2 * np.log(others)
            return _BOLDNESS[self._ndim] + by_walks - 0.9 * distance + 0.4 * typical + 0.6 * grain

        found, stops = decide(from_strokes), _PAINTED * painted + _SETTLING * self._bulk

        def from_result(label: int) -> np.ndarray:
            walk = walker.arrivals(stops, stops * found[label], 20)
            typical, grain = self._appearance(found[label] ** 2, (1 - found[label]) ** 2 * np.sqrt(walk))
            return 1 + 1.3 * np.log((walk + 2e-3) / (1.002 - walk)) + 0.3 * typical + 0.4 * grain

        return decide(from_result)

    def _on_voxels(self, found: np.ndarray, background: int | None) -> np.ndarray:
        """The regions' probabilities, blurred within the scan's edges."""
        graph = self._graph
        shares = np.zeros((len(found), *graph.regions.shape), np.uint8)

        def blur(label: int) -> None:
            if len(centres := graph.centres[found[label] > 0.05]):
                low, high = centres.min(0) - 2 * graph.step, centres.max(0) + 2 * graph.step + 1
                box = tuple(map(slice, low.clip(0).astype(int), high.astype(int)))
                decays = np.ascontiguousarray(self._decays[:, *box])
                share = smooth_within(found[label][graph.regions[box]], decays, 2)
                shares[label][box] = 255 * share * (1 + _SWELL * (1 - share)) + 0.5

        map_items(blur, [label for label in range(len(found)) if label != background])
        if background is not None:
            shares[background] = 255 - np.minimum(shares.sum(0, np.uint16), 255)
        return shares


def _drop_strays(shares: np.ndarray, strokes: Strokes) -> None:
    """In place: a piece without a stroke goes to the background, but stays in doubt."""
    labels, painted = most_likely(shares), np.full(shares.shape[1:], -1, np.int8)
    painted[*strokes.voxels] = strokes.labels
    for label, box in enumerate(ndimage.find_objects(labels + np.uint8(1))):
        if box is not None and label != strokes.background:
            pieces, count = ndimage.label(labels[box] == label)
            kept = np.arange(count + 1) == 0
            kept[pieces[painted[box] == label]] = True
            strays, part = ~kept[pieces], shares[:, *box]
            part[:, strays] //= 3
            part[strokes.background][strays] += 255 - part[:, strays].sum(0, np.uint8)
