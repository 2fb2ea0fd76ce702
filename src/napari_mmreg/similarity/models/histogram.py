"""The divergence from a learned joint histogram (Michel 2013, eqs. 2.33 and 2.34)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import ndimage

from napari_mmreg.features.normalisation import unit_range
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.interface import BINS, Measure, Side, TableMeasure, bin_centres
from napari_mmreg.similarity.models.learned import PairModel, PairParameters
from napari_mmreg.similarity.models.model import require_shape, trained_side

Divergence = Literal["jsd", "kld"]
_FLOOR = 0.02 / BINS**2  # keeps empty bins from costing without bound


def joint_histogram(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """The distribution of pairs of values from 0 to 1, blurred about as much as registration's Parzen windows do."""
    half = np.diff(bin_centres())[0] / 2
    edges = np.append(bin_centres() - half, bin_centres()[-1] + half)
    counts = ndimage.gaussian_filter(np.histogram2d(fixed, moving, (edges, edges))[0], (0.4, 0.55))
    return counts / counts.sum()


class HistogramParameters(PairParameters):
    divergence: Divergence


class HistogramModel(PairModel):
    """`arrays["joint"]` is the training pairs' joint histogram."""

    @property
    def parameters(self) -> HistogramParameters:
        return HistogramParameters(**self.info.parameters)

    def check(self) -> None:
        super().check()
        require_shape(self.arrays, "joint", BINS, BINS)
        if self.arrays["joint"].min() < 0:
            raise ValueError("the histogram has a negative count")

    def sided_measures(self, fixed: Volume, moving: Volume, swapped: bool) -> Sequence[tuple[float, Measure]]:
        return [(1.0, _HistogramDistance(self, swapped)), *self.blended(fixed, moving)]


@dataclass
class _HistogramDistance(TableMeasure):
    model: HistogramModel
    swapped: bool

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return unit_range(self.model.normalised(volume, trained_side(side, self.swapped)))

    def table(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        """The costs are the divergence's derivative, on a log scale so that a rare bin does not outweigh the rest."""
        stored = self.model.arrays["joint"]
        learned, seen = (stored.T if self.swapped else stored) + _FLOOR, joint + _FLOOR
        if self.model.parameters.divergence == "kld":
            return np.log(seen / learned), float(np.sum(learned * np.log(learned / seen)))
        middle = (learned + seen) / 2
        value = np.sum(learned * np.log(learned / middle) + seen * np.log(seen / middle)) / 2
        return 2 * np.log(seen / middle), float(value)
