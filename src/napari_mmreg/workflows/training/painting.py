"""Labelling one scan: predictions from strokes, filling between slices, and volumes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from napari_mmreg.errors import InputError
from napari_mmreg.evaluation.overlap import label_counts
from napari_mmreg.geometry import Grid, Image, resample
from napari_mmreg.geometry.resample import index_matrix
from napari_mmreg.io.labels import Labels
from napari_mmreg.learning.segmenter import MAX_CLASSES
from napari_mmreg.learning.strokes import StrokeLearner
from napari_mmreg.mrf.smoothing import most_likely
from napari_mmreg.parallel import check_cancelled, map_chunks
from napari_mmreg.preparation.scan import clean
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.models.segmentation import levels_of
from napari_mmreg.workflows.training.labelled import (
    BACKGROUND,
    background_id,
    check_dimensions,
    not_overlapping,
    painted_voxels,
    spacing_for,
)

_WORKING_VOXELS = 3_000_000
_VOXELS_PER_STEP = 1 << 16
_PAINTED_SAMPLES = 200_000


def volumes_ml(labels: Image) -> dict[int, float]:
    """Each label's volume in ml or, in 2D, its area in cm²."""
    unit = abs(np.linalg.det(labels.affine)) / 10**labels.ndim
    return {label: count * unit for label, count in label_counts(labels.array).items()}


@dataclass(frozen=True, eq=False)
class Prediction:
    """Class probabilities on a working grid. While it is being filled in, the rest has none."""

    ids: Sequence[int]
    """Each class's label. The background's is 0."""
    shares: np.ndarray
    """uint8 (class, z, y, x), out of 255."""
    grid: Grid

    def probabilities(self, grid: Grid) -> np.ndarray:
        """(class, *grid.shape). It reads only the part that `grid` covers."""
        corners, shape = self.grid.to_index(grid.corners()), np.array(self.grid.shape)
        low = np.clip(np.floor(corners.min(0)), 0, shape - 1).astype(int)
        box = tuple(map(slice, low, np.clip(np.floor(corners.max(0)) + 2, low + 1, shape).astype(int)))
        part = np.moveaxis(self.shares.reshape(-1, *shape)[:, *box], 0, -1)
        return np.moveaxis(resample(Image(part, self.grid[box].affine), grid).array, -1, 0) / 255

    def labels(self, grid: Grid) -> np.ndarray:
        """The likeliest class's id at each voxel of `grid`, and 0 where there is no prediction."""
        ids = np.array(self.ids, np.result_type(*map(np.min_scalar_type, self.ids)))

        def work(start: int, stop: int) -> np.ndarray:
            found = self.probabilities(grid[start:stop])
            return ids[most_likely(found)] * found.any(0)

        return np.concatenate(map_chunks(work, grid.shape[0], 4 * _VOXELS_PER_STEP * grid.shape[0] // grid.size))

    def volumes_ml(self) -> dict[int, float]:
        ids = np.array(self.ids)[most_likely(self.shares)] * self.shares.any(0)
        return volumes_ml(Image(ids.reshape(self.grid.shape), self.grid.affine))

    def under(self, painted: Labels) -> Labels:
        """Complete labels on the grid of `painted`: what was painted, and elsewhere the prediction."""
        array = np.where(painted.array != 0, painted.array, self.labels(painted.grid))
        background = background_id(painted)
        array[array == background] = 0
        names = {label: name for label, name in painted.names.items() if label != background}
        colours = {label: colour for label, colour in painted.colours.items() if label != background}
        return Labels(array, painted.affine, painted.name, None, names, colours)


class Painter:
    """A scan that is ready for strokes. Making it takes about a second; each prediction after that is quick."""

    def __init__(self, image: Image) -> None:
        image = clean(image)
        volume = Volume.of(image, Grid.covering(image.grid.corners(), spacing_for(image, _WORKING_VOXELS)))
        self._grid, self._valid = volume.grid, volume.valid
        self._image = Image(volume.valid.reshape(self._grid.shape), self._grid.affine, image.name)  # for messages
        self._learner = StrokeLearner(levels_of(volume))

    def _examples(self, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """Labelled (3, count) working voxels, and their ids with the background as 0."""
        check_dimensions(labels, self._image)
        if not labels.array.any():
            raise InputError(
                f"Nothing is painted in {labels.name} yet; paint a stroke in an organ, and one in the {BACKGROUND}"
            )
        voxels, ids = painted_voxels(labels, self._grid, _PAINTED_SAMPLES)
        if not len(ids):
            raise not_overlapping(labels.name, self._image.name)
        if (background := background_id(labels)) is not None:
            ids = np.where(ids == background, 0, ids)
        else:
            blank, zeros = painted_voxels(labels.with_array(labels.array == 0), self._grid, _PAINTED_SAMPLES)
            voxels, ids = np.concatenate([voxels, blank]), np.append(ids, np.zeros(len(zeros), ids.dtype))
        return np.pad(voxels, ((0, 0), (3 - labels.ndim, 0))).T, ids

    def predict(
        self,
        labels: Labels,
        first: tuple[int, np.ndarray] | None = None,
        report: Callable[[Prediction, float], None] = lambda prediction, fraction: None,
    ) -> Prediction:
        """Learn from the labels, and classify every voxel. If they have a background class, unpainted is unknown.

        `first` is a (z, y, x) axis and a world point: that slice is done first, then those nearest to it. `report`
        gets the prediction as it fills in, and the fraction done.
        """
        voxels, painted = self._examples(labels)
        ids, classes = np.unique(painted, return_inverse=True)
        if len(ids) < 2 and ids[0]:
            only = labels.names.get(ids[0], f"label {ids[0]}")
            raise InputError(f"Only {only} is painted; paint the {BACKGROUND} around it too")
        if len(ids) < 2:
            raise InputError(f"Only the {BACKGROUND} is painted; paint an organ too")
        if len(ids) > MAX_CLASSES:
            raise InputError(f"{labels.name} has {len(ids)} classes, and the limit is {MAX_CLASSES}; merge some")
        predict = self._learner.fit(voxels, classes, len(ids), background=ids.tolist().index(0) if 0 in ids else None)
        shape = self._valid.shape
        prediction = Prediction(ids.tolist(), np.zeros((len(ids), *shape), np.uint8), self._grid)
        axis, at = 0, 0.0
        if first and shape[0] > 1:
            axis, at = first[0], index_matrix(self._grid)[first[0]] @ np.append(first[1], 1)
        order = np.argsort(np.abs(np.arange(shape[axis]) - at), kind="stable")
        step = max(_VOXELS_PER_STEP * shape[axis] // self._valid.size, 2)
        for start in range(0, len(order), step):
            planes = order[start : start + step]
            where = np.array(np.nonzero(self._valid.take(planes, axis)))
            where[axis] = planes[where[axis]]
            prediction.shares[:, *where] = predict(where) * 255 + 0.5
            report(prediction, min((start + step) / len(order), 1))
        return prediction


def _signed_distances(mask: np.ndarray) -> np.ndarray:
    return ndimage.distance_transform_edt(mask) - ndimage.distance_transform_edt(~mask)


def fill_between(labels: np.ndarray, label: int, axis: int) -> tuple[np.ndarray, ...]:
    """The indices of the unpainted voxels that join a label's painted slices across `axis`.

    Each outline morphs into the next (their signed distances are mixed) while it moves from centre to centre. A
    slice that the label only crosses as a thin line, from painting in another plane, counts as unpainted.
    """
    planes = np.moveaxis(labels == label, axis, 0)
    drawn = [k for k in np.flatnonzero(planes.any((1, 2))) if ndimage.binary_erosion(planes[k], np.ones((2, 2))).any()]
    filled = np.zeros_like(planes)
    for low, high in pairwise(drawn):
        check_cancelled()
        if high - low > 1:
            box = ndimage.find_objects((planes[low] | planes[high]).astype(np.uint8))[0]
            ends = [np.pad(planes[k][box], 1) for k in (low, high)]
            path = np.subtract(ndimage.center_of_mass(ends[1]), ndimage.center_of_mass(ends[0]))
            start, end = map(_signed_distances, ends)
            for k in range(low + 1, high):
                t = (k - low) / (high - low)
                mixed = (1 - t) * ndimage.shift(start, t * path, order=1, mode="nearest")
                mixed += t * ndimage.shift(end, (t - 1) * path, order=1, mode="nearest")
                filled[k][box] = mixed[1:-1, 1:-1] > 0
    return np.nonzero(np.moveaxis(filled, 0, axis) & (labels == 0))


def warm_up() -> None:
    """Compile the kernels, or load them from the cache."""
    noise = np.random.default_rng(0).random((8, 8, 8), np.float32)
    labels = Labels((noise > 0.5).astype(np.uint8), np.eye(4))
    Painter(Image(noise, np.eye(4))).predict(labels).labels(labels.grid)
