"""A coarse map of uncertainty, which is NaN outside the body: its picture, and where to look first."""

import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max

from napari_mmreg.geometry import Grid, Image, resample
from napari_mmreg.overlays.pair import Overlaid


def uncertainty(map_mm: Image, block: Grid) -> np.ndarray:
    """The map interpolated up to the body's edge, which plain interpolation would lose to the NaN beyond it."""
    known = np.isfinite(map_mm.array)
    weighted = np.stack([np.where(known, map_mm.array, 0), known], -1)
    sums, weights = np.moveaxis(resample(map_mm.with_array(weighted), block).array, -1, 0)
    return sums / np.where(weights > 0.3, weights, np.nan)


def least_certain_places(map_mm: Image, pair: Overlaid, count: int = 10) -> tuple[np.ndarray, np.ndarray]:
    """The world points of the map's highest peaks, a tenth of its size apart, and their values; the highest first.

    Air, thin things such as the table, and the image's border are always uncertain, and of no interest.
    """
    black, white = pair.fixed_window
    tissue = resample(pair.fixed, map_mm.grid, fill=black).array > black + (white - black) / 4
    tissue = ndimage.grey_opening(tissue, size=3)
    values = np.where(tissue, np.nan_to_num(map_mm.array), 0)
    border = tuple(int(size > 4) for size in values.shape)
    peaks = peak_local_max(values, max(max(values.shape) // 10, 1), exclude_border=border, num_peaks=count)
    return map_mm.grid.to_world(peaks), values[tuple(peaks.T)]
