"""Labelling one scan: spreading strokes, correcting a model's proposal, and filling between slices."""

from itertools import pairwise

import numpy as np
from scipy import ndimage

from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Grid, Image
from napari_mmreg.io.labels import Labels
from napari_mmreg.learning.segmenter import MAX_CLASSES
from napari_mmreg.learning.strokes import StrokeLearner, Strokes
from napari_mmreg.parallel import check_cancelled, job
from napari_mmreg.preparation.scan import clean
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.models.segmentation import levels_of
from napari_mmreg.workflows.training.labelled import (
    BACKGROUND,
    as_labels,
    background_id,
    check_dimensions,
    not_overlapping,
    on_grid_of,
    painted_voxels,
    spacing_for,
)
from napari_mmreg.workflows.training.prediction import Prediction

_WORKING_VOXELS = 3_000_000
_PAINTED_SAMPLES = 200_000


def segment_strokes(image: Image, strokes: Image) -> Labels:
    """Fill the organs that have strokes in them, up to their edges. The result is on the image's grid.

    `strokes` is 0 where nothing is painted, and has a class named "background" for strokes around the organs. Each
    separate object needs a stroke of its own.
    """
    for role, given, reader in (("image", image, "read_image"), ("strokes", strokes, "read_labels")):
        if not isinstance(given, Image):
            raise InputError(f"{role} is a {type(given).__name__}; give what {reader} returns")
    with job():
        painted = as_labels(strokes)
        return Painter(image).predict(painted).under(on_grid_of(image, painted))


class Painter:
    """A scan that is ready for strokes. Making it takes about a second; each prediction after that is quicker."""

    def __init__(self, image: Image) -> None:
        image = clean(image)
        volume = Volume.of(image, Grid.covering(image.grid.corners(), spacing_for(image, _WORKING_VOXELS)))
        self._grid, self._valid = volume.grid, volume.valid
        self._image = Image(volume.valid.reshape(self._grid.shape), self._grid.affine, image.name)  # for messages
        self._learner = StrokeLearner(levels_of(volume, tinted=True))
        self._proposal: tuple[Prediction, np.ndarray] | None = None

    def _examples(self, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
        """Painted (3, count) working voxels, and their ids with the background as 0."""
        check_dimensions(labels, self._image)
        if (background := background_id(labels)) is None:
            raise InputError(
                f"{labels.name} has no class named {BACKGROUND}, so it holds complete labels and not strokes; "
                "give that name to the strokes around the organs"
            )
        if not labels.array.any():
            raise InputError(
                f"Nothing is painted in {labels.name} yet; paint a stroke in an organ, and one in the {BACKGROUND}"
            )
        voxels, ids = painted_voxels(labels, self._grid, _PAINTED_SAMPLES)
        if not len(ids):
            raise not_overlapping(labels.name, self._image.name)
        return np.pad(voxels, ((0, 0), (3 - labels.ndim, 0))).T, np.where(ids == background, 0, ids)

    def _on_own_grid(self, proposal: Prediction, ids: list[int]) -> np.ndarray:
        if self._proposal is None or self._proposal[0] is not proposal:
            self._proposal = proposal, proposal.shares_on(self._grid)
        shares = np.zeros((len(ids), *self._valid.shape), np.uint8)
        shares[[ids.index(label) for label in proposal.ids]] = self._proposal[1]
        return shares

    def predict(self, labels: Labels, proposal: Prediction | None = None) -> Prediction:
        """Spread the strokes over the scan or, given a model's proposal, mend it where they contradict it."""
        if proposal is not None and not labels.array.any():
            return proposal
        voxels, painted = self._examples(labels)
        ids = sorted({*np.unique(painted).tolist(), *(proposal.ids if proposal else ())})
        if len(ids) < 2 and ids[0]:
            only = labels.names.get(ids[0], f"label {ids[0]}")
            raise InputError(f"Only {only} is painted; paint the {BACKGROUND} around it too")
        if len(ids) < 2:
            raise InputError(f"Only the {BACKGROUND} is painted; paint an organ too")
        if len(ids) > MAX_CLASSES:
            raise InputError(f"{labels.name} has {len(ids)} classes, and the limit is {MAX_CLASSES}; merge some")
        strokes = Strokes(voxels, np.searchsorted(ids, painted), len(ids), ids.index(0) if 0 in ids else None)
        if proposal is None:
            shares = self._learner.spread(strokes)
        else:
            shares = self._learner.correct(self._on_own_grid(proposal, ids), strokes)
        return Prediction(ids, shares * self._valid, self._grid)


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
    strokes = Labels((3 * noise).astype(np.uint8), np.eye(4), names={2: BACKGROUND})
    segment_strokes(Image(noise, np.eye(4)), strokes)
