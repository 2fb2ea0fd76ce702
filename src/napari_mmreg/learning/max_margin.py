"""Cross-modal maximum-margin metric learning (Michel 2013, section 5.5 and algorithm 5.2).

The distance is ‖Px − PTy‖² (eq. 5.62). Samples are rows here, so the code holds the transposes of P and T.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import softmax

from napari_mmreg.learning.statistics import affine, cross_product, equal_error_rate, product, whitening

_PUSH = 8.0  # c of eq. 5.63
_DESCENT_STEPS = 4
_TRACE_PENALTY = 1e-3  # ε of eq. 5.34
_SHRINKAGE = 0.5
_RESAMPLED = 20_000
_SIGNIFICANT = 5e-4  # a smaller fall in the equal error rate ends the alternation


class Triplets(NamedTuple):
    """(count, features) arrays: each fixed sample, its moving match and a moving mismatch."""

    fixed: np.ndarray
    matching: np.ndarray
    differing: np.ndarray


class Metric(NamedTuple):
    """Each side's layer into the common space, and their equal error rate on the validation triplets."""

    fixed: np.ndarray
    moving: np.ndarray
    error_rate: float


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)


def _residuals(data: Triplets, fixed: np.ndarray, moving: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    anchors = product(data.fixed, fixed)
    return anchors - product(data.matching, moving), anchors - product(data.differing, moving)


def hinge_cost(near: np.ndarray, far: np.ndarray) -> float:
    """Eq. 5.63 per triplet, from the squared distances of the matches and the mismatches."""
    return float(np.mean(near + _PUSH * np.maximum(1 + near - far, 0), dtype=float))


def _descend(data: Triplets, p: np.ndarray, t: np.ndarray, *, of_t: bool) -> np.ndarray:
    """T or P after a few conjugate-gradient steps on eq. 5.63, with the other held (eq. 5.64)."""
    near, far = _residuals(data, p, t @ p)
    value, direction, previous = t if of_t else p, 0.0, None
    for _ in range(_DESCENT_STEPS):
        squares = _dots(near, near), _dots(far, far)
        push = np.float32(_PUSH) * (1 + squares[0] > squares[1])[:, None]
        pull_near, push_far = near * (1 + push), far * push
        of_moving = cross_product(data.differing, push_far) - cross_product(data.matching, pull_near)
        gradient = of_moving @ p.T if of_t else cross_product(data.fixed, pull_near - push_far) + t.T @ of_moving
        if not gradient.any():
            break
        keep = 0 if previous is None else max(np.sum(gradient * (gradient - previous)) / np.sum(previous**2), 0)
        direction, previous = keep * direction - gradient, gradient
        unit = direction * np.linalg.norm(value) / np.linalg.norm(direction)
        changes = _residuals(data, 0 * p, unit @ p) if of_t else _residuals(data, unit, t @ unit)
        step = _line_search(squares, (near, far), changes)
        value, near, far = value + step * unit, near + step * changes[0], far + step * changes[1]
    return value


def _line_search(
    squares: tuple[np.ndarray, ...], residuals: tuple[np.ndarray, ...], changes: tuple[np.ndarray, ...]
) -> float:
    """Each squared distance is a parabola in the step, so trying a step takes no matrix product."""
    parabolas = [(a, 2 * _dots(r, d), _dots(d, d)) for a, r, d in zip(squares, residuals, changes, strict=True)]

    def cost(step: float) -> float:
        return hinge_cost(*(a + np.float32(step) * (b + np.float32(step) * c) for a, b, c in parabolas))

    return float(minimize_scalar(cost, bounds=(0, 1), options={"xatol": 1e-3}).x)


def _rescaled(data: Triplets, p: np.ndarray, t: np.ndarray) -> np.ndarray:
    """The multiple of P that suits the unit margin best."""
    near, far = (_dots(r, r) for r in _residuals(data, p, t @ p))
    size = float(far.mean()) + 1e-12
    best = minimize_scalar(lambda s: hinge_cost(near * float(s / size), far * float(s / size)), bounds=(1, 100)).x
    return p * np.sqrt(best / size)


def boost_metric(near: np.ndarray, far: np.ndarray, rank: int, rng: np.random.Generator) -> np.ndarray:
    """The columns √ω ξ that lower eq. 5.36, one at a time, from the (count, features) differences of each kind.

    Each triplet is scaled to unit size, or the exponential loss would see only the few largest.
    """
    inverse_sizes = near.shape[1] / (_dots(near, near) + _dots(far, far) + 1e-9)
    margins, columns = np.zeros(len(near)), np.zeros((near.shape[1], rank))
    for column in columns.T:
        # Boosting by resampling: the weak learner sees a draw from the weights, and ω is then fitted on all.
        drawn = np.searchsorted(np.cumsum(softmax(-margins)), (np.arange(_RESAMPLED) + rng.random()) / _RESAMPLED)
        rows, counts = np.unique(drawn.clip(max=len(near) - 1), return_counts=True)
        a, b, weights = far[rows], near[rows], np.asarray(counts * inverse_sizes[rows], np.float32)
        direction = np.linalg.eigh(cross_product(a, a, weights) - cross_product(b, b, weights))[1][:, -1]
        gains = (product(far, direction) ** 2 - product(near, direction) ** 2) * inverse_sizes  # eq. 5.33
        weight = _SHRINKAGE * _boosting_weight(margins, gains)
        if weight == 0:
            break
        margins += weight * gains
        column[:] = np.sqrt(weight) * direction
    return columns


def _boosting_weight(margins: np.ndarray, gains: np.ndarray) -> float:
    def slope(weight: float) -> float:
        return float(softmax(-margins - weight * gains) @ gains) - _TRACE_PENALTY

    most = 1 / (np.abs(gains).mean() + 1e-12)  # separable triplets would take the weight to infinity
    return 0.0 if slope(0) <= 0 else most if slope(most) > 0 else brentq(slope, 0, most, rtol=1e-2)


def _canonical(data: Triplets) -> tuple[np.ndarray, np.ndarray]:
    """Layers to canonical coordinates, in which the identities that algorithm 5.2 starts from are a good guess."""
    layers = whitening(data.fixed, 0.02), whitening(data.matching, 0.02)
    covariance = layers[0][:-1].T @ cross_product(data.fixed, affine(data.matching, layers[1]))
    left, _, right = np.linalg.svd(covariance)
    return layers[0] @ left, layers[1] @ right.T


def fit_metric(
    data: Triplets, validation: Triplets, *, boosted: bool, rank: int = 16, rounds: int = 12, seed: int = 0
) -> Iterator[Metric]:
    """Alternate between T and P, and yield the best metric so far after each round.

    P comes from LMCA's descent or, if `boosted`, from rank-one updates. It ends once the validation error stalls.
    """
    rng, (to_x, to_y) = np.random.default_rng(seed), _canonical(data)
    data = Triplets(affine(data.fixed, to_x), affine(data.matching, to_y), affine(data.differing, to_y))
    # Each triplet is scaled to about unit size, or the few on strong edges would decide the metric.
    gaps = np.linalg.norm(data.matching - data.differing, axis=1, keepdims=True)
    for rows in data:
        rows *= gaps.mean() / (gaps + 0.1 * gaps.mean() + 1e-9)
    t = np.eye(to_y.shape[1], to_x.shape[1])
    p, best, stalled = np.eye(to_x.shape[1], rank), None, 0
    for _ in range(rounds):
        p = _rescaled(data, p, t)
        t = _descend(data, p, t, of_t=True)
        if boosted:
            p = boost_metric(*_residuals(data, np.eye(len(p)), t), rank, rng)
        else:
            p = _descend(data, p, t, of_t=False)
        fixed, moving = to_x @ p, to_y @ t @ p
        anchors = affine(validation.fixed, fixed)
        error = equal_error_rate(*(np.sum((anchors - affine(y, moving)) ** 2, 1) for y in validation[1:]))
        stalled = stalled + 1 if best and error > best.error_rate - _SIGNIFICANT else 0
        best = Metric(fixed, moving, error) if best is None or error < best.error_rate else best
        yield best
        if stalled == 2:
            return
