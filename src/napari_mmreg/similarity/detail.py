"""Comparing fine detail, once one scan has learned to imitate the other's contrast from the alignment so far."""

import numpy as np

from napari_mmreg.features.normalisation import through_curve
from napari_mmreg.preparation.intensity import rescaled
from napari_mmreg.preparation.lookup import Lookup
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.interface import Matches, Side, WindowMeasure

_KNOTS = 16
_CURVE_STIFFNESS = 0.01


class Detail(WindowMeasure):
    """The local correlation between the blurrier scan and the sharper one, seen through a curve of intensities.

    The curve is fitted to the differences between nearby points. So unlike a joint histogram it ignores shading, or a
    tumour that only one modality shows.
    """

    polish = 2.0

    def __init__(self, matches: Matches) -> None:
        self._imitated = matches.blurrier
        values = _values_at(matches.fixed, matches.in_fixed), _values_at(matches.moving, matches.in_moving)
        self._curve = fit_curve(*(values if self._imitated == "moving" else values[::-1]))

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        values = rescaled(volume, equalise=0.5)
        return values if side == self._imitated else through_curve(values, 0, 1, self._curve)


def _values_at(volume: Volume, indices: np.ndarray) -> np.ndarray:
    lookup = Lookup(rescaled(volume, equalise=0.5), np.eye(3, 4, dtype=np.float32))
    return lookup.at(indices.reshape(-1, 3)).reshape(indices.shape[:2])


def fit_curve(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The even samples of a curve on 0 to 1 whose steps between (2, count) `source` values best match `target`'s."""
    knots = np.arange(_KNOTS, dtype=np.float32)[:, None, None]
    shares = np.maximum(1 - np.abs(source * np.float32(_KNOTS - 1) - knots), 0)
    design, steps = shares[:, 0] - shares[:, 1], target[0] - target[1]
    steps /= np.sqrt(1 + steps**2 / (2 * np.mean(steps**2) + 1e-12))
    normal, slopes = design @ design.T, np.diff(np.eye(_KNOTS), axis=0)
    penalty = _CURVE_STIFFNESS * normal.trace() / _KNOTS * (slopes.T @ slopes + 1e-4 * np.eye(_KNOTS))
    return np.linalg.lstsq(normal + penalty, design @ steps)[0]
