"""The colours of each map, and its scale in plain words."""

from dataclasses import dataclass

import numpy as np

from napari_mmreg.overlays.appearance import Window
from napari_mmreg.overlays.pair import Overlaid

_STEPS = (1, 1.5, 2, 3, 4, 5, 6, 8, 10)


@dataclass(frozen=True)
class Legend:
    title: str
    colormap: str
    """Its name in matplotlib."""
    limits: Window
    words: tuple[str, str, str]
    """For the low end, the middle and the high end."""
    opacities: tuple[float, ...] = (0.15, 0.5, 0.55)
    """From the low end to the high end. They leave the anatomy visible, and most so where nothing is amiss."""
    is_ratio: bool = False
    """Whether halving lies as far from the middle as doubling."""

    def colours(self, shares: np.ndarray) -> np.ndarray:
        """RGBA, from 0 to 1, at these shares of the way along the bar."""
        from matplotlib import colormaps

        # A ratio has only its two ends' colours, which fade: paler ones between would draw false edges on dark tissue.
        colours = colormaps[self.colormap](np.nan_to_num(np.round(shares) if self.is_ratio else shares))
        opacities = np.interp(shares, np.linspace(0, 1, len(self.opacities)), self.opacities)
        colours[..., 3] = np.nan_to_num(opacities)
        return colours

    def rgba(self, values: np.ndarray) -> np.ndarray:
        """A map's picture as bytes, to lay over a grey one. NaN is clear."""
        low, high, values = map(np.log if self.is_ratio else np.asarray, (*self.limits, np.clip(values, *self.limits)))
        return (255 * self.colours((values - low) / (high - low)) + 0.5).astype(np.uint8)


def round_top(values_mm: np.ndarray) -> float:
    """A round number that all but the highest hundredth of the known values stay below."""
    known = values_mm[np.isfinite(values_mm)]
    top = max(float(np.percentile(known, 99)) if known.size else 1, 0.1)
    power = 10 ** np.floor(np.log10(top))
    return float(f"{next(step for step in _STEPS if step * power >= top * 0.999) * power:.2g}")


def _in_mm(top: float) -> tuple[Window, tuple[str, str, str]]:
    return (0, top), ("0", f"{top / 2:g} mm", f"{top:g} mm or more")


def magnitude_legend(pair: Overlaid) -> Legend:
    return Legend("How far the tissue was moved", "viridis", *_in_mm(round_top(pair.moves_mm)))


def arrows_legend(pair: Overlaid) -> Legend:
    return Legend(
        "Arrows: how far the tissue was moved", "rainbow", *_in_mm(round_top(pair.moves_mm)), opacities=(1, 1)
    )


def uncertainty_legend(values_mm: np.ndarray) -> Legend:
    title = "Error bound: the error is below it at 9 points of 10. Hatched is unknown."
    return Legend(title, "RdYlBu_r", *_in_mm(round_top(values_mm)), opacities=(0.3, 0.35, 0.55))


def jacobian_legend() -> Legend:
    """The same for every run, so that two can be compared.

    A determinant of 2 packs twice the moving tissue into the same space, so the moving image shrinks there.
    """
    title, words = "Size change of the moving image (Jacobian)", ("½ expands", "1 keeps its size", "2 shrinks")
    return Legend(title, "bwr", (0.5, 2), words, opacities=(0.55, 0, 0.55), is_ratio=True)


def distance_legend() -> Legend:
    """Both maps of costs run from 0, a good match's cost, to 1, that of two places taken at random."""
    words = ("0 as alike as a good match", "", "1 unrelated")
    return Legend("Distance from the point", "winter_r", (0, 1), words, opacities=(0.8, 0.5, 0.2, 0.05, 0))


def mismatch_legend() -> Legend:
    words = ("0 a good match", "", "1 as unrelated places")
    return Legend("Mismatch of the two images", "autumn_r", (0, 1), words, opacities=(0, 0, 0.12, 0.35, 0.55))
