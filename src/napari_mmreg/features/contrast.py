"""Locally standardised intensity."""

import numpy as np

from napari_mmreg.features.pooling import separable
from napari_mmreg.simd import LANES


def local_contrast(intensity: np.ndarray, radii: tuple[int, ...], noise: float = 0.02) -> np.ndarray:
    """How many local standard deviations each voxel of a (z, y, x) array lies above the mean of each box around it.

    Returns int8 (z, y, x, 16), one channel per radius, with 127 for 2.5 deviations. Contrast below `noise` fades.
    """
    out = np.zeros((*intensity.shape, LANES), np.int8)
    for channel, radius in enumerate(radii):
        boxes = [np.abs(np.subtract.outer(np.arange(size), np.arange(size))) <= radius for size in intensity.shape]
        means = [box / box.sum(1, keepdims=True) for box in boxes]
        centred = intensity[..., None] - separable(intensity[..., None], means)
        centred /= np.sqrt(separable(centred**2, means) + np.float32(noise**2))
        out[..., channel] = np.rint(np.clip(centred[..., 0], -2.5, 2.5) * np.float32(127 / 2.5))
    return out
