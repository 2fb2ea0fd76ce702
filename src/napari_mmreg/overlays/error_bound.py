"""The coarse map of the error bound, which is NaN where that is unknown: its picture, and where to look first."""

import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max

from napari_mmreg.geometry import Grid, Image, resample
from napari_mmreg.overlays.pair import Overlaid
from napari_mmreg.overlays.planes import coordinates_mm, shown_axes

_HATCH_COLOUR, _HATCHES = (200, 200, 200), 36


def uncertainty(map_mm: Image, block: Grid) -> np.ndarray:
    """The map interpolated up to the edge of what is known, which plain interpolation would lose to the NaN."""
    known = np.isfinite(map_mm.array)
    weighted = np.stack([np.where(known, map_mm.array, 0), known], -1)
    sums, weights = np.moveaxis(resample(map_mm.with_array(weighted), block).array, -1, 0)
    return sums / np.where(weights > 0.3, weights, np.nan)


def unknown(map_mm: Image, pair: Overlaid, block: Grid) -> np.ndarray:
    """Hatching over the parts of the body where the bound is unknown, as RGBA."""
    axes, period_mm = list(shown_axes(block)), pair.extent_mm / _HATCHES
    phase = sum(coordinates_mm(block)[axis] for axis in axes) / period_mm
    pixels_away = np.abs(phase - np.rint(phase)) * period_mm / block.spacing_mm[axes].max()
    picture = np.empty((*block.shape, 4), np.uint8)
    picture[..., :3] = _HATCH_COLOUR
    picture[..., 3] = (
        220 * np.clip(1.2 - pixels_away, 0, 1) * (np.isnan(uncertainty(map_mm, block)) & pair.in_body(block))
    )
    return picture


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
