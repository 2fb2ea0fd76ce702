"""Colour bars in plain words."""

from dataclasses import dataclass

import numpy as np

from napari_mmreg.overlays.pair import Overlaid, Window


@dataclass(frozen=True)
class Legend:
    title: str
    colormap: str
    """A name that both napari and matplotlib know."""
    limits: Window
    words: tuple[str, str, str]
    """For the low end, the middle and the high end."""


def _in_mm(title: str, colormap: str, values_mm: np.ndarray, low: str, high: str) -> Legend:
    top = max(float(f"{np.nanpercentile(values_mm, 99):.2g}"), 0.1)
    return Legend(title, colormap, (0, top), (f"0 {low}", f"{top / 2:g} mm", f"{top:g} {high}"))


def magnitude_legend(pair: Overlaid) -> Legend:
    moved_mm = np.linalg.norm(pair.transform.map_points(pair.probes) - pair.probes, axis=1)
    return _in_mm("How far the tissue was moved", "viridis", moved_mm, "stays", "moves most")


def uncertainty_legend(values_mm: np.ndarray) -> Legend:
    return _in_mm("How far off the match could be", "magma", values_mm, "certain", "doubtful")


def jacobian_legend(pair: Overlaid | None = None) -> Legend:
    """From 0 to 2 or, for a gentler transform, just as wide as it needs.

    A determinant of 2 packs twice the moving tissue into the same space, so the moving image shrinks there.
    """
    reach = 1.0
    if pair is not None:
        changes = np.abs(np.linalg.det(pair.transform.jacobians(pair.probes)) - 1)
        reach = float(np.clip(np.ceil(10 * np.percentile(changes, 99)), 1, 10)) / 10
    title, low, high = "Size change of the moving image (Jacobian determinant)", 1 - reach, 1 + reach
    return Legend(title, "coolwarm", (low, high), (f"{low:.2g} expands", "1 keeps its size", f"{high:.2g} shrinks"))
