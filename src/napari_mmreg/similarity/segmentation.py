"""The similarity of Michel's chapter 6: each modality has a segmenter, and their classes are matched."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from napari_mmreg.errors import InputError
from napari_mmreg.features.smoothing import smooth
from napari_mmreg.geometry import Grid, Image, resample
from napari_mmreg.io.labels import Colour, Labels
from napari_mmreg.learning.cascade import tissue_levels
from napari_mmreg.learning.segmenter import Segmenter
from napari_mmreg.parallel import job, map_items
from napari_mmreg.similarity.classic import named
from napari_mmreg.similarity.interface import Measure, Side, TableMeasure, bin_centres
from napari_mmreg.similarity.labels import ClassMatch, class_channels, size_gains
from napari_mmreg.similarity.model import SIDES, Model, trained_side
from napari_mmreg.similarity.scan import to_volume
from napari_mmreg.similarity.sides import profile_of
from napari_mmreg.similarity.volume import Volume

Cost = Literal["probabilities", "likelihood", "weighted", "sum"]
_LEAST_LIKELY = 6.0  # −log P stops growing here
_FEWEST_VOXELS = 8
_INTENSITY_WEIGHT = 2.0
_ELSEWHERE = 0.2  # how much intensities count outside the organs, so that the rest of the body follows too


class SegmentationParameters(BaseModel):
    """`ModelInfo.parameters` of a segmentation model."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    ids: tuple[int, ...]
    """Each class's label. If the first is 0, it is the background."""
    names: dict[int, str] = {}
    colours: dict[int, Colour] = {}
    cost: Cost


@dataclass
class _Likelihood(TableMeasure):
    """One class's part of eq. 6.18: where the fixed scan has the class, −log of its probability in the moving scan."""

    fixed_member: np.ndarray
    moving_probability: np.ndarray

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        if side == "fixed":
            return self.fixed_member.astype(np.float32)
        return np.minimum(-np.log(self.moving_probability + 1e-9) / _LEAST_LIKELY, 1)

    def table(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        costs = _LEAST_LIKELY * np.outer(bin_centres(), bin_centres())
        return costs, float(np.sum(joint * costs))


def _reweighted(measure: Measure, emphasis: np.ndarray) -> Measure:
    """Section 6.5: the same measure, counting at each fixed voxel by `emphasis`."""
    measure = copy(measure)
    measure.weights = lambda fixed: emphasis  # type: ignore[method-assign]
    return measure


class SegmentationModel(Model):
    """`arrays` holds each side's `Segmenter`, under keys that start with the side's name."""

    @property
    def parameters(self) -> SegmentationParameters:
        return SegmentationParameters(**self.info.parameters)

    @cached_property
    def segmenters(self) -> dict[Side, Segmenter]:
        def of(side: Side) -> Segmenter:
            arrays = {key.removeprefix(f"{side}_"): array for key, array in self.arrays.items()}
            return Segmenter.from_arrays(arrays, self.info.ndim, len(self.parameters.ids))

        return {side: of(side) for side in SIDES}

    def check(self) -> None:
        _ = self.segmenters

    def with_cost(self, cost: Cost) -> "SegmentationModel":
        """The same classifiers, compared in another way."""
        return self.with_info(parameters={**self.info.parameters, "cost": cost})

    def _levels(self, volume: Volume) -> np.ndarray:
        """The working grid is capped in size, so a huge scan comes with larger voxels than the classifier knows."""
        small = max(volume.grid.shape) < _FEWEST_VOXELS
        if not small and np.isclose(volume.spacing_mm, self.info.spacing_mm, rtol=0.3):
            return levels_of(volume)
        raise InputError(
            f"{volume.name} is too {'small' if small else 'large'} for {self.name}, which works at "
            f"{self.info.spacing_mm:g} mm; check its spacing, and that it shows the region that the model knows"
        )

    def side_of(self, volume: Volume) -> Side:
        """The side that has its modality or, failing that, whose classifier is surer of it."""
        if volume.modality is not None and self.info.modalities.count(volume.modality) == 1:
            return SIDES[self.info.modalities.index(volume.modality)]
        levels = self._levels(volume)
        return max(SIDES, key=lambda side: self.segmenters[side].confidence(levels))

    def segment(self, image: Image, side: Side | None = None) -> Labels:
        """Label a scan, on its own grid. `side` is its modality's side in training; by default it is recognised."""
        if side not in (None, *SIDES):
            raise InputError(f"side={side!r}: choose fixed or moving, as in the training table")
        with job():
            volume = to_volume(image, self.info.spacing_mm)
            self.check_dimensions(volume)
            segmenter = self.segmenters[side or self.side_of(volume)]
            levels = self._levels(volume)
            classes = segmenter.labels(levels, segmenter.without_strays(segmenter.probabilities(levels)))
            ids = np.array(self.parameters.ids)
            ids = ids.astype(np.result_type(np.min_scalar_type(ids.min()), np.min_scalar_type(ids.max())))
            array = _classes_on(image.grid, classes, volume, ids)
        return Labels(array, image.affine, f"{image.name} labels", None, self.parameters.names, self.parameters.colours)

    def sided_measures(self, fixed: Volume, moving: Volume, swapped: bool) -> Sequence[tuple[float, Measure]]:
        levels = {"fixed": self._levels(fixed), "moving": self._levels(moving)}
        segmenters = {side: self.segmenters[trained_side(side, swapped)] for side in SIDES}
        cost, organs = self.parameters.cost, slice(self.parameters.ids[0] == 0, None)

        def classify(side: Side) -> np.ndarray:
            return segmenters[side].without_strays(segmenters[side].probabilities(levels[side]))

        found = dict(zip(SIDES, map_items(classify, SIDES[:1] if cost == "weighted" else SIDES), strict=False))
        measures: list[tuple[float, Measure]] = []
        if cost in ("probabilities", "sum"):
            gains = size_gains(found["fixed"][organs].sum((1, 2, 3)))
            measures.append((1.0, ClassMatch(lambda _, side: class_channels(list(found[side][organs]), gains))))
        if cost == "likelihood":
            labels = segmenters["fixed"].labels(levels["fixed"], found["fixed"])
            measures += [(1.0, _Likelihood(labels == label, chance)) for label, chance in enumerate(found["moving"])]
        if cost in ("weighted", "sum"):
            emphasis = smooth(found["fixed"][organs].sum(0), 1.0) + _ELSEWHERE
            for weight, measure in named("auto").measures(fixed, moving):
                measures.append((weight * _INTENSITY_WEIGHT, _reweighted(measure, emphasis)))
        return measures


def levels_of(volume: Volume) -> np.ndarray:
    """The scan as a segmenter takes it."""
    return tissue_levels(volume.intensity, profile_of(volume))


def _classes_on(grid: Grid, classes: np.ndarray, volume: Volume, ids: np.ndarray) -> np.ndarray:
    """The volume's classes as their `ids` on another grid, with boundaries interpolated; 0 where it holds no data."""
    labels, best = np.zeros(grid.shape, ids.dtype), np.zeros(grid.shape, np.float32)
    for label, value in enumerate(ids):
        member = np.where(volume.valid, classes == label, value == 0).reshape(volume.grid.shape)
        share = resample(Image(member, volume.grid.affine), grid).array
        labels[share > best] = value
        np.maximum(best, share, out=best)
    return labels
