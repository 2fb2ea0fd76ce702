"""Dense displacement fields, and the numerical inverse of any deformation."""

from typing import Any

import numpy as np

from napari_mmreg.geometry.grid import Grid, Image
from napari_mmreg.geometry.resample import as_float, sample
from napari_mmreg.geometry.transform import Transform
from napari_mmreg.geometry.vectors import inverted, times
from napari_mmreg.parallel import kernel

_NEWTON_STEPS = 60
_TOLERANCE = 1e-4  # of the inverse's voxel
_NUDGE = 0.01


class FieldTransform(Transform):
    """x ↦ x + u(x), with u interpolated linearly in an image of world vectors, and 0 outside it as in ITK."""

    def __init__(self, vectors_mm: Image) -> None:
        self.vectors_mm = as_float(vectors_mm)
        self.ndim = vectors_mm.ndim

    def map_chunk(self, points: np.ndarray) -> np.ndarray:
        return points + sample(self.vectors_mm, points)

    def inverse(self) -> Transform:
        return InverseTransform(self, self.vectors_mm.grid)

    def to_sitk(self) -> Any:
        import SimpleITK as sitk

        return sitk.DisplacementFieldTransform(self.vectors_mm.grid.to_sitk(self.vectors_mm.array.astype(float)))


class InverseTransform(Transform):
    """The inverse of a deformation, solved at each point. For ITK it is sampled on `grid`."""

    def __init__(self, forward: Transform, grid: Grid) -> None:
        self.forward, self.grid, self.ndim = forward, grid, forward.ndim

    def map_chunk(self, points: np.ndarray) -> np.ndarray:
        """Newton's method, with a point's step halved for as long as it does not bring that point closer."""
        voxel_mm, n = self.grid.spacing_mm.min(), self.ndim
        nudges = np.vstack([np.zeros(n), np.eye(n) * _NUDGE * voxel_mm])
        solution, trials = points.copy(), (2 * points - self.forward.map_chunk(points))
        state = np.zeros((len(points), n + 1))
        state[:, n], active = np.inf, np.arange(len(points))
        for _ in range(_NEWTON_STEPS):
            mapped = self.forward.map_chunk((trials + nudges[:, None]).reshape(-1, n)).reshape(n + 1, -1, n)
            left = _newton_step(points, mapped, voxel_mm, active, trials, solution, state)
            active, trials = active[:left], trials[:left]
            if not left:
                break
        return solution

    def inverse(self) -> Transform:
        return self.forward

    def to_sitk(self) -> Any:
        return FieldTransform(Image(self.displacements(self.grid), self.grid.affine)).to_sitk()


@kernel
def _newton_step(
    targets: np.ndarray,
    mapped: np.ndarray,
    voxel_mm: float,
    active: np.ndarray,
    trials: np.ndarray,
    solution: np.ndarray,
    state: np.ndarray,
) -> int:
    """Judge each active point's trial, and move those that need another to the front of `active` and `trials`.

    `mapped` holds where the trials go, as they are and nudged along each axis. `state` holds each point's step, then
    its solution's squared error. Returns the number of points left.
    """
    n, left = targets.shape[1], 0
    j, miss = np.eye(3), np.zeros(3)  # the Jacobian, by columns
    for k in range(len(active)):
        p, error = active[k], 0.0
        for a in range(n):
            miss[a] = mapped[0, k, a] - targets[p, a]
            error += miss[a] ** 2
            for b in range(n):
                j[b, a] = (mapped[b + 1, k, a] - mapped[0, k, a]) / (_NUDGE * voxel_mm)
        determinant, inverse = inverted(j[0], j[1], j[2])
        step = times(inverse, miss) if determinant > 1e-6 else (miss[0], miss[1], miss[2])  # another tool's may fold
        for a in range(n):
            if error < state[p, n]:
                solution[p, a], state[p, a] = trials[k, a], step[a]
            else:
                state[p, a] /= 2
        state[p, n] = min(error, state[p, n])
        if state[p, n] > (_TOLERANCE * voxel_mm) ** 2:
            active[left] = p
            for a in range(n):
                trials[left, a] = solution[p, a] - state[p, a]
            left += 1
    return left
