"""Intensities on a scale that does not depend on a scan's gain or offset (Michel 2013, section 5.6.2)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from napari_mmreg.parallel import kernel, map_chunks

Equalisation = Literal["midway", "linear", "hounsfield"]

LEVELS = np.linspace(0.01, 0.99, 25)
_ANCHOR = 18  # the level near 75%: muscle in a CT, whatever the share of fat
UNIT_RANGE = 1.6
"""The normalised intensity that `unit_range` takes to 1."""
_FAT = 5  # the level near 20%
_LOW_ANCHOR = 10  # the level near 40%, which even a large lesion does not reach
AIR_HU, MUSCLE_HU = -1000.0, 50.0
_BRIGHTEST = 32.0  # in units of the anchor
_TABLE = 16384  # samples of the curve
_BLUR = 0.05


@dataclass(frozen=True, eq=False)
class Profile:
    """A scan's background level, and the quantiles of its foreground."""

    floor: float
    quantiles: np.ndarray

    @classmethod
    def of(cls, volume: np.ndarray) -> "Profile":
        """Non-finite voxels are left out. The volume must hold two different finite values."""
        step = max(volume.size // 100_000, 1) | 1
        values = volume.ravel()[::step]
        values = np.sort(values[np.isfinite(values)]).astype(float)
        if len(values) < 2 or values[0] == values[-1]:
            values = np.sort(volume[np.isfinite(volume)]).astype(float)
        floor = values[len(values) // 200] if values[len(values) // 200] < values[-1] else values[0]
        start = floor + np.mean(np.sqrt((values - floor).clip(0))) ** 2  # a plain mean would be drawn into a hot lesion
        first = np.searchsorted(values, start, "right").clip(max=len(values) - 1)
        for _ in range(6):  # the foreground is what exceeds 30% of its own median, however much background there is
            first = np.searchsorted(values, floor + 0.3 * (values[(first + len(values)) // 2] - floor), "right")
        return cls(float(floor), values[first + (LEVELS * (len(values) - first)).astype(int)])

    def rescale(self, values: np.ndarray) -> np.ndarray:
        """Values on a scale with the background at 0 and ordinary tissue at 1."""
        return (values - self.floor) / float(self.quantiles[_ANCHOR] - self.floor)

    @property
    def relative(self) -> np.ndarray:
        return self.rescale(self.quantiles)

    @property
    def in_hounsfield_units(self) -> bool:
        """Whether tissue lies near 0 and the darkest voxels are air or, in a tight crop, fat."""
        air_or_fat = abs(self.floor - AIR_HU) < 50 or -250 < self.floor < -60
        return bool(air_or_fat and abs(self.quantiles[_ANCHOR] - MUSCLE_HU) < 120)

    @property
    def windowed(self) -> bool:
        """For a CT: whether its soft tissues are spread out. On a scale from air, fat has 0.85 of muscle's value."""
        return bool(self.relative[_FAT] < 0.75)


@kernel
def _look_up(values: np.ndarray, low: np.float32, scale: np.float32, curve: np.ndarray, out: np.ndarray) -> None:
    last = np.float32(len(curve) - 1.001)
    for i in range(len(values)):
        at = min(max((values[i] - low) * scale, np.float32(0)), last) if np.isfinite(values[i]) else np.float32(0)
        step = np.uint32(at)
        out[i] = curve[step] + (at - np.float32(step)) * (curve[step + 1] - curve[step])


def through_curve(volume: np.ndarray, low: float, high: float, curve: np.ndarray) -> np.ndarray:
    """`np.interp` as float32, for a curve sampled evenly from `low` to `high`. Non-finite voxels count as `low`."""
    values, out = np.require(volume, np.float32, ["C", "W"]).ravel(), np.empty(volume.size, np.float32)
    placing = np.float32(low), np.float32((len(curve) - 1) / (high - low)), curve.astype(np.float32)
    map_chunks(lambda start, stop: _look_up(values[start:stop], *placing, out[start:stop]), len(values), 1 << 17)
    return out.reshape(volume.shape)


@dataclass(frozen=True, eq=False)
class Normalisation:
    """Maps one modality's scans to a common scale, with the background at 0 and ordinary tissue near 1.

    "linear" only matches gain and offset. "hounsfield" keeps the values of a CT that is calibrated, and is "linear" for
    one that is not. "midway" matches each scan's histogram to the training scans' mean one (Delon 2004); it misleads
    where the histograms differ for good reason, as with lesions or suppressed fat. A fixed curve follows, half
    logarithm and half equalisation, which tames hot spots and spreads the common tissues apart.
    """

    kind: Equalisation
    quantiles: np.ndarray
    """The mean of the training scans' relative quantiles."""

    @classmethod
    def fit(
        cls, profiles: Sequence[Profile], kind: Equalisation | None = None, usual: Equalisation = "linear"
    ) -> "Normalisation":
        """Without a `kind`, it is "hounsfield" for calibrated CT, "linear" for scans like PET, and else the `usual`."""
        if kind is None and all(profile.in_hounsfield_units for profile in profiles):
            kind = "hounsfield" if any(profile.floor < -950 for profile in profiles) else None
        long_tailed = np.mean([profile.relative[-1] for profile in profiles]) > 3.5
        kind = kind or ("linear" if long_tailed else usual)
        return cls(kind, np.mean([cls(kind, LEVELS)._relative(profile) for profile in profiles], 0))

    def _anchors(self, profile: Profile) -> tuple[float, float]:
        if self.kind == "hounsfield" and profile.in_hounsfield_units:
            return AIR_HU, MUSCLE_HU
        return profile.floor, profile.quantiles[_LOW_ANCHOR if self.kind == "linear" else _ANCHOR]

    def _relative(self, profile: Profile) -> np.ndarray:
        floor, tissue = self._anchors(profile)
        return (profile.quantiles - floor) / (tissue - floor)

    def __call__(self, volume: np.ndarray, profile: Profile | None = None) -> np.ndarray:
        """The normalised float32 volume, with non-finite voxels at 0. Give a crop the `profile` of its whole scan."""
        profile = profile or Profile.of(volume)
        floor, tissue = self._anchors(profile)
        level = np.linspace(0, _BRIGHTEST, _TABLE)
        if self.kind == "midway":
            own, mean = (np.r_[0, knots, knots[-1] + _BRIGHTEST] for knots in (profile.relative, self.quantiles))
            level = np.interp(level, own, mean)
        # The rank is blurred, so that the noise within one tissue is not spread over the whole range.
        knots = self.quantiles[1::2]
        rank = np.tanh((level[:, None] - knots) / (_BLUR + 0.15 * knots * (self.kind != "hounsfield"))).mean(1) / 2
        curve = 0.6 * (rank - rank[0]) + 0.55 * np.log1p(4 * level) / np.log(5)
        return through_curve(volume, floor, floor + _BRIGHTEST * (tissue - floor), curve)


def unit_range(normalised: np.ndarray) -> np.ndarray:
    """Normalised intensities from 0 to 1. Only the very brightest are clipped."""
    return np.minimum(normalised * np.float32(1 / UNIT_RANGE), np.float32(1))
