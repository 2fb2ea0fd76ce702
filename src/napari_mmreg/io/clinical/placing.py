"""Putting structures that were drawn on some planes onto an image's slices."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy import ndimage

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image, resample
from napari_mmreg.io.clinical.objects import LabelObject
from napari_mmreg.io.overlaps import Piece

ON_PLANE = 0.1
"""In slice steps."""
_THICKEST_MM = 10.0


def check_frame(about: LabelObject, like: Image) -> None:
    if like.frame and about.frames and like.frame not in about.frames:
        raise InputError(
            f"{about.path} was drawn on another series than {like.name}, in another frame of reference, "
            "so its own series is missing; give it with the scan that it belongs to"
        )


def planes_of(heights: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """The distinct heights, rising, and which of them each given one is."""
    order = np.argsort(heights)
    rises = np.append(True, np.diff(heights[order]) > tolerance)
    which = np.empty(len(heights), int)
    which[order] = np.cumsum(rises) - 1
    return heights[order][rises], which


def nearest_planes(planes: np.ndarray, grid: Grid) -> np.ndarray:
    """For each slice, the plane whose slab it lies in, or −1. `planes` are rising heights in slice steps.

    A slab reaches halfway to the next plane, but not across a gap that is wider than those beside it, as there the
    structures were left out.
    """
    gaps = np.diff(planes)
    if len(gaps) > 1:
        usual = ndimage.median_filter(gaps, 3, mode="mirror").clip(max=max(1, _THICKEST_MM / grid.spacing_mm[0]))
    else:
        usual = np.ones(len(gaps))
    reach = np.pad(np.maximum(usual, 1) / 2, 1, "edge") if len(gaps) else np.full(2, 0.5)
    slices = np.arange(grid.shape[0]) - 1e-3  # so that one halfway between planes has a side
    nearest = np.searchsorted(planes[:-1] + gaps / 2, slices)
    offset = slices - planes[nearest]
    return np.where(np.abs(offset) <= reach[nearest + (offset > 0)], nearest, -1)


def box_around(indices: np.ndarray, shape: Iterable[int]) -> tuple[slice, ...]:
    """The part of an array that holds the voxels around (count, n) positions. It may be empty."""
    ends = np.clip([np.floor(indices.min(0)), np.ceil(indices.max(0)) + 1], 0, list(shape)).astype(int)
    return tuple(slice(int(start), int(stop)) for start, stop in ends.T)


def moved(pieces: Iterable[Piece], own: Grid, grid: Grid) -> Iterator[Piece]:
    """Pieces of one grid on another, by their nearest voxels."""
    to_grid = np.linalg.inv(grid.affine) @ own.affine
    shift = np.rint(to_grid[:-1, -1]).astype(int)
    corners = own.corners()
    shifted = np.abs(grid.to_index(corners) - own.to_index(corners) - shift).max() < 0.25
    for label, box, mask in pieces:
        if shifted:
            starts = shift + [axis.start for axis in box]
            box = box_around(np.array([starts, starts + mask.shape - 1]), grid.shape)
            mask = mask[tuple(slice(axis.start - at, axis.stop - at) for axis, at in zip(box, starts, strict=True))]
        else:
            part = Image(mask.view(np.uint8), own[box].affine)
            box = box_around(grid.to_index(part.grid.corners(0.5)), grid.shape)
            mask = resample(part, grid[box], labels=True).array.view(bool) if grid[box].size else mask[:0]
        if grid[box].size:
            yield Piece(label, box, mask)
