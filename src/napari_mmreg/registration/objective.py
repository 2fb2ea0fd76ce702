"""The cost of moving a set of fixed points, in pair coordinates: the similarity at sampled voxels, and landmarks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from napari_mmreg.parallel import kernel, map_chunks, map_items
from napari_mmreg.preparation.lookup import SAMPLES_PER_CHUNK
from napari_mmreg.similarity.pair import Pair, Scan
from napari_mmreg.similarity.terms import WINDOW, Term, WindowTerm

FEW_POINTS, SOME_POINTS, MANY_POINTS = 6000, 16_000, 64_000
"""Enough for a coarse pose or the evidence; for a histogram or a coarse deformation; for a pose's last touch."""
WINDOW_GRAINS = 4  # along a window's side
WINDOW_POINTS = np.float32(np.outer(np.arange(WINDOW), [7, 1, 5]) % WINDOW / WINDOW)  # fills a cube evenly

Moved = Callable[[np.ndarray], np.ndarray]


class Objective(ABC):
    """A sum of costs over `points`, float32 (count, 3), on the scale of one log-likelihood per voxel."""

    points: np.ndarray
    weights: np.ndarray
    """The number of voxels that each point stands for."""

    def reestimate(self, positions: np.ndarray) -> float:
        """Adapt to the points' current moving positions, and return the value that progress reports."""
        return 0.0

    @abstractmethod
    def gradients(self, start: int, stop: int, positions: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost of sending `points[start:stop]` to `positions`, and its gradient with respect to each."""

    @abstractmethod
    def reverse(self, moved: Moved) -> None:
        """Before any other use: let the moving scan's points seek the fixed scan's. `moved` is the alignment so far."""

    def curvatures(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Some points, and vectors whose outer products add up to roughly the cost's Hessian (Fisher's estimate)."""
        chunks = self.map(lambda start, stop: self.gradients(start, stop, positions[start:stop])[1])
        return self.points, np.concatenate(chunks) / np.sqrt(self.weights)[:, None]

    def map(self, work: Callable[[int, int], Any]) -> list[Any]:
        count = len(self.points)
        pairs = -(-count // (2 * SAMPLES_PER_CHUNK))  # of chunks, so that two threads end together
        size = -(-max(-(-count // (2 * pairs)), FEW_POINTS // 2) // WINDOW)
        return map_chunks(lambda a, b: work(a * WINDOW, min(b * WINDOW, count)), -(-count // WINDOW), size)


class Matching(Objective):
    """The similarity at a level, from at most `count` fixed voxels."""

    def __init__(
        self,
        pair: Pair,
        level: int,
        count: int,
        rng: np.random.Generator,
        polish: bool = False,
        terms: list[Term] | None = None,
    ) -> None:
        self.terms = terms or pair.terms(level)
        windows = any(isinstance(term, WindowTerm) for term in self.terms)
        interest = pair.interest(max(level, 1))
        if polish:
            interest = interest**0.5  # both sides of an outline
        self.points, self.weights = sample_points(
            pair.fixed, level, -(-count // WINDOW) if windows else count, rng, interest
        )
        if windows:
            side = WINDOW_GRAINS - (
                polish and pair.ndim == 3
            )  # a smaller one is less biased, but needs a grain a point
            sides = np.float32(side * pair.grain * 2**level * (np.arange(3) >= 3 - pair.ndim))
            spread = (rng.random((len(self.points), 1, 3), np.float32) + WINDOW_POINTS) % 1 - np.float32(0.5)
            self.points = (self.points[:, None] + sides * spread).reshape(-1, 3)
            self.weights = self.weights.repeat(WINDOW) / WINDOW
            self.weights *= pair.at_fixed(pair.fixed.weights, level).at(self.points, zero_outside=True) + np.float32(
                1e-6
            )
        for term in self.terms:
            term.weight *= term.measure.polish if polish else 1
        self._counted = pair.at_fixed(pair.fixed.weights, level), pair.at_moving(pair.moving.weights, level)
        self._emphasis = [term.emphasis.at(self.points) if term.emphasis else np.float32(1) for term in self.terms]
        for index, stride in enumerate(term.measure.stride for term in self.terms if windows):
            self._emphasis[index] *= np.float32(stride) * (np.arange(len(self.points)) % stride == 0)
        self.fixed: list[np.ndarray] = []
        """Each term's channels at the points, from the first `reestimate` on."""

    def discount(self, factor: Callable[[np.ndarray], np.ndarray]) -> None:
        """Before any other use: let each place count for less."""
        self.weights *= factor(self.points)

    def reverse(self, moved: Moved) -> None:
        self.points, self._counted = moved(self.points), self._counted[::-1]
        self.weights *= np.maximum(self._counted[0].at(self.points, zero_outside=True), np.float32(1e-6))
        for term in self.terms:
            term.reverse()

    def reestimate(self, positions: np.ndarray) -> float:
        """Points count by where they lie now, and keep that weight as they move, so that leaving gains them nothing."""
        self.fixed = self.fixed or [term.fixed.at(self.points) for term in self.terms]
        weights = self.weights * self._counted[1].at(positions, zero_outside=True)
        self.term_weights = [weights * emphasis for emphasis in self._emphasis]
        stride = -(-len(positions) // SOME_POINTS) * WINDOW
        some = (np.arange(0, len(positions), stride)[:, None] + np.arange(WINDOW)).ravel()
        at = positions[some := some[some < len(positions)]]

        def value(index: int) -> float:
            term, fixed = self.terms[index], self.fixed[index][some]
            weights = self.term_weights[index][some] + np.float32(1e-12)  # finite estimates without any overlap
            return term.weight * term.reestimate(fixed, term.moving.at(at), weights)

        return sum(map_items(value, range(len(self.terms))))

    def gradients(self, start: int, stop: int, positions: np.ndarray) -> tuple[float, np.ndarray]:
        out, cost = np.zeros(positions.shape, np.float32), 0.0
        for term, fixed, weights in zip(self.terms, self.fixed, self.term_weights, strict=True):
            cost += term.add_gradients(fixed[start:stop], positions, weights[start:stop], out)
        return cost, out


class Landmarks(Objective):
    """Springs that draw fixed points to their moving partners. `stiffness` is the cost of a miss by one voxel.

    With `insist`, each re-estimate moves the springs' anchors past the partners by the remaining miss, until none is
    left (an augmented Lagrangian). That is for transforms with the freedom to meet every landmark.
    """

    def __init__(self, points: np.ndarray, targets: np.ndarray, stiffness: float, insist: bool) -> None:
        order = np.argsort(points[:, 0], kind="stable")
        self.points, self.targets = points[order], targets[order]
        self.weights = np.full(len(points), stiffness, np.float32)
        self._anchors, self._insist = self.targets, insist

    def reverse(self, moved: Moved) -> None:
        self.points, self.targets, self._anchors = self.targets, self.points, self.points

    def reestimate(self, positions: np.ndarray) -> float:
        if self._insist:
            self._anchors = self._anchors - np.clip(positions - self.targets, -1, 1)
        return 0.0

    def gradients(self, start: int, stop: int, positions: np.ndarray) -> tuple[float, np.ndarray]:
        misses = positions - self._anchors[start:stop]
        pulls = misses * self.weights[start:stop, None]
        return float(np.sum(pulls * misses)), 2 * pulls

    def curvatures(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        axes = np.sqrt(2 * self.weights)[:, None, None] * np.eye(3, dtype=np.float32)
        return np.repeat(self.points, 3, axis=0), axes.reshape(-1, 3)


def overlap_share(pair: Pair, level: int) -> float:
    """How much of the smaller scan meets the other under the pair's current alignment, from 0 to 1."""
    points, weights = sample_points(pair.fixed, level, 4000, np.random.default_rng(0), pair.interest(max(level, 1)))
    met = float(weights @ pair.at_moving(pair.moving.weights, level).at(points, zero_outside=True))
    return min(1.0, met / min(pair.fixed.mass, pair.moving.mass))


def sample_points(
    scan: Scan, level: int, count: int, rng: np.random.Generator, interest: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` (z, y, x) indices, spread evenly over a scan's interest, and how many voxels each stands for.

    They lie anywhere within their voxel: on the lattice itself, interpolation would favour whole-voxel shifts.
    `interest`, if given, replaces the scan's own at that level, or at level 1 for level 0.
    """
    coarse, last = max(level, 1), np.array((1, *scan.grid.shape)[-3:], np.float32) - 1
    interest = scan.interest.array(coarse) if interest is None else interest
    summed, cell = float(interest.sum(dtype=float)), scan.cell(coarse)
    mass = summed * cell.prod()
    count = int(np.clip(count, 200, max(1.5 * mass / scan.cell(level).prod(), 1000)))
    points, phases = rng.random((count, 3), np.float32), rng.random(count, np.float32)
    _place(interest, summed / count, phases, np.array([cell, scan.stretch / 2, last], np.float32), points)
    return points, np.full(count, mass / count, np.float32)


def slopes_of(moved: Moved, points: np.ndarray, span: float, ndim: int) -> np.ndarray:
    """The displacement's (count, n, n) gradient at some points, by differences over `span` voxels either way."""
    steps = np.eye(3, dtype=np.float32)[3 - ndim :] * np.float32(span)
    slopes = [(moved(points + step) - moved(points - step) - 2 * step) / (2 * span) for step in steps]
    return np.stack(slopes, -1)[:, 3 - ndim :]


def nearby_points(pair: Pair, rng: np.random.Generator) -> np.ndarray:
    """(2, count, 3) pairs of fixed points, about a window apart, for `Pair.hand_over`."""
    points = sample_points(pair.fixed, 0, FEW_POINTS, rng, pair.interest(1))[0]
    steps = rng.standard_normal(points.shape, np.float32) * (np.arange(3) >= 3 - pair.ndim)
    return np.stack([points, points + WINDOW_GRAINS * steps])


@kernel
def _place(weights: np.ndarray, share: float, phases: np.ndarray, frame: np.ndarray, points: np.ndarray) -> None:
    """Put one of the `points`, which come as fractions of a voxel, in each `share` of the running sum of weights.

    `frame` holds, for each axis, the voxels' size, where index 0 lies, and the last index.
    """
    _, ny, nx = weights.shape
    flat, voxel, passed = weights.ravel(), 0, 0.0
    for i in range(len(points)):
        goal = (i + phases[i]) * share
        while voxel < len(flat) - 1 and passed + flat[voxel] <= goal:
            passed += flat[voxel]
            voxel += 1
        row, x = divmod(np.uint32(voxel), np.uint32(nx))
        z, y = divmod(row, np.uint32(ny))
        for axis, index in enumerate((np.float32(z), np.float32(y), np.float32(x))):
            points[i, axis] = min(max((index + points[i, axis]) * frame[0, axis] - frame[1, axis], 0), frame[2, axis])
