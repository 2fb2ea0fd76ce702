"""Pictures of an alignment, as plain arrays.

Each overlay takes an `Overlaid` and a block: a world-aligned `Grid`, usually one slice from `plane_through`. It
computes only that block, and returns an array of the block's shape, with a last axis for RGB or RGBA where it has
colours.
"""

from napari_mmreg.overlays.appearance import PRESETS, Window, auto_window
from napari_mmreg.overlays.compare import (
    checkerboard,
    edges,
    fixed_alone,
    fusion_and_checkerboard,
    moving_alone,
    spyglass,
    swipe,
)
from napari_mmreg.overlays.deformation import arrows, deformed_grid, jacobian, magnitude, within_body, without_pose
from napari_mmreg.overlays.error_bound import least_certain_places, uncertainty, unknown
from napari_mmreg.overlays.fused import fusion, fusion_caption, fusion_colours, subtraction
from napari_mmreg.overlays.legends import (
    Legend,
    arrows_legend,
    distance_legend,
    jacobian_legend,
    magnitude_legend,
    mismatch_legend,
    uncertainty_legend,
)
from napari_mmreg.overlays.outlines import OUTLINE_COLOURS, Outlined, contours
from napari_mmreg.overlays.pair import Overlaid, warm_up
from napari_mmreg.overlays.planes import (
    PLANES,
    aligned_grid,
    grown_over,
    in_letters,
    lossless_axes,
    marks,
    no_finer,
    plane_through,
    refined,
    resized,
    same_grid,
    upright,
)

__all__ = [
    "OUTLINE_COLOURS",
    "PLANES",
    "PRESETS",
    "Legend",
    "Outlined",
    "Overlaid",
    "Window",
    "aligned_grid",
    "arrows",
    "arrows_legend",
    "auto_window",
    "checkerboard",
    "contours",
    "deformed_grid",
    "distance_legend",
    "edges",
    "fixed_alone",
    "fusion",
    "fusion_and_checkerboard",
    "fusion_caption",
    "fusion_colours",
    "grown_over",
    "in_letters",
    "jacobian",
    "jacobian_legend",
    "least_certain_places",
    "lossless_axes",
    "magnitude",
    "magnitude_legend",
    "marks",
    "mismatch_legend",
    "moving_alone",
    "no_finer",
    "plane_through",
    "refined",
    "resized",
    "same_grid",
    "spyglass",
    "subtraction",
    "swipe",
    "uncertainty",
    "uncertainty_legend",
    "unknown",
    "upright",
    "warm_up",
    "within_body",
    "without_pose",
]
