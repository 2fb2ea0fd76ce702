"""How well two label maps on one grid agree."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from napari_mmreg.geometry import Grid
from napari_mmreg.parallel import map_items


def label_counts(labels: np.ndarray) -> dict[int, int]:
    """The number of voxels of each label, the background aside."""
    ids, counts = np.unique(labels[labels != 0], return_counts=True)
    return dict(zip(map(int, ids), map(int, counts), strict=True))


def dice(first: np.ndarray, second: np.ndarray, ids: Sequence[int]) -> dict[int, float]:
    """Each label's Dice coefficient (Michel 2013, eq. 4.30). Every id must occur in `first`."""
    in_first, in_second, in_both = label_counts(first), label_counts(second), label_counts(first[first == second])
    return {label: 2 * in_both.get(label, 0) / (in_first[label] + in_second.get(label, 0)) for label in ids}


def surface_distances(first: np.ndarray, second: np.ndarray, grid: Grid, ids: Sequence[int]) -> dict[int, float]:
    """Each label's 95% surface distance in mm: the larger of the two directions' 95th percentiles.

    Distances run between the centres of boundary voxels. A label that either map lacks has none.
    """
    surfaces = _surfaces(first, grid), _surfaces(second, grid)
    shared = [label for label in ids if all(label in surface for surface in surfaces)]

    def distance(label: int) -> float:
        a, b = (surface[label] for surface in surfaces)
        return max(float(np.percentile(_nearest_mm(start, to), 95)) for start, to in ((a, b), (b, a)))

    return dict(zip(shared, map_items(distance, shared), strict=True))


def _nearest_mm(points: np.ndarray, surface: np.ndarray) -> np.ndarray:
    # For surfaces that lie many voxels apart, these settings are three times faster than the defaults.
    return KDTree(surface, leafsize=64, compact_nodes=False, balanced_tree=False).query(points)[0]


def _surfaces(labels: np.ndarray, grid: Grid) -> dict[int, np.ndarray]:
    """The world points of each label's voxels that share a face with another label, or with the outside."""
    padded, boundary = np.pad(labels, 1), np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        for shifted in (slice(None, -2), slice(2, None)):
            boundary |= labels != padded[tuple(shifted if a == axis else slice(1, -1) for a in range(labels.ndim))]
    boundary &= labels != 0
    order = np.argsort(labels[boundary], kind="stable")
    ids, starts = np.unique(labels[boundary][order], return_index=True)
    return dict(zip(map(int, ids), np.split(grid.to_world(np.argwhere(boundary)[order]), starts[1:]), strict=False))
