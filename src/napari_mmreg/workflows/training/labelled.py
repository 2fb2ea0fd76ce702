"""Scans with labels, as users give them: tables, legends that differ, and strokes in place of complete labels."""

from dataclasses import replace
from typing import Literal

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath
from napari_mmreg.geometry import Grid, Image, resample
from napari_mmreg.io import read_table
from napari_mmreg.io.labels import Labels
from napari_mmreg.parallel import map_chunks
from napari_mmreg.preparation.grids import working_spacing_mm
from napari_mmreg.similarity.models.model import SIDES

BACKGROUND = "background"
"""A class of this name is what lies between the organs. Labels that have one are strokes."""
COLUMNS = ("image", "labels", "side")
Unpainted = Literal["auto", "background", "unknown"]


def read_examples(table: StrPath) -> list[tuple[StrPath, StrPath, str]]:
    examples: list[tuple[StrPath, StrPath, str]] = []
    for row in read_table(table, COLUMNS):
        if (side := row.text("side").lower()) not in SIDES:
            raise InputError(f"{row.where} has '{row.text('side')}' under 'side'; write fixed or moving")
        examples.append((row.file("image"), row.file("labels"), side))
    return examples


def as_labels(image: Image) -> Labels:
    """Any image of whole numbers, with integer ids."""
    array = image.array
    if image.has_channels or (array.dtype.kind == "f" and not np.array_equal(array, np.rint(array))):
        raise InputError(f"{image.name} holds colours or fractions, so it is not a label map; choose the segmentation")
    array = array if array.dtype.kind in "iu" else array.astype(np.int32)
    return replace(Labels.of(image), array=array, modality=None)


def background_id(labels: Image) -> int | None:
    """The id that strokes in the background have. A legend that only names the 0 has none."""
    names = Labels.of(labels).names
    return next((label for label, name in names.items() if label and name.strip().lower() == BACKGROUND), None)


def structures_alone(labels: Labels) -> Labels:
    """Without strokes in the background, and without the names of classes that are painted nowhere."""
    if (background := background_id(labels)) is not None:
        labels = Labels.of_layers([x.with_array(np.where(x.array == background, 0, x.array)) for x in labels.layers()])
    return replace(labels, names={label: labels.names[label] for label in labels.ids() if label in labels.names})


def are_strokes(labels: Labels) -> bool:
    """Whether unpainted means unknown: the background is a class, or nearly all that is painted lies in lone slices."""
    if background_id(labels) is not None or labels.ndim == 2:
        return background_id(labels) is not None
    painted = labels.array != 0
    joined = painted.copy()
    for axis in np.flatnonzero(np.array(painted.shape) > 2):
        planes, beside = np.moveaxis(painted, axis, 0), np.zeros_like(np.moveaxis(painted, axis, 0))
        beside[1:] = planes[:-1]
        beside[:-1] |= planes[1:]
        joined &= np.moveaxis(beside, 0, axis)
    return bool(np.count_nonzero(joined) < 0.3 * np.count_nonzero(painted))


def spacing_for(image: Image, voxels: int) -> float:
    """The scan's working spacing in mm, raised until it has about that many voxels at most."""
    own = working_spacing_mm(image)
    return own * max(Grid.covering(image.grid.corners(), own).size / voxels, 1) ** (1 / image.ndim)


def painted_voxels(labels: Image, grid: Grid, limit: int = 1_000_000) -> tuple[np.ndarray, np.ndarray]:
    """The (count, n) voxels of `grid` under an even sample of the painted ones, and their ids."""
    flat, step = labels.array.ravel(), np.count_nonzero(labels.array) // limit + 1
    parts = map_chunks(lambda start, stop: start + np.flatnonzero(flat[start:stop])[::step], len(flat), 1 << 22)
    places = np.unravel_index(np.concatenate(parts), labels.array.shape)
    voxels = np.floor(grid.to_index(labels.grid.to_world(np.column_stack(places))) + 0.5).astype(np.intp)
    inside = ((voxels >= 0) & (voxels < grid.shape)).all(1)
    return voxels[inside], labels.array[places][inside]


def not_overlapping(labels: str, image: str) -> InputError:
    return InputError(
        f"{labels} does not overlap {image}; choose the labels that were drawn on this image, "
        "and save them with its origin and spacing"
    )


def check_dimensions(labels: Image, image: Image) -> None:
    if labels.ndim != image.ndim:
        raise InputError(f"{labels.name} is {labels.ndim}D but {image.name} is {image.ndim}D; choose its own labels")


def on_grid_of(image: Image, labels: Labels) -> Labels:
    """The labels on the image's own grid. Some of what is painted must lie on it."""
    check_dimensions(labels, image)
    placed = resample(labels, image.grid, labels=True)
    if labels.array.any() and not placed.array.any():
        raise not_overlapping(labels.name, image.name)
    return as_labels(placed)


def ids_on(grid: Grid, labels: Labels, *, strokes: bool) -> np.ndarray:
    """The labels on a working grid. Strokes are kept even where they are thinner than its voxels."""
    ids = resample(labels, grid, labels=True).array
    if strokes:
        voxels, painted = painted_voxels(labels, grid)
        ids[*voxels.T] = painted
    return ids
