"""Boosted cross-modal similarity-sensitive hashing (Michel 2013, section 5.4 and algorithm 5.1)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from napari_mmreg.learning.statistics import affine, chain, cross_product, product, whitening
from napari_mmreg.parallel import kernel, map_items

_BINS = 32
_REACH = 3.0  # thresholds are searched within this many standard deviations of the mean


class Hash(NamedTuple):
    """Bit m of a side is whether output m of its layer is positive (eqs. 5.48 and 5.49)."""

    fixed: np.ndarray
    moving: np.ndarray
    alphas: np.ndarray


@kernel
def _histogram(x: np.ndarray, y: np.ndarray, signed_weights: np.ndarray) -> np.ndarray:
    counts, scale = np.zeros((_BINS, _BINS)), _BINS / (2 * _REACH)
    for k in range(len(x)):
        row, column = min(max((x[k] + _REACH) * scale, 0), _BINS - 1), min(max((y[k] + _REACH) * scale, 0), _BINS - 1)
        counts[int(row), int(column)] += signed_weights[k]
    return counts


def best_thresholds(x: np.ndarray, y: np.ndarray, signed_weights: np.ndarray) -> tuple[float, float, float]:
    """(r, a, b) that maximise r = Σ v sign(x + a) sign(y + b) on a grid, through cumulative sums (eq. 5.61)."""
    below = _histogram(x, y, signed_weights).cumsum(0).cumsum(1)
    correlations = 4 * below[:-1, :-1] + below[-1, -1] - 2 * below[:-1, -1:] - 2 * below[-1:, :-1]
    best = np.unravel_index(correlations.argmax(), correlations.shape)
    a, b = _REACH - (np.array(best) + 1) * 2 * _REACH / _BINS
    return float(correlations[best]), float(a), float(b)


def _best_bit(
    x: np.ndarray, y: np.ndarray, signed: np.ndarray, subspace: int, candidates: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each side's projection and threshold, as one column of a layer."""
    weights = np.abs(signed)
    mean_x, mean_y, signed_x, signed_y = weights @ x, weights @ y, signed @ x, signed @ y
    covariance = cross_product(x, y, signed) - np.outer(mean_x, signed_y - signed.sum() * mean_y)
    left, _, right = np.linalg.svd(covariance - np.outer(signed_x, mean_y), full_matrices=False)  # eq. 5.60
    left, right = left[:, :subspace], right[:subspace].T
    # The singular pairs themselves, then random mixtures of them that are alike on the two sides.
    mixtures = rng.normal(size=(candidates, left.shape[1]))
    p, q = (np.vstack([np.eye(left.shape[1]), mixtures + rng.normal(0, 0.15, mixtures.shape)]) for _ in range(2))
    p, q = (np.asarray(mixed / np.linalg.norm(mixed, axis=1, keepdims=True), np.float32) for mixed in (p, q))
    small_x, small_y = product(x, left), product(y, right)
    found = map_items(lambda k: best_thresholds(small_x @ p[k], small_y @ q[k], signed), range(len(p)))
    k = int(np.argmax([r for r, _, _ in found]))
    return np.append(left @ p[k], found[k][1]), np.append(right @ q[k], found[k][2])


def fit_hash(
    fixed: np.ndarray,
    moving: np.ndarray,
    matching: np.ndarray,
    *,
    bits: int = 32,
    subspace: int = 5,
    candidates: int = 24,
    seed: int = 0,
) -> Iterator[Hash]:
    """Yield the hash after each bit. Row k of the (count, features) arrays is a match where `matching[k]`.

    Matches and mismatches start with equal total weight.
    """
    rng, whitenings = np.random.default_rng(seed), (whitening(fixed, 0.02), whitening(moving, 0.02))
    x, y = affine(fixed, whitenings[0]), affine(moving, whitenings[1])
    labels = np.where(matching, 1.0, -1.0)
    weights = np.where(matching, 0.5 / matching.sum(), 0.5 / (~matching).sum())
    found = []
    for _ in range(bits):
        p, q = _best_bit(x, y, np.asarray(weights * labels, np.float32), subspace, candidates, rng)
        right = labels * np.where((affine(x, p) > 0) == (affine(y, q) > 0), 1, -1)  # eq. 5.52
        alpha = np.arctanh(np.clip(weights @ right, 1e-6, 0.999))
        weights *= np.exp(-alpha * right)  # eq. 5.57
        weights /= weights.sum()
        found.append((p, q, alpha))
        ps, qs, alphas = zip(*found, strict=True)
        yield Hash(chain(whitenings[0], np.transpose(ps)), chain(whitenings[1], np.transpose(qs)), np.array(alphas))
