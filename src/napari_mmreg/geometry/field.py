"""Dense displacement fields, and the numerical inverse of any deformation."""

from typing import Any

import numpy as np

from napari_mmreg.geometry.grid import Grid, Image
from napari_mmreg.geometry.resample import as_float, sample
from napari_mmreg.geometry.transform import Transform

_NEWTON_STEPS = 60
_TOLERANCE = 1e-4  # of the inverse's voxel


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
        voxel_mm = self.grid.spacing_mm.min()
        solution = 2 * points - self.forward.map_chunk(points)
        residual = self.forward.map_chunk(solution) - points
        error, damping = np.linalg.norm(residual, axis=1), np.ones(len(points))
        for _ in range(_NEWTON_STEPS):
            active = np.flatnonzero(error > _TOLERANCE * voxel_mm)
            if not len(active):
                break
            jacobians = self.forward.jacobians(solution[active], 0.02 * voxel_mm)
            jacobians[np.linalg.det(jacobians) < 1e-6] = np.eye(self.ndim)  # another tool's field may fold
            step = np.linalg.solve(jacobians, residual[active, :, None])[..., 0]
            trial = solution[active] - damping[active, None] * step
            trial_residual = self.forward.map_chunk(trial) - points[active]
            trial_error = np.linalg.norm(trial_residual, axis=1)
            closer = trial_error < error[active]
            damping[active] = np.where(closer, np.minimum(1, 2 * damping[active]), damping[active] / 2)
            moved = active[closer]
            solution[moved], residual[moved], error[moved] = trial[closer], trial_residual[closer], trial_error[closer]
        return solution

    def inverse(self) -> Transform:
        return self.forward

    def to_sitk(self) -> Any:
        return FieldTransform(Image(self.displacements(self.grid), self.grid.affine)).to_sitk()
