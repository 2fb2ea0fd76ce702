"""The similarity of Michel's chapter 6: each modality has a segmenter, and their classes are matched."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat
from scipy import ndimage

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image, sample
from napari_mmreg.io.labels import Colour, Labels
from napari_mmreg.learning.cascade import tissue_levels
from napari_mmreg.learning.segmenter import Segmenter
from napari_mmreg.mrf.smoothing import doubt_of, most_likely
from napari_mmreg.parallel import job, map_chunks, map_items
from napari_mmreg.preparation.scan import to_volume
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.classic import named
from napari_mmreg.similarity.interface import Measure, Side, TableMeasure, bin_centres
from napari_mmreg.similarity.labels import ClassMatch, class_channels, size_gains
from napari_mmreg.similarity.models.colour import chroma
from napari_mmreg.similarity.models.modalities import profile_of
from napari_mmreg.similarity.models.model import SIDES, Model, trained_side
from napari_mmreg.similarity.outlines import near_organs

Cost = Literal["probabilities", "likelihood", "weighted", "sum"]
_LEAST_LIKELY = 6.0  # −log P stops growing here
_FEWEST_VOXELS = 8
_BOUNDARY = 255
_VOXELS_PER_CHUNK = 1 << 17
_ALONE = 1.0, 2.0  # the weights of the probabilities and of the intensities, where each is the whole cost


class SegmentationParameters(BaseModel):
    """`ModelInfo.parameters` of a segmentation model."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    ids: tuple[Annotated[int, Field(gt=-(2**63), lt=2**63)], ...]
    """Each class's label. If the first is 0, it is the background."""
    names: dict[int, str] = {}
    colours: dict[int, Colour] = {}
    cost: Cost
    summed: tuple[PositiveFloat, PositiveFloat] = _ALONE
    """The weights of the probabilities and of the intensities in the cost "sum"."""
    ct: tuple[Side, ...] = ()
    """The sides that were trained on CT in Hounsfield units."""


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


class Classified(NamedTuple):
    """A scan on a model's working grid."""

    volume: Volume
    side: Side
    probabilities: np.ndarray
    classes: np.ndarray


class SegmentationModel(Model):
    """`arrays` holds each side's `Segmenter`, under keys that start with the side's name."""

    descents, grid_voxels, by_classes = 10, 3.0, True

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
        if cost not in get_args(Cost):
            raise InputError(f"there is no cost called {cost!r}; choose one of {', '.join(get_args(Cost))}")
        return self.with_info(parameters={**self.info.parameters, "cost": cost})

    def levels(self, volume: Volume, side: Side) -> np.ndarray:
        """The working grid is capped in size, so a huge scan comes with larger voxels than the classifier knows."""
        small = max(volume.grid.shape) < _FEWEST_VOXELS
        if not small and np.isclose(volume.spacing_mm, self.info.spacing_mm, rtol=0.3):
            levels = levels_of(volume, ct=side in self.parameters.ct, tinted=self.segmenters[side].tinted)
            if self.segmenters[side].tinted and levels.ndim == 3:
                raise InputError(
                    f"{volume.name} is grey, but {self.name} learned that side in colour; give the original"
                )
            return levels
        raise InputError(
            f"{volume.name} is too {'small' if small else 'large'} for {self.name}, which works at "
            f"{self.info.spacing_mm:g} mm; check its spacing, and that it shows the region that the model knows"
        )

    def side_of(self, volume: Volume) -> Side:
        """The side that has its modality or its colour or, failing that, whose classifier is surer of it."""
        if volume.modality is not None and self.info.modalities.count(volume.modality) == 1:
            return SIDES[self.info.modalities.index(volume.modality)]
        sides = [side for side in SIDES if self.segmenters[side].tinted == bool(chroma(volume))] or SIDES
        return max(sides, key=lambda side: self.segmenters[side].confidence(self.levels(volume, side)))

    def lacks_colour(self, fixed: Volume, moving: Volume) -> bool:
        volumes = zip(SIDES, (fixed, moving), strict=True)
        return any(self.segmenters[side].tinted and not chroma(volume) for side, volume in volumes)

    def probabilities(self, side: Side, levels: np.ndarray) -> np.ndarray:
        """(class, z, y, x), of a scan from `levels_of`. An organ that it does not show has none."""
        segmenter = self.segmenters[side]
        found = segmenter.without_strays(segmenter.probabilities(levels))
        return segmenter.without_absent(found) if self.parameters.ids[0] == 0 else found

    def classify(self, image: Image, side: Side | None = None) -> Classified:
        """`side` is the scan's modality's side in training; by default it is recognised."""
        if side not in (None, *SIDES):
            raise InputError(f"side={side!r}: choose fixed or moving, as in the training table")
        volume = to_volume(image, self.info.spacing_mm)
        self.check_dimensions(volume)
        side = side or self.side_of(volume)
        segmenter, levels = self.segmenters[side], self.levels(volume, side)
        probabilities = self.probabilities(side, levels)
        return Classified(volume, side, probabilities, segmenter.labels(levels, probabilities))

    def recognises(self, fixed: Image, moving: Image) -> bool:
        """Whether it finds most organs in both scans about as surely as in the people that training left out."""

        def is_known(image: Image, role: Side) -> bool:
            side = trained_side(role, bool(self.swapped))
            segmenter = self.segmenters[side]
            weak = segmenter.weak(doubt_of(self.classify(image, side).probabilities))[self.parameters.ids[0] == 0 :]
            return bool(segmenter.bias.usual.all() and weak.mean() < 0.5)

        return is_known(fixed, "fixed") and is_known(moving, "moving")

    def segment(self, image: Image, side: Side | None = None) -> Labels:
        """Label a scan, on its own grid. For `side`, see `classify`."""
        with job():
            volume, _, _, classes = self.classify(image, side)
            ids = np.array(self.parameters.ids)
            ids = ids.astype(np.result_type(np.min_scalar_type(ids.min()), np.min_scalar_type(ids.max())))
            array = _ids_on(image.grid, (ids[classes] * volume.valid).reshape(volume.grid.shape), volume.grid)
        legend = self.parameters.names, self.parameters.colours
        return Labels(array, image.affine, f"{image.name} labels", None, *legend, predicted=True).in_space(image.space)

    def sided_measures(self, fixed: Volume, moving: Volume, swapped: bool) -> Sequence[tuple[float, Measure]]:
        volumes = dict(zip(SIDES, (fixed, moving), strict=True))
        levels = {side: self.levels(volumes[side], trained_side(side, swapped)) for side in SIDES}
        segmenters = {side: self.segmenters[trained_side(side, swapped)] for side in SIDES}
        cost, organs = self.parameters.cost, slice(self.parameters.ids[0] == 0, None)

        def classify(side: Side) -> np.ndarray:
            return self.probabilities(trained_side(side, swapped), levels[side])

        found = dict(zip(SIDES, map_items(classify, SIDES[:1] if cost == "weighted" else SIDES), strict=False))
        of_classes, of_intensities = self.parameters.summed if cost == "sum" else _ALONE
        measures: list[tuple[float, Measure]] = []
        if cost in ("probabilities", "sum"):
            sizes = np.array([found[side].sum((1, 2, 3)) for side in SIDES])
            if shared := [label for label in range(len(sizes[0]))[organs] if sizes[:, label].all()]:
                gains = size_gains(sizes[0, shared])
                match = ClassMatch(lambda _, side: class_channels([found[side][label] for label in shared], gains))
                measures.append((of_classes, match))
            elif cost == "probabilities":
                raise InputError(f"{self.name} finds no organ in both {fixed.name} and {moving.name}; use auto")
        if cost == "likelihood":
            labels = segmenters["fixed"].labels(levels["fixed"], found["fixed"])
            measures += [(1.0, _Likelihood(labels == label, chance)) for label, chance in enumerate(found["moving"])]
        if cost in ("weighted", "sum"):
            measures += near_organs(
                named("auto").measures(fixed, moving), found["fixed"][organs].sum(0), of_intensities
            )
        return measures


def side_arrays(side: Side, segmenter: Segmenter) -> dict[str, np.ndarray]:
    return {f"{side}_{key}": array for key, array in segmenter.to_arrays().items()}


def levels_of(volume: Volume, *, ct: bool = False, tinted: bool = False) -> np.ndarray:
    """The scan as a segmenter takes it. If `tinted` and in colour, it has two more channels, from 0 to 2."""
    levels, planes = tissue_levels(volume.intensity, profile_of(volume), ct=ct), chroma(volume) if tinted else []
    return np.stack([levels, *(1 + np.tanh(plane) for plane in planes)], -1) if planes else levels


def _ids_on(grid: Grid, ids: np.ndarray, own: Grid) -> np.ndarray:
    """A map of ids on another grid. Along boundaries, the id with the largest interpolated share wins."""
    values = np.unique(ids)
    numbers = np.searchsorted(values, ids).astype(np.uint8)
    boxes = [
        tuple(slice(max(axis.start - 1, 0), axis.stop + 1) for axis in box) for box in ndimage.find_objects(numbers + 1)
    ]
    members = [Image((numbers[box] == number).astype(np.float32), own[box].affine) for number, box in enumerate(boxes)]
    boundary = ndimage.maximum_filter(numbers, 3) > ndimage.minimum_filter(numbers, 3)
    marked = Image(np.where(boundary, np.uint8(_BOUNDARY), numbers + 1), own.affine)
    table, out = np.insert(values, 0, 0), np.empty(grid.shape, ids.dtype)

    def work(start: int, stop: int) -> None:
        points = grid[start:stop].points()
        found = sample(marked, points, labels=True)
        near = points[found == _BOUNDARY]
        found[found == _BOUNDARY] = 1 + most_likely(np.stack([sample(member, near) for member in members]))
        out[start:stop] = table[found]

    map_chunks(work, grid.shape[0], _VOXELS_PER_CHUNK * grid.shape[0] // grid.size)
    return out
