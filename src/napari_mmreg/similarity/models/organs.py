"""A metric for each organ, blended by the probabilities of the organs (Michel 2013, section 7.2)."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from napari_mmreg.features.smoothing import smooth
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.interface import Measure, Side
from napari_mmreg.similarity.models.learned import LearnedChannels, MaxMarginModel, PairModel, PairParameters
from napari_mmreg.similarity.models.model import ModelInfo, trained_side
from napari_mmreg.similarity.models.segmentation import SegmentationModel

MAX_ORGANS = 8
_WIDENING = 1.5  # voxels: an organ's edge is seen from both sides of it


class OrganParameters(PairParameters):
    classifier: ModelInfo
    """The header of the segmentation model that finds the organs."""


def prefixed(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A part's arrays, under the names that an `OrganModel` holds them by."""
    return {f"{prefix}_{key}": array for key, array in arrays.items()}


class OrganModel(PairModel):
    """`arrays` holds a segmentation model's under "classifier", and each class's metric under "organ0" and so on."""

    @property
    def parameters(self) -> OrganParameters:
        return OrganParameters(**self.info.parameters)

    def _part(self, prefix: str) -> dict[str, np.ndarray]:
        start = f"{prefix}_"
        return {key.removeprefix(start): array for key, array in self.arrays.items() if key.startswith(start)}

    @cached_property
    def classifier(self) -> SegmentationModel:
        return SegmentationModel(self.parameters.classifier, self._part("classifier"))

    @cached_property
    def metrics(self) -> list[MaxMarginModel]:
        info = self.info.model_copy(update={"parameters": self.parameters.model_dump(exclude={"classifier"})})
        shared, classes = {"quantiles": self.arrays["quantiles"]}, range(len(self.classifier.parameters.ids))
        return [MaxMarginModel(info, shared | self._part(f"organ{index}")) for index in classes]

    def check(self) -> None:
        if self.classifier.info.ndim != self.info.ndim or len(self.metrics) > MAX_ORGANS:
            raise ValueError("its classifier does not fit it")
        for part in (self.classifier, *self.metrics):
            part.check()

    def lacks_colour(self, fixed: Volume, moving: Volume) -> bool:
        return super().lacks_colour(fixed, moving) or self.classifier.lacks_colour(fixed, moving)

    def sided_measures(self, fixed: Volume, moving: Volume, swapped: bool) -> Sequence[tuple[float, Measure]]:
        side = trained_side("fixed", swapped)
        chances = self.classifier.probabilities(side, self.classifier.levels(fixed, side))
        waiting: dict[tuple[Volume, Side], dict[int, np.ndarray]] = {}

        def describe(index: int, volume: Volume, side: Side) -> np.ndarray:
            """The metrics share the features, so all are computed when the first is asked for."""
            if index not in waiting.get((volume, side), {}):
                maps = self.features(volume, side)
                waiting[volume, side] = {k: metric.projected(maps, side) for k, metric in enumerate(self.metrics)}
            return waiting[volume, side].pop(index)

        organs = [
            (1.0, LearnedChannels(partial(describe, index), swapped, smooth(chance, _WIDENING)))
            for index, chance in enumerate(chances)
            if chance.any()
        ]
        return [*organs, *self.blended(fixed, moving)]
