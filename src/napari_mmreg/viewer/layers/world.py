"""napari's world and ours. Its last axes are LPS ([z,] y, x), and its numbers are millimetres unless it has units."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from napari_mmreg.geometry import Grid


@cache  # pint takes longer than drawing a slice
def _in_mm(unit: Any) -> float | None:
    return float((1.0 * unit).m_as("mm")) if unit.is_compatible_with("mm") else None


def mm_per_unit(viewer: ViewerModel) -> float:
    """The length of one step in napari's world coordinates."""
    units = viewer.layers.units if viewer.layers else None
    return (_in_mm(units[-1]) if units else None) or 1.0


def to_lps(viewer: ViewerModel, position: Sequence[float] | np.ndarray, ndim: int) -> np.ndarray:
    """The LPS points at (..., n) napari world positions, such as `event.position`."""
    return np.asarray(position, float)[..., : -ndim - 1 : -1] * mm_per_unit(viewer)


def from_lps(viewer: ViewerModel, points: np.ndarray) -> np.ndarray:
    """The napari world positions of (..., n) LPS points."""
    return np.asarray(points, float)[..., ::-1] / mm_per_unit(viewer)


def placement(grid: Grid, viewer: ViewerModel | None = None) -> dict[str, Any]:
    """The layer options that put an array on an aligned grid, in the units of the viewer's other layers."""
    units, per_unit = ("mm",) * grid.ndim, 1.0
    if viewer is not None and viewer.layers:  # one layer with other units would turn units off for all
        unit = viewer.layers.units[-1] if viewer.layers.units else None
        units, per_unit = (unit or "pixel",) * grid.ndim, mm_per_unit(viewer)
    return {"scale": grid.spacing_mm / per_unit, "translate": grid.affine[:-1, -1][::-1] / per_unit, "units": units}


def has_pixel_size(layer: Layer) -> bool:
    """Whether another reader, or the user, gave a layer a unit of length or a scale."""
    steps = np.linalg.norm(layer.affine.linear_matrix * layer.scale, axis=0)
    return any(map(_in_mm, layer.units)) or not np.allclose(steps, 1)


def layer_matrix(viewer: ViewerModel, layer: Layer) -> np.ndarray:
    """The matrix from a layer's index to where the user sees it, in napari's axis order and in millimetres."""
    origin, *ends = (np.array(layer.data_to_world(index)) for index in np.eye(layer.ndim + 1, layer.ndim, -1))
    lengths = [(_in_mm(unit) if viewer.layers.units else None) or 1.0 for unit in layer.units]
    matrix = np.eye(layer.ndim + 1)
    matrix[:-1] = np.column_stack([*(np.array(ends) - origin), origin]) * np.array(lengths)[:, None]
    return matrix


def plane_axes(viewer: ViewerModel, ndim: int) -> list[int]:
    """The axes of an aligned grid that run down and across a slice on screen. Others, such as time, are left out."""
    lead = viewer.dims.ndim - ndim
    return [axis - lead for axis in viewer.dims.order[-2:] if axis >= lead]


def axis_across(viewer: ViewerModel) -> int | None:
    """Which of (z, y, x) the slice on screen cuts across; None if there is no slice of a volume."""
    shown = plane_axes(viewer, 3)
    return 3 - sum(shown) if viewer.dims.ndim >= 3 and viewer.dims.ndisplay == len(shown) == 2 else None


def look_at(viewer: ViewerModel, layer: Layer | None) -> None:
    """Fit the picture to the canvas, at the layer's middle slice."""
    if layer is not None:
        viewer.dims.set_point(range(-layer.ndim, 0), layer.extent.world.mean(0))
    viewer.fit_to_view()


def go_to(viewer: ViewerModel, point: np.ndarray) -> None:
    """Move the sliders and the camera to an LPS point."""
    position = np.array(viewer.dims.point)
    position[-len(point) :] = from_lps(viewer, point)
    viewer.dims.point = tuple(position)
    viewer.scene.camera.center = tuple(position[list(viewer.dims.displayed)])
