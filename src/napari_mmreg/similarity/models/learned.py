"""What the models that are learned from aligned pairs share: normalised intensities, features, and layers on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from napari_mmreg.features.choice import Features
from napari_mmreg.features.descriptors import DESCRIPTORS, descriptors, intensity_of
from napari_mmreg.features.maps import FeatureMaps, between_rows, forward
from napari_mmreg.features.normalisation import LEVELS, Equalisation, Normalisation
from napari_mmreg.learning.embedding import CONTRASTIVE
from napari_mmreg.preparation.intensity import sharpness
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.classic import MIND, named
from napari_mmreg.similarity.interface import (
    Matches,
    Measure,
    Side,
    TableMeasure,
    VectorMeasure,
    WindowMeasure,
    correlation_table,
    pack,
)
from napari_mmreg.similarity.models.colour import CHROMA, chroma
from napari_mmreg.similarity.models.modalities import profile_of
from napari_mmreg.similarity.models.model import SIDES, Model, require_shape, trained_side

MAX_WIDTH = 512
SOFT = 0.15
"""The stored smoothness of a model that is reliable voxel by voxel."""
_BESIDE = 0.45  # the weight of each measure of intensities, beside a soft embedding's channels
_BACKGROUND = 0.1  # normalised intensities below this are noise, far from anything that a network was trained on
BLURRED = 0.95  # the sharpness below which a scan, such as PET, holds no detail that every other row would miss


class PairParameters(BaseModel):
    """`ModelInfo.parameters` of such a model."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    features: Features
    equalisation: tuple[Equalisation, Equalisation]
    colour: tuple[Side, ...] = ()
    """The sides whose features include their chroma."""
    grid_voxels: float = Field(4, ge=2, le=64)
    """Between the finest control points. A stiff model has no use for less than 3."""
    blend: dict[str, Annotated[float, Field(gt=0)]] = {}
    """Built-in similarities that are added to the learned measure, and their weights."""


class PairModel(Model):
    """`arrays["quantiles"]` holds each side's normalisation."""

    bending = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.grid_voxels = max(self.parameters.grid_voxels, 0 if self._soft else 3)
        self.both_ways = self.grid_voxels >= 3

    @property
    def _soft(self) -> bool:
        return self.info.smoothness < 2 * SOFT

    @property
    def parameters(self) -> PairParameters:
        return PairParameters(**self.info.parameters)

    def check(self) -> None:
        require_shape(self.arrays, "quantiles", 2, len(LEVELS))
        for name in self.parameters.blend:
            named(name)

    def normalised(self, volume: Volume, side: Side) -> np.ndarray:
        """The scan on the common scale of `side` of the training pairs."""
        index = SIDES.index(side)
        normalise = Normalisation(self.parameters.equalisation[index], self.arrays["quantiles"][index])
        return normalise(volume.intensity, profile_of(volume))

    def features(self, volume: Volume, side: Side) -> FeatureMaps:
        return self._features(volume, side, self.normalised(volume, side))

    def _features(self, volume: Volume, side: Side, normalised: np.ndarray) -> FeatureMaps:
        planes = (chroma(volume) or [0 * normalised] * CHROMA) if side in self.parameters.colour else []
        return self.parameters.features.maps(normalised, self.info.ndim, planes)

    def feature_count(self, side: Side) -> int:
        return self.parameters.features.count(self.info.ndim) * (1 + CHROMA * (side in self.parameters.colour))

    def lacks_colour(self, fixed: Volume, moving: Volume) -> bool:
        return not all(chroma(fixed if side == "fixed" else moving) for side in self.parameters.colour)

    def blended(self, fixed: Volume, moving: Volume) -> list[tuple[float, Measure]]:
        blend = self.parameters.blend.items()
        return [
            (share * weight, measure)
            for name, share in blend
            for weight, measure in named(name).measures(fixed, moving)
        ]


@dataclass
class LearnedChannels(VectorMeasure):
    describe: Callable[[Volume, Side], np.ndarray]
    swapped: bool
    emphasis: np.ndarray | None = None

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return self.describe(volume, trained_side(side, self.swapped))

    def weights(self, fixed: Volume) -> np.ndarray | None:
        return self.emphasis


@dataclass
class ImitatedIntensity(TableMeasure):
    """The correlation between one scan and the other's imitation of it. At the finest level, within small windows."""

    describe: Callable[[Volume, Side], np.ndarray]
    swapped: bool
    sided = False

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return self.describe(volume, trained_side(side, self.swapped))

    def table(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        return correlation_table(joint)

    def successor(self, matches: Matches) -> Measure:
        return _InWindows(self)


@dataclass
class _InWindows(WindowMeasure):
    whole: Measure

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return self.whole.channels(volume, side)


class ProjectionModel(PairModel):
    """Each side's features go through its layers, `arrays["fixed_0"]` and so on, into one Euclidean space."""

    def layers(self, side: Side) -> list[np.ndarray]:
        return [self.arrays[f"{side}_{k}"] for k in range(sum(key.startswith(f"{side}_") for key in self.arrays))]

    def width(self, side: Side) -> int:
        """The number of outputs of a side's layers, or a ValueError if they do not fit each other."""
        width = self.feature_count(side)
        for index in range(max(len(self.layers(side)), 1)):
            width = require_shape(self.arrays, f"{side}_{index}", width + 1, None)[1]
            if width > MAX_WIDTH:
                raise ValueError(f"a layer has {width} outputs, and the limit is {MAX_WIDTH}")
        return width

    def check(self) -> None:
        super().check()
        if self.width("fixed") != self.width("moving"):
            raise ValueError("the two sides have different numbers of channels")

    def activate(self, outputs: np.ndarray) -> np.ndarray:
        """From the last layer's outputs to channels, most of which lie from −1 to 1."""
        return outputs

    def describe(self, features: np.ndarray, side: Side) -> np.ndarray:
        """The channels of (count, features) samples."""
        return self.activate(forward(self.layers(side), features))

    def projected(self, maps: FeatureMaps, side: Side) -> np.ndarray:
        return maps.project(self.layers(side), finish=lambda outputs: pack(self.activate(outputs)))

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return self.projected(self.features(volume, side), side)

    def sided_measures(self, fixed: Volume, moving: Volume, swapped: bool) -> Sequence[tuple[float, Measure]]:
        return [(1.0, LearnedChannels(self.channels, swapped)), *self.blended(fixed, moving)]


class EmbeddingModel(ProjectionModel):
    """Unit vectors from each side's network, then descriptors: the teacher's own, or the student's imitation."""

    descents = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        self.both_ways = True
        self.smoothness *= 1 + 2 * _BESIDE  # so that more measures do not mean less stiffness

    def blended(self, fixed: Volume, moving: Volume) -> list[tuple[float, Measure]]:
        """The untrained default steadies a model. A soft one needs only a little, and has MIND among its channels."""
        if stored := super().blended(fixed, moving):
            return stored
        auto = list(named("auto").measures(fixed, moving))
        return [(_BESIDE * weight, measure) for weight, measure in auto if measure is not MIND] if self._soft else auto

    def sided_measures(self, fixed: Volume, moving: Volume, swapped: bool) -> Sequence[tuple[float, Measure]]:
        intensities: WeakKeyDictionary[Volume, np.ndarray] = WeakKeyDictionary()

        def describe(volume: Volume, side: Side) -> np.ndarray:
            channels = self.channels(volume, side)
            intensities[volume] = intensity_of(channels[..., CONTRASTIVE:])
            return channels

        def imitate(volume: Volume, side: Side) -> np.ndarray:
            if volume not in intensities:
                describe(volume, side)
            return intensities[volume]

        # A stiff model's imitation is too far from the real intensity to be correlated with it.
        imitated = [(_BESIDE, ImitatedIntensity(imitate, swapped))] * self._soft
        return [(1.0, LearnedChannels(describe, swapped)), *imitated, *self.blended(fixed, moving)]

    def check(self) -> None:
        PairModel.check(self)
        if sorted(map(self.width, SIDES)) != [CONTRASTIVE, CONTRASTIVE + DESCRIPTORS]:
            raise ValueError("the networks have the wrong numbers of outputs")

    def describe(self, features: np.ndarray, side: Side) -> np.ndarray:
        """The unit vectors alone, which need no more than the features."""
        return forward(self.layers(side), features, unit=CONTRASTIVE)[:, :CONTRASTIVE]

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        normalised = self.normalised(volume, side)
        maps = self._features(volume, side, normalised)
        features = self.parameters.features  # Gabor responses are faint in the anatomy too
        faint = _BACKGROUND * features.count(self.info.ndim) / len(maps) if features.patches else 0.0
        # The unit vectors count for less than the descriptors, as they tell less about another person.
        scales = np.where(np.arange(self.width(side)) < CONTRASTIVE, np.float32(0.5), np.float32(1))
        blurred = volume.grid.ndim == 3 and sharpness(volume) < BLURRED
        channels = (maps.every_other_row() if blurred else maps).project(
            self.layers(side), unit=CONTRASTIVE, faint=faint, finish=lambda outputs: pack(outputs * scales)
        )
        channels = between_rows(channels, maps.shape) if blurred else channels
        return channels if channels.shape[-1] > CONTRASTIVE else np.concatenate([channels, descriptors(normalised)], -1)


class MaxMarginModel(ProjectionModel):
    """The linear maps P and PT of Michel's eq. 5.62.

    Vectors that are longer than `arrays["knee"]`, if there is one, are shortened to about one length.
    """

    def check(self) -> None:
        super().check()
        if "knee" in self.arrays and (self.arrays["knee"].shape != (1,) or self.arrays["knee"][0] <= 0):
            raise ValueError("the knee is not one positive number")

    def activate(self, outputs: np.ndarray) -> np.ndarray:
        if "knee" not in self.arrays:
            return outputs
        return (
            outputs
            / np.sqrt(np.einsum("ij,ij->i", outputs, outputs) + np.float32(self.arrays["knee"][0] ** 2))[:, None]
        )


class DistanceModel(ProjectionModel):
    """Unit vectors from each side's network. Half their squared distance estimates how far apart two points are."""

    def activate(self, outputs: np.ndarray) -> np.ndarray:
        return outputs / np.sqrt(np.einsum("ij,ij->i", outputs, outputs) + np.float32(1e-12))[:, None]


class HashingModel(ProjectionModel):
    """Bits as ±√α, so that the squared distance is the Hamming distance weighted by α (Michel 2013, eq. 5.53)."""

    def check(self) -> None:
        super().check()
        require_shape(self.arrays, "alphas", self.layers("fixed")[-1].shape[1])
        if self.arrays["alphas"].min() <= 0:
            raise ValueError("a bit has no positive weight")

    def activate(self, outputs: np.ndarray) -> np.ndarray:
        return np.copysign(np.sqrt(self.arrays["alphas"] / self.arrays["alphas"].max(), dtype=np.float32), outputs)


def layer_arrays(fixed: Sequence[np.ndarray], moving: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """The two sides' layers, as a `ProjectionModel` holds them."""
    sides = zip(SIDES, (fixed, moving), strict=True)
    return {f"{side}_{k}": layer.astype(np.float32) for side, layers in sides for k, layer in enumerate(layers)}
