"""Local refinement of a rigid or affine transform (Michel 2013, sections 2.2.1 and 2.3.1)."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from napari_mmreg.registration.objective import FEW_POINTS, SOME_POINTS, Objective
from napari_mmreg.registration.optimisers.lbfgs import Descent

# The cost of a change by one radian, in voxels of evidence. It only tells when there are few, as under a tiny mask.
_PRIOR = 300
_SCALING = 0.05  # the stiffness against a change of size, relative to one of shape: people differ mostly in size


def _generators(ndim: int, rigid: bool) -> np.ndarray:
    """The (parameters, 3, 4) directions in which the transform can change."""
    axes, unit = range(3 - ndim, 3), np.eye(12).reshape(3, 4, 3, 4)
    turns = [unit[a, b] - unit[b, a] for a, b in itertools.combinations(axes, 2)]
    strains = [unit[a, b] + unit[b, a] for a, b in itertools.combinations_with_replacement(axes, 2)]
    return np.array([unit[a, 3] for a in axes] + turns + ([] if rigid else strains))


class LinearFit:
    """A search for the (4, 4) `matrix`, in pair coordinates, that minimises the objectives.

    `strained` is the linear part that is already applied, and `stiffness` the cost per voxel of straining the whole.
    """

    def __init__(
        self,
        objectives: Sequence[Objective],
        ndim: int,
        voxel: float,
        *,
        rigid: bool,
        strained: np.ndarray | None = None,
        stiffness: float = 0.0,
    ) -> None:
        self.objectives, self._axes = objectives, np.diag(np.arange(3) >= 3 - ndim).astype(float)
        points, weights = objectives[0].points, objectives[0].weights
        self._centre = points.mean(0, dtype=float)
        self._strained, self._stiffness = np.eye(3) if strained is None else strained, stiffness * float(weights.sum())
        for objective in objectives:
            objective.reestimate(objective.points)

        generators = _generators(ndim, rigid)
        self._points = [np.pad(objective.points, ((0, 0), (0, 1)), constant_values=1) for objective in objectives]
        centring = np.eye(4)
        centring[:3, 3] = -self._centre
        arms = self._points[0][:: 1 + len(points) // FEW_POINTS] @ centring.T
        motion = np.einsum("kab,bc,lac->kl", generators, arms.T @ arms / len(arms), generators) / voxel**2
        self._prior = _PRIOR * voxel**ndim * np.append(np.ones(3), 1 / (40 * voxel) ** 2)
        hessian = 2 * np.einsum("kab,b,lab->kl", generators, self._prior, generators)
        hessian += 2 * self._stiffness * np.einsum("kab,lab->kl", generators[..., :3], generators[..., :3])
        for objective in objectives:
            at, roots = objective.curvatures(objective.points)
            stride = len(at) // SOME_POINTS | 1
            arms = np.pad(at[::stride] - self._centre.astype(np.float32), ((0, 0), (0, 1)), constant_values=1)
            rows = (roots[::stride, :, None] * arms[:, None]).reshape(-1, 12) @ generators.reshape(-1, 12).T.astype(
                np.float32
            )
            hessian += stride * (rows.T @ rows)
        hessian += 1e-3 * motion * hessian[0, 0] / motion[0, 0] + 1e-9 * np.eye(len(motion))
        scaling = np.linalg.inv(np.linalg.cholesky(hessian))
        self._generators, self._motion = scaling @ generators.reshape(-1, 12), scaling @ motion @ scaling.T
        self._x = np.zeros(len(generators), np.float32)

    def _reach(self, step: np.ndarray) -> float:
        return float(np.sqrt(abs(step @ self._motion @ step)))

    def _matrix(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Cayley map gives exact rotations for turns, and never a reflection for moderate strains."""
        change, matrix = (x @ self._generators).reshape(3, 4), np.eye(4)
        half = np.linalg.inv(matrix[:3, :3] - change[:, :3] / 2)
        matrix[:3, :3] = 2 * half - matrix[:3, :3]
        matrix[:3, 3] = change[:, 3] + self._centre - matrix[:3, :3] @ self._centre
        return matrix, half

    @property
    def matrix(self) -> np.ndarray:
        return self._matrix(self._x)[0]

    def _evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        matrix, half = self._matrix(x)
        cost, moments = 0.0, np.zeros((3, 4))
        placing = matrix[:3].T.astype(np.float32, order="C")
        for objective, points in zip(self.objectives, self._points, strict=True):
            for part, moment in objective.map(partial(_moments, objective, points, placing)):
                cost, moments = cost + part, moments + moment
        moments[:, :3] -= moments[:, 3:] * self._centre
        if self._stiffness:
            whole = self._strained @ matrix[:3, :3]
            strain = (whole.T @ whole - np.eye(3)) / 2
            stress = strain - (1 - _SCALING) * self._axes * strain.trace() / self._axes.trace()
            cost += self._stiffness * float(np.vdot(stress, strain))
            moments[:, :3] += 2 * self._stiffness * self._strained.T @ whole @ stress
        moments[:, :3] = half.T @ moments[:, :3] @ half.T
        change = (x @ self._generators).reshape(3, 4)
        gradient = self._generators @ (moments + 2 * self._prior * change).ravel()
        return cost + float(np.vdot(self._prior * change, change)), gradient.astype(np.float32)

    def rounds(self, count: int, steps: int, tolerance: float) -> Iterator[None]:
        """Alternate descent and re-estimation until a round moves the points by less than `tolerance` voxels."""
        descent = Descent(self._evaluate, self._x, self._reach, memory=12)
        for _ in range(count):
            before = self._x
            for _ in descent.steps(steps, tolerance):
                self._x = descent.x
            yield
            if self._reach(self._x - before) < 2 * tolerance:
                return
            for objective in self.objectives:
                objective.reestimate(moved(self.matrix, objective.points))


def _moments(
    objective: Objective, points: np.ndarray, placing: np.ndarray, start: int, stop: int
) -> tuple[float, np.ndarray]:
    """The cost of some homogeneous points, and its (3, 4) gradient by the entries of the matrix that places them."""
    cost, gradients = objective.gradients(start, stop, points[start:stop] @ placing)
    return cost, gradients.T @ points[start:stop]


def moved(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`apply_affine` in float32, as the terms take it."""
    positions = points @ matrix[:3, :3].T.astype(np.float32, order="C")
    positions += matrix[:3, 3].astype(np.float32)
    return positions
