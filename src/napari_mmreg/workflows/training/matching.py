"""Finding the training pairs whose two scans do not belong together."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from napari_mmreg.features.pooling import pool
from napari_mmreg.features.smoothing import smooth
from napari_mmreg.preparation.intensity import rescaled
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.models.modalities import side_statistics, sidedness, sides_differ

_BINS = 16  # and one more, for no data
_VOXELS = 300_000
_SHIFT = 3  # voxels of a sketch
_OTHERS = 5
_DETAIL_VOXELS = 0.7, 3.0
_SHARP, _DISTINCT = 1.075, 1.2  # how many times the information under a shift, and with another person's scan
_SAME_PERSON = 0.97  # the correlation between two scans of one modality


class Sketch(NamedTuple):
    """A scan in small, as (z, y, x) bins: of its intensity and any chroma, and of the detail in each."""

    plain: list[np.ndarray]
    detail: list[np.ndarray]

    @classmethod
    def of(cls, volume: Volume, chroma: Sequence[np.ndarray]) -> "Sketch":
        sketch = cls([], [])
        for plane in (volume, *(replace(volume, intensity=values) for values in chroma)):
            values, valid = rescaled(plane, equalise=0.5), volume.valid.astype(np.float32)
            while values.size > _VOXELS:
                values, valid = pool(values), pool(valid)
            detail = np.subtract(*(smooth(values, width) for width in _DETAIL_VOXELS))
            detail /= np.hypot(np.std(detail, where=valid > 0) + 1e-9, detail)
            for bins, shares in zip(sketch, (values, (1 + detail) / 2), strict=True):
                bins.append(np.where(valid > 0.5, np.minimum(shares * _BINS, _BINS - 1), _BINS).astype(np.uint8))
        return sketch

    def mirrored(self) -> "Sketch":
        return Sketch(*([plane[..., ::-1] for plane in planes] for planes in self))

    def repeats(self, other: "Sketch") -> bool:
        a, b = self.plain[0], other.plain[0]
        return a.shape == b.shape and np.corrcoef(a.ravel(), b.ravel())[0, 1] > _SAME_PERSON


def _information(fixed: np.ndarray, moving: np.ndarray, shift: np.ndarray | int = 0) -> float:
    """The mutual information of two arrays of bins, whose centres lie `shift` voxels apart."""
    offsets = (np.subtract(moving.shape, fixed.shape) // 2 + shift).tolist()
    box = [
        slice(max(-at, 0), max(min(n, m - at), 0)) for n, m, at in zip(fixed.shape, moving.shape, offsets, strict=True)
    ]
    there = tuple(slice(axis.start + at, max(axis.stop + at, 0)) for axis, at in zip(box, offsets, strict=True))
    cells = fixed[tuple(box)].astype(np.intp) * (_BINS + 1) + moving[there]
    counts = np.bincount(cells.ravel(), minlength=(_BINS + 1) ** 2).reshape(_BINS + 1, -1)[:-1, :-1]
    joint = (counts + 1e-9) / (counts + 1e-9).sum()
    return float(np.sum(joint * np.log(joint / np.outer(joint.sum(1), joint.sum(0)))))


def _matches(fixed: Sketch, moving: Sketch, strangers: Sequence[Sketch]) -> bool:
    """Whether the scans fit better as they lie than shifted, and better than with other people's scans.

    Two people's heads pass the first test, and two crops that happen to share an outline the second.
    """

    def fit(other: Sketch, shift: np.ndarray | int = 0) -> np.ndarray:
        """By the plain values, and by the detail."""
        kinds = zip(fixed, other, strict=True)
        return np.array([max(_information(*planes, shift) for planes in product(*kind)) + 1e-6 for kind in kinds])

    own, steps = fit(moving), _SHIFT * np.eye(3, dtype=int)[np.array(fixed.plain[0].shape) > 4 * _SHIFT]
    shifted = np.mean([fit(moving, step) for step in (*steps, *-steps)] or [0 * own], 0)
    by_chance = np.quantile([fit(other) for other in strangers], 0.5, axis=0, method="lower")
    return bool(np.any(own > _SHARP * shifted) and np.prod(own / by_chance) > _DISTINCT**2)


def _is_swapped(index: int, signatures: Sequence[Sequence[np.ndarray]]) -> bool:
    """Whether a pair's sides differ as the other pairs' do, but the other way round."""
    others = [pair for other, pair in enumerate(signatures) if other != index]
    if len(others) < 2:
        return False
    statistics = side_statistics(*zip(*others, strict=True))
    return sides_differ(statistics) and sidedness(statistics, *signatures[index]) < -0.5


def unmatched(pairs: Sequence[Sequence[Sketch]], signatures: Sequence[Sequence[np.ndarray]]) -> list[int]:
    """The indices of the (fixed, moving) pairs that show two people, are not aligned, or have their sides exchanged.

    Where no other person is at hand, a scan's mirror image stands in for one.
    """
    found = []
    for index, (fixed, moving) in enumerate(pairs):
        others = (pair[1] for pair in (*pairs[index + 1 :], *pairs[:index]) if not fixed.repeats(pair[0]))
        strangers = list(islice(others, _OTHERS)) or [moving.mirrored()]
        if not _matches(fixed, moving, strangers) or _is_swapped(index, signatures):
            found.append(index)
    return found
