"""How well two label maps on one grid agree."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np
from scipy.spatial import KDTree

from napari_mmreg.geometry import Grid, Image, Transform, resample
from napari_mmreg.io.labels import Labels
from napari_mmreg.io.overlaps import Regions, apart
from napari_mmreg.parallel import map_items

_UNNAMED = re.compile(r"(segment|label)?\d*")


def label_counts(labels: np.ndarray) -> dict[int, int]:
    """The number of voxels of each label, the background aside."""
    ids, counts = np.unique(labels[labels != 0], return_counts=True)
    return dict(zip(map(int, ids), map(int, counts), strict=True))


def dice(first: np.ndarray, second: np.ndarray, ids: Sequence[int]) -> dict[int, float]:
    """Each label's Dice coefficient (Michel 2013, eq. 4.30). Every id must occur in `first`."""
    in_first, in_second, in_both = label_counts(first), label_counts(second), label_counts(first[first == second])
    return {label: 2 * in_both.get(label, 0) / (in_first[label] + in_second.get(label, 0)) for label in ids}


def surface_distances(
    first: np.ndarray, second: np.ndarray, grid: Grid, ids: Sequence[int]
) -> tuple[dict[int, float], dict[int, float]]:
    """Each label's mean and 95% surface distance in mm.

    The mean is over both surfaces, and the other the larger of the two directions' 95th percentiles. Distances run
    between the centres of boundary voxels. A label that either map lacks has none.
    """
    surfaces = _surfaces(first, grid), _surfaces(second, grid)
    shared = [label for label in ids if all(label in surface for surface in surfaces)]

    def distances(label: int) -> tuple[float, float]:
        a, b = (surface[label] for surface in surfaces)
        both = _nearest_mm(a, b), _nearest_mm(b, a)
        return float(np.concatenate(both).mean()), max(float(np.percentile(each, 95)) for each in both)

    found = dict(zip(shared, map_items(distances, shared), strict=True))
    return {label: mean for label, (mean, _) in found.items()}, {label: high for label, (_, high) in found.items()}


def compare_labels(
    transform: Transform, fixed: Image, moving: Image, ids: Sequence[int]
) -> dict[str, dict[int, float]]:
    """The `dice`, `mean_surface_mm` and `surface_mm` of each id, on the fixed labels' grid."""
    sides = Labels.of(fixed), Labels.of(resample(moving, fixed.grid, transform, labels=True))
    found: dict[str, dict[int, float]] = {"dice": {}, "mean_surface_mm": {}, "surface_mm": {}}
    for group in apart(ids, [inside for side in sides if side.overlaps for inside in side.overlaps.members]):
        first, second = (side.overlaps.showing(group) if side.overlaps else side.array for side in sides)
        figures = dice(first, second, group), *surface_distances(first, second, fixed.grid, group)
        for values, more in zip(found.values(), figures, strict=True):
            values |= more
    return {key: dict(sorted(values.items())) for key, values in found.items()}


def label_names(ids: Sequence[int], fixed: Image | None, moving: Image | None) -> dict[int, str]:
    names = {**getattr(moving, "names", {}), **getattr(fixed, "names", {})}
    return {label: names.get(label, f"label {label}") for label in ids}


def numbered_like(fixed: Image, moving: Image) -> Image:
    """The moving labels, renumbered so that an id means the same structure in both.

    Two structure sets often list their contours in different orders. Where the maps have a name in common, names
    decide, and a named structure with no namesake gets an id of its own. Otherwise the ids do.
    """
    ours, theirs = _ids_by_name(fixed), _ids_by_name(moving)
    if not isinstance(moving, Labels) or not ours.keys() & theirs.keys():
        return moving
    changes = {label: ours[name] for name, label in theirs.items() if name in ours}
    present = {*moving.ids(), *moving.names}
    spare = count(max(present | {*ours.values()} | {int(fixed.array.max())}) + 1)
    for label in sorted(present - changes.keys()):
        taken = label in changes.values() or (label in ours.values() and label in theirs.values())
        changes[label] = next(spare) if taken else label
    if all(old == new for old, new in changes.items()):
        return moving
    regions = moving.regions()
    regions = Regions.numbered(regions.array, [tuple(changes.get(one, one) for one in ids) for ids in regions.members])
    names = {changes[label]: name for label, name in moving.names.items()}
    colours = {changes[label]: colour for label, colour in moving.colours.items() if label in changes}
    return replace(moving, array=regions.top, overlaps=regions, names=names, colours=colours)


def _ids_by_name(labels: Image) -> dict[str, int]:
    """The names that tell one structure, without regard to letter case or punctuation."""
    names = {label: re.sub(r"[\W_]", "", name.casefold()) for label, name in getattr(labels, "names", {}).items()}
    uses = Counter(names.values())
    # Slicer calls segments Segment_1 and so on, which says nothing of what they are.
    return {name: label for label, name in names.items() if uses[name] == 1 and not _UNNAMED.fullmatch(name)}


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
