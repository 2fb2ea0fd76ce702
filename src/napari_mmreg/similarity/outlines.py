"""Organs and intensities together: the organs draw each other near, and the intensities mend their outlines' errors."""

from collections.abc import Sequence
from copy import copy
from functools import partial

import numpy as np
from scipy import ndimage

from napari_mmreg.features.smoothing import smooth
from napari_mmreg.geometry import Image
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.interface import Measure, Similarity
from napari_mmreg.similarity.labels import LabelOverlap

_ELSEWHERE = 0.2  # how much intensities count outside the organs, so that the rest of the body follows too
_OF_INTENSITIES = 6.0
_OPEN, _LEAST_TRUST = 0.05, 0.1  # the `openness` that halves an organ's weight, and the least that it leaves
_FRAGMENT = 1 / 4  # an organ counts for less below this share of its partner's volume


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


def openness(volume: Volume, organ: np.ndarray) -> float:
    """The share of the voxels around a (z, y, x) mask that look like the organ: 0 along an edge, ½ in even tissue."""
    boxes = ndimage.find_objects(organ.view(np.uint8))
    if not boxes:
        return 0.0
    box = tuple(slice(max(axis.start - 2, 0), axis.stop + 2) for axis in boxes[0])
    values, inside = volume.intensity[box], organ[box]
    rim = ndimage.binary_dilation(inside)  # holds some of either side
    around = values[ndimage.binary_dilation(rim) & ~rim]
    low, high = np.quantile(values[inside], [0.25, 0.75])
    return np.count_nonzero((low <= around) & (around <= high)) / max(len(around), 1)


def _trust(fixed: Volume, moving: Volume, ours: np.ndarray, theirs: np.ndarray) -> float:
    """Of a predicted organ. A filling that stopped short ends in even tissue, or is a mere fragment."""
    small, large = sorted([int(ours.sum()), int(theirs.sum())])
    variance = 1 + (openness(fixed, ours) ** 2 + openness(moving, theirs) ** 2) / _OPEN**2
    return max(1 / variance, _LEAST_TRUST) * min((small + 1) / (_FRAGMENT * (large + 1)), 1) ** 4


class Outlined(Similarity):
    """A similarity of intensities, guided by two label maps in which an id means the same organ."""

    smoothness, descents, grid_voxels, by_classes = 5.0, 12, 3.0, True

    def __init__(self, intensities: Similarity, fixed: Image, moving: Image, *, predicted: bool = False) -> None:
        self._predicted = predicted
        self._intensities, self._labels = intensities, LabelOverlap(fixed, moving)
        self.name, self.spacing_mm = intensities.name, intensities.spacing_mm

    def measures(self, fixed: Volume, moving: Volume) -> Sequence[tuple[float, Measure]]:
        trust = partial(_trust, fixed, moving) if self._predicted else None
        weight, match, organs = self._labels.match(fixed, moving, trust)
        return [(weight, match), *near_organs(self._intensities.measures(fixed, moving), organs, _OF_INTENSITIES)]
