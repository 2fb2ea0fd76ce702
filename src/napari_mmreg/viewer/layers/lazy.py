"""Layer data that computes only the slice that napari asks for."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from napari_mmreg.geometry import Grid
from napari_mmreg.overlays import resized

Render = Callable[[Grid], np.ndarray]
"""Computes the values on a block of an aligned grid."""

VOXELS_IN_3D = 200_000
"""In 3D mode napari asks for the whole volume on its own thread, so it gets one this small."""


class LazyArray:
    """An array on `grid`, with `channels` values per voxel if given, whose blocks `render` computes on demand."""

    def __init__(self, grid: Grid, render: Render, dtype: DTypeLike = np.float32, channels: int = 0) -> None:
        self.grid, self.render, self.dtype = grid, render, np.dtype(dtype)
        self.shape = grid.shape + (channels,) * bool(channels)
        self.ndim, self.size = len(self.shape), int(np.prod(self.shape))

    def __getitem__(self, key: Any) -> np.ndarray:
        parts = list(key) if isinstance(key, tuple) else [key]
        if not all(isinstance(part, int | np.integer | slice) for part in parts):
            return np.asarray(self)[key]
        parts += [slice(None)] * (self.ndim - len(parts))
        block = []
        for axis, size in enumerate(self.grid.shape):
            if isinstance(parts[axis], slice):
                block.append(parts[axis])
                parts[axis] = slice(None)
            else:
                index = range(size)[parts[axis]]
                block.append(slice(index, index + 1))
                parts[axis] = 0
        grid = self.grid[tuple(block)]
        values = self.render(grid) if grid.size else np.empty(grid.shape + self.shape[grid.ndim :])
        return values.astype(self.dtype, copy=False)[tuple(parts)]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> "LazyArray":
        """A duplicated layer shares it."""
        return self


def coarsened(grid: Grid, voxels: int) -> Grid:
    """The aligned grid itself or, if it has more voxels than that, one with fewer that are as cubic as can be."""
    while grid.size > voxels:
        shape = np.array(grid.shape)
        finest = (grid.spacing_mm < 1.3 * grid.spacing_mm[shape > 1].min()) & (shape > 1)
        grid = resized(grid, np.where(finest, shape * 0.8, shape).astype(int))
    return grid
