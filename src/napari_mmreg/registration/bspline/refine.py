"""Gradient refinement of the B-spline deformation, to sub-voxel accuracy (Michel 2013, section 2.3.1)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
from scipy.fft import dct

from napari_mmreg.features.pooling import separable
from napari_mmreg.parallel import together
from napari_mmreg.registration.bspline.folding import resist_folds
from napari_mmreg.registration.bspline.lattice import Lattice, Pull, move, spread
from napari_mmreg.registration.bspline.stiffness import Stiffness
from napari_mmreg.registration.bspline.tiles import Tiles
from napari_mmreg.registration.bspline.tissue import resist_strain
from napari_mmreg.registration.objective import Landmarks, Objective
from napari_mmreg.registration.optimisers.lbfgs import Descent

_FOLD_WEIGHT = 7


class Refinement:
    """Descends on the cosine transform of the control points.

    There both penalties are diagonal, so the variables can be scaled to make every wavelength converge at one pace.
    """

    def __init__(
        self,
        lattice: Lattice,
        objectives: Sequence[Objective],
        stiffness: Stiffness,
        voxel: float,
        tissue: np.ndarray | None = None,
    ) -> None:
        """`tissue` is what `Tissue.around` gives, where the scans are of one person."""
        self.lattice, self.objectives, self._frame = lattice, objectives, lattice.frame
        counts, self._cell = lattice.controls.shape[:3], lattice.spacing**lattice.ndim
        self._cosines = [dct(np.eye(count, dtype=np.float32), axis=0, norm="ortho") for count in counts]
        angles = np.ix_(*(np.arange(count) * np.pi / count for count in counts))
        frequency = np.asarray(sum(2 - 2 * np.cos(angle) for angle in angles))[..., None] / lattice.spacing**2
        prior = 2 * self._cell * stiffness.spectrum(frequency)

        fitted = zip(objectives, self._reestimate(), strict=True)
        roots = [objective.curvatures(at)[1] for objective, at in fitted if not isinstance(objective, Landmarks)]
        data = 0.4 * sum(float(np.vdot(r, r)) for r in roots) / lattice.ndim / np.prod(counts) + 1e-6 * prior.max()
        self._resistance, weight = None, np.float32(self._cell * stiffness.strength)
        if tissue is not None:
            self._resistance = (
                weight * (stiffness.volume + stiffness.finding * tissue[0]),
                weight * stiffness.bone * tissue[1],
            )
        response = np.prod(np.broadcast_arrays(*((2 + np.cos(angle)) / 3 for angle in angles)), 0)[..., None]
        scale = 1 / np.sqrt(data * response + prior)
        self._scale, self._prior = (np.repeat(part, 4, axis=3).astype(np.float32) for part in (scale, prior * scale**2))
        self._fold_weight = _FOLD_WEIGHT * float(weight) * (1 + (stiffness.length / lattice.spacing) ** 2)
        if len(roots) < len(objectives):  # landmarks pull far harder than the images
            self._fold_weight *= _FOLD_WEIGHT
        self._held = (separable(lattice.controls, self._cosines) / self._scale).ravel()
        self._longest_step = 0.5 * voxel * np.sqrt(np.prod(counts))

    def _reach(self, step: np.ndarray) -> float:
        return float(np.linalg.norm(step * self._scale.ravel()) / self._longest_step)

    def _reestimate(self) -> list[np.ndarray]:
        """Returns where each objective's points lie."""
        positions = [self.lattice.moved(objective.points) for objective in self.objectives]
        for objective, at in zip(self.objectives, positions, strict=True):
            objective.reestimate(at)
            if isinstance(objective, Tiles):
                objective.follow(self.lattice)
        return positions

    def _lattice(self, x: np.ndarray) -> Lattice:
        if x is self._held:
            return self.lattice
        controls = separable(x.reshape(self._scale.shape) * self._scale, [matrix.T for matrix in self._cosines])
        return replace(self.lattice, controls=controls)

    def _pull(self, objective: Objective, start: int, stop: int) -> Pull:
        controls, points = self._tried.controls, objective.points[start:stop]
        move(controls, self._frame, points, positions := np.empty_like(points))
        cost, gradients = objective.gradients(start, stop, positions)
        return Pull(cost, *spread(controls, self._frame, points, gradients))

    def _folds(self) -> list[tuple[float, np.ndarray]]:
        controls = self._tried.controls
        gradient, lowest = np.zeros_like(controls), np.ones(controls.shape[:3], np.float32)
        cost = resist_folds(controls, self.lattice.spacing, self._fold_weight, gradient, lowest, 0, len(controls))
        if self._resistance is not None:
            cost += resist_strain(controls, self.lattice.spacing, *self._resistance, gradient)
        return [(cost, gradient)]

    def _evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        self._tried = self._lattice(x)
        pulls = [
            partial(objective.pull, self._tried)
            if isinstance(objective, Tiles)
            else partial(objective.map, partial(self._pull, objective))
            for objective in self.objectives
        ]
        *parts, (cost, gradient) = chain.from_iterable(together(*pulls, self._folds))
        for part, plane, row, sums in parts:
            cost += part
            gradient[plane : plane + len(sums), row : row + sums.shape[1]] += sums
        gradient = separable(gradient, self._cosines)
        gradient *= self._scale
        prior_pull = self._prior.ravel() * x
        return cost + float(prior_pull @ x) / 2, gradient.ravel() + prior_pull

    def rounds(self, count: int, steps: int) -> Iterator[None]:
        """Alternate descent and re-estimation, yielding whenever `lattice` has moved."""
        descent = Descent(self._evaluate, self._held, self._reach, memory=5)
        for done in range(count):
            if done:
                self._reestimate()
            for _ in descent.steps(steps):
                self.lattice, self._held = self._tried, descent.x
                yield
