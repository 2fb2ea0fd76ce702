"""A Gaussian-gated mixture of linear experts (Michel 2013, section 4.2.3), and the modes of its prediction (4.4.1)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from napari_mmreg.learning.statistics import cross_product, product
from napari_mmreg.parallel import kernel, map_chunks
from napari_mmreg.simd import LANES, least, load, maximum, minimum, splat, store

MODES = 3
NO_MODE = 1e3
"""The cost of a mode that a voxel does not have."""

_LEVELS = 3 * LANES  # values of y at which the density is compared
_RIDGE = 1e-3


class Experts(NamedTuple):
    """p(y | x), for y from 0 to 1. One column per expert."""

    gates: np.ndarray
    """`quadratic(x) @ gates` is log γ N(x | μ, Σ) (eq. 4.20), up to a constant."""
    lines: np.ndarray
    """`[x, 1] @ lines` is the predicted y."""
    deviations: np.ndarray


def _with_ones(x: np.ndarray) -> np.ndarray:
    return np.column_stack([x, np.ones(len(x), np.float32)])


def quadratic(x: np.ndarray) -> np.ndarray:
    """The products of every two entries of [x, 1], in the order of `np.triu_indices`."""
    x = _with_ones(x)
    return np.hstack([x[:, k : k + 1] * x[:, k:] for k in range(x.shape[1])])


def _gaussians(moments: np.ndarray, ridge: np.ndarray | float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Shares, means and covariances (eqs. 4.21 to 4.23) from each component's weighted sum of `quadratic`."""
    size = int(np.sqrt(2 * len(moments)))
    full, (rows, columns) = np.empty((moments.shape[1], size, size)), np.triu_indices(size)
    full[:, rows, columns] = full[:, columns, rows] = moments.T / (moments[-1:].T + 1e-6)
    means = full[:, -1, :-1]
    covariances = full[:, :-1, :-1] - means[:, :, None] * means[:, None] + ridge * np.eye(size - 1)
    return (moments[-1] + 1e-6) / moments[-1].sum(), means, covariances


def _log_densities(shares: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """The coefficients of `quadratic` in log γ N(x | μ, Σ)."""
    centring = np.concatenate([np.broadcast_to(np.eye(means.shape[1]), covariances.shape), -means[:, None]], 1)
    forms = -0.5 * centring @ np.linalg.inv(covariances) @ centring.transpose(0, 2, 1)
    forms[:, -1, -1] += np.log(shares) - 0.5 * np.linalg.slogdet(2 * np.pi * covariances)[1]
    rows, columns = np.triu_indices(forms.shape[1])
    return (forms[:, rows, columns] * np.where(rows == columns, 1, 2)).T


def _posterior(log_joint: np.ndarray) -> tuple[np.ndarray, float]:
    """Each row's shares, and the mean log of the rows' totals."""
    peak = log_joint.max(1, keepdims=True)
    shares = np.exp(np.maximum(log_joint - peak, -30))  # denormal numbers would slow every later product
    totals = shares.sum(1, keepdims=True)
    return shares / totals, float(np.mean(peak + np.log(totals), dtype=float))


def _cluster(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Memberships of a Gaussian mixture on standardised points, started from their nearest of `count` random ones."""
    points = np.asarray((points - points.mean(0)) / (points.std(0) + 1e-9), np.float32)
    centres, terms = points[rng.choice(len(points), count)], quadratic(points)
    shares, _ = _posterior(50 * (2 * points @ centres.T - np.sum(centres**2, 1)))
    for _ in range(8):
        shares, _ = _posterior(product(terms, _log_densities(*_gaussians(cross_product(terms, shares), 0.01))))
    return shares


def fit_experts(
    x: np.ndarray, y: np.ndarray, intensity: np.ndarray, *, experts: int = 30, rounds: int = 30, seed: int = 0
) -> Iterator[tuple[Experts, float]]:
    """Yield the mixture and its mean log p(x, y) after each round of expectation maximisation.

    `x` is (count, features) and white. The experts start from clusters of (`intensity`, `y`), as in section 4.3.2.
    """
    shares = _cluster(np.column_stack([intensity, y]), experts, np.random.default_rng(seed))
    terms = quadratic(np.asarray(np.column_stack([x, y]), np.float32))
    # A Gaussian gate times a linear expert is one Gaussian on (x, y). The ridge on y keeps σ as wide as a level.
    ridge = np.append(np.full(x.shape[1], _RIDGE), 1 / _LEVELS**2)
    for _ in range(rounds):
        weights, means, covariances = _gaussians(cross_product(terms, shares), ridge)
        shares, likelihood = _posterior(product(terms, _log_densities(weights, means, covariances)))
        of_x, across = covariances[:, :-1, :-1], covariances[:, :-1, -1]
        slopes = np.linalg.solve(of_x, across[..., None])[..., 0]  # eq. 4.24
        lines = np.vstack([slopes.T, means[:, -1] - np.sum(slopes * means[:, :-1], 1)])
        deviations = np.sqrt(covariances[:, -1, -1] - np.sum(slopes * across, 1))  # eq. 4.25
        yield Experts(_log_densities(weights, means[:, :-1], of_x), lines, deviations), likelihood


@kernel
def _modes(
    x: np.ndarray, gates: np.ndarray, lines: np.ndarray, deviations: np.ndarray, values: np.ndarray, costs: np.ndarray
) -> None:
    """`gates` is negated. The lanes hold experts while they are weighed, and levels while densities are summed."""
    size, width = x.shape[1] + 1, len(deviations)
    point, surprises, means = np.ones(size, np.float32), np.empty(width, np.float32), np.empty(width, np.float32)
    step = np.float32(1 / (_LEVELS - 5))
    levels, density = (np.arange(_LEVELS).astype(np.float32) - np.float32(2)) * step, np.empty(_LEVELS, np.float32)
    for i in range(len(x)):
        for a in range(size - 1):
            point[a] = x[i, a]
        lowest = splat(np.inf)
        for block in range(0, width, LANES):
            surprise, mean, term = splat(0.0), splat(0.0), block
            for a in range(size):
                row = splat(0.0)
                for b in range(a, size):
                    row += load(gates, term) * point[np.uintp(b)]
                    term += width
                surprise += row * point[a]
                mean += load(lines, a * width + block) * point[a]
            store(surprises, block, surprise)
            store(means, block, minimum(maximum(mean, 0.0), 1.0))
            lowest = minimum(lowest, surprise)
        best = least(lowest)
        density[:] = 1e-12
        for expert in range(width):
            if surprises[expert] < best + 6:
                height = np.exp(best - surprises[expert]) / deviations[expert]
                for block in range(0, _LEVELS, LANES):
                    distance = (load(levels, block) - means[expert]) * (1 / deviations[expert])
                    bell = maximum(1.0 - distance * distance * (1 / 64), 0.2)
                    for _ in range(5):  # (1 − d² / 64)³² is close to exp(−d² / 2)
                        bell = bell * bell
                    store(density, block, load(density, block) + bell * height)
        values[i], costs[i] = 0, NO_MODE
        for k in range(1, _LEVELS - 1):
            if density[k] > density[k - 1] and density[k] >= density[k + 1] and density[k] > 1e-3:
                left, middle, right = np.log(density[k - 1]), np.log(density[k]), np.log(density[k + 1])
                shift = (right - left) / (2 * (2 * middle - left - right) + 1e-9)
                value, cost = levels[k] + shift * step, -middle - shift * (right - left) / 4
                for rank in range(MODES):
                    if cost < costs[i, rank]:
                        value, values[i, rank], cost, costs[i, rank] = values[i, rank], value, costs[i, rank], cost


def modes(experts: Experts, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (count, MODES) local maxima of p(y | x), best first (eq. 4.28), and −log p at each, plus a constant."""
    spare = (0, -len(experts.deviations) % LANES)
    gates, lines = (np.pad(np.float32(part), ((0, 0), spare)) for part in (-experts.gates, experts.lines))
    gates[-1, len(experts.deviations) :] = 1e30
    gates, lines, x = (np.require(part, np.float32, ["C", "W"]) for part in (gates, lines, x))
    deviations = np.pad(np.float32(experts.deviations), spare, constant_values=1)
    values, costs = np.empty((2, len(x), MODES), np.float32)
    map_chunks(lambda a, b: _modes(x[a:b], gates, lines, deviations, values[a:b], costs[a:b]), len(x), 32768)
    return values, costs
