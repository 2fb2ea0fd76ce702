"""Organs and intensities together: the organs draw each other near, and the intensities mend their outlines' errors."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from napari_mmreg.features.smoothing import smooth
from napari_mmreg.geometry import Image
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.interface import Measure, Similarity
from napari_mmreg.similarity.labels import LabelOverlap

_ELSEWHERE = 0.2  # how much intensities count outside the organs, so that the rest of the body follows too
_OF_INTENSITIES = 6.0
_OF_DRAWN, _OF_PREDICTED = 1.0, 0.25  # the weight of outlines; predicted ones can lack a whole part of an organ


def near_organs(
    measures: Sequence[tuple[float, Measure]], organs: np.ndarray, gain: float
) -> list[tuple[float, Measure]]:
    """Michel (2013), section 6.5: the same measures, counting most where the fixed (z, y, x) `organs` are 1."""
    emphasis, weighted = smooth(organs, 1.0) + _ELSEWHERE, []
    for weight, measure in measures:
        measure = copy(measure)
        measure.weights = lambda fixed: emphasis  # type: ignore[method-assign]
        weighted.append((weight * gain, measure))
    return weighted


class Outlined(Similarity):
    """A similarity of intensities, guided by two label maps in which an id means the same organ."""

    smoothness, descents, grid_voxels, by_classes = 5.0, 12, 3.0, True

    def __init__(self, intensities: Similarity, fixed: Image, moving: Image, *, predicted: bool = False) -> None:
        self._weight = _OF_PREDICTED if predicted else _OF_DRAWN
        self._intensities, self._labels = intensities, LabelOverlap(fixed, moving)
        self.name, self.spacing_mm = intensities.name, intensities.spacing_mm

    def measures(self, fixed: Volume, moving: Volume) -> Sequence[tuple[float, Measure]]:
        match, organs = self._labels.match(fixed, moving)
        return [(self._weight, match), *near_organs(self._intensities.measures(fixed, moving), organs, _OF_INTENSITIES)]
