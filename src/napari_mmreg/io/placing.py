"""Labels and masks whose files lost the position of the scan that they were drawn on."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io import earlier
from napari_mmreg.io.source import Notify

Drawn = TypeVar("Drawn", bound=Image)

_MM_PER_LOST_UNIT = (1e-6, 1e-3, 10.0, 1e3)


def on_its_scan(drawn: Drawn, scan: Image | None, notify: Notify) -> Drawn:
    """The labels, voxel for voxel on the scan if they have its size and show a known way of losing its position."""
    if scan is None or drawn.grid.shape != scan.grid.shape or earlier.in_force() or _is_at(scan, drawn.affine):
        return drawn
    if not (cause := _loss(drawn, scan)):
        return drawn
    notify(f"{drawn.name} {cause}, so it was laid on {scan.name} voxel for voxel.")
    return replace(drawn, affine=scan.affine).in_space(scan.space)


def _is_at(scan: Image, affine: np.ndarray) -> bool:
    return np.allclose(affine, scan.affine, rtol=1e-4, atol=1e-3 * scan.grid.spacing_mm.min())


def _loss(drawn: Image, scan: Image) -> str:
    n = scan.ndim
    if not drawn.calibrated:
        return "has no pixel size"
    if any(_is_at(scan, np.diag([mm] * n + [1.0]) @ drawn.affine) for mm in _MM_PER_LOST_UNIT):
        return "has its scan's numbers without their unit"
    # nibabel centres a NIfTI without form codes and mirrors it, and scripts copy that affine to their labels.
    steps = scan.grid.spacing_mm[::-1] * [1, -1, 1][:n]
    by_nibabel = np.eye(n + 1)
    by_nibabel[:n] = np.column_stack([np.diag(steps)[:, ::-1], -steps * (np.array(scan.grid.shape[::-1]) - 1) / 2])
    unplaced = _is_at(scan, Grid.aligned(scan.grid.shape, scan.grid.spacing_mm).affine)
    if unplaced and _is_at(drawn, by_nibabel):
        return "lies where nibabel puts a scan that has no position"
    return ""
