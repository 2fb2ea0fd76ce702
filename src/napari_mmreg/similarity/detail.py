"""Comparing fine detail, once one scan has learned to imitate the other's contrast from the alignment so far."""

import numpy as np

from napari_mmreg.features.normalisation import through_curve
from napari_mmreg.features.smoothing import smooth
from napari_mmreg.preparation.intensity import blurrier_side, rescaled
from napari_mmreg.preparation.lookup import Lookup
from napari_mmreg.preparation.volume import Volume, even_sample
from napari_mmreg.similarity.interface import Matches, Side, TableMeasure, correlation_table

_KNOTS = 16
_CURVE_STIFFNESS = 0.01
_DETAIL_VOXELS = 2.0  # anything wider is taken out
_SATURATION = 3.0  # in root mean squares, so that a few strong edges do not decide alone
_SAMPLED = np.linspace(-4, 4, 129)
_SATURATING = (1 + _SAMPLED / np.hypot(1, _SAMPLED)) / 2


class Detail(TableMeasure):
    """The correlation between one scan's fine detail and that of the other, seen through a curve of intensities.

    The curve is fitted to the differences between nearby points. So unlike a joint histogram it ignores a bias field,
    or a tumour that only one modality shows. The moving scan is the one imitated, unless the fixed is blurrier.
    """

    sided = False

    def __init__(self, matches: Matches) -> None:
        self._imitated = blurrier_side(matches.fixed, matches.moving) or "moving"
        values = _values_at(matches.fixed, matches.in_fixed), _values_at(matches.moving, matches.in_moving)
        self._curve, self.correlation = fit_curve(*(values if self._imitated == "moving" else values[::-1]))

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        values = rescaled(volume, equalise=0.5)
        if side != self._imitated:
            values = through_curve(values, 0, 1, self._curve)
        detail = smooth(values, _DETAIL_VOXELS)
        np.subtract(values, detail, out=detail)
        scale = _SATURATION * float(np.sqrt(np.mean(even_sample(detail) ** 2))) + 1e-6
        return through_curve(detail, scale * _SAMPLED[0], scale * _SAMPLED[-1], _SATURATING)

    def table(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        return correlation_table(joint)


def _values_at(volume: Volume, indices: np.ndarray) -> np.ndarray:
    lookup = Lookup(rescaled(volume, equalise=0.5), np.eye(3, 4, dtype=np.float32))
    return lookup.at(indices.reshape(-1, 3)).reshape(indices.shape[:2])


def fit_curve(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    """The even samples of a curve on 0 to 1 whose steps between (2, count) `source` values best match `target`'s.

    Also returns the correlation between the two sets of steps.
    """
    knots = np.arange(_KNOTS, dtype=np.float32)[:, None, None]
    shares = np.maximum(1 - np.abs(source * np.float32(_KNOTS - 1) - knots), 0)
    design, steps = shares[:, 0] - shares[:, 1], target[0] - target[1]
    steps /= np.sqrt(1 + steps**2 / (2 * np.mean(steps**2) + 1e-12))
    normal, slopes = design @ design.T, np.diff(np.eye(_KNOTS), axis=0)
    penalty = _CURVE_STIFFNESS * normal.trace() / _KNOTS * (slopes.T @ slopes + 1e-4 * np.eye(_KNOTS))
    products = design @ steps
    curve = np.linalg.lstsq(normal + penalty, products)[0]
    return curve, float(curve @ products / np.sqrt(curve @ normal @ curve * (steps @ steps) + 1e-12))
