"""One modality's segmenter: the boosted cascade, the MRF's weights, and which classes are in one piece."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from napari_mmreg.features.context import Layout, Level, brightness
from napari_mmreg.features.smoothing import smooth
from napari_mmreg.learning.boosting import Trees
from napari_mmreg.learning.cascade import Round, run_cascade, to_bytes
from napari_mmreg.mrf.smoothing import Bias, Weights, doubt_of, most_likely, smooth_labels
from napari_mmreg.parallel import map_items

MAX_CLASSES = 32
MAX_CIRCLES = 6

_HOPELESS, _WEAK = 0.75, 0.12  # of `doubt_of`: the most anywhere, and how far above the usual a class is weak
_CUT = 0.25  # the share of an organ's widest section that a scan's edge must pass through to count as cutting it


@dataclass(frozen=True, eq=False)
class Segmenter:
    """Scans are `tissue_levels`, (z, y, x), at the spacing that it was trained on."""

    rounds: Sequence[tuple[Round, Trees]]
    weights: Weights
    bias: Bias
    connected: np.ndarray
    """For each class, whether the training scans had it in one piece."""

    @property
    def tinted(self) -> bool:
        """Whether it needs scans in colour."""
        return any(this.level.tinted for this, _ in self.rounds)

    def of_fold(self, fold: int, folds: int) -> "Segmenter":
        """With only the trees that were boosted without that fold's scans."""
        own = (Trees(*(np.split(array, folds)[fold] for array in trees)) for _, trees in self.rounds)
        return replace(
            self, rounds=[(this, Trees.joined([part], folds)) for (this, _), part in zip(self.rounds, own, strict=True)]
        )

    def probabilities(self, levels: np.ndarray) -> np.ndarray:
        """Boosting alone: float32 (class, z, y, x)."""
        return run_cascade(self.rounds, to_bytes(levels))

    def confidence(self, levels: np.ndarray) -> float:
        """How sure the first round is of the classes where it finds them. In another modality, it is unsure."""
        return 1 - float(doubt_of(run_cascade(self.rounds[:1], to_bytes(levels))).mean())

    def labels(self, levels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """The MRF's uint8 classes."""
        return smooth_labels(self.bias.applied(probabilities), to_bytes(brightness(levels)), self.weights)

    def without_strays(self, probabilities: np.ndarray) -> np.ndarray:
        """In place: a connected class all but loses its probability in and around its lesser pieces."""
        labels = most_likely(probabilities)
        boxes = ndimage.find_objects(labels + np.uint8(1), len(probabilities))

        def suppress(label: int) -> None:
            box = tuple(slice(max(axis.start - 2, 0), axis.stop + 2) for axis in boxes[label])
            pieces, sizes = pieces_of(labels[box] == label)
            strays = np.append(False, sizes < 0.5 * sizes.max())
            if strays.any():
                near = smooth(strays[pieces], 1.0) > 0.02
                near &= strays[pieces] | (pieces == 0)
                probabilities[label][box][near] *= 1e-3

        map_items(suppress, [label for label in np.flatnonzero(self.connected).tolist() if boxes[label]])
        probabilities /= probabilities.sum(0)
        return probabilities

    def weak(self, doubts: np.ndarray) -> np.ndarray:
        """Which classes, given their `doubt_of`, were found much less surely than usual."""
        return doubts > np.where(self.bias.usual > 0, self.bias.usual + _WEAK, _HOPELESS)

    def without_absent(self, probabilities: np.ndarray) -> np.ndarray:
        """In place: class 0, the background, takes over the organs that the scan does not show.

        A classifier finds some look-alike for those, weakly. But it also finds an unusual organ weakly, so that counts
        as absent only in a partial view: a slice, or a scan that cuts through one of the other organs or shows none.
        """
        doubts, labels = doubt_of(probabilities), most_likely(probabilities)
        weak = self.weak(doubts)
        sure = [label for label in range(1, len(doubts)) if not weak[label]]
        partial = not sure or len(labels) == 1 or any(_is_cut(labels == label) for label in sure)
        for label in range(1, len(doubts)):
            if weak[label] and (partial or doubts[label] > _HOPELESS):
                probabilities[0] += probabilities[label]
                probabilities[label] = 0
        return probabilities

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            "levels": np.array([this.level for this, _ in self.rounds]),
            "connected": self.connected,
            "bias": np.array(self.bias),
        }
        for index, (this, trees) in enumerate(self.rounds):
            arrays |= {f"{name}_{index}": array for name, array in {"probes": this.probes, **trees._asdict()}.items()}
        return arrays | self.weights._asdict()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], ndim: int, classes: int) -> "Segmenter":
        """Raises ValueError, TypeError or KeyError unless the arrays fit together, since kernels check no index."""
        weights, rounds, before = Weights(arrays["unary"], arrays["pairwise"]), [], 1024
        bias = Bias(*arrays.get("bias", Bias.none(classes)))  # format 1 has none
        fits = {part.shape for part in (weights.unary, arrays["connected"], *bias)} == {(classes,)}
        fits &= 2 <= classes <= MAX_CLASSES and min(part.min() for part in weights) >= 0
        fits &= weights.pairwise.shape[1:] == (classes, classes) and 1 <= len(weights.pairwise) <= MAX_CIRCLES
        for index, (factor, *flags) in enumerate(arrays["levels"].astype(int).tolist()):
            level, probes = Level(factor, *map(bool, flags)), arrays[f"probes_{index}"]
            layout = Layout(ndim, level, classes if index else 0)
            trees = Trees(*(arrays[f"{name}_{index}"] for name in Trees._fields))
            count, size = trees.features.shape
            fits = (
                fits
                and factor >= 1
                and before % factor == 0
                and [array.dtype for array in (probes, *trees)] == [np.int32, np.int32, np.uint8, np.float32]
                and probes.shape[1:] == (2, 4)
                and 0 <= probes[:, 0, 0].min() <= probes[:, :, 0].max() < layout.maps
                and -1024 < probes.min() <= probes.max() < 1024
                and size.bit_count() == 1
                and (trees.thresholds.shape, trees.leaves.shape) == ((count, size), (count, size, classes))
                and 0 <= trees.features.min() <= trees.features.max() < len(probes) + layout.summaries
            )
            rounds.append((Round(level, probes), trees))
            before = factor
        if not fits or before != 1:
            raise ValueError("its classifier's parts do not fit together")
        return cls(rounds, weights, bias, arrays["connected"].astype(bool))


def _is_cut(mask: np.ndarray) -> bool:
    sections = [np.count_nonzero(mask, others) for others in ((1, 2), (0, 2), (0, 1))]
    return any(areas[[0, -1]].max() > _CUT * areas.max() for areas in sections)


def pieces_of(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The connected pieces, numbered from 1, and their sizes."""
    pieces, count = ndimage.label(mask)
    return pieces, np.bincount(pieces[mask], minlength=count + 1)[1:]
