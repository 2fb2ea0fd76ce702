"""Choosing the grids that scans are compared on."""

import numpy as np
from scipy.linalg import polar
from scipy.optimize import linear_sum_assignment

from napari_mmreg.geometry import Grid, Image

MAX_WORKING_VOXELS = 6_000_000
_NEAR_ENOUGH = 2 ** (1 / 6)  # voxels that are finer than wanted by less than this are not worth resampling


def working_grid(image: Image, spacing_mm: float, *, own_axes: bool) -> Grid:
    """A grid that covers the image: of cubes along the world's axes or, with `own_axes`, as near its own as can be.

    Its own axes are put in the order and direction of the world's, and thick slices stay thick.
    """
    if not own_axes:
        return Grid.covering(image.grid.corners(), spacing_mm)
    directions = (image.affine[:-1, :-1] / image.grid.spacing_mm)[::-1]
    order = linear_sum_assignment(-np.abs(directions))[1]
    axes = polar(directions[:, order] * np.copysign(1, directions[:, order].diagonal()))[0][::-1]
    own_mm = image.grid.spacing_mm[order]
    return covering_along(axes, image.grid.corners(), np.where(own_mm * _NEAR_ENOUGH > spacing_mm, own_mm, spacing_mm))


def covering_along(axes: np.ndarray, points: np.ndarray, spacing_mm: float | np.ndarray) -> Grid:
    """`Grid.covering`, for a grid whose array axes run along the orthonormal columns of `axes`."""
    turn = np.eye(len(axes) + 1)
    turn[:-1, :-1] = axes[:, ::-1]
    grid = Grid.covering(points @ turn[:-1, :-1], spacing_mm)
    return Grid(grid.shape, turn @ grid.affine)


def axes_of(grid: Grid) -> np.ndarray:
    """The directions of a grid's array axes, as columns."""
    return grid.affine[:-1, :-1] / grid.spacing_mm


def in_cubes(grid: Grid, spacing_mm: float) -> Grid:
    """The grid with the same first voxel and axes, and cubes for voxels."""
    stretch = grid.spacing_mm / spacing_mm
    shape = np.ceil((np.array(grid.shape) - 1) * stretch - 1e-3).astype(int) + 1
    return Grid(tuple(shape.tolist()), grid.affine / np.append(stretch, 1))


def working_spacing_mm(*images: Image, wanted_mm: float | None = None, own_axes: bool = False) -> float:
    """`wanted_mm` or the coarsest image's typical voxel size, raised until each image fits the working grid's cap."""
    spacing = wanted_mm or max(float(np.sort(image.grid.spacing_mm)[-2]) for image in images)
    while max(working_grid(image, spacing, own_axes=own_axes).size for image in images) > MAX_WORKING_VOXELS:
        spacing *= _NEAR_ENOUGH
    return spacing
