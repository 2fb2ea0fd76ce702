"""Structures as outlines."""

from collections.abc import Sequence

import numpy as np

from napari_mmreg.geometry import Grid, Image, Transform, resample
from napari_mmreg.overlays.planes import shown_axes

Outlined = tuple[Image, Transform | None]
"""Labels, and the transform from fixed points to theirs; None for labels of the fixed scan."""

OUTLINE_COLOURS = {
    "green": (60, 255, 60),
    "magenta": (255, 70, 255),
    "cyan": (0, 220, 255),
    "orange": (255, 160, 0),
}
"""Of the fixed scan's structures, the moving scan's, and those of further scans."""
_AGREED, _RIM = (255, 255, 255, 255), (0, 0, 0, 70)
_CROWDED = 0.05  # of the picture: an atlas's many borders are drawn one pixel wide instead of two


def _differs(values: np.ndarray, axes: Sequence[int], *, both_sides: bool) -> np.ndarray:
    found = np.zeros(values.shape, bool)
    for axis in axes:
        along, marked = np.moveaxis(values, axis, 0), np.moveaxis(found, axis, 0)
        step = along[1:] != along[:-1]
        marked[1:] |= step
        if both_sides:
            marked[:-1] |= step
    return found


def rim_of(lines: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """The pixels beside lines. Drawn dark, they make these show on any picture."""
    return _differs(lines, axes, both_sides=True) & ~lines


def contours(sets: Sequence[Outlined], block: Grid, colours: Sequence[tuple[int, int, int]] = ()) -> np.ndarray:
    """The borders of each set's structures in its colour, as RGBA; white where those of two colours coincide."""
    colours = colours or [*OUTLINE_COLOURS.values()]
    palette = np.array([(0, 0, 0, 0), _RIM, _AGREED, *((*rgb, 255) for rgb in colours)], np.uint8)
    drawn, axes = np.zeros(block.shape, np.uint8), shown_axes(block)
    for (labels, transform), colour in zip(sets, colours, strict=False):
        ids = resample(labels, block, transform, labels=True).array
        border = _differs(ids, axes, both_sides=True)
        if border.sum() > _CROWDED * max(block.shape) ** 2:
            border = _differs(ids, axes, both_sides=False)
        own = 3 + colours.index(colour)
        drawn[border] = np.where(np.isin(drawn[border], (0, own)), own, 2)
    drawn[rim_of(drawn > 0, axes)] = 1
    return palette.view(np.uint32).ravel().take(drawn)[..., None].view(np.uint8)
