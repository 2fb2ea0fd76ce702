"""The similarities that need no training (Michel 2013, section 2.4)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.features.contrast import local_contrast
from napari_mmreg.features.mind import mind
from napari_mmreg.preparation.intensity import intensity_range, rescaled
from napari_mmreg.preparation.volume import Volume
from napari_mmreg.similarity.detail import Detail
from napari_mmreg.similarity.interface import (
    Matches,
    Measure,
    Side,
    Similarity,
    TableMeasure,
    VectorMeasure,
    bin_centres,
    correlation_table,
    standardised_bins,
)
from napari_mmreg.similarity.labels import LabelOverlap

_TINY = 1e-7


@dataclass
class Difference(TableMeasure):
    """SSD for power 2 (eq. 2.20) and SAD for power 1 (eq. 2.21), on a range that both scans share."""

    power: int
    within: tuple[float, float]

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return rescaled(volume, within=self.within)

    def table(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        costs = np.abs(np.subtract.outer(bin_centres(), bin_centres())) ** self.power
        mean = float(np.sum(joint * costs))
        return costs / (self.power * mean), mean


@dataclass
class _Statistical(TableMeasure):
    equalise: float = 0.0
    sided = False

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return rescaled(volume, equalise=self.equalise)


class Correlation(_Statistical):
    """Normalised cross-correlation (eq. 2.22)."""

    def table(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        return correlation_table(joint)


class CorrelationRatio(_Statistical):
    """The share of the moving scan's variance that the fixed scan's intensity explains."""

    def table(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        m = standardised_bins(joint.sum(0))
        residuals = (m - (joint @ m / (joint.sum(1) + _TINY))[:, None]) ** 2
        unexplained = float(np.sum(joint * residuals))
        return (residuals / (unexplained + 1e-3) - m**2) / 2, unexplained - 1


@dataclass
class MutualInformation(_Statistical):
    """Mutual information, or Studholme's normalised form (H(F) + H(M)) / H(F, M). Each table is its derivative."""

    normalised: bool = False
    polish = 4.0  # a linear fit has all the points that a histogram needs, and thick slices bias descriptors

    def table(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        # A little of the independent distribution keeps pairs that have not been seen from costing without bound.
        independent = np.outer(joint.sum(1) + _TINY, joint.sum(0) + _TINY)
        log_independent, log_joint = np.log(independent), np.log(joint + 0.02 * independent)
        marginal_entropy, joint_entropy = -np.sum(joint * log_independent), -np.sum(joint * log_joint)
        if not self.normalised:
            return log_independent - log_joint, float(joint_entropy - marginal_entropy)
        nmi = float(marginal_entropy / joint_entropy)
        return log_independent - nmi * log_joint, -nmi


class _InformationThenDetail(MutualInformation):
    def successor(self, matches: Matches) -> Measure:
        return Detail(matches)


class LocalCorrelation(VectorMeasure):
    """Local NCC: between locally standardised scans, the squared distance is 2 − 2 × the local correlation."""

    oriented = False

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return local_contrast(rescaled(volume), (2, 7))


class Mind(VectorMeasure):
    """The distance between self-similarity descriptors."""

    stride, tolerated_turn = 4, 0.25

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return mind(rescaled(volume, equalise=0.5), noise=0.012, reach=(1 / volume.thickness).tolist())


@dataclass
class Classic(Similarity):
    """A built-in similarity, by name."""

    name: str
    grid_voxels, both_ways, own_axes = 3.0, True, True

    def __post_init__(self) -> None:
        self.descents = 4 if _MEASURES.get(self.name) is _AUTO else self.descents

    def measures(self, fixed: Volume, moving: Volume) -> Sequence[tuple[float, Measure]]:
        if self.name in ("ssd", "sad"):
            ends = intensity_range(fixed) + intensity_range(moving)
            return [(1.0, Difference(2 if self.name == "ssd" else 1, (min(ends), max(ends))))]
        return _MEASURES[self.name]


MIND = Mind()
_AUTO = [(1.0, MIND), (0.6, _InformationThenDetail(equalise=0.5))]
_MEASURES: dict[str, list[tuple[float, Measure]]] = {
    "auto": _AUTO,
    "adaptive": _AUTO,  # where it starts; `workflows.adaptive` does the learning
    "ncc": [(1.0, Correlation())],
    "lncc": [(1.0, LocalCorrelation())],
    "mi": [(1.0, MutualInformation(equalise=0.5))],
    "nmi": [(1.0, MutualInformation(equalise=0.5, normalised=True))],
    "cr": [(1.0, CorrelationRatio(equalise=0.5))],
    "mind": [(1.0, MIND)],
}
NAMES = ("auto", "adaptive", "ssd", "sad", "ncc", "lncc", "mi", "nmi", "cr", "mind", "labels")


def named(name: str) -> Similarity:
    """The built-in similarity of that name, in any letter case."""
    if name.lower() not in NAMES:
        raise InputError(f"there is no similarity called {name!r}; choose one of {', '.join(NAMES)}, or a model")
    return LabelOverlap() if name.lower() == "labels" else Classic(name.lower())
