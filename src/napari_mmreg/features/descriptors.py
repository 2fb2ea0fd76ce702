"""A fixed description of local anatomy: self-similarity, intensity, and local contrast at three scales."""

from functools import cache

import numpy as np

from napari_mmreg.features.mind import mind
from napari_mmreg.features.patches import blurred
from napari_mmreg.features.symmetry import Symmetry
from napari_mmreg.parallel import kernel, map_chunks

DESCRIPTORS = 16
_SELF_SIMILARITIES = 12
_MIDDLE = 0.6  # the normalised intensity that is described as 0
_FLAT = 0.03  # contrast below this is taken for noise


@kernel
def _write_ratios(values: np.ndarray, variances: np.ndarray, gain: np.float32, channel: int, out: np.ndarray) -> None:
    ratios = np.empty(len(values), np.float32)
    for i in range(len(values)):
        ratios[i] = gain * values[i] / np.sqrt(variances[i] + np.float32(_FLAT**2))
    for i in range(len(values)):
        out[i, channel] = np.int8(np.rint(min(max(ratios[i], np.float32(-127)), np.float32(127))))


def descriptors(normalised: np.ndarray) -> np.ndarray:
    """int8 (z, y, x, 16), scaled by 127, for a normalised float32 (z, y, x) volume."""
    out = mind(normalised, noise=0.02)
    rows = out.reshape(-1, DESCRIPTORS)

    def write(channel: int, values: np.ndarray, variances: np.ndarray, gain: float) -> None:
        a, b, scale = values.ravel(), variances.ravel(), np.float32(127 * gain)
        map_chunks(lambda i, j: _write_ratios(a[i:j], b[i:j], scale, channel, rows[i:j]), len(rows), 65536)

    write(_SELF_SIMILARITIES, normalised - _MIDDLE, np.ones_like(normalised), 1.0)
    mean = normalised
    for scale in range(3):
        mean = blurred(mean, 1 << scale)
        contrast = normalised - mean
        variance = contrast * contrast
        for finer in range(scale + 1):
            variance = blurred(variance, 1 << finer)
        write(_SELF_SIMILARITIES + 1 + scale, contrast, variance, 1 / 3)
    return out


def intensity_of(described: np.ndarray) -> np.ndarray:
    """The intensity that descriptors hold, as float32 from 0 to 1."""
    values = described[..., _SELF_SIMILARITIES] * np.float32(1 / 127) + np.float32(_MIDDLE)
    return np.maximum(values, 0) / np.float32(1 + _MIDDLE)


@cache
def turned_order(symmetry: Symmetry) -> np.ndarray:
    """The order of the channels that describes a scan under a symmetry, read off a small example."""
    noise = np.random.default_rng(0).random((8, 8, 8), np.float32)
    plain, turned = symmetry(descriptors(noise)), descriptors(symmetry(noise).copy())
    return np.abs(turned[..., None].astype(int) - plain[..., None, :]).sum((0, 1, 2)).argmin(1)
