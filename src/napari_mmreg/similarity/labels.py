"""Matching classes: the channels that two label maps, or two classifiers' probabilities, are compared by."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.features.smoothing import smooth
from napari_mmreg.geometry import Image, resample
from napari_mmreg.parallel import map_chunks, map_items
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.simd import LANES
from napari_mmreg.similarity.interface import Measure, Side, Similarity, VectorMeasure

MAX_LABELS = 256
_BLURS = ((0.7, 1.0), (3.0, 0.7), (8.0, 0.5))  # σ in voxels, and gain
_WIDEST = 32  # channels; more labels than this share them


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
    """Gains that keep a large class from deciding the alignment alone."""
    return (sizes.min() / sizes) ** 0.15 if sizes.min() > 0 else np.ones(len(sizes))


@dataclass
class ClassMatch(VectorMeasure):
    """The squared distance between class memberships."""

    describe: Callable[[Volume, Side], np.ndarray]
    oriented = False

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return self.describe(volume, side)


@dataclass(eq=False)
class LabelOverlap(Similarity):
    """Registration by two label maps, with no training. Labels that only one map has are left out.

    Without the maps, the fixed and the moving image are taken to be label maps themselves.
    """

    fixed: Image | None = None
    moving: Image | None = None
    name: str = "labels"

    def _on(self, volume: Volume, side: Side) -> Image:
        labels = (self.fixed if side == "fixed" else self.moving) or volume.source
        assert labels is not None
        array = resample(labels, volume.grid, volume.transform, labels=True).array
        array = np.nan_to_num(array).reshape(volume.intensity.shape)
        return replace(labels, array=array, affine=np.eye(4))

    def measures(self, fixed: Volume, moving: Volume) -> Sequence[tuple[float, Measure]]:
        maps = {"fixed": self._on(fixed, "fixed"), "moving": self._on(moving, "moving")}
        sizes = []
        for labels in maps.values():
            ids, counts = np.unique(labels.array[labels.array != 0], return_counts=True)
            if len(ids) > MAX_LABELS or (ids != np.rint(ids)).any():
                raise InputError(
                    f"{labels.name} is not a map of up to {MAX_LABELS} whole-numbered labels; "
                    "choose the segmentation, or another similarity"
                )
            if not len(ids):
                raise InputError(f"{labels.name} has no label inside its image; paint it, or check its position")
            sizes.append(dict(zip(ids.tolist(), counts.tolist(), strict=True)))
        shared = sorted(sizes[0].keys() & sizes[1].keys())
        if not shared:
            raise InputError(
                f"{maps['fixed'].name} and {maps['moving'].name} share no label; give each organ one number in both"
            )
        if len(shared) <= _WIDEST:
            gains, groups = size_gains(np.array([sizes[0][label] for label in shared])), [[label] for label in shared]
        else:  # each label lights a few channels, in a pattern of its own
            patterns = np.random.default_rng(0).random((_WIDEST, len(shared))).argsort(0) < 6
            gains, groups = np.ones(_WIDEST), [np.compress(lit, shared).tolist() for lit in patterns]

        def describe(volume: Volume, side: Side) -> np.ndarray:
            ids = maps[side].array.astype(np.int64)
            return class_channels([np.isin(ids, group) for group in groups], gains)

        return [(1.0, ClassMatch(describe))]
