"""What strokes or a model make of one scan: its classes' probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_mmreg.evaluation.overlap import label_counts
from napari_mmreg.geometry import Grid, Image, resample
from napari_mmreg.io.labels import Labels
from napari_mmreg.mrf.smoothing import most_likely
from napari_mmreg.parallel import map_chunks, map_items
from napari_mmreg.similarity.models.segmentation import Classified
from napari_mmreg.workflows.training.labelled import background_id

_VOXELS_PER_CHUNK = 1 << 18
_SURE = 25  # a share this near to 0 or 255 is not in doubt


def volumes_ml(labels: Image) -> dict[int, float]:
    """Each label's volume in ml or, in 2D, its area in cm²."""
    unit = abs(np.linalg.det(labels.affine)) / 10**labels.ndim
    return {label: count * unit for label, count in label_counts(labels.array).items()}


@dataclass(frozen=True, eq=False)
class Prediction:
    """Class probabilities on a working grid. Where the scan has no data, there are none."""

    ids: Sequence[int]
    """Each class's label. The background's is 0."""
    shares: np.ndarray
    """uint8 (class, z, y, x), out of 255."""
    grid: Grid

    @classmethod
    def proposed(cls, ids: Sequence[int], found: Classified) -> "Prediction":
        """A model's. Half of each voxel goes to the class that its MRF chose, which is then the likeliest."""
        shares = (127 * found.probabilities).astype(np.uint8)
        for number, share in enumerate(shares):
            share[found.classes == number] += 128
        return cls(ids, shares * found.volume.valid, found.volume.grid)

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

        return np.concatenate(map_chunks(work, grid.shape[0], _VOXELS_PER_CHUNK * grid.shape[0] // grid.size))

    def shares_on(self, grid: Grid) -> np.ndarray:
        """`shares` on another grid."""

        def work(share: np.ndarray) -> np.ndarray:
            placed = resample(Image(share.reshape(self.grid.shape), self.grid.affine), grid).array
            return (placed + 0.5).astype(np.uint8).reshape((1, *grid.shape)[-3:])

        return np.array(map_items(work, list(self.shares)))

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
        return Labels(array, painted.affine, painted.name, None, names, colours, predicted=True).in_space(painted.space)

    def doubts(self, axis: int) -> np.ndarray:
        """For each slice across an axis of its grid, roughly how much of the organs' Dice is in doubt there."""
        others = tuple(other for other in range(3) if other != axis + 3 - self.grid.ndim)

        def work(share: np.ndarray) -> np.ndarray:
            unsure = np.maximum(np.minimum(share, 255 - share), _SURE) - np.uint8(_SURE)
            return unsure.sum(others, np.uint32) / (share.sum(dtype=float) + 255)

        return np.sum(map_items(work, [share for label, share in zip(self.ids, self.shares, strict=True) if label]), 0)

    def least_certain(self, axis: int, passed: Sequence[np.ndarray] = ()) -> np.ndarray | None:
        """A world point in the most doubtful slice that is not near one of the `passed` points. None if none is."""
        doubts = self.doubts(axis)
        for point in passed:
            doubts[np.abs(np.arange(len(doubts)) - self.grid.to_index(point)[axis]) < len(doubts) / 25 + 0.5] = 0
        index = (np.array(self.grid.shape) - 1) / 2
        index[axis] = doubts.argmax()
        return self.grid.to_world(index) if doubts.any() else None
