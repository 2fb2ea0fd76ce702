"""One-against-all GentleBoost (Michel 2013, sections 6.1.2 to 6.1.4) with trees fitted to histograms.

The classes' weak learners share their splits, so one walk down a tree serves them all. Each class keeps its own
weights and its own least-squares leaf values. A tree of depth 1 is the regression stump of eq. 6.8.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_mmreg.parallel import check_cancelled, inline, kernel
from napari_mmreg.simd import LANES, load, splat, store, total

_BINS = 32
_GROUP = LANES // 2  # classes in one vector, which holds their weights w and then their w y
_FIRST_HALF = np.float32(np.arange(LANES) < _GROUP)
_TILE = 16  # features whose histograms fit the first-level cache together
_ROWS = 64  # samples that go down a tree side by side
_TREES_PER_DRAW = 5
_SEARCHED = 2500  # samples of a node that choose its split
_RIDGE = np.float32(5)  # shrinks the values of leaves with little weight, in units of an average sample
_MAX_MARGIN = 1.0  # weights stop growing at exp of this, so that wrong labels cannot take over


class Trees(NamedTuple):
    """Complete binary trees. Node n has the children 2n and 2n + 1; the root is node 1."""

    features: np.ndarray
    """int32 (trees, 2**depth)."""
    thresholds: np.ndarray
    """uint8, likewise. A feature above it leads to the second child."""
    leaves: np.ndarray
    """float32 (trees, 2**depth, classes)."""

    @classmethod
    def joined(cls, parts: Sequence["Trees"], weight: float = 1.0) -> "Trees":
        """The trees whose scores are `weight` times the sum of the parts'."""
        features, thresholds, leaves = map(np.concatenate, zip(*parts, strict=True))
        return cls(features, thresholds, leaves * np.float32(weight))

    def scores(self, samples: np.ndarray) -> np.ndarray:
        """H, as float32 (count, classes), for uint8 (count, features) samples."""
        classes = self.leaves.shape[2]
        out = np.empty((len(samples), classes), np.float32)
        leaves = np.append(self.leaves, np.zeros(LANES, np.float32))
        _add_leaves(np.ascontiguousarray(samples), self.features << 8 | self.thresholds, leaves, out)
        return out


def probabilities(scores: np.ndarray) -> np.ndarray:
    """Eq. 6.11, from (count, classes) scores to (classes, count) probabilities."""
    by_class = np.ascontiguousarray(scores.T)
    odds = np.exp(np.maximum(by_class - by_class.max(0), -30))
    return odds / odds.sum(0)


@kernel
def _add_leaves(samples: np.ndarray, splits: np.ndarray, leaves: np.ndarray, out: np.ndarray) -> None:
    (count, classes), size = out.shape, splits.shape[1]
    width = -(-classes // LANES) * LANES
    nodes, sums = np.empty(_ROWS, np.uint32), np.empty((_ROWS, width), np.float32)
    for start in range(0, count, _ROWS):
        rows = np.uintp(min(_ROWS, count - start))
        sums[:] = 0
        for tree in range(np.uintp(len(splits))):
            nodes[:] = 1
            while nodes[0] < size:
                for i in range(rows):
                    split = np.uintp(splits[tree, nodes[i]])
                    above = samples[np.uintp(start) + i, split >> np.uintp(8)] > np.uint8(split)
                    nodes[i] = 2 * nodes[i] + above
            for lane in range(0, width, LANES):
                first = (np.intp(tree) - 1) * size * classes + lane
                for i in range(rows):
                    at = np.intp(i) * width + lane
                    store(sums, at, load(sums, at) + load(leaves, first + nodes[i] * classes))
        for row in range(np.intp(rows)):
            for label in range(classes):
                out[start + row, label] = sums[row, label]


@inline
def _add_gains(histograms: np.ndarray, at: int, gains: np.ndarray, row: int) -> None:
    """For each threshold, add how far the two sides' weighted means lower the squared error of eq. 6.7."""
    used, weight, signed = load(_FIRST_HALF, 0), splat(0), splat(0)
    for bin_ in range(_BINS):
        weight += load(histograms, at + bin_ * LANES)
        signed += load(histograms, at + bin_ * LANES + _GROUP)
    low_weight, high_weight, low, high = splat(_RIDGE), weight * used + _RIDGE, splat(0), signed * used
    for bin_ in range(_BINS):
        weight, signed = used * load(histograms, at + bin_ * LANES), used * load(histograms, at + bin_ * LANES + _GROUP)
        low_weight, high_weight, low, high = low_weight + weight, high_weight - weight, low + signed, high - signed
        gains[row, bin_] += total((low * low * high_weight + high * high * low_weight) / (low_weight * high_weight))


@kernel
def _grow(
    bins: np.ndarray,
    weights: np.ndarray,
    candidates: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    leaf_of: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Split each node on the best of its `candidates`, and sum each leaf's (group, sample, lane) `weights`."""
    count, size = len(bins), len(features)
    order, spare = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for i in range(count):
        order[i] = i
    begin, end = np.zeros(2 * size, np.intp), np.full(2 * size, count, np.intp)
    histograms, gains = np.zeros((_TILE * _BINS + 1) * LANES, np.float32), np.empty((_TILE, _BINS), np.float32)
    for node in range(1, size):
        best, feature, threshold = np.float32(0), 0, _BINS - 1
        step = 1 + (end[node] - begin[node]) // _SEARCHED
        for tile in range(0, candidates.shape[1] * (end[node] - begin[node] > 8), _TILE):
            gains[:] = 0
            for group in range(len(weights)):
                histograms[:] = 0
                for slot in range(begin[node], end[node], step):
                    sample = order[np.uintp(slot)]
                    lanes = load(weights, (group * count + sample) * LANES)
                    for k in range(_TILE):
                        at = (k * _BINS + bins[sample, candidates[np.uintp(node), np.uintp(tile + k)]]) * LANES
                        store(histograms, at, load(histograms, at) + lanes)
                for k in range(_TILE):
                    _add_gains(histograms, k * _BINS * LANES, gains, k)
            for k in range(_TILE):
                for bin_ in range(_BINS):
                    if gains[k, bin_] > best:
                        best, feature, threshold = gains[k, bin_], int(candidates[node, tile + k]), bin_
        features[node], thresholds[node] = feature, threshold
        low, high = begin[node], 0
        for slot in range(begin[node], end[node]):
            sample = order[np.uintp(slot)]
            above = bins[sample, np.uintp(feature)] > threshold
            order[np.uintp(low)] = spare[np.uintp(high)] = sample
            low, high = low + 1 - above, high + above
        for slot in range(high):
            order[low + slot] = spare[slot]
        begin[2 * node], end[2 * node], begin[2 * node + 1], end[2 * node + 1] = begin[node], low, low, end[node]
    for leaf in range(size):
        for group in range(len(weights)):
            lanes = splat(0)
            for slot in range(begin[size + leaf], end[size + leaf]):
                lanes += load(weights, (group * count + order[slot]) * LANES)
                leaf_of[order[slot]] = leaf
            store(sums, (leaf * len(weights) + group) * LANES, lanes)


@kernel
def _to_bins(samples: np.ndarray, rows: np.ndarray, bin_of: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        for k in range(np.uintp(samples.shape[1])):
            out[i, k] = bin_of[k, samples[np.uintp(rows[i]), k]]


def _draw(importance: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """About `count` rows, chosen in proportion to their importance, and the chance that each had."""
    chance = np.minimum(importance * (count / importance.sum()), 1) if count < len(importance) else importance**0
    rows = np.flatnonzero(rng.random(len(chance), np.float32) < chance)
    return rows, chance[rows]


def gentleboost(
    samples: np.ndarray,
    labels: np.ndarray,
    classes: int,
    *,
    trees: int = 100,
    depth: int = 6,
    rate: float = 0.5,
    drawn: int = 16_000,
    tried: int = 32,
    seed: int = 0,
) -> Trees:
    """Algorithm 6.2 on uint8 (count, features) samples, with labels from 0 to `classes` − 1.

    Each tree is fitted to about `drawn` samples, picked by weight; each node tries `tried` random features; and each
    weak learner is shrunk by `rate`.
    """
    rng, size, groups = np.random.default_rng(seed), 1 << depth, -(-classes // _GROUP)
    ordered = np.sort(samples[:: len(samples) // 4000 + 1].T, kind="stable")
    tops = np.ascontiguousarray(ordered[:, np.arange(1, _BINS + 1) * (ordered.shape[1] - 1) // _BINS])
    tops[:, -1] = 255
    bin_of = (np.arange(256)[:, None] > tops[:, None, :]).sum(2, dtype=np.uint8)
    signs = np.where(labels == np.arange(classes)[:, None], np.float32(1), np.float32(-1))
    margins, grown = np.zeros_like(signs), []  # y H, by class and sample
    for first in range(0, trees, _TREES_PER_DRAW):
        check_cancelled()
        rows, chance = _draw(np.exp(np.minimum(-margins, _MAX_MARGIN)).sum(0), drawn, rng)
        bins, leaf_of = np.empty((len(rows), samples.shape[1]), np.uint8), np.empty(len(rows), np.intp)
        _to_bins(samples, rows, bin_of, bins)
        margin, sign, batch = margins[:, rows], signs[:, rows], []
        lanes = np.zeros((groups, len(rows), 2, _GROUP), np.float32)
        for _ in range(min(_TREES_PER_DRAW, trees - first)):
            weights = np.exp(np.minimum(-margin, _MAX_MARGIN)) / chance
            weights *= len(rows) / weights.sum()
            for label, (weight, y) in enumerate(zip(weights, sign, strict=True)):
                lanes[label // _GROUP, :, 0, label % _GROUP] = weight
                lanes[label // _GROUP, :, 1, label % _GROUP] = weight * y
            candidates = rng.integers(0, samples.shape[1], (size, -(-tried // _TILE) * _TILE), np.uint32)
            features, cuts = np.zeros(size, np.int32), np.zeros(size, np.uint8)
            sums = np.empty((size, groups, 2, _GROUP), np.float32)
            _grow(bins, lanes, candidates, features, cuts, leaf_of, sums)
            leaves = (np.float32(rate) * sums[:, :, 1] / (sums[:, :, 0] + _RIDGE)).reshape(size, -1)[:, :classes]
            margin += sign * leaves.T.take(leaf_of, 1)
            batch.append(Trees(features[None], tops[features, cuts][None], leaves[None]))
        grown.append(Trees.joined(batch))
        if first + _TREES_PER_DRAW < trees:
            margins += signs * grown[-1].scores(samples).T
    return Trees.joined(grown)
