"""The two kinds of pointwise cost, as the optimisers use them."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from napari_mmreg.geometry.bspline import cubic_weights
from napari_mmreg.parallel import inline, kernel
from napari_mmreg.preparation.lookup import (
    BLOCK,
    Lookup,
    add_gradient,
    cell_of,
    index_of,
    read_block,
    value_in,
    vector_in,
)
from napari_mmreg.simd import LANES, load, splat, sqrt, store, total
from napari_mmreg.similarity.interface import BINS, Measure, TableMeasure, VectorMeasure, WindowMeasure

_DEGREES_OF_FREEDOM = 4  # about how many independent numbers a descriptor holds
WINDOW = 16
"""The number of consecutive points that make a window."""
_WINDOW_WEIGHT, _FLOOR = 4.0, 0.04  # variance below this share of the usual is noise
AnyMeasure = TypeVar("AnyMeasure", bound=Measure)


class Candidates(NamedTuple):
    """Groups of points, each to be tried at every shift: `fixed[i]` against `moving[at[i] + shifts[k]]`."""

    fixed: np.ndarray
    weights: np.ndarray
    moving: np.ndarray
    at: np.ndarray
    starts: np.ndarray
    """The points of group g run from `starts[g]` to `starts[g + 1]`."""
    shifts: np.ndarray


class Term(ABC, Generic[AnyMeasure]):
    """A cost between fixed and moving channels. Its parameters follow the alignment, through `reestimate`.

    `fixed` and `moving` arguments are channels read at matching points; `weights` holds one float32 per point.
    """

    def __init__(self, measure: AnyMeasure, weight: float, fixed: Lookup, moving: Lookup, emphasis: Lookup | None):
        self.measure, self.weight = measure, weight
        self.fixed, self.moving, self.emphasis = fixed, moving, emphasis
        self._reversed = False

    def reverse(self) -> None:
        """From now on the moving scan holds still, and its points seek a place in the fixed one."""
        self.fixed, self.moving, self._reversed = self.moving, self.fixed, not self._reversed

    @abstractmethod
    def reestimate(self, fixed: np.ndarray, moving: np.ndarray, weights: np.ndarray) -> float:
        """Fit the cost to these matches, and return the measure's value: lower is better."""

    @abstractmethod
    def add_gradients(self, fixed: np.ndarray, positions: np.ndarray, weights: np.ndarray, out: np.ndarray) -> float:
        """The summed cost at the moving `positions`. Its gradient with respect to each is added to `out`."""

    @abstractmethod
    def add_candidates(self, candidates: Candidates, out: np.ndarray) -> None:
        """Add to `out[g, k]` the cost of group g under shift k."""


class VectorTerm(Term[VectorMeasure]):
    """Squared distance, weighted as the log-likelihood ratio of two Gaussians with the current correlation."""

    def reestimate(self, fixed: np.ndarray, moving: np.ndarray, weights: np.ndarray) -> float:
        mean_f, mean_m, ff, mm, fm = _moments(fixed, moving, weights / weights.sum())
        variance_f, variance_m = ff - mean_f @ mean_f + 1, mm - mean_m @ mean_m + 1
        correlation = float((fm - mean_f @ mean_m) / np.sqrt(variance_f * variance_m))
        rho = min(max(correlation, 0.1), 0.95)
        # A plain distance draws points towards featureless places. Stretching the targets by 1 / ρ would remove that
        # pull altogether; half of that, in the logarithm, is steadier.
        stretch = rho**-0.5
        self._gain = np.float32(stretch * np.sqrt(variance_m / variance_f))
        self._offset = mean_m - self._gain * mean_f
        self._scale = np.float32(self.weight * _DEGREES_OF_FREEDOM * rho / (1 - rho**2) / (2 * stretch * variance_m))
        return -correlation

    def add_gradients(self, fixed: np.ndarray, positions: np.ndarray, weights: np.ndarray, out: np.ndarray) -> float:
        moving = self.moving
        return _vector_gradients(
            fixed, self._gain, self._offset, self._scale, moving.array, moving.to_index, positions, weights, out
        )

    def add_candidates(self, candidates: Candidates, out: np.ndarray) -> None:
        _vector_candidates(candidates, self._gain, self._offset, self._scale, out)


class TableTerm(Term[TableMeasure]):
    """A table, read linearly along the fixed value and by a cubic B-spline along the moving one."""

    def reestimate(self, fixed: np.ndarray, moving: np.ndarray, weights: np.ndarray) -> float:
        joint = _joint_histogram(fixed, moving, weights)
        turned = np.transpose if self._reversed and self.measure.sided else np.asarray
        costs, value = self.measure.table(turned(joint / joint.sum()))
        self._table = (self.weight * turned(costs)).astype(np.float32).ravel()
        return value

    def add_gradients(self, fixed: np.ndarray, positions: np.ndarray, weights: np.ndarray, out: np.ndarray) -> float:
        return _table_gradients(fixed, self._table, self.moving.array, self.moving.to_index, positions, weights, out)

    def add_candidates(self, candidates: Candidates, out: np.ndarray) -> None:
        _table_candidates(candidates, self._table, out)


class WindowTerm(Term[WindowMeasure]):
    """−(a r + b r²) for each window's correlation r. The windows' agreement on its sign decides between the two."""

    def reestimate(self, fixed: np.ndarray, moving: np.ndarray, weights: np.ndarray) -> float:
        f, m, w = (values.reshape(-1, WINDOW) for values in (fixed, moving, weights))
        f, m, shares = f - f.mean(1, keepdims=True), m - m.mean(1, keepdims=True), w.sum(1) / w.sum()
        ff, mm, fm = (np.einsum("ij,ij->i", a, b) / WINDOW for a, b in ((f, f), (m, m), (f, m)))
        floors = [_FLOOR * (shares @ np.sqrt(variances)) ** 2 + 1e-12 for variances in (ff, mm)]
        r = fm / np.sqrt((ff + floors[0]) * (mm + floors[1]))
        mean, square = float(shares @ r), float(shares @ r**2)
        gains = 2 * mean / (1 - mean**2), square / (1 - square)
        self.numbers = np.array([*floors, *(_WINDOW_WEIGHT * self.weight * gain for gain in gains)], np.float32)
        return -square

    def add_gradients(self, fixed: np.ndarray, positions: np.ndarray, weights: np.ndarray, out: np.ndarray) -> float:
        return _window_gradients(fixed, self.numbers, self.moving.array, self.moving.to_index, positions, weights, out)

    def add_candidates(self, candidates: Candidates, out: np.ndarray) -> None:
        raise TypeError("windows have no cost at single points")


def term_for(measure: Measure) -> type[Term]:
    if isinstance(measure, WindowMeasure):
        return WindowTerm
    return TableTerm if isinstance(measure, TableMeasure) else VectorTerm


@inline
def _centred(values: Any, shares: Any) -> Any:
    return values - total(shares * values)


@inline
def window_cost(ff: Any, mm: Any, fm: Any, numbers: np.ndarray) -> Any:
    """From windows' variances and covariance: their costs, and the multiples of each side that make the slope."""
    variance = mm + numbers[1]
    scale = 1 / sqrt((ff + numbers[0]) * variance)
    r = fm * scale
    slope = r * (2 * numbers[3]) + numbers[2]
    return 0 - r * (r * numbers[3] + numbers[2]), 0 - slope * scale, slope * r / variance


@kernel
def _window_gradients(
    fixed: np.ndarray,
    numbers: np.ndarray,
    moving: np.ndarray,
    to_index: np.ndarray,
    positions: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> float:
    flat, cost, block = moving.ravel(), splat(0), np.empty(16 * BLOCK, np.float32)
    for start in range(0, len(positions), BLOCK):
        count = min(BLOCK, len(positions) - start)
        for i in range(count):
            for axis in range(3):
                block[axis * BLOCK + i] = positions[start + i, axis]
        read_block(flat, moving.shape, to_index, block, count)
        for first in range(0, count, WINDOW):
            w = load(weights, start + first)
            shares = w / (total(w) + np.float32(1e-12))
            f, m = _centred(load(fixed, start + first), shares), _centred(load(block, 3 * BLOCK + first), shares)
            ff, mm, fm = splat(total(shares * f * f)), splat(total(shares * m * m)), splat(total(shares * f * m))
            costs, by_f, by_m = window_cost(ff, mm, fm, numbers)
            cost += w * costs
            store(block, 3 * BLOCK + first, w * (f * by_f + m * by_m))
        for i in range(count):
            for axis in range(3):
                out[start + i, axis] += block[3 * BLOCK + i] * block[axis * BLOCK + i]
    return total(cost)


@kernel
def _moments(
    fixed: np.ndarray, moving: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, float, float]:
    """The mean of each channel on either side, and the mean of f·f, m·m and f·m."""
    width = fixed.shape[1]
    mean_f, mean_m = np.empty(width, np.float32), np.empty(width, np.float32)
    ff = mm = fm = splat(0)
    for block in range(0, width, LANES):
        sum_f = sum_m = splat(0)
        for i in range(len(shares)):
            f, m = load(fixed, i * width + block), load(moving, i * width + block)
            share_f, share_m = f * shares[i], m * shares[i]
            sum_f, sum_m = sum_f + share_f, sum_m + share_m
            ff, mm, fm = ff + share_f * f, mm + share_m * m, fm + share_f * m
        store(mean_f, block, sum_f)
        store(mean_m, block, sum_m)
    return mean_f, mean_m, total(ff), total(mm), total(fm)


@kernel
def _vector_gradients(
    fixed: np.ndarray,
    gain: np.float32,
    offset: np.ndarray,
    scale: np.float32,
    moving: np.ndarray,
    to_index: np.ndarray,
    positions: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> float:
    width, cost = moving.shape[3], splat(0)
    for i in range(len(positions)):
        if weights[i] == 0:
            continue
        at, steps, fractions = cell_of(moving.shape, width, index_of(to_index, positions, i))
        gz = gy = gx = splat(0)
        for block in range(0, width, LANES):
            value, dz, dy, dx = vector_in(moving, at + block, steps, fractions)
            residual = value - (load(fixed, i * width + block) * gain + load(offset, block))
            pull = residual * (np.float32(2) * scale * weights[i])
            cost += pull * residual
            gz, gy, gx = gz + pull * dz, gy + pull * dy, gx + pull * dx
        add_gradient(to_index, total(gz), total(gy), total(gx), out, i)
    return total(cost) / 2


@kernel
def _vector_candidates(
    candidates: Candidates, gain: np.float32, offset: np.ndarray, scale: np.float32, out: np.ndarray
) -> None:
    fixed, weights, moving, at, starts, shifts = candidates
    width = moving.shape[1]
    costs = np.empty((len(shifts), LANES), np.float32)
    for group in range(len(out)):
        costs[:] = 0
        for i in range(starts[group], starts[group + 1]):
            weight = splat(weights[i])
            for block in range(0, width if weights[i] > 0 else 0, LANES):
                target, here = load(fixed, i * width + block) * gain + load(offset, block), at[i] * width + block
                for k in range(len(shifts)):
                    residual = load(moving, here + shifts[k] * width) - target
                    store(costs, k * LANES, load(costs, k * LANES) + residual * weight * residual)
        for k in range(len(shifts)):
            out[group, k] += scale * total(load(costs, k * LANES))


@inline
def _bin_of(value: np.float32) -> tuple[np.uintp, np.float32]:
    position = np.float32(1) + min(max(value, np.float32(0)), np.float32(0.99999)) * np.float32(BINS - 3)
    return np.uintp(position), position - np.float32(int(position))


@kernel
def _joint_histogram(fixed: np.ndarray, moving: np.ndarray, weights: np.ndarray) -> np.ndarray:
    joint = np.zeros((BINS, BINS))
    for i in range(len(fixed)):
        (row, up), (column, t) = _bin_of(fixed[i]), _bin_of(moving[i])
        window = cubic_weights(t)
        for k in range(4):
            joint[row, np.intp(column) + k - 1] += weights[i] * window[k] * (1 - up)
            joint[np.intp(row) + 1, np.intp(column) + k - 1] += weights[i] * window[k] * up
    return joint


@inline
def _mix(table: np.ndarray, at: np.uintp, up: np.float32) -> np.float32:
    return table[at] + up * (table[at + np.uintp(BINS)] - table[at])


@kernel
def _table_gradients(
    fixed: np.ndarray,
    table: np.ndarray,
    moving: np.ndarray,
    to_index: np.ndarray,
    positions: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> float:
    flat, cost, one, half = moving.ravel(), 0.0, np.uintp(1), np.float32(0.5)
    for i in range(len(positions)):
        at, steps, fractions = cell_of(moving.shape, 1, index_of(to_index, positions, i))
        value, dz, dy, dx = value_in(flat, at, steps, fractions)
        (row, up), (column, t) = _bin_of(fixed[i]), _bin_of(value)
        entry = row * np.uintp(BINS) + column
        a, b = _mix(table, entry - one, up), _mix(table, entry, up)
        c, d = _mix(table, entry + one, up), _mix(table, entry + one + one, up)
        # The B-spline through a, b, c, d, as a polynomial in t.
        c1, c2, c3 = half * (c - a), a + c - b - b, half * (d - a) + np.float32(1.5) * (b - c)
        cost += weights[i] * (b + c2 * np.float32(1 / 6) + t * (c1 + t * (half * c2 + t * c3 * np.float32(1 / 3))))
        slope = weights[i] * np.float32(BINS - 3) * (c1 + t * (c2 + t * c3))
        add_gradient(to_index, slope * dz, slope * dy, slope * dx, out, i)
    return cost


@kernel
def _table_candidates(candidates: Candidates, table: np.ndarray, out: np.ndarray) -> None:
    fixed, weights, moving, at, starts, shifts = candidates
    scale, centre = np.float32(BINS - 3), np.float32(1.5)
    for group in range(len(out)):
        for i in range(starts[group], starts[group + 1]):
            row, weight = np.uintp(centre + fixed[i] * scale) * np.uintp(BINS), weights[i]
            for k in range(len(shifts) if weight > 0 else 0):
                column = np.int32(centre + moving[np.uintp(at[i] + shifts[k])] * scale)
                out[group, k] += weight * table[row + np.uintp(column)]
