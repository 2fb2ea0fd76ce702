"""Simulating one modality from the other with a mixture of experts and an MRF (Michel 2013, chapter 4)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from napari_mmreg.features.descriptors import descriptors
from napari_mmreg.features.maps import FeatureMaps
from napari_mmreg.features.normalisation import UNIT_RANGE, unit_range
from napari_mmreg.geometry import Image, resample
from napari_mmreg.learning.experts import NO_MODE, Experts, modes
from napari_mmreg.mrf import Pairwise, fastpd, lattice_edges
from napari_mmreg.preparation.scan import to_volume
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.classic import Difference
from napari_mmreg.similarity.interface import Measure, Side
from napari_mmreg.similarity.models.learned import MAX_WIDTH, LearnedChannels, PairModel, PairParameters
from napari_mmreg.similarity.models.model import require_shape, trained_side

Compared = Literal["descriptors", "intensity"]


class RegressionParameters(PairParameters):
    source: Side
    """The side from which the other is simulated."""
    gamma: float = Field(ge=0)
    """The weight of smoothness in eq. 4.29."""
    compare: Compared = "descriptors"


@dataclass(frozen=True)
class Candidates:
    """The likeliest intensities of each voxel of a (z, y, x) volume, best first, and their costs."""

    values: np.ndarray
    costs: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def of(cls, features: FeatureMaps, components: np.ndarray, experts: Experts) -> "Candidates":
        return cls(*modes(experts, features.project([components]).reshape(-1, components.shape[1])), features.shape)

    def chosen(self, gamma: float) -> np.ndarray:
        """The volume of candidates that minimises eq. 4.29 on the 6-neighbourhood.

        Only the voxels with a choice are nodes. Their edges to the others become part of their own costs.
        """
        best = self.values[:, 0].reshape(self.shape).copy()
        # A candidate that costs more than its edges can ever save is never chosen.
        saving = 6 * gamma * np.abs(self.values[:, 1:] - self.values[:, :1])
        worthwhile = (self.costs[:, 1:] < NO_MODE) & (self.costs[:, 1:] - self.costs[:, :1] < saving)
        undecided = (worthwhile[:, 0] | worthwhile[:, 1]).reshape(self.shape)
        if not undecided.any():
            return best
        values, unary, nodes = self.values[undecided.ravel()], self.costs[undecided.ravel()], np.argwhere(undecided)
        for step in (*np.eye(3, dtype=int), *-np.eye(3, dtype=int)):
            beside = tuple(np.clip(nodes + step, 0, np.subtract(self.shape, 1)).T)
            unary += gamma * ~undecided[beside][:, None] * np.abs(values - best[beside][:, None])
        edges = lattice_edges(self.shape, undecided)
        labels = fastpd(unary, edges, Pairwise.distance(np.full(len(edges), gamma), values[:, :, None]), 2)
        best[undecided] = values[np.arange(len(values)), labels]
        return best


class RegressionModel(PairModel):
    """`arrays` holds the features' principal `components`, and the experts' `gates`, `lines` and `deviations`."""

    @property
    def parameters(self) -> RegressionParameters:
        return RegressionParameters(**self.info.parameters)

    def check(self) -> None:
        super().check()
        size = require_shape(self.arrays, "components", self.feature_count(self.parameters.source) + 1, None)[1] + 1
        (experts,) = require_shape(self.arrays, "deviations", None)
        require_shape(self.arrays, "gates", size * (size + 1) // 2, experts)
        require_shape(self.arrays, "lines", size, experts)
        if self.arrays["deviations"].min() <= 0 or max(size, experts) > MAX_WIDTH:
            raise ValueError("the experts are too many, or one has no spread")

    def _simulated(self, volume: Volume) -> np.ndarray:
        experts = Experts(*(self.arrays[name] for name in Experts._fields))
        candidates = Candidates.of(self.features(volume, self.parameters.source), self.arrays["components"], experts)
        return candidates.chosen(self.parameters.gamma)

    def source_of(self, fixed: Image, moving: Image) -> Image:
        """The one of a pair that `simulate` takes."""
        swapped = self.is_swapped(to_volume(fixed, self.spacing_mm), to_volume(moving, self.spacing_mm))
        return fixed if trained_side("fixed", swapped) == self.parameters.source else moving

    def simulate(self, image: Image) -> Image:
        """What a scan of the side `parameters.source` would look like in the other modality, on the scan's own grid.

        Intensities are normalised, from 0 to 1.
        """
        volume = to_volume(image, self.spacing_mm)
        self.check_dimensions(volume)
        simulated = np.where(volume.valid, self._simulated(volume), 0).reshape(volume.grid.shape)
        return resample(Image(simulated, volume.grid.affine, f"{image.name} simulated"), image.grid)

    def intensities(self, volume: Volume, side: Side) -> np.ndarray:
        """Normalised intensities in the simulated modality, for a scan of either side of the training pairs."""
        if side == self.parameters.source:
            return self._simulated(volume) * np.float32(UNIT_RANGE)
        return self.normalised(volume, side)

    def sided_measures(self, fixed: Volume, moving: Volume, swapped: bool) -> Sequence[tuple[float, Measure]]:
        measure: Measure = LearnedChannels(lambda volume, side: descriptors(self.intensities(volume, side)), swapped)
        if self.parameters.compare == "intensity":
            measure = _SimulatedDifference(2, (0, 1), self, swapped)
        return [(1.0, measure), *self.blended(fixed, moving)]


@dataclass
class _SimulatedDifference(Difference):
    """The squared difference between the simulated and the real scan (section 4.5)."""

    model: RegressionModel
    swapped: bool
    oriented = True

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return unit_range(self.model.intensities(volume, trained_side(side, self.swapped))).clip(0)
