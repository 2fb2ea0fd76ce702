"""Swarms that search all rotations and positions by the NMI of small copies of the scans."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from napari_mmreg.geometry import LinearTransform
from napari_mmreg.preparation.pyramid import lifted, to_indices, to_world
from napari_mmreg.registration.linear.overlap import OverlapNMI, small_copy
from napari_mmreg.registration.objective import sample_points
from napari_mmreg.registration.optimisers.swarm import Swarm
from napari_mmreg.similarity.pair import Pair

_POINTS, _BINS = 500, 8
_PARTICLES, _STEPS = 20, 40
PARTIAL_VIEW = 2.5
UNTURNED_SWARMS = 4  # besides one per base rotation, since most pairs need little turning


class PoseSwarms:
    """One swarm around each of some evenly spread rotations. The smaller scan's points seek a place in the other.

    A particle is a rotation vector and a shift. Poses are matrices from the smaller scan's indices to the larger's.
    """

    def __init__(self, pair: Pair, level: int, rng: np.random.Generator) -> None:
        self._rng, n = rng, pair.ndim
        self._swapped = pair.moving.mass < 0.8 * pair.fixed.mass
        small, large = (pair.moving, pair.fixed) if self._swapped else (pair.fixed, pair.moving)
        self._affines = small.grid.affine, large.grid.affine
        level = max(0, level - int(np.log2(pair.fixed.mass / small.mass) / n))
        # The square root lets in some background, so that the outline counts.
        points, places = (
            sample_points(s, level, _POINTS, rng, np.sqrt(s.interest.array(max(level, 1))))[0] for s in (small, large)
        )
        own, other = (small_copy(s, level).lookup(level, to_world(s.grid)) for s in (small, large))
        if pair.disparity > PARTIAL_VIEW:  # it lies within the body, though the body's outline would correlate best
            near_body = large.interest.lookup(level + 1, to_world(large.grid))
            voxels = large.weights.grid(level).points().reshape(-1, n)
            inside = near_body.at(to_indices(large.grid, voxels)).reshape(other.array.shape) > 0.3
            other.array[~inside] = np.nan
        self._nmi = OverlapNMI(points, np.nan_to_num(own.at(points)), other, _BINS)
        self._centres, radius = (points.mean(0), places.mean(0)), np.sqrt(points.var(0).sum())

        turns, angles = Rotation.create_group("O"), [0.8, 0.8, 0.8]
        # Turning the starting pose keeps an initial transform's scaling and mirroring.
        self._bases = self._as_matrix(pair.linear)[:3, :3] @ np.concatenate(
            [turns.as_matrix(), [np.eye(3)] * UNTURNED_SWARMS]
        )
        reach = np.maximum(np.ptp(places, axis=0) - np.ptp(points, axis=0), 0) / 2 + 0.6 * radius
        self._bounds = np.tile(np.append(angles, reach * (np.arange(3) >= 3 - n)), (len(self._bases), 1))
        self._bounds[-UNTURNED_SWARMS:, :3] /= 3
        effort = np.sqrt(np.clip(np.prod(reach[3 - n :] / (0.7 * radius)), 1, 8))  # a small scan has more room to hide
        self._swarm = Swarm(round(_PARTICLES * effort), unification=(0.9, 0.3), velocity_divisor=5)
        self.steps = round(_STEPS * effort)

    def _matrices(self, particles: np.ndarray, bases: np.ndarray) -> np.ndarray:
        turns = Rotation.from_rotvec(particles[..., :3].reshape(-1, 3)).as_matrix()
        out = np.zeros((*particles.shape[:-1], 4, 4))
        out[..., :3, :3] = bases[:, None] @ turns.reshape(*particles.shape[:-1], 3, 3)
        out[..., :3, 3] = self._centres[1] + particles[..., 3:] - out[..., :3, :3] @ self._centres[0]
        out[..., 3, 3] = 1
        return out

    def _as_matrix(self, linear: LinearTransform) -> np.ndarray:
        small, large = self._affines
        return lifted(np.linalg.inv(large) @ (linear.inverse() if self._swapped else linear).matrix @ small)

    def as_linear(self, matrix: np.ndarray) -> LinearTransform:
        """A pose as the transform from fixed to moving points."""
        small, large = self._affines
        linear = LinearTransform(large @ matrix[-len(large) :, -len(large) :] @ np.linalg.inv(small))
        return linear.inverse() if self._swapped else linear

    def score(self, linear: LinearTransform) -> float:
        """How much better than chance a pose fits."""
        return float(-1 - self._nmi.costs(self._as_matrix(linear)))

    def search(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """After each step, every swarm's best pose and its cost, which is −1 by chance and lower for a better fit."""
        particles, bounds = self._swarm.particles, self._bounds
        # The unturned swarms start from the best of many shifts, which finds a small scan that chance would miss.
        shifts = self._rng.uniform(-bounds[0], bounds[0], (particles**2 * 2, 6)) * [0, 0, 0, 1, 1, 1]
        best = shifts[np.argsort(self._nmi.costs(self._matrices(shifts[None], self._bases[-1:]))[0])]
        start = self._rng.uniform(-bounds[:, None], bounds[:, None], (len(bounds), particles, 6))
        start[-UNTURNED_SWARMS:] = best[: UNTURNED_SWARMS * particles].reshape(UNTURNED_SWARMS, particles, 6)

        def cost(x: np.ndarray) -> np.ndarray:
            return self._nmi.costs(self._matrices(x, self._bases))

        for leaders, costs in self._swarm.minimise(cost, -bounds, bounds, self.steps * particles, self._rng, start):
            yield self._matrices(leaders[:, None], self._bases)[:, 0], costs
