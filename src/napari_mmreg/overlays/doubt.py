"""Where to look first in a map of uncertainty."""

import numpy as np
from skimage.feature import peak_local_max

from napari_mmreg.geometry import Image


def least_certain_places(map_mm: Image, count: int = 10) -> tuple[np.ndarray, np.ndarray]:
    """The world points of the map's highest peaks, a tenth of its size apart, and their values; the highest first."""
    values = np.nan_to_num(map_mm.array)
    peaks = peak_local_max(values, max(max(values.shape) // 10, 1), exclude_border=False, num_peaks=count)
    return map_mm.grid.to_world(peaks), values[tuple(peaks.T)]
