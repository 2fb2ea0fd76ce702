"""The similarities that need no training (Michel 2013, section 2.4)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from napari_mmreg.errors import InputError
from napari_mmreg.features.mind import mind
from napari_mmreg.parallel import kernel
from napari_mmreg.similarity.interface import Measure, Side, Similarity, TableMeasure, VectorMeasure, bin_centres, pack
from napari_mmreg.similarity.volume import Volume
from napari_mmreg.tune import P

_STEPS = 4096
_TINY = 1e-7


@kernel
def _look_up(values: np.ndarray, low: float, scale: float, curve: np.ndarray, out: np.ndarray) -> None:
    last = np.float32(len(curve) - 1.001)
    for i in range(len(values)):
        at = min(max((values[i] - np.float32(low)) * np.float32(scale), np.float32(0)), last)
        step = np.uint32(at)
        out[i] = curve[step] + (at - np.float32(step)) * (curve[step + 1] - curve[step])


def intensity_range(volume: Volume) -> tuple[float, float]:
    """The range of all but the most extreme values, or of all values where that leaves nothing."""
    values = volume.sorted_values
    low, high = values[[len(values) // 1000, -1 - len(values) // 1000]]
    if high == low:
        low, high = volume.intensity.min(), volume.intensity.max()
    return float(low), float(high if high > low else low + 1)


def rescaled(volume: Volume, *, equalise: float = 0.0, within: tuple[float, float] | None = None) -> np.ndarray:
    """Intensities from 0 to 1. `equalise`, from 0 to 1, gives crowded values more room, as soft tissue in CT needs."""
    low, high = within or intensity_range(volume)
    edges = np.linspace(low, high, _STEPS + 1)
    density = np.diff(np.searchsorted(volume.sorted_values, edges, side="right")).astype(float)
    density = ndimage.gaussian_filter1d(density, _STEPS / P("eqs", 256)) + 1e-3 * density.mean() + _TINY
    curve = np.append(0, np.cumsum(density**equalise))
    out = np.empty_like(volume.intensity)
    _look_up(volume.intensity.ravel(), low, _STEPS / (high - low), np.float32(curve / curve[-1]), out.ravel())
    return out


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

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return rescaled(volume, equalise=self.equalise)


def _standardised(marginal: np.ndarray) -> np.ndarray:
    centred = bin_centres() - marginal @ bin_centres()
    return centred / np.sqrt(marginal @ centred**2 + _TINY)


class Correlation(_Statistical):
    """Normalised cross-correlation (eq. 2.22)."""

    def table(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        f, m = _standardised(joint.sum(1)), _standardised(joint.sum(0))
        rho = float(f @ joint @ m)
        return (max(rho, 0.1) * m**2 / 2 - np.outer(f, m)) / (1.01 - rho**2), -rho


class CorrelationRatio(_Statistical):
    """The share of the moving scan's variance that the fixed scan's intensity explains."""

    def table(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        m = _standardised(joint.sum(0))
        residuals = (m - (joint @ m / (joint.sum(1) + _TINY))[:, None]) ** 2
        unexplained = float(np.sum(joint * residuals))
        return (residuals / (unexplained + 1e-3) - m**2) / 2, unexplained - 1


@dataclass
class MutualInformation(_Statistical):
    """Mutual information, or Studholme's normalised form (H(F) + H(M)) / H(F, M). Each table is its derivative."""

    normalised: bool = False

    def table(self, joint: np.ndarray) -> tuple[np.ndarray, float]:
        # A little of the independent distribution keeps pairs that have not been seen from costing without bound.
        independent = np.outer(joint.sum(1) + _TINY, joint.sum(0) + _TINY)
        log_independent, log_joint = np.log(independent), np.log(joint + P("mifloor", 0.02) * independent)
        marginal_entropy, joint_entropy = -np.sum(joint * log_independent), -np.sum(joint * log_joint)
        if not self.normalised:
            return log_independent - log_joint, float(joint_entropy - marginal_entropy)
        nmi = float(marginal_entropy / joint_entropy)
        return log_independent - nmi * log_joint, -nmi


class LocalCorrelation(VectorMeasure):
    """Local NCC: between locally standardised scans, the squared distance is 2 − 2 × the local correlation."""

    oriented = False

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        intensity, scales = rescaled(volume), []
        for window in (5, 15):
            centred = intensity - ndimage.uniform_filter(intensity, window, mode="nearest")
            scales.append(centred / (3 * np.sqrt(ndimage.uniform_filter(centred**2, window, mode="nearest") + 4e-4)))
        return pack(np.stack(scales, -1))


class Mind(VectorMeasure):
    """The distance between self-similarity descriptors."""

    def channels(self, volume: Volume, side: Side) -> np.ndarray:
        return mind(rescaled(volume, equalise=P("meq", 0.5)), reach=P("reach", 1), noise=P("noise", 0.02))


@dataclass
class Classic(Similarity):
    """A built-in similarity, by name."""

    name: str

    def measures(self, fixed: Volume, moving: Volume) -> Sequence[tuple[float, Measure]]:
        if self.name in ("ssd", "sad"):
            ends = intensity_range(fixed) + intensity_range(moving)
            return [(1.0, Difference(2 if self.name == "ssd" else 1, (min(ends), max(ends))))]
        if self.name == "auto":
            out = [(P("wmind", 1.0), Mind()), (P("wmi", 1.0), MutualInformation(P("eq", 0.5))), (P("wl", 0.0), LocalCorrelation())]
            return [x for x in out if x[0]]
        return _MEASURES[self.name]


_MEASURES: dict[str, list[tuple[float, Measure]]] = {
    "ncc": [(1.0, Correlation())],
    "lncc": [(1.0, LocalCorrelation())],
    "mi": [(1.0, MutualInformation(equalise=0.5))],
    "nmi": [(1.0, MutualInformation(equalise=0.5, normalised=True))],
    "cr": [(1.0, CorrelationRatio(equalise=0.5))],
    "mind": [(1.0, Mind())],
}
NAMES = ("auto", "ssd", "sad", "ncc", "lncc", "mi", "nmi", "cr", "mind")


def named(name: str) -> Similarity:
    """The built-in similarity of that name, in any letter case."""
    if name.lower() not in NAMES:
        raise InputError(f"there is no similarity called {name!r}; choose one of {', '.join(NAMES)}, or a model")
    return Classic(name.lower())
