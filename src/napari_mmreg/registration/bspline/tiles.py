"""The window term of a deformation, at every grain of the scan instead of at samples.

The stations form a lattice, so the B-spline is expanded one axis at a time, and sixteen stations along x are warped at
once. That makes a station several times cheaper than a sampled point. Windows of 4 stations a side tile the lattice.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from napari_mmreg.parallel import inline, kernel, map_chunks
from napari_mmreg.preparation.lookup import BLOCK, read_block
from napari_mmreg.registration.bspline.lattice import Lattice, Pull, lattice_points
from napari_mmreg.registration.objective import FEW_POINTS, Matching, Moved
from napari_mmreg.simd import LANES, load, splat, store, sum_fours, total
from napari_mmreg.similarity.classic import Mind
from napari_mmreg.similarity.pair import Pair
from napari_mmreg.similarity.terms import WindowTerm, window_cost


class _Axis(NamedTuple):
    """Stations along z or y: where each lies, its first control point, and the weights of four from there on."""

    at: np.ndarray
    first: np.ndarray
    weights: np.ndarray


class _Stations:
    """A lattice over the pair's grid, a grain apart, that ends with whole windows. `strays` moves each station."""

    def __init__(self, lattice: Lattice, grain: np.ndarray, strays: Callable[[int], np.ndarray]) -> None:
        runs = np.array([1 if lattice.ndim == 2 else 4, 4, LANES])
        counts = np.ceil(np.array(lattice.shape) / grain / runs).astype(int) * runs
        self.at = [
            ((np.arange(count) + strays(count) * (count > 1)) * step).astype(np.float32)
            for count, step in zip(counts, grain, strict=True)
        ]
        middles = [at.reshape(-1, min(len(at), 4)).mean(1) for at in self.at]
        self.centres, self.windows = lattice_points(middles), tuple(map(len, middles))
        self.voxels_per_window = np.float32(np.prod(4 * grain[3 - lattice.ndim :]))
        *bases, self.along_x = (
            lattice.basis(axis, at.clip(0, lattice.shape[axis] - 1)).astype(np.float32)
            for axis, at in enumerate(self.at)
        )
        self.along = [_axis(at, basis) for at, basis in zip(self.at, bases, strict=False)]


class Tiles(Matching):
    """Its `points` are a sample, which only serves to estimate the term and its curvature."""

    def __init__(self, pair: Pair, term: WindowTerm, rng: np.random.Generator) -> None:
        super().__init__(pair, 0, FEW_POINTS, rng, terms=[term])
        self._term, self._grain, self._backward, self._shift = term, pair.grain, False, 2
        self._rng, self._interest = rng, pair.at_fixed(pair.fixed.interest, 2)
        self._factors: list[Callable[[np.ndarray], np.ndarray]] = []

    def discount(self, factor: Callable[[np.ndarray], np.ndarray]) -> None:
        super().discount(factor)
        self._factors.append(factor)

    def reverse(self, moved: Moved) -> None:
        super().reverse(moved)
        self._backward = True

    def follow(self, lattice: Lattice) -> None:
        """Lay the windows across the last ones' seams, and weigh them by where `lattice` sends them.

        `pull` then takes any lattice with the same control points.
        """
        self._shift = 2 - self._shift
        # Stations on the voxels read the sharpest values. But where both scans' voxels coincide, interpolation would
        # reward a shift by half a voxel, which averages the noise away.
        at_rest = np.median(np.linalg.norm(lattice.moved(self.points) - self.points, axis=1)) < 1
        self._stations = stations = _Stations(
            lattice, self._grain, lambda count: at_rest * (self._rng.random(count) - 0.5) - self._shift
        )
        here, there = (stations.centres, lattice.moved(stations.centres))[:: -1 if self._backward else 1]
        weights = self._interest.at(here, zero_outside=True)
        weights *= (weights > 0.2 * weights.max()) * stations.voxels_per_window  # the background is not worth its time
        weights *= self._counted[not self._backward].at(there, zero_outside=True)
        for factor in self._factors:
            weights *= factor(here)
        self._weights = weights.reshape(stations.windows).repeat(4, axis=2)
        self._values = np.empty(tuple(map(len, stations.at)), np.float32)
        fixed, (zs, ys, xs) = self._term.fixed, stations.at
        map_chunks(lambda a, b: _read(fixed.array, fixed.to_index, zs[a:b], ys, xs, self._values[a:b]), len(zs), 32)

    def pull(self, lattice: Lattice) -> list[Pull]:
        planes, rows, _ = self._stations.windows
        if lattice.ndim == 2:
            return map_chunks(lambda a, b: self._pull(lattice, slice(0, 1), slice(a, b)), rows, -(-rows // 4))
        return map_chunks(lambda a, b: self._pull(lattice, slice(a, b), slice(0, rows)), planes, -(-planes // 6))

    def _pull(self, lattice: Lattice, *windows: slice) -> Pull:
        """Of some planes and rows of windows."""
        some = tuple(slice(4 * part.start, 4 * part.stop) for part in windows)
        stations, moving, axes, reached = self._stations, self._term.moving, [], []
        for along, part in zip(stations.along, some, strict=True):
            at, first, weights = (array[part] for array in along)
            axes.append(_Axis(at, first - first[0], weights))
            reached.append(slice(first[0], first[-1] + weights.shape[1]))
        controls = lattice.controls[reached[0], reached[1], :, :3].swapaxes(2, 3)
        rows = (controls.reshape(-1, controls.shape[3]) @ stations.along_x.T).reshape(*controls.shape[:3], -1)
        fixed, pulls = (self._values[some], self._weights[windows]), np.zeros_like(rows)
        cost = _pull(rows, *axes, stations.at[2], *fixed, self._term.numbers, moving.array, moving.to_index, pulls)
        sums = np.zeros((*rows.shape[:2], *lattice.controls.shape[2:]), np.float32)
        sums[..., :3] = (pulls.reshape(-1, rows.shape[3]) @ stations.along_x).reshape(controls.shape).swapaxes(2, 3)
        return Pull(cost, reached[0].start, reached[1].start, sums)


def matchings_of(pair: Pair, level: int, count: int, rng: np.random.Generator) -> list[Matching]:
    """The similarity for a B-spline: any windows as tiles, and the rest at up to `count` points."""
    terms = pair.terms(level)
    tiles = [Tiles(pair, term, rng) for term in terms if isinstance(term, WindowTerm)]
    rest = [term for term in terms if not isinstance(term, WindowTerm)]
    if tiles:  # they hold the detail, and the rest need only keep them on course
        count //= 8
        for term in rest:
            term.weight /= 2 if isinstance(term.measure, Mind) else 1
    # The caller's thread takes the first, and only that one gets help from the pool: so the tiles, which take longest.
    return [*tiles, Matching(pair, level, count, rng, terms=rest)] if rest else [*tiles]


def _axis(at: np.ndarray, basis: np.ndarray) -> _Axis:
    width = min(4, basis.shape[1])
    first = np.minimum((basis > 1e-7).argmax(1), basis.shape[1] - width)
    return _Axis(at, first, np.take_along_axis(basis, first[:, None] + np.arange(width), 1))


@kernel
def _read(array: np.ndarray, m: np.ndarray, zs: np.ndarray, ys: np.ndarray, xs: np.ndarray, out: np.ndarray) -> None:
    flat, block = array.ravel(), np.empty(16 * BLOCK, np.float32)
    for k in range(len(zs)):
        for j in range(len(ys)):
            for start in range(0, len(xs), BLOCK):
                count = min(len(xs) - start, BLOCK)
                for i in range(0, count, LANES):
                    store(block, i, splat(zs[k]))
                    store(block, BLOCK + i, splat(ys[j]))
                    store(block, 2 * BLOCK + i, load(xs, start + i))
                read_block(flat, array.shape, m, block, count)
                for i in range(0, count, LANES):
                    store(out, (k * len(ys) + j) * len(xs) + start + i, load(block, 3 * BLOCK + i))


@inline
def _mixed(array: np.ndarray, at: int, step: int, weights: np.ndarray, row: int) -> Any:
    mixed = splat(0)
    for k in range(4):
        mixed += load(array, at + k * step) * weights[row, k]
    return mixed


@inline
def _share(array: np.ndarray, at: int, step: int, weights: np.ndarray, row: int, value: Any) -> None:
    """The adjoint of `_mixed`."""
    for k in range(4):
        store(array, at + k * step, load(array, at + k * step) + value * weights[row, k])


@kernel
def _pull(
    rows: np.ndarray,
    zs: _Axis,
    ys: _Axis,
    xs: np.ndarray,
    fixed: np.ndarray,
    weights: np.ndarray,
    numbers: np.ndarray,
    moving: np.ndarray,
    to_index: np.ndarray,
    pulls: np.ndarray,
) -> float:
    """The windows' cost under the (z, y, 3, station) `rows` of control points. Its gradient is added to `pulls`."""
    depth, nx, size, cost = zs.weights.shape[1], len(xs), rows[0].size, splat(0)
    planes, block = np.empty((2, depth, size), np.float32), np.empty(16 * BLOCK, np.float32)
    flat = moving.ravel()
    for slab in range(len(weights)):
        planes[:] = 0
        for k in range(depth):
            z = slab * depth + k
            for c in range(depth):
                for at in range(0, size, LANES):
                    part = load(rows, (zs.first[z] + c) * size + at) * zs.weights[z, c]
                    store(planes, k * size + at, load(planes, k * size + at) + part)
        for band in range(weights.shape[1]):
            for x in range(0, nx, LANES):
                weight = load(weights, (slab * weights.shape[1] + band) * nx + x)
                if total(weight) == 0:
                    continue
                for line in range(4 * depth):
                    z, y = slab * depth + line // 4, 4 * band + line % 4
                    at, to = line // 4 * size + ys.first[y] * 3 * nx + x, line * LANES
                    store(block, to, _mixed(planes, at, 3 * nx, ys.weights, y) + zs.at[z])
                    store(block, BLOCK + to, _mixed(planes, at + nx, 3 * nx, ys.weights, y) + ys.at[y])
                    store(block, 2 * BLOCK + to, _mixed(planes, at + 2 * nx, 3 * nx, ys.weights, y) + load(xs, x))
                    store(block, 6 * BLOCK + to, load(fixed, (z * len(ys.at) + y) * nx + x))
                read_block(flat, moving.shape, to_index, block, 4 * depth * LANES)
                sf = sm = ff = mm = fm = splat(0)
                for i in range(0, 4 * depth * LANES, LANES):
                    f, m = load(block, 6 * BLOCK + i), load(block, 3 * BLOCK + i)
                    sf, sm, ff, mm, fm = sf + f, sm + m, ff + f * f, mm + m * m, fm + f * m
                each = np.float32(1 / (16 * depth))
                sf, sm = sum_fours(sf) * each, sum_fours(sm) * each
                ff, mm, fm = (
                    sum_fours(ff) * each - sf * sf,
                    sum_fours(mm) * each - sm * sm,
                    sum_fours(fm) * each - sf * sm,
                )
                costs, by_f, by_m = window_cost(ff, mm, fm, numbers)
                cost += weight * costs
                for line in range(4 * depth):
                    y, i = 4 * band + line % 4, line * LANES
                    at = (depth + line // 4) * size + ys.first[y] * 3 * nx + x
                    f, m = load(block, 6 * BLOCK + i), load(block, 3 * BLOCK + i)
                    slope = ((f - sf) * by_f + (m - sm) * by_m) * weight * each
                    for axis in range(3):
                        _share(planes, at + axis * nx, 3 * nx, ys.weights, y, slope * load(block, axis * BLOCK + i))
        for k in range(depth):
            z = slab * depth + k
            for c in range(depth):
                for at in range(0, size, LANES):
                    to = (zs.first[z] + c) * size + at
                    store(pulls, to, load(pulls, to) + load(planes, (depth + k) * size + at) * zs.weights[z, c])
    return total(cost) / 4
