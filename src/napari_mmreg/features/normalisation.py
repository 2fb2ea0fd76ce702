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
_LOW_ANCHOR = 10  # the level near 40%, which even a large lesion does not reach
_AIR_HU, _MUSCLE_HU = -1000.0, 50.0
_BRIGHTEST = 32.0  # in units of the anchor
_TABLE = 16384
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
        air_or_fat = abs(self.floor - _AIR_HU) < 50 or -250 < self.floor < -60
        return bool(air_or_fat and abs(self.quantiles[_ANCHOR] - _MUSCLE_HU) < 120)


@kernel
def _look_up(values: np.ndarray, low: float, per_step: float, table: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(values)):
        position = min(max((values[i] - low) * per_step, 0.0), len(table) - 2.0) if np.isfinite(values[i]) else 0.0
        index = np.uintp(position)
        out[i] = table[index] + (position - index) * (table[index + np.uintp(1)] - table[index])


@dataclass(frozen=True, eq=False)
class Normalisation:
    """Maps one modality's scans to a common scale, with the background at 0 and ordinary tissue near 1.

    "midway" matches each scan's histogram to the training scans' mean one (Delon 2004), which suits MR. "linear"
    only matches gain and offset, which suits PET, whose histogram depends on the lesions. "hounsfield" keeps the
    values of a CT that is calibrated, and is "linear" for one that is not. A fixed curve follows, half logarithm and
    half equalisation, which tames hot spots and spreads the common tissues apart.
    """

    kind: Equalisation
    quantiles: np.ndarray
    """The mean of the training scans' relative quantiles."""

    @classmethod
    def fit(cls, profiles: Sequence[Profile], kind: Equalisation | None = None) -> "Normalisation":
        """Without a `kind`, the scans' own statistics choose it."""
        if kind is None and all(profile.in_hounsfield_units for profile in profiles):
            kind = "hounsfield" if any(profile.floor < -950 for profile in profiles) else None
        kind = kind or ("linear" if np.mean([profile.relative[-1] for profile in profiles]) > 3.5 else "midway")
        return cls(kind, np.mean([cls(kind, LEVELS)._relative(profile) for profile in profiles], 0))

    def _anchors(self, profile: Profile) -> tuple[float, float]:
        if self.kind == "hounsfield" and profile.in_hounsfield_units:
            return _AIR_HU, _MUSCLE_HU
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
        rank = (
            np.tanh(
                (level[:, None] - self.quantiles[1::2])
                / (_BLUR + 0.15 * self.quantiles[1::2] * (self.kind != "hounsfield"))
            ).mean(1)
            / 2
        )
        table = (0.6 * (rank - rank[0]) + 0.55 * np.log1p(4 * level) / np.log(5)).astype(np.float32)
        values, out = np.require(volume, np.float32, ["C", "W"]).ravel(), np.empty(volume.size, np.float32)
        per_step = float((_TABLE - 1) / (_BRIGHTEST * (tissue - floor)))
        map_chunks(lambda a, b: _look_up(values[a:b], float(floor), per_step, table, out[a:b]), len(values), 1 << 19)
        return out.reshape(volume.shape)


def unit_range(normalised: np.ndarray) -> np.ndarray:
    """Normalised intensities from 0 to 1. Only the very brightest are clipped."""
    return np.minimum(normalised * np.float32(1 / UNIT_RANGE), np.float32(1))
