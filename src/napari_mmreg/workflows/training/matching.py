"""Finding the training pairs whose two scans do not belong together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from napari_mmreg.features.pooling import pool
from napari_mmreg.preparation.intensity import rescaled
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.models.modalities import side_statistics, sidedness, sides_differ

_BINS = 16  # and one more, for no data
_VOXELS = 300_000
_SHIFT = 3  # voxels of a sketch
_OTHERS = 5
_CLEARLY, _BARELY = 1.15, 1.03  # ratios of mutual information


@dataclass(frozen=True, eq=False)
class Sketch:
    """An aligned pair in small: for each side, (z, y, x) bins of its intensity and of any chroma."""

    fixed: list[np.ndarray]
    moving: list[np.ndarray]

    @classmethod
    def of(cls, volumes: Sequence[Volume], chromas: Sequence[Sequence[np.ndarray]]) -> "Sketch":
        """The fixed and the moving volume are on one grid."""

        def binned(plane: Volume) -> np.ndarray:
            values = np.where(plane.valid, rescaled(plane, equalise=0.5), np.float32(np.nan))
            while values.size > _VOXELS:
                values = pool(values)
            return np.nan_to_num(np.minimum(values * _BINS, _BINS - 1), nan=_BINS).astype(np.uint8)

        fixed, moving = (
            [binned(volume), *(binned(replace(volume, intensity=plane)) for plane in planes)]
            for volume, planes in zip(volumes, chromas, strict=True)
        )
        return cls(fixed, moving)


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


def _matches(pair: Sketch, strangers: Sequence[Sequence[np.ndarray]]) -> bool:
    """Whether no shift fits better, and the fit is either sharp or clearly better than with other people's scans."""

    def fit(moving: Sequence[np.ndarray], shift: np.ndarray | int = 0) -> float:
        return max(_information(*planes, shift) for planes in product(pair.fixed, moving))

    own, steps = fit(pair.moving), _SHIFT * np.eye(3, dtype=int)[np.array(pair.fixed[0].shape) > 8 * _SHIFT]
    shifted = max((fit(pair.moving, step) for step in (*steps, *-steps)), default=0.0)
    by_chance = np.quantile([fit(other) for other in strangers], 0.5, method="lower")
    return bool(shifted < _BARELY * own and own > _CLEARLY * min(shifted, by_chance))


def _is_swapped(index: int, signatures: Sequence[Sequence[np.ndarray]]) -> bool:
    """Whether a pair's sides differ as the other pairs' do, but the other way round."""
    others = [pair for other, pair in enumerate(signatures) if other != index]
    if len(others) < 2:
        return False
    statistics = side_statistics(*zip(*others, strict=True))
    return sides_differ(statistics) and sidedness(statistics, *signatures[index]) < -0.5


def unmatched(pairs: Sequence[Sketch], signatures: Sequence[Sequence[np.ndarray]]) -> list[int]:
    """The indices of the pairs that show two people, are not aligned, or have their sides exchanged.

    For a lone pair, its own mirror image stands in for another person.
    """
    found = []
    for index, pair in enumerate(pairs):
        strangers = [other.moving for other in (*pairs[index + 1 :], *pairs[:index])][:_OTHERS]
        strangers = strangers or [[plane[..., ::-1] for plane in pair.moving]]
        if not _matches(pair, strangers) or _is_swapped(index, signatures):
            found.append(index)
    return found
