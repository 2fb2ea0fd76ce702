"""Correcting a finished alignment by hand, without disturbing it elsewhere."""

import threading
from dataclasses import replace

import numpy as np

from napari_mmreg.geometry import Image, Transform
from napari_mmreg.registration.inputs import checked_landmarks
from napari_mmreg.registration.pipeline import register
from napari_mmreg.similarity import Similarity

_MOST_VOXELS = 300_000


def correct(
    fixed: Image,
    moving: Image,
    transform: Transform,
    landmarks: tuple[np.ndarray, np.ndarray],
    *,
    similarity: str | Similarity = "auto",
    smoothness: float = 1.0,
    cancel: threading.Event | None = None,
) -> Transform:
    """Register again around the last of the `landmarks` (fixed points, moving points), so that it is met.

    The earlier landmarks nearby stay met, and beyond a box some times the size of the miss nothing changes.
    """
    points, partners = checked_landmarks(landmarks, fixed.grid)
    grid, centre = fixed.grid, points[-1]
    miss_mm = float(np.linalg.norm(transform.inverse().map_points(partners[-1]) - centre))
    reach_mm = max(3 * miss_mm, 0.15 * float(np.max(grid.spacing_mm * grid.shape)))
    middle, half = grid.to_index(centre), np.maximum(reach_mm / grid.spacing_mm, 4)
    low, high = np.maximum(middle - half, 0).astype(int), np.minimum(middle + half + 2, grid.shape).astype(int)
    step = max(1, round((np.prod(high - low) / _MOST_VOXELS) ** (1 / grid.ndim)))
    box = tuple(slice(a, b, step if b - a > 8 * step else 1) for a, b in zip(low, high, strict=True))
    part = replace(fixed, array=fixed.array[box], affine=grid[box].affine)

    # Points on the box's faces hold it where it is, except where the image ends and there is nothing to disturb.
    lattice = np.indices((3,) * grid.ndim).reshape(grid.ndim, -1).T
    inner = ((lattice == 0) & (low > 0)) | ((lattice == 2) & (high < grid.shape))
    anchors = part.grid.to_world(lattice[inner.any(1)] * (np.array(part.grid.shape) - 1) / 2)
    near = np.all(
        np.abs(part.grid.to_index(points) - (np.array(part.grid.shape) - 1) / 2) <= np.array(part.grid.shape) / 2, 1
    )
    near[-1] = True
    held = np.vstack([points[near], anchors]), np.vstack([partners[near], transform.map_points(anchors)])
    return register(
        part,
        moving,
        similarity=similarity,
        initial=transform,
        landmarks=held,
        cancel=cancel,
        situation="two-people",  # which bends most freely: what the user asks for need not be what tissue does
        stages="deformable",
        smoothness=smoothness,
    ).transform
