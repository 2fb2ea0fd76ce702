"""Pairs with a truth to measure by, and making one from an aligned pair (Michel 2013, section 5.6.2)."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import RBFInterpolator

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import FieldTransform, Grid, Image, Transform, resample, sample
from napari_mmreg.overlays.planes import aligned_grid, resized
from napari_mmreg.workflows.runs.cases import Case

_REACH_VOXELS = 10
_CHECK_POINTS = 1000


@dataclass(frozen=True, eq=False)
class KnownPair:
    """A case, and what a sweep needs beyond it."""

    case: Case
    reference: Image | None = None
    """The moving subject in the fixed image's modality, aligned with the moving image."""
    undeformed: Image | None = None
    """The moving image before it was given a known deformation."""

    @property
    def has_truth(self) -> bool:
        labelled = self.case.fixed_labels is not None and self.case.moving_labels is not None
        return labelled or self.case.fixed_points is not None or self.reference is not None

    def difference(self, transform: Transform) -> dict[str, float]:
        """The mean absolute difference between two images of one modality, where the transform overlaps them."""
        target, source = (self.undeformed, self.case.moving) if self.undeformed else (self.case.fixed, self.reference)
        if source is None:
            return {}
        errors = np.abs(resample(source.grey(), target.grid, transform, fill=np.nan).array - target.grey().array)
        return {"difference": float(np.mean(errors, where=np.isfinite(errors)))}


def thin_plate_warp(grid: Grid, rng: np.random.Generator) -> FieldTransform:
    """A thin-plate spline through three points per axis, each moved by up to 10 voxels along each axis.

    In a small image they move less, by 6% of its width at most, so that the spline does not fold.
    """
    box = aligned_grid(grid)
    extent_mm = box.spacing_mm * box.shape
    knots = resized(box, [3] * grid.ndim).points().reshape(-1, grid.ndim)
    reach_mm = np.minimum(_REACH_VOXELS * box.spacing_mm, 0.06 * extent_mm)[::-1]
    # The kernel of least bending is r² log r in the plane, and r in space.
    kernel = "thin_plate_spline" if grid.ndim == 2 else "linear"
    spline = RBFInterpolator(knots, rng.uniform(-1, 1, knots.shape) * reach_mm, kernel=kernel, degree=1)
    lattice = Grid.covering(box.corners(1), extent_mm / 32)
    points = lattice.points()
    return FieldTransform(Image(spline(points.reshape(-1, grid.ndim)).reshape(points.shape), lattice.affine))


def deformed(aligned: Case, rng: np.random.Generator) -> KnownPair:
    """Give an aligned pair's moving image a known deformation, with check points wherever the fixed image is bright."""
    if aligned.initial is not None or aligned.fixed_landmarks is not None:
        raise InputError(
            f"{aligned.moving.name} has a start or landmarks, so it is not aligned, but nothing to measure by; "
            "add labels, check points or a reference"
        )
    fixed, grid = aligned.fixed.grey(), aligned.moving.grid
    to_fixed = thin_plate_warp(grid, rng)
    moving_points = grid.to_world(rng.uniform(0, np.subtract(grid.shape, 1), (50 * _CHECK_POINTS, grid.ndim)))
    fixed_points = to_fixed.map_points(moving_points)
    values = sample(fixed, fixed_points, fill=np.nan)
    usable = np.isfinite(values + sample(aligned.moving.grey(), fixed_points, fill=np.nan))
    if aligned.fixed_mask is not None:
        usable &= sample(aligned.fixed_mask.as_mask(), fixed_points, labels=True)
    if not usable.any():
        raise InputError(f"{fixed.name} and {aligned.moving.name} do not overlap, so they are not an aligned pair")
    if aligned.fixed_mask is None:
        usable &= values >= values[usable].mean()
    kept = np.flatnonzero(usable)[:_CHECK_POINTS]
    case = Case(
        aligned.fixed,
        resample(aligned.moving, grid, to_fixed, fill=np.nan),  # any number would draw a false edge
        aligned.fixed_mask,
        aligned.moving_mask and resample(aligned.moving_mask, grid, to_fixed, labels=True),
        fixed_points=fixed_points[kept],
        moving_points=moving_points[kept],
    )
    return KnownPair(case, reference=resample(aligned.fixed, grid, to_fixed, fill=np.nan), undeformed=aligned.moving)
