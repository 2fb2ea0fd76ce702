"""What a scan's intensities say without training: their useful range, the foreground, and how sharp the scan is."""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import ndimage

from napari_mmreg.features.normalisation import through_curve
from napari_mmreg.preparation.pyramid import Pyramid
from napari_mmreg.preparation.volume import Volume

_STEPS = 4096
_BACKGROUND = 0.03
_COARSEST_GRAIN = 4
_rescaled: WeakKeyDictionary[Volume, dict[tuple[float, ...], np.ndarray]] = WeakKeyDictionary()
_grains: WeakKeyDictionary[Volume, np.ndarray] = WeakKeyDictionary()


def intensity_range(volume: Volume) -> tuple[float, float]:
    """The range of all but the most extreme values, or of all values where that leaves nothing."""
    values = volume.sorted_values
    low, high = values[[len(values) // 1000, -1 - len(values) // 1000]]
    if high == low:
        low, high = volume.intensity.min(), volume.intensity.max()
    return float(low), float(high if high > low else low + 1)


def rescaled(volume: Volume, *, equalise: float = 0.0, within: tuple[float, float] | None = None) -> np.ndarray:
    """Intensities from 0 to 1. `equalise`, from 0 to 1, gives crowded values more room, as soft tissue in CT needs.

    The result is kept for as long as the volume, so it must not be changed.
    """
    low, high = within or intensity_range(volume)
    known = _rescaled.setdefault(volume, {})
    if (equalise, low, high) not in known:
        density = np.diff(np.searchsorted(volume.sorted_values, np.linspace(low, high, _STEPS + 1), side="right"))
        density = ndimage.gaussian_filter1d(density.astype(float), _STEPS / 256)
        curve = np.append(0, np.cumsum((density + 1e-3 * density.mean() + 1e-9) ** equalise))
        known[equalise, low, high] = through_curve(volume.intensity, low, high, curve / curve[-1])
    return known[equalise, low, high]


def foreground(volume: Volume) -> np.ndarray:
    """At half resolution: 1 in the body, and little in the background, be that dark or, as on a slide, bright."""
    values = Pyramid(rescaled(volume, equalise=0.5), volume.grid).array(1)
    border = np.concatenate([values.take([0, -1], axis).ravel() for axis in range(3 - volume.grid.ndim, 3)])
    if np.quantile(border, 0.25) > values.mean():
        values = 1 - values
    return np.clip(values / (0.7 * values.mean() + 1e-6), 0, 1) ** 2 * (1 - _BACKGROUND) + _BACKGROUND


def grain(volume: Volume) -> np.ndarray:
    """The size of the finest detail in voxels along z, y and x: 1 in sharp CT or MR, and about 2 in PET.

    It is the ratio of first differences to second ones, which is 0.6 for noise and grows in step with any blur.
    """
    if volume not in _grains:
        values, ratios = rescaled(volume, equalise=0.5), np.ones(3)
        for axis in np.flatnonzero(np.array(values.shape) > 2):
            some = [
                slice(None, None, 1 if other == axis else 1 + size // 24) for other, size in enumerate(values.shape)
            ]
            slopes = np.diff(values[tuple(some)], axis=axis)
            ratios[axis] = np.abs(slopes).mean() / (np.abs(np.diff(slopes, axis=axis)).mean() + 1e-12)
        _grains[volume] = np.clip(ratios, 1, _COARSEST_GRAIN)
    return _grains[volume]


def sharpness(volume: Volume) -> float:
    """1 over the `grain` along the two sharpest axes."""
    return float(np.mean(1 / np.sort(grain(volume)[3 - volume.grid.ndim :])[:2]))
