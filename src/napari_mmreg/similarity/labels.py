"""Matching classes: the channels that two label maps, or two classifiers' probabilities, are compared by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.features.smoothing import smooth
from napari_mmreg.geometry import Image, resample
from napari_mmreg.io.labels import Labels
from napari_mmreg.parallel import map_chunks, map_items
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.simd import LANES
from napari_mmreg.similarity.interface import Measure, Side, Similarity, VectorMeasure
from napari_mmreg.warping import looks_like_labels

MAX_LABELS = 256
_BLURS = ((0.7, 1.0), (3.0, 0.7), (8.0, 0.5))  # σ in voxels, and gain
_SPECK = 1 / 64
_WIDEST = 32  # channels; more labels than this share them

Trust = Callable[[np.ndarray, np.ndarray], float]
"""From one organ's fixed and moving (z, y, x) mask, how much it counts: above 0, and at most 1."""


def class_channels(memberships: Sequence[np.ndarray], gains: np.ndarray) -> np.ndarray:
    """Packed channels from each class's (z, y, x) membership, from 0 to 1, and its gain, up to 1.

    Spare lanes hold blurred copies, which draw a class towards its partner before the two overlap.
    """
    count = len(memberships)
    out = np.zeros((*memberships[0].shape, -(-count // LANES) * LANES), np.int8)
    blurs = _BLURS[: out.shape[3] // count]

    def plane(channel: int) -> np.ndarray:
        (sigma, gain), label = blurs[channel // count], channel % count
        blurred = smooth(memberships[label], sigma)
        blurred *= np.float32(127 * gain * gains[label] / (max(blurred.max(), 0.05) if channel >= count else 1))
        return blurred.astype(np.int8)

    planes, rows = map_items(plane, range(count * len(blurs))), out.reshape(-1, out.shape[3])

    def interleave(start: int, stop: int) -> None:
        rows[start:stop, : len(planes)] = np.stack([part.ravel()[start:stop] for part in planes]).T

    map_chunks(interleave, len(rows), 1 << 14)
    return out


def size_gains(sizes: np.ndarray) -> np.ndarray:
    """Gains under which every organ pulls alike: the cost of a shift goes as the surface times the gain squared.

    A speck counts as no smaller than `_SPECK` of the largest, or it would drown the rest.
    """
    sizes = np.maximum(sizes, max(_SPECK * sizes.max(), 1))
    return (sizes.min() / sizes) ** (1 / 3)


@dataclass
class ClassMatch(VectorMeasure):
    """The squared distance between class memberships."""

    describe: Callable[[Volume, Side], np.ndarray]
    oriented = False

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return self.describe(volume, side)


def _in_wide_regions(image: Image) -> bool:
    """Regions that are numbered in their order look like a ramp to a guess, but the user says that they are labels."""
    rows = np.nan_to_num(image.array[:: len(image.array) // 32 + 1])
    inside = rows[..., 1:] != rows.min()
    whole = not image.has_channels and np.array_equal(rows, np.rint(rows))
    return bool(whole and np.sum(inside & (rows[..., 1:] != rows[..., :-1])) < 0.15 * np.sum(inside))


@dataclass(eq=False)
class LabelOverlap(Similarity):
    """Registration by two label maps, with no training. Labels that only one map has are left out.

    Without the maps, the fixed and the moving image are taken to be label maps themselves.
    """

    fixed: Image | None = None
    moving: Image | None = None
    name: str = "labels"

    def _on(self, volume: Volume, side: Side) -> Labels:
        labels = (self.fixed if side == "fixed" else self.moving) or volume.source
        assert labels is not None
        if looks_like_labels(labels) or _in_wide_regions(labels):
            placed = resample(labels, volume.grid, volume.transform, labels=True)
            if placed.array.dtype.kind not in "iu":
                placed = placed.with_array(np.rint(np.nan_to_num(placed.array)).astype(np.int64))
            if len(Labels.of(placed).ids()) <= MAX_LABELS:
                return Labels.of(placed)
        raise InputError(
            f"{labels.name} is not a map of up to {MAX_LABELS} whole-numbered labels; choose the segmentation, "
            "or register the scans by another similarity, with their labels as outlines"
        )

    def measures(self, fixed: Volume, moving: Volume) -> Sequence[tuple[float, Measure]]:
        return [self.match(fixed, moving)[:2]]

    def match(self, fixed: Volume, moving: Volume, trust: Trust | None = None) -> tuple[float, ClassMatch, np.ndarray]:
        """The measure's weight, the measure, and the (z, y, x) mask of the fixed scan's labels that it uses."""
        maps = {"fixed": self._on(fixed, "fixed"), "moving": self._on(moving, "moving")}
        for labels in maps.values():
            if not labels.array.any():
                raise InputError(f"{labels.name} has no label inside its image; paint it, or check its position")
        shared = sorted({*maps["fixed"].ids()} & {*maps["moving"].ids()})
        if not shared:
            raise InputError(
                f"{maps['fixed'].name} and {maps['moving'].name} share no label; "
                "give each organ one name or number in both"
            )

        def members(side: Side, group: Sequence[int]) -> np.ndarray:
            labels = maps[side]
            found = labels.overlaps.showing(group) > 0 if labels.overlaps else np.isin(labels.array, group)
            return found.reshape((1, *found.shape)[-3:])

        weight = 1.0
        if len(shared) <= _WIDEST:
            groups = [[label] for label in shared]
            sizes = np.array([[np.count_nonzero(members(side, group)) for side in get_args(Side)] for group in groups])
            gains = size_gains(sizes.max(1))
            if trust:
                trusts = np.array([trust(members("fixed", group), members("moving", group)) for group in groups])
                weight = float(np.average(trusts, weights=gains**2 * sizes[:, 1] + 1e-9))  # see `VectorTerm`
                gains *= np.sqrt(trusts)
                gains /= gains.max()
        else:  # each label lights a few channels, in a pattern of its own
            patterns = np.random.default_rng(0).random((_WIDEST, len(shared))).argsort(0) < 6
            gains, groups = np.ones(_WIDEST), [np.compress(lit, shared).tolist() for lit in patterns]
        match = ClassMatch(lambda _, side: class_channels([members(side, group) for group in groups], gains))
        return weight, match, members("fixed", shared)
