"""Altered copies of a labelled scan, which stand in for other people and other scanners."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import expm

from napari_mmreg.features.context import brightness
from napari_mmreg.features.smoothing import smooth
from napari_mmreg.geometry import Grid, Image, sample
from napari_mmreg.learning.cascade import enlarged, to_bytes

UNKNOWN = 255
_GAIN, _CLASS_GAIN, _GAMMA, _STRAIN = 0.12, 0.1, 0.18, 0.07  # standard deviations of their logarithms
_CAST = 0.03
_TAIL = 0.7  # likewise, of a class gain's own spread: now and then an organ is far darker or brighter than usual
_BEND, _TRIM = 0.03, 0.15  # shares of the scan's length: the typical displacement, and the most trimmed from a side
# Deeper cuts leave organs out, and teach that the likeliest place for one need not hold it.
_CUT_CHANCES, _CUT = (0.3, 0.04, 0.08), (0.3, 0.75)  # across z, y or x; and the least and the most that one takes


@dataclass(frozen=True, eq=False)
class Labelled:
    """A scan on its working grid. Arrays are (z, y, x)."""

    levels: np.ndarray
    """From `tissue_levels`, with any tints: see `brightness`."""
    classes: np.ndarray
    """uint8: the class's number, or UNKNOWN."""

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of voxels of each class."""
        return np.bincount(self.classes.ravel(), minlength=UNKNOWN)[:UNKNOWN]

    @property
    def complete(self) -> bool:
        """Whether it is labelled all over, and not in strokes or on some slices."""
        return bool(self.sizes.sum() > 0.9 * self.classes.size)

    def dice(self, found: np.ndarray, classes: int) -> np.ndarray:
        """Each class's Dice with `found`, on the labelled voxels; NaN for a class that the scan lacks."""
        hits = np.bincount(found[found == self.classes], minlength=classes)
        claimed, sizes = np.bincount(found[self.classes != UNKNOWN], minlength=classes), self.sizes[:classes]
        return 2 * hits / np.where(sizes, claimed + sizes, np.nan)


def _waves(shape: np.ndarray, count: int, spread: float, rng: np.random.Generator) -> np.ndarray:
    """`count` random fields that change over a quarter of the scan's length."""
    block = int(shape.max() // 4 + 1)
    return enlarged(spread * rng.standard_normal((count, *-(-shape // block)), np.float32), block, shape.tolist())


def altered(scan: Labelled, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The scan turned, stretched, bent and cropped, with another contrast, a bias field, and each class's own gain.

    Returns it as `to_bytes` does, and for each of its voxels the flat index of the scan's voxel that it shows.
    """
    shape = np.array(scan.classes.shape)
    levels = brightness(scan.levels) * np.exp(_waves(shape, 1, _GAIN, rng)[0] + rng.normal(0, _GAIN))
    if scan.complete:  # a gain under strokes alone would give them away
        gains = np.exp(rng.normal(0, _CLASS_GAIN * rng.lognormal(0, _TAIL, UNKNOWN + 1)).clip(-2, 2), dtype=np.float32)
        gains[0] = 1
        levels *= smooth(gains[scan.classes], 0.7)
    levels **= np.float32(np.exp(rng.normal(0, _GAMMA)))
    if scan.levels.ndim == 4:  # another saturation and cast, as from another batch of stain
        tints = 1 + (scan.levels[..., 1:] - 1) * np.exp(rng.normal(0, _GAMMA, 2)) + rng.normal(0, _CAST, 2)
        levels = np.concatenate([levels[..., None], tints.clip(0)], 3, dtype=np.float32)

    turn = rng.normal(0, _STRAIN, (3, 3))
    strain = turn - turn.T + rng.normal(0, _STRAIN, (3, 3)) + rng.normal(0, _STRAIN) * np.eye(3)
    thin = shape < shape.max() / 4  # tilting a slab would push most of it out of view
    strain[thin] = strain[:, thin] = 0
    shares = rng.random((2, 3)) ** 2 * _TRIM
    for axis in np.flatnonzero(rng.random(3) < _CUT_CHANCES).tolist():
        shares[rng.integers(2), axis] = rng.uniform(*_CUT)
    trim = (shares * shape).astype(int)
    size, to_source = shape - trim.sum(0), np.eye(4)
    to_source[:3, :3] = expm(strain)
    to_source[:3, 3] = trim[0] + (size - 1) / 2 - to_source[:3, :3] @ (size - 1) / 2
    points, nearest = Grid(tuple(size), to_source).points(), np.zeros(size, np.int32)
    for axis, bend in enumerate(_waves(size, 3, _BEND, rng)):
        points[..., axis] = along = np.clip(points[..., axis] + bend * int(shape[axis]), 0, shape[axis] - 1)
        nearest = nearest * int(shape[axis]) + (along + 0.5).astype(np.int32)
    return to_bytes(sample(Image(levels, np.eye(4)), points)), nearest
