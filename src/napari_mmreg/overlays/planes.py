"""World-aligned grids, whose array axes run along LPS ([z,] y, x), and their slices in radiological convention."""

from collections.abc import Sequence

import numpy as np

from napari_mmreg.geometry import Grid

PLANES = {"axial": 0, "coronal": 1, "sagittal": 2}
"""The array axis that each plane cuts across."""
_ENDS = (("I", "S"), ("A", "P"), ("R", "L"))  # the low and the high end of z, y and x
_ALIGNED_WITHIN = 0.05  # voxels, at the far corner: headers round their directions


def lossless_axes(grid: Grid) -> np.ndarray | None:
    """The array axis that runs along each of world ([z,] y, x), or None for an oblique or sheared grid."""
    steps = np.abs(grid.affine[:-1, :-1])[::-1]
    axes = steps.argmax(1)
    stray = (steps @ np.array(grid.shape)) / steps.max(1) - np.array(grid.shape)[axes]
    return axes if len(set(axes)) == grid.ndim and stray.max() < _ALIGNED_WITHIN else None


def aligned_grid(grid: Grid) -> Grid:
    """The grid's own voxels in world order or, if it is oblique, a grid around it that skips none of them."""
    spacing_mm = 1 / np.abs(np.linalg.inv(grid.affine)[:-1, :-1]).max(0)[::-1]
    axes = lossless_axes(grid)
    if axes is None:
        return Grid.covering(grid.corners(), spacing_mm)
    shape = np.array(grid.shape)[axes]
    return Grid.aligned(shape, spacing_mm, grid.centre - (spacing_mm * (shape - 1) / 2)[::-1])


def same_grid(one: Grid, other: Grid) -> bool:
    return one.shape == other.shape and np.allclose(one.affine, other.affine, rtol=1e-9, atol=1e-9)


def resized(grid: Grid, shape: Sequence[int] | np.ndarray) -> Grid:
    """An aligned grid with the same outer edges and another number of voxels."""
    spacing_mm = grid.spacing_mm * grid.shape / shape
    return Grid.aligned(tuple(shape), spacing_mm, grid.affine[:-1, -1] + (spacing_mm - grid.spacing_mm)[::-1] / 2)


def refined(grid: Grid, axes: Sequence[int], pixels: int) -> Grid:
    """Split each voxel along `axes` as often as fits `pixels` across, so that lines and borders are drawn sharply."""
    shape, axes = np.array(grid.shape), list(axes)
    pixel_mm = (shape * grid.spacing_mm)[axes].max(initial=0) / pixels
    shape[axes] *= np.maximum(grid.spacing_mm[axes] / pixel_mm + 1e-6, 1).astype(int)
    return resized(grid, shape)


def no_finer(grid: Grid, axes: Sequence[int], spacing_mm: float) -> Grid:
    """Merge voxels along those of `axes` on which they are smaller than `spacing_mm`."""
    shape, axes = np.array(grid.shape), list(axes)
    shape[axes] = np.minimum(shape, np.ceil(shape * grid.spacing_mm / spacing_mm - 1e-6))[axes]
    return resized(grid, shape)


def grown_over(grid: Grid, other: Grid) -> Grid:
    """The grid aligned, and grown by up to a quarter each way to cover the other."""
    grid = aligned_grid(grid)
    shape, corners = np.array(grid.shape), grid.to_index(other.corners(0.5))
    low = np.clip(np.floor(corners.min(0) + 0.501), -(shape // 4), 0)
    high = np.clip(np.ceil(corners.max(0) + 0.499), shape, shape + shape // 4)
    return Grid.aligned(high - low, grid.spacing_mm, grid.to_world(low))


def plane_through(grid: Grid, plane: str, point: np.ndarray | None = None) -> Grid:
    """The slice of `aligned_grid(grid)` nearest a world point, by default the centre. A 2D grid is its only slice."""
    aligned = aligned_grid(grid)
    if grid.ndim == 2:
        return aligned
    axis = PLANES[plane]
    at = aligned.to_index(aligned.centre if point is None else point)[axis]
    index = int(np.clip(np.round(at), 0, aligned.shape[axis] - 1))
    return aligned[(slice(None),) * axis + (slice(index, index + 1),)]


def upright(picture: np.ndarray, block: Grid, plane: str) -> np.ndarray:
    """An overlay of a `plane_through` block as rows and columns, in radiological convention."""
    if block.ndim == 2:
        return picture
    rows = picture.squeeze(PLANES[plane])
    return rows if plane == "axial" else rows[::-1]


def marks(rows: int, columns: int, *, rows_up: bool, columns_left: bool = False) -> dict[str, str]:
    """The anatomical letter at each side of a picture that shows these two array axes of an aligned 3D grid."""
    top, bottom = _ENDS[rows][::-1] if rows_up else _ENDS[rows]
    left, right = _ENDS[columns][::-1] if columns_left else _ENDS[columns]
    return {"top": top, "bottom": bottom, "left": left, "right": right}


def in_letters(vector: np.ndarray, axes: Sequence[int] = (0, 1, 2)) -> str:
    """An LPS point or shift along some of (z, y, x), with a letter for each direction: "R 12.0, A 30.5, S 4.0"."""
    values = {axis: round(float(vector[2 - axis]), 1) for axis in sorted(axes, reverse=True)}
    return ", ".join(f"{_ENDS[axis][value >= 0]} {abs(value):.1f}" for axis, value in values.items())


def shown_axes(block: Grid) -> tuple[int, int]:
    """The two array axes that a slice shows."""
    first, second = sorted(np.argsort(block.shape, kind="stable")[-2:])
    return int(first), int(second)


def coordinates_mm(block: Grid) -> list[np.ndarray]:
    """The world coordinate along each array axis of an aligned grid, shaped to broadcast against the others."""
    origin = block.affine[:-1, -1][::-1]
    steps = np.indices(block.shape, sparse=True)
    return [start + step * spacing for start, step, spacing in zip(origin, steps, block.spacing_mm, strict=True)]
