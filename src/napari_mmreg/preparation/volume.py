"""Scans on the working grid: with a record of where they hold data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from napari_mmreg.features.pooling import pool, pooled_grid
from napari_mmreg.geometry import Grid, Image, Transform, resample
from napari_mmreg.parallel import kernel

_STATISTICS_SAMPLES = 30_000
_SAMPLE_PLACES = np.arange(_STATISTICS_SAMPLES) + np.arange(_STATISTICS_SAMPLES) * 0.6180339887498949 % 1

Side = Literal["fixed", "moving"]


@dataclass(frozen=True, eq=False)
class Volume:
    """What a measure computes its channels from. Arrays are (z, y, x); a 2D scan has one z plane."""

    intensity: np.ndarray
    """float32, in the scan's own units. Where it holds no data, the nearest value that it does hold."""
    valid: np.ndarray
    """True where the scan holds data."""
    grid: Grid
    name: str = "image"
    modality: str | None = None
    source: Image | None = None
    """What it was resampled from, through `transform`: for a measure that must not interpolate, such as on labels."""
    transform: Transform | None = None

    @classmethod
    def of(cls, image: Image, grid: Grid, transform: Transform | None = None) -> "Volume":
        """A grey image, NaN where it has no data (see `scan.clean`), seen through `transform` on a grid."""
        intensity = shrink_onto(image, grid, transform, fill=np.nan)
        valid = np.isfinite(intensity)
        if not valid.all():
            intensity = intensity.copy()
            _fill_from_nearest(intensity, np.where(valid, np.int32(0), np.int32(1 << 30)))
        return cls(intensity, valid, grid, image.name, image.modality, image, transform)

    @property
    def spacing_mm(self) -> float:
        """The voxels' shortest side. They are cubes unless the similarity has `own_axes`."""
        return float(self.grid.spacing_mm.min())

    @property
    def thickness(self) -> np.ndarray:
        """The voxels' sides along z, y and x, over the shortest."""
        return np.append(1, self.grid.spacing_mm / self.spacing_mm)[-3:]

    @cached_property
    def sorted_values(self) -> np.ndarray:
        """An even sample of the valid intensities, in rising order."""
        values = even_sample(self.intensity)[even_sample(self.valid)]
        return np.sort(values if len(values) > 100 else self.intensity[self.valid])


def even_sample(array: np.ndarray) -> np.ndarray:
    """Some tens of thousands of a contiguous array's values, at steps that follow no row or plane."""
    if array.size <= _STATISTICS_SAMPLES:
        return array.ravel()
    return array.ravel()[(_SAMPLE_PLACES * (array.size / _STATISTICS_SAMPLES)).astype(int)]


def as_stack(array: np.ndarray) -> np.ndarray:
    """A 2D or 3D array as contiguous float32 (z, y, x)."""
    return np.require(array, np.float32, ("C", "W")).reshape((1, *array.shape)[-3:])


def coarsened(image: Image, spacing_mm: float) -> Image:
    """Block means of the image along the axes where its voxels are much finer than `spacing_mm`."""
    factors = np.maximum(1, spacing_mm / image.grid.spacing_mm + 0.25).astype(int)
    if factors.max() == 1:
        return image
    coarse = pooled_grid(image.grid, factors)
    averaged = pool(as_stack(image.array), (1, *factors.tolist())[-3:])
    return replace(image, array=averaged.reshape(coarse.shape), affine=coarse.affine)


def shrink_onto(image: Image, grid: Grid, transform: Transform | None = None, *, fill: float = 0.0) -> np.ndarray:
    """`resample` as a (z, y, x) stack, with voxels averaged first where `grid` is much coarser."""
    image = coarsened(image, grid.spacing_mm.min())
    if transform is None and (same := _rearranged(image, grid)) is not None:
        return as_stack(same)
    return as_stack(resample(image, grid, transform, fill=fill).array)


def _rearranged(image: Image, grid: Grid) -> np.ndarray | None:
    """The array on `grid`, if that only takes reordering and reversing its axes."""
    matrix = np.linalg.solve(image.affine, grid.affine)[:-1]
    order, backwards = np.abs(matrix[:, :-1]).argmax(0), matrix[:, :-1].sum(0) < 0
    shape = np.array(image.grid.shape)[order]
    expected = np.column_stack([np.diag(1 - 2 * backwards), backwards * (shape - 1)])
    if tuple(shape) != grid.shape or not np.allclose(matrix[order], expected, 0, 1e-4):
        return None
    return np.flip(image.array.transpose(order), tuple(np.flatnonzero(backwards).tolist()))


@kernel
def _fill_from_nearest(values: np.ndarray, distances: np.ndarray) -> None:
    """A forward and a backward sweep hand each value on to the voxels that are nearest to it in city-block steps."""
    nz, ny, nx = values.shape
    for step in (1, -1):
        for z in range(0, nz) if step > 0 else range(nz - 1, -1, -1):
            for y in range(0, ny) if step > 0 else range(ny - 1, -1, -1):
                for x in range(0, nx) if step > 0 else range(nx - 1, -1, -1):
                    if distances[z, y, x] == 0:
                        continue
                    for k, j, i in ((z - step, y, x), (z, y - step, x), (z, y, x - step)):
                        if 0 <= k < nz and 0 <= j < ny and 0 <= i < nx and distances[k, j, i] + 1 < distances[z, y, x]:
                            distances[z, y, x], values[z, y, x] = distances[k, j, i] + 1, values[k, j, i]
