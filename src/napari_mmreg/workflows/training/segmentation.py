"""Training the segmentation similarity on labelled scans, which need not be aligned or show the same people."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from napari_mmreg.errors import InputError
from napari_mmreg.features.normalisation import Profile
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io import read_image, read_labels
from napari_mmreg.io.identity import digest
from napari_mmreg.learning.augment import Labelled
from napari_mmreg.learning.segmenter import MAX_CIRCLES
from napari_mmreg.learning.segmenter_training import train_segmenter
from napari_mmreg.parallel import Progress, check_cancelled, within
from napari_mmreg.preparation.grids import working_spacing_mm
from napari_mmreg.preparation.scan import clean, to_volume
from napari_mmreg.registration.settings import Settings
from napari_mmreg.similarity.interface import Side
from napari_mmreg.similarity.models.colour import chroma, in_colour
from napari_mmreg.similarity.models.modalities import side_statistics, signature
from napari_mmreg.similarity.models.model import SIDES, ModelInfo
from napari_mmreg.similarity.models.segmentation import (
    Cost,
    SegmentationModel,
    SegmentationParameters,
    levels_of,
    side_arrays,
)
from napari_mmreg.workflows.training.labelled import (
    COLUMNS,
    Unpainted,
    are_strokes,
    as_labels,
    check_dimensions,
    ids_on,
    not_overlapping,
    read_examples,
    spacing_for,
)
from napari_mmreg.workflows.training.legend import Legend, to_classes
from napari_mmreg.workflows.training.methods import Method
from napari_mmreg.workflows.training.segmentation_scores import Witness, scored

_TYPICAL_VOXELS = 1_200_000
_SMOOTHNESS = 5.0
_SUMMED = 0.3, 6.0  # the classes bring the organs together, and the intensities forgive a classifier's mistakes


class SegmentationSettings(Settings):
    unpainted: Unpainted = Field(
        "auto",
        description="What unlabelled voxels are. 'auto' takes them as unknown if a class is named background or only "
        "lone slices are painted, and otherwise as background.",
    )
    cost: Cost = Field(
        "sum",
        description="What registration compares: class probabilities, the likelihood of the fixed scan's classes, "
        "intensities weighted towards the organs, or the sum of the first and the last.",
    )
    trees: Annotated[int, Field(ge=1, le=1000)] | None = Field(
        None, description="Weak learners in each round of boosting. By default 43 for one scan a side, and up to 150."
    )
    depth: int = Field(6, ge=1, le=8, description="Depth of each tree; 1 is a stump.")
    copies: Annotated[int, Field(ge=0, le=400)] | None = Field(
        None,
        description="Altered copies of each side's scans to learn from. By default 20 for one scan, and up to 120.",
    )
    circles: int = Field(
        3, ge=1, le=MAX_CIRCLES, description="Circles of neighbours in the MRF; 1 is the 4- or 6-neighbourhood."
    )
    spacing_mm: Annotated[float, Field(gt=0)] | None = Field(
        None, description="Voxel size to work at. By default, the scans' own, up to about a million voxels."
    )
    seed: int = Field(0, ge=0, description="The same seed gives the same model.")


@dataclass
class _Scan:
    """What training keeps of an example."""

    side: str
    levels: np.ndarray
    ids: np.ndarray
    shared: dict[int, int]
    signature: np.ndarray
    modality: str | None
    grid: Grid
    digest: str
    by_hand: bool
    """Whether its labels are complete, and no prediction."""
    read: Callable[[], Image]


def _image(source: Any, read: Callable[[Any], Image] = read_image) -> Image:
    check_cancelled()
    return source if isinstance(source, Image) else read(source)


class _Survey(NamedTuple):
    spacing_mm: float
    ndim: int
    ct: tuple[Side, ...]
    """The sides that have a scan in Hounsfield units."""
    grey: set[Side]
    """The sides that have a scan without colour."""


def _survey(examples: Sequence[Any], wanted_mm: float | None) -> _Survey:
    """It reads every scan, so that a bad file fails early."""
    first, spacings, least, ct, grey = None, [], 0.0, set(), set()
    for source, _, side in examples:
        image = clean(_image(source))
        first = first or (image.name, image.ndim)
        if image.ndim != first[1]:
            raise InputError(f"{image.name} is {image.ndim}D but {first[0]} is {first[1]}D; train on one kind")
        spacings.append(spacing_for(image, _TYPICAL_VOXELS))
        least = max(least, working_spacing_mm(image, wanted_mm=spacings[-1] / 64))  # at which it fits the cap
        if Profile.of(image.array).in_hounsfield_units:
            ct.add(side)
        if not (original := in_colour(image)).has_channels or not chroma(to_volume(original, 8 * spacings[-1])):
            grey.add(side)
    assert first is not None
    return _Survey(max(wanted_mm or float(np.median(spacings)), least), first[1], tuple(sorted(ct)), grey)


def _load(example: Any, survey: _Survey, unpainted: Unpainted, legend: Legend) -> _Scan:
    image = _image(example[0])
    labels = as_labels(_image(example[1], lambda path: read_labels(path, like=image)))
    check_dimensions(labels, image)
    strokes = are_strokes(labels) if unpainted == "auto" else unpainted == "unknown"
    shared, volume = legend.add(labels, strokes=strokes), to_volume(image, survey.spacing_mm)
    ids = ids_on(volume.grid, labels, strokes=strokes).reshape(volume.valid.shape) * volume.valid
    painted = np.count_nonzero(labels.array) * abs(np.linalg.det(labels.affine))
    if np.count_nonzero(ids) * survey.spacing_mm**image.ndim < (0 if strokes else 0.1) * painted or not ids.any():
        raise not_overlapping(labels.name, image.name)
    side, by_hand = example[2], not (strokes or labels.predicted)
    levels = levels_of(volume, ct=side in survey.ct, tinted=side not in survey.grey)
    facts = signature(volume), image.modality, volume.grid, digest(labels.array), by_hand
    return _Scan(side, levels, ids, shared, *facts, partial(_image, example[0]))


def fit(
    examples: Sequence[Any],
    settings: SegmentationSettings,
    progress: Callable[[Progress], None],
    *,
    validate: bool = True,
) -> SegmentationModel:
    """`examples` are (image, labels, side), the first two as images or paths."""
    if not all(isinstance(example, Sequence) and len(example) == 3 and example[2] in SIDES for example in examples):
        raise InputError("segmentation learns from (image, labels, side) examples, whose side is 'fixed' or 'moving'")
    for side in SIDES:
        if all(example[2] != side for example in examples):
            raise InputError(f"no labelled image is on the {side} side; label at least one of each modality")
    progress(Progress("Reading the scans", 0))
    survey, legend = _survey(examples, settings.spacing_mm), Legend()
    loaded = [_load(example, survey, settings.unpainted, legend) for example in examples]
    by_side = [[scan for scan in loaded if scan.side == side] for side in SIDES]
    labelled = [[Labelled(scan.levels, to_classes(scan.ids, scan.shared, legend)) for scan in side] for side in by_side]
    legend.check_sides(
        [{legend.ids[label] for scan in side for label in np.flatnonzero(scan.sizes)} for side in labelled]
    )

    arrays = {"sides": side_statistics(*([scan.signature for scan in side] for side in by_side))}
    options, trained, witnesses = settings.model_dump(include={"trees", "depth", "copies", "circles", "seed"}), {}, {}
    for index, (side, sources, scans) in enumerate(zip(SIDES, by_side, labelled, strict=True)):

        def report(step: Progress, index: int = index, side: str = side) -> None:
            progress(replace(step, stage=f"{step.stage} ({side})", fraction=0.04 + 0.44 * (index + step.fraction)))

        trained[side] = train_segmenter(
            scans, len(legend.ids), background=legend.ids[0] == 0, progress=report, **options
        )
        arrays |= side_arrays(side, trained[side].segmenter)
        witnesses[side] = [Witness(n, scans[n], one.grid, one.read) for n, one in enumerate(sources) if one.by_hand]

    fixed, moving = ({scan.modality for scan in side} for side in by_side)
    parameters = SegmentationParameters(
        ids=tuple(legend.ids),
        names=legend.names,
        colours=legend.colours,
        cost=settings.cost,
        summed=_SUMMED,
        ct=survey.ct,
    )
    info = ModelInfo(
        method="segmentation",
        ndim=survey.ndim,
        spacing_mm=survey.spacing_mm,
        smoothness=_SMOOTHNESS,
        modalities=(fixed.pop() if len(fixed) == 1 else None, moving.pop() if len(moving) == 1 else None),
        parameters=parameters.model_dump(mode="json"),
        labels_seen=tuple(scan.digest for scan in loaded),
    )
    model = SegmentationModel(info, arrays)
    return scored(model, trained, witnesses, within(progress, 0.92, 1)) if validate else model


SEGMENTATION = Method(
    "Learns to find outlined organs in each modality, and aligns them. The scans need not be aligned or paired.",
    SegmentationSettings,
    COLUMNS,
    read_examples,
    fit,
)
