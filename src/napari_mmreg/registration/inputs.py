"""Refusing what cannot be registered, before any work."""

from typing import Any

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image, Transform
from napari_mmreg.io.units import check_spacing

_MOST_DISPARITY = 100  # between the scans' longest sides


def check_inputs(**given: Any) -> None:
    """`given` has `fixed` and `moving`, any masks, and a transform as `initial` or `transform`."""
    fixed, moving = given["fixed"], given["moving"]
    for role, other in given.items():
        kind, reader = (Transform, "read_transform") if role in ("initial", "transform") else (Image, "read_image")
        if other is None and role not in ("fixed", "moving"):
            continue
        if not isinstance(other, kind):
            raise InputError(f"{role} is a {type(other).__name__}; give the {kind.__name__} that {reader} returns")
        if other.ndim != fixed.ndim:
            name = getattr(other, "name", "the transform")
            raise InputError(f"{fixed.name} is {fixed.ndim}D but {name} is {other.ndim}D; they must be alike")
    for image in (fixed, moving):
        check_spacing(image.name, image.grid)
    sizes = extent(fixed), extent(moving)
    placed = given.get("initial") or given.get("transform") or fixed.calibrated != moving.calibrated
    if max(sizes) > _MOST_DISPARITY * min(sizes) and not placed:
        raise InputError(
            f"{fixed.name} is {sizes[0]:.4g} mm across and {moving.name} {sizes[1]:.4g} mm; one of them probably has "
            "its voxel size in the wrong unit, so correct that"
        )


def extent(image: Image) -> float:
    return float(np.max(image.grid.spacing_mm * image.grid.shape))


def checked_landmarks(landmarks: tuple[np.ndarray, np.ndarray], grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The fixed and moving points as arrays, or a refusal."""
    fixed, moving = (np.atleast_2d(np.asarray(points, float)) for points in landmarks)
    if len(fixed) != len(moving):
        raise InputError(f"there are {len(fixed)} fixed landmarks but {len(moving)} moving ones; each needs a partner")
    if not fixed.size or not all(
        side.shape[1:] == (grid.ndim,) and np.isfinite(side).all() for side in (fixed, moving)
    ):
        raise InputError(f"landmarks must be one or more points of {grid.ndim} finite coordinates each")
    outside = np.abs(grid.to_index(fixed) - (np.array(grid.shape) - 1) / 2) > np.array(grid.shape) / 2 + 1
    if outside.any():
        raise InputError(
            f"fixed landmark {outside.any(1).argmax() + 1} lies outside the fixed image; points are in LPS mm"
        )
    return fixed, moving
