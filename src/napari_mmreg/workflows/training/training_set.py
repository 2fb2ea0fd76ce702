"""Aligned pairs, checked, put on one working grid each, normalised, and split for validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from napari_mmreg.errors import InputError
from napari_mmreg.features.choice import Features
from napari_mmreg.features.normalisation import Equalisation, Normalisation, Profile
from napari_mmreg.files import StrPath
from napari_mmreg.geometry import Grid, Image, Transform
from napari_mmreg.io import read_image, read_table
from napari_mmreg.parallel import check_cancelled
from napari_mmreg.preparation.grids import working_spacing_mm
from napari_mmreg.preparation.intensity import sharpness
from napari_mmreg.preparation.scan import clean_pair, to_volume
from napari_mmreg.preparation.volume import Volume, coarsened, shrink_onto
from napari_mmreg.registration import register
from napari_mmreg.similarity.models.colour import CHROMA, chroma, in_colour
from napari_mmreg.similarity.models.learned import BLURRED
from napari_mmreg.similarity.models.modalities import profile_of, side_statistics, signature
from napari_mmreg.similarity.models.model import SIDES, ModelInfo
from napari_mmreg.workflows.training.matching import Sketch, unmatched
from napari_mmreg.workflows.training.samples import Sampled, TooFewSamples

MIN_SAMPLES = 500
_BYTES = 1_700_000_000  # for all pairs together; beyond it each is cropped
_BYTES_PER_VOXEL = 29  # beside the features: both intensities, where to sample, and an embedding's targets
_SMALL_SCAN = 1_500_000  # voxels, up to which finer control points cost little
_BODY = 0.3  # the normalised intensity from which a voxel is worth sampling


class Example(NamedTuple):
    """Two scans that `transform`, or else their headers, align. Samples come from `trusted`, a mask in fixed space."""

    fixed: Image
    moving: Image
    transform: Transform | None = None
    trusted: Image | None = None


class Registered(NamedTuple):
    """An `Example` whose `pair` is still as the user gave it, so that a table of them takes little memory."""

    pair: Any
    transform: Transform | None
    trusted: Image | None


def read_pairs(table: StrPath) -> list[tuple[StrPath, StrPath]]:
    rows = read_table(table, SIDES)
    for row in rows:
        for side in SIDES:
            if not row.file(side).exists():
                raise InputError(f"{row.where} names {row.file(side)}, which does not exist; paths start at the table")
    return [(row.file("fixed"), row.file("moving")) for row in rows]


def as_example(pair: Any) -> Example:
    """Read a pair of images or paths."""
    if isinstance(pair, Example):
        return pair
    if isinstance(pair, Registered):
        return as_example(pair.pair)._replace(transform=pair.transform, trusted=pair.trusted)
    if (
        not isinstance(pair, tuple | list)
        or len(pair) != 2
        or not all(isinstance(p, Image | str | PathLike) for p in pair)
    ):
        raise InputError("each example must be a pair of images or paths: [(fixed, moving), ...]")
    fixed, moving = (part if isinstance(part, Image) else read_image(part) for part in pair)
    if fixed.ndim != moving.ndim:
        raise InputError(f"{fixed.name} is {fixed.ndim}D but {moving.name} is {moving.ndim}D; pair scans of one kind")
    return Example(fixed, moving)


@dataclass(frozen=True, eq=False)
class _Loaded:
    """What is kept of a pair: both sides' (z, y, x) intensities on `grid`, and the statistics of the whole scans."""

    grid: Grid
    intensities: list[np.ndarray]
    chroma: list[list[np.ndarray]]
    usable: np.ndarray
    profiles: list[Profile]
    modalities: tuple[str | None, str | None]
    names: str


def _prepared(pair: Any, wanted_mm: float | None) -> tuple[Example, float]:
    """The example, cleaned and with no more detail than training uses, and the spacing that suits it."""
    example = as_example(pair)
    fixed, moving = clean_pair(example.fixed, example.moving)
    spacing_mm = working_spacing_mm(fixed, moving, wanted_mm=wanted_mm)
    kept_mm = wanted_mm or spacing_mm
    return example._replace(fixed=coarsened(fixed, kept_mm), moving=coarsened(moving, kept_mm)), spacing_mm


def _without_offset(example: Example, limit_mm: float) -> Example:
    """Correct the alignment rigidly. A correction beyond the limit may well be a failure, and is dropped."""
    fixed, moving = example[:2]
    try:
        transform = register(fixed, moving, stages=("rigid",), global_search=False).transform
    except InputError:  # loading the pair names the cause in terms of training
        return example
    points = (fixed.grid.corners() + fixed.grid.centre) / 2
    moved = np.linalg.norm(transform.map_points(points) - points, axis=1).mean()
    return example._replace(transform=transform) if moved <= limit_mm else example


def _load(example: Example, spacing_mm: float, voxels: float, colour: bool, rng: np.random.Generator) -> _Loaded:
    images = example.fixed, example.moving
    names, whole_mm = f"{images[0].name} and {images[1].name}", working_spacing_mm(*images, wanted_mm=spacing_mm)
    whole = [Volume.of(image, Grid.covering(image.grid.corners(), whole_mm)) for image in images]
    grid, profiles = Grid.covering(images[0].grid.corners(), spacing_mm), [profile_of(volume) for volume in whole]
    shared = whole[0].valid & np.isfinite(shrink_onto(images[1], whole[0].grid, example.transform, fill=np.nan))
    body = np.flatnonzero(shared & (profiles[0].rescale(whole[0].intensity) > _BODY))
    if not len(body):
        raise TooFewSamples(
            f"{names} do not overlap; register and resample them first, or train with the option unaligned"
        )
    if grid.size > voxels:  # a box of the allowed size around a random point of the body
        size = np.array(grid.shape)
        while np.prod(size) > voxels:
            size[size.argmax()] -= 1
        ends = np.unravel_index(body[rng.integers(len(body), size=2)], whole[0].grid.shape)
        middle = grid.to_index(whole[0].grid.to_world(np.mean(ends, 1)))
        start = np.clip(middle - size / 2, 0, grid.shape - size).astype(int)
        grid = grid[tuple(map(slice, start, start + size))]
    fixed, moving = Volume.of(images[0], grid), Volume.of(images[1], grid, example.transform)
    usable = fixed.valid & moving.valid
    if example.trusted is not None:
        usable &= shrink_onto(example.trusted, grid) > 0.5
    modalities = (fixed.modality, moving.modality)
    intensities, colours = (
        [fixed.intensity, moving.intensity],
        [chroma(side) if colour else [] for side in (fixed, moving)],
    )
    return _Loaded(
        grid,
        intensities,
        colours,
        usable,
        profiles,
        modalities,
        names,
    )


class TrainingSet:
    """`pairs` are for training. `held_out` is for validation: other people from three pairs on, else a slab of one."""

    spacing_mm: float

    def __init__(
        self,
        examples: Sequence[Any],
        features: Features,
        *,
        spacing_mm: float | None = None,
        equalisation: Equalisation | None = None,
        usual_equalisation: Equalisation = "linear",
        max_offset_voxels: float = 0.0,
        colour: bool = True,
        seed: int = 0,
        loaded: Callable[[float], None] = lambda fraction: None,
    ) -> None:
        if not examples:
            raise InputError("there are no pairs to train on; add at least one")
        self.features, self.rng, pairs = features, np.random.default_rng(seed), []
        transforms, signatures, sketches, blurred, registered = [], [], [], [], False
        for index, pair in enumerate(examples):
            given = as_example(pair)
            example, suited_mm = _prepared(given, self.spacing_mm if index else spacing_mm)
            if index == 0:
                self.ndim, self.spacing_mm = example.fixed.ndim, suited_mm
                self._voxels = Grid.covering(example.fixed.grid.corners(), suited_mm).size
            elif example.fixed.ndim != self.ndim:
                raise InputError(
                    f"{example.fixed.name} is {example.fixed.ndim}D, unlike the first pair; train on one kind"
                )
            alone = [to_volume(image, self.spacing_mm) for image in given[:2]]  # as a model will first meet a scan
            signatures.append([signature(volume) for volume in alone])
            blurred.append(min(map(sharpness, alone)) < BLURRED)
            # No fit of a blurred scan is sure to within a voxel.
            if max_offset_voxels > blurred[-1] and example.transform is None:
                example = _without_offset(example, max_offset_voxels * self.spacing_mm)
            planes = sum(1 + CHROMA * (colour and in_colour(image).has_channels) for image in example[:2])
            voxels = _BYTES / (planes * features.bytes_per_voxel(self.ndim) + _BYTES_PER_VOXEL) / len(examples)
            pairs.append(_load(example, self.spacing_mm, voxels, colour, self.rng))
            transforms.append(example.transform)
            laid = alone[0], Volume.of(alone[1].source or given.moving, alone[0].grid, example.transform)
            sketches.append([Sketch.of(volume, chroma(volume) if colour else []) for volume in laid])
            registered |= example.trusted is not None
            loaded((index + 1) / len(examples))
        # Pairs that we registered ourselves may well be of two people.
        odd = [] if registered else unmatched(sketches, signatures)
        left_out = bool(odd) and len(pairs) - len(odd) >= min(3, len(pairs) / 2)
        self._findings: dict[str, Any] = {"unmatched": tuple(index + 1 for index in odd), "left_out": left_out}
        kept = [index for index in range(len(pairs)) if not (left_out and index in odd)]
        held_out = 1 + (len(kept) >= 6) + (len(kept) >= 10)
        # Tables are often sorted by scanner, so the last few could be the only pairs of their kind.
        apart = [int(part[-1]) for part in np.array_split(kept, held_out)]
        self.used = [index for index in kept if index not in apart] + apart
        """The indices of the examples that are learned from, with those that are held out last."""
        pairs = [pairs[index] for index in self.used]
        self._validation = [(examples[index], transforms[index]) for index in self.used[-held_out:]]
        self._colour = tuple(side for index, side in enumerate(SIDES) if all(pair.chroma[index] for pair in pairs))
        self.blurred = bool(np.mean(blurred) > 0.5)
        """Whether one side is as blurred as PET."""
        self._sides = side_statistics(*([signatures[index][side] for index in kept] for side in (0, 1)))
        self._modalities = pairs[0].modalities if len({pair.modalities for pair in pairs}) == 1 else (None, None)
        self._normalisations = [
            Normalisation.fit([pair.profiles[side] for pair in pairs], equalisation, usual_equalisation)
            for side in (0, 1)
        ]
        self.grids = [pair.grid for pair in pairs]
        self.held_out_grids = self.grids[-held_out:]
        self.everything = [self._sampled(pairs.pop(0)) for _ in range(len(pairs))]
        """Every pair, whole."""
        if len(self.used) >= 3:
            self.pairs, self.held_out = self.everything[:-held_out], self.everything[-held_out:]
            self.validated_on = (
                f"pair{'s' * (held_out > 1)} {', '.join(str(i + 1) for i in apart)}, held out of training"
            )
        else:
            rest, slab = self.everything[-1].split(0.75)
            self.pairs, self.held_out = [*self.everything[:-1], rest], [slab]
            self.validated_on = "a held-out quarter of one pair, which flatters it; give three pairs for a fair figure"

    @cached_property
    def validation(self) -> list[Example]:
        """The examples that go with `held_out` and `held_out_grids`: cleaned, but not cropped."""
        return [_prepared(pair, self.spacing_mm)[0]._replace(transform=found) for pair, found in self._validation]

    def _sampled(self, pair: _Loaded) -> Sampled:
        check_cancelled()
        fixed, moving = (self._normalisations[side](pair.intensities[side], pair.profiles[side]) for side in (0, 1))
        centres = np.flatnonzero(pair.usable & ndimage.maximum_filter(np.maximum(fixed, moving) > _BODY, 3))
        if len(centres) < MIN_SAMPLES:
            raise TooFewSamples(
                f"{pair.names} share only {len(centres)} voxels of anatomy at {self.spacing_mm:.3g} mm, and training "
                f"needs {MIN_SAMPLES}; use larger scans that overlap more"
            )
        maps = [
            self.features.maps(volume, self.ndim, planes if side in self._colour else ())
            for side, volume, planes in zip(SIDES, (fixed, moving), pair.chroma, strict=True)
        ]
        return Sampled(maps[0], maps[1], {"fixed": fixed, "moving": moving}, pair.usable, centres.astype(np.int32))

    def model_parts(self, method: str, **parameters: Any) -> tuple[ModelInfo, dict[str, np.ndarray]]:
        """The header and the arrays that every model of these pairs has."""
        kinds = [normalisation.kind for normalisation in self._normalisations]
        parameters["colour"] = list(self._colour)
        parameters["grid_voxels"] = 2 if self.ndim == 3 and self._voxels < _SMALL_SCAN else 4
        info = ModelInfo(
            method=method,
            ndim=self.ndim,
            spacing_mm=self.spacing_mm,
            modalities=self._modalities,
            parameters={"features": self.features.model_dump(), "equalisation": kinds, **parameters},
            validated_on=self.validated_on,
            **self._findings,
        )
        return info, {"sides": self._sides, "quantiles": np.array([side.quantiles for side in self._normalisations])}
