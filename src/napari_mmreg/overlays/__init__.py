"""Pictures of an alignment, as plain arrays.

Each overlay takes a `Overlaid` and a block: a world-aligned `Grid`, usually one slice from `plane_through`. It computes
only that block, and returns an array of the block's shape, with a last axis for RGB or RGBA where it has colours.
"""

from napari_mmreg.overlays.compare import (
    checkerboard,
    edges,
    fixed_alone,
    fusion,
    fusion_and_checkerboard,
    moving_alone,
    spyglass,
    swipe,
)
from napari_mmreg.overlays.deformation import arrows, deformed_grid, jacobian, magnitude, without_pose
from napari_mmreg.overlays.doubt import least_certain_places, uncertainty
from napari_mmreg.overlays.legends import Legend, jacobian_legend, magnitude_legend, uncertainty_legend
from napari_mmreg.overlays.pair import PRESETS, Overlaid, Window, auto_window, warm_up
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
    "PLANES",
    "PRESETS",
    "Legend",
    "Overlaid",
    "Window",
    "aligned_grid",
    "arrows",
    "auto_window",
    "checkerboard",
    "deformed_grid",
    "edges",
    "fixed_alone",
    "fusion",
    "fusion_and_checkerboard",
    "grown_over",
    "in_letters",
    "jacobian",
    "jacobian_legend",
    "least_certain_places",
    "lossless_axes",
    "magnitude",
    "magnitude_legend",
    "marks",
    "moving_alone",
    "no_finer",
    "plane_through",
    "refined",
    "resized",
    "same_grid",
    "spyglass",
    "swipe",
    "uncertainty",
    "uncertainty_legend",
    "upright",
    "warm_up",
    "without_pose",
]
