"""Local refinement of a rigid or affine transform (Michel 2013, sections 2.2.1 and 2.3.1)."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from napari_mmreg.registration.objective import Objective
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
        arms = np.append(points - self._centre, np.ones((len(points), 1)), axis=1)
        motion = np.einsum("kab,bc,lac->kl", generators, arms.T @ arms / len(arms), generators) / voxel**2
        self._prior = _PRIOR * voxel**ndim * np.append(np.ones(3), 1 / (40 * voxel) ** 2)
        hessian = 2 * np.einsum("kab,b,lab->kl", generators, self._prior, generators)
        hessian += 2 * self._stiffness * np.einsum("kab,lab->kl", generators[..., :3], generators[..., :3])
        for objective in objectives:
            at, roots = objective.curvatures(objective.points)
            arms = np.append(at - self._centre, np.ones((len(at), 1)), axis=1)
            rows = (roots[:, :, None] * arms[:, None, :]).reshape(-1, 12) @ generators.reshape(-1, 12).T
            hessian += rows.T @ rows
        hessian += 1e-3 * motion * hessian[0, 0] / motion[0, 0] + 1e-9 * np.eye(len(motion))
        scaling = np.linalg.inv(np.linalg.cholesky(hessian))
        self._generators, self._motion = np.tensordot(scaling, generators, 1), scaling @ motion @ scaling.T
        self._x = np.zeros(len(generators), np.float32)

    def _reach(self, step: np.ndarray) -> float:
        return float(np.sqrt(abs(step @ self._motion @ step)))

    def _matrix(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Cayley map gives exact rotations for turns, and never a reflection for moderate strains."""
        change = np.tensordot(x, self._generators, 1)
        half = np.linalg.inv(np.eye(3) - change[:, :3] / 2)
        matrix = np.eye(4)
        matrix[:3, :3] = 2 * half - np.eye(3)
        matrix[:3, 3] = change[:, 3] + self._centre - matrix[:3, :3] @ self._centre
        return matrix, half

    @property
    def matrix(self) -> np.ndarray:
        return self._matrix(self._x)[0]

    def _evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        matrix, half = self._matrix(x)
        whole = self._strained @ matrix[:3, :3]
        strain = (whole.T @ whole - np.eye(3)) / 2
        stress = strain - (1 - _SCALING) * self._axes * np.trace(strain) / np.trace(self._axes)
        cost = self._stiffness * float(np.sum(stress * strain))
        moments, force = 2 * self._stiffness * self._strained.T @ whole @ stress, np.zeros(3)
        for objective in self.objectives:

            def work(start: int, stop: int, objective: Objective = objective) -> tuple[float, np.ndarray, np.ndarray]:
                points = objective.points[start:stop]
                part, gradients = objective.gradients(start, stop, moved(matrix, points))
                return part, gradients.T @ points, np.ones(len(points), np.float32) @ gradients

            for part, moment, pull in objective.map(work):
                cost, moments, force = cost + part, moments + moment - np.outer(pull, self._centre), force + pull
        change = np.tensordot(x, self._generators, 1)
        gradient = np.column_stack([half.T @ moments @ half.T, force]) + 2 * self._prior * change
        return cost + float(np.sum(self._prior * change**2)), np.tensordot(self._generators, gradient, 2).astype(
            np.float32
        )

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


def moved(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`apply_affine` in float32, as the terms take it."""
    positions = points @ matrix[:3, :3].T.astype(np.float32, order="C")
    positions += matrix[:3, 3].astype(np.float32)
    return positions
