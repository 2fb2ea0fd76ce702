"""A coarse-to-fine cascade of boosted classifiers, each of which sees the one before's result (auto-context)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from napari_mmreg.features.context import Context, ContextFeatures, Level
from napari_mmreg.features.normalisation import AIR_HU, MUSCLE_HU, Profile
from napari_mmreg.features.smoothing import smooth
from napari_mmreg.learning.boosting import Trees, probabilities
from napari_mmreg.parallel import map_chunks, map_items

_VOXELS_PER_CHUNK = 8192


def tissue_levels(intensity: np.ndarray, profile: Profile, *, ct: bool = False) -> np.ndarray:
    """A scan as float32 with its background at 0 and ordinary tissue near 1, whatever its gain and offset.

    A calibrated CT gets a soft-tissue window, below which air and lung keep a little contrast. So does a scan that is
    known to be a `ct`, in any units, unless it has been windowed already.
    """
    values = intensity.astype(np.float32, copy=False)
    if not profile.in_hounsfield_units:
        values = profile.rescale(values)
        if not ct or profile.windowed:
            return np.maximum(values, 0)
        values = AIR_HU + (MUSCLE_HU - AIR_HU) * values
    return np.maximum(np.maximum((values + 200) / 250, (values - AIR_HU) / 6000), 0)


def to_bytes(levels: np.ndarray) -> np.ndarray:
    """`tissue_levels` as uint8, with hot spots compressed."""
    return (255 * np.tanh(0.6 * levels) + 0.5).astype(np.uint8)


def enlarged(maps: np.ndarray, factor: int, shape: Sequence[int]) -> np.ndarray:
    """(class, z, y, x) block means, interpolated linearly onto the `shape` voxels that they were pooled from."""
    if factor == 1:
        return maps

    def enlarge(values: np.ndarray) -> np.ndarray:
        for axis in (2, 1, 0):
            at = np.clip((np.arange(shape[axis], dtype=np.float32) + 0.5) / factor - 0.5, 0, values.shape[axis] - 1)
            low = values.take(at.astype(int), axis)
            values = values.take(np.ceil(at).astype(int), axis)
            values -= low
            values *= (at % 1).reshape(-1, *[1] * (2 - axis))
            values += low
        return values

    return np.stack(map_items(enlarge, list(maps)))


def in_doubt(earlier: np.ndarray) -> np.ndarray:
    """Where (class, z, y, x) probabilities are unsure, or near a place where they are."""
    return smooth(1 - earlier.max(0), 1.5) > 0.01


def classify(features: ContextFeatures, trees: Trees, where: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Write the probabilities of the voxels `where` into a new array, or the contiguous (class, z, y, x) `out`."""
    out = np.zeros((trees.leaves.shape[2], *where.shape), np.float32) if out is None else out
    places, flat = np.flatnonzero(where), out.reshape(len(out), -1)

    def work(start: int, stop: int) -> None:
        samples = features.at(np.array(np.unravel_index(places[start:stop], where.shape)))
        flat[:, places[start:stop]] = probabilities(trees.scores(samples))

    map_chunks(work, len(places), _VOXELS_PER_CHUNK)
    return out


@dataclass(frozen=True)
class Round:
    """Where a round works, and what it sees."""

    level: Level
    probes: np.ndarray

    def begin(
        self, context: Context, earlier: np.ndarray | None, earlier_factor: int
    ) -> tuple[ContextFeatures, np.ndarray, np.ndarray | None]:
        """Its features, the voxels that it revisits, and the earlier round's probabilities at its level."""
        if earlier is None:
            return context.features(self.probes), np.ones(context.shape, bool), None
        earlier = enlarged(earlier.astype(np.float32, copy=False), earlier_factor // self.level.factor, context.shape)
        return context.features(self.probes, earlier), in_doubt(earlier), earlier


def run_cascade(rounds: Sequence[tuple[Round, Trees]], intensity: np.ndarray) -> np.ndarray:
    """The (class, z, y, x) probabilities of a scan from `to_bytes`, at the last round's level."""
    context_at = lru_cache(1)(partial(Context, intensity))
    found, factor = None, 1
    for this, trees in rounds:
        features, where, found = this.begin(context_at(this.level), found, factor)
        found, factor = classify(features, trees, where, found), this.level.factor
    assert found is not None
    return found
