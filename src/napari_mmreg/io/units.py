"""Lengths as headers spell them, and the sizes that no scan has."""

import re
from collections.abc import Sequence

import numpy as np

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath
from napari_mmreg.geometry import Grid
from napari_mmreg.io import earlier

_MM_PER_UNIT = {
    r"m|met(er|re)": 1e3,
    r"dm|decimet(er|re)": 1e2,
    r"cm|centimet(er|re)": 10.0,
    r"mm|millimet(er|re)": 1.0,
    r"(u|mu|\\u00b5|\\u03bc|[^ -~]+)m|micro|micron|micromet(er|re)": 1e-3,  # µ arrives in many encodings
    r"nm|nanomet(er|re)": 1e-6,
    r"a|å|\\u00c5|[aå]ngstr[oö]e?m": 1e-7,
    r"pm|picomet(er|re)": 1e-9,
    r"in|inch|inche": 25.4,
}
_FINEST_PRINT_MM = 0.005
_LARGEST_SUBJECT_MM = 10_000.0
_MOST_ANISOTROPY = 100.0


def mm_per(unit: object) -> float:
    """The millimetres in a unit; NaN if it is no length, such as "pixel"."""
    word = str(unit).strip().lower()
    return next((mm for names, mm in _MM_PER_UNIT.items() if re.fullmatch(rf"(?:{names})s?\.?", word)), np.nan)


def is_print_density(spacing_mm: Sequence[float] | np.ndarray) -> bool:
    """Whether a picture's resolution could be one for printing, which is at most 5,000 dots per inch."""
    return not max(spacing_mm) < _FINEST_PRINT_MM


def with_slice_step(path: StrPath, spacing_mm: np.ndarray, notes: list[str]) -> np.ndarray:
    """A volume's (z, y, x) spacing. If z is NaN it becomes the size of a pixel, and `notes` says so."""
    if not np.isnan(spacing_mm[0]):
        return spacing_mm
    step_mm = spacing_mm[1:].max()
    notes.append(
        f"{path} gives no step between its slices, so they were put {step_mm:.3g} mm apart, the size of a pixel. "
        "If that is wrong, save it again with its step."
    )
    return np.array([step_mm, *spacing_mm[1:]])


def check_unit(path: StrPath, grid: Grid, mm_per_unit: float) -> None:
    """Refuse a grid that its header's unit has made larger than anything that is scanned."""
    extent_mm = (grid.spacing_mm * grid.shape).max()
    if mm_per_unit > 1 and extent_mm > _LARGEST_SUBJECT_MM and not earlier.in_force():
        raise InputError(
            f"{path} would be {extent_mm / 1000:,.0f} m across, as its header gives the unit as "
            f"{'metres' if mm_per_unit == 1000 else f'{mm_per_unit:g} mm'}; if its numbers are millimetres, "
            "correct the unit"
        )


def check_spacing(path: StrPath, grid: Grid) -> None:
    """Refuse voxels of a metre, or so long that one reaches further than the whole image does along its finest axis."""
    steps = grid.spacing_mm
    long = steps.max() > steps.min() * max(_MOST_ANISOTROPY, grid.shape[steps.argmin()])
    if (long or steps.max() >= 1000) and not earlier.in_force():
        cause = "its axes are probably in different units" if long else "its header is probably in microns"
        raise InputError(
            f"{path} has voxels of {' × '.join(f'{step:.4g}' for step in steps[::-1])} mm, which no scan has; "
            f"{cause}, so correct its spacing"
        )
