"""The distance map and the mismatch map as layers, and the point that the user drags over them."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any

import numpy as np
from napari import layers
from psygnal import Signal

from napari_mmreg import overlays
from napari_mmreg.geometry import Grid
from napari_mmreg.similarity.comparison import Comparison
from napari_mmreg.viewer.layers.lazy import VOXELS_IN_3D, Render, coarsened
from napari_mmreg.viewer.layers.overlay_layer import MarksLayer, OverlayLayer, mark_size
from napari_mmreg.viewer.layers.world import axis_across, plane_axes, to_lps
from napari_mmreg.viewer.state.workspace import Workspace

_PROFILE_STEPS = np.arange(-74, 75) / 2  # in voxels
_MOST_PIXELS_ACROSS = 320  # so that a map of a large image still follows the mouse
_MARKS = {
    "name": "Point and best match",
    "symbol": ["ring", "cross"],
    "face_color": ["white", "#ff3050"],
    "border_width": 0,
}


class CostMap(StrEnum):
    OFF = "No map"
    DISTANCE = "Distance map"
    MISMATCH = "Mismatch map"


class CostMaps:
    """Both maps lie in the fixed image's space, over the moving image as the shown alignment places it."""

    outdated = Signal()
    """The user moved `point`, went to another slice, or deleted a layer."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.kind = CostMap.OFF
        self.comparison: Comparison | None = None
        self.limits = (0.0, 1.0)
        self.point = np.empty(0)
        self.best: np.ndarray | None = None
        """The best match in the slice on screen; None if the point or the slice lies outside the data."""
        self.marks = MarksLayer(workspace, self._on_deleted)
        self.map = OverlayLayer(workspace, 0, self._on_deleted, interpolation2d="linear")
        workspace.viewer.dims.events.point.connect(self._on_slice)
        workspace.viewer.dims.events.order.connect(self._on_plane)

    def draw(self) -> None:
        run, comparison = self._workspace.shown, self.comparison
        if self.kind != CostMap.DISTANCE or run is None or comparison is None:
            self.marks.remove()
        if self.kind == CostMap.OFF or run is None or comparison is None:
            self.map.remove()
            return
        grid, (low, high) = overlays.aligned_grid(run.fixed.image.grid), self.limits
        marks = self._marks_on(grid) if self.kind == CostMap.DISTANCE else None

        def costs(block: Grid) -> np.ndarray:
            points = block.points()
            return comparison.costs(points if marks is None else self.point, run.transform.map_points(points))

        pixel_mm = max(comparison.fixed.spacing_mm, (grid.spacing_mm * grid.shape).max() / _MOST_PIXELS_ACROSS)
        drawn = overlays.no_finer(grid, plane_axes(self._workspace.viewer, grid.ndim), pixel_mm)
        known = None if marks is None else self._mark(marks, grid, drawn, costs)

        def render(block: Grid) -> np.ndarray:
            values = known[1] if known and overlays.same_grid(known[0], block) else costs(block)
            return (values - low) / (high - low)

        self.map.colour_by(self.legend)
        self.map.draw(self.kind.value, drawn, render, below=marks)

    @property
    def legend(self) -> overlays.Legend:
        return overlays.distance_legend() if self.kind == CostMap.DISTANCE else overlays.mismatch_legend()

    def profile(self) -> tuple[np.ndarray, float]:
        """The distances along the screen's horizontal through the point, and how far they reach each way in mm."""
        run, ndim = self._workspace.shown, len(self.point)
        assert run is not None and self.comparison is not None, "only a drawn map has a profile"
        along = np.eye(ndim)[::-1][[0, *plane_axes(self._workspace.viewer, ndim)][-1]]
        steps_mm = _PROFILE_STEPS * self.comparison.fixed.spacing_mm
        costs = self.comparison.costs(self.point, run.transform.map_points(self.point + steps_mm[:, None] * along))
        return np.nan_to_num(costs, nan=np.nanmax(costs, initial=self.limits[0])), float(steps_mm[-1])

    def _marks_on(self, grid: Grid) -> layers.Points:
        def prepare(marks: layers.Points) -> None:
            viewer, self.point = self._workspace.viewer, grid.centre
            if grid.ndim == 3 and (axis := axis_across(viewer)) is not None:
                self.point[2 - axis] = to_lps(viewer, viewer.dims.point, 3)[2 - axis]
            marks.mouse_drag_callbacks.append(self._on_drag)
            self.grab_mouse()

        size = np.array([1.5, 1]) * mark_size(grid)
        return self.marks.on(grid, prepare, data=np.zeros((2, grid.ndim)), size=size, **_MARKS)

    def _mark(self, marks: layers.Points, grid: Grid, drawn: Grid, costs: Render) -> tuple[Grid, np.ndarray]:
        """Mark the point and the lowest cost on screen. Returns the block that was searched, and its costs."""
        viewer, block = self._workspace.viewer, drawn
        if grid.ndim == 3 and (axis := axis_across(viewer)) is not None:
            block = overlays.plane_through(drawn, list(overlays.PLANES)[axis], to_lps(viewer, viewer.dims.point, 3))
        values = costs(block := coarsened(block, VOXELS_IN_3D))
        lowest = None if np.isnan(values).all() else np.unravel_index(np.nanargmin(values), block.shape)
        self.best = None if lowest is None else block.to_world(np.array(lowest))
        best = self.point if self.best is None else self.best
        # In place, because assigning the data makes napari recompute every layer's extent.
        marks.data[:] = np.clip(grid.to_index(np.array([self.point, best])), 0, np.array(grid.shape) - 1)
        marks.refresh(extent=False, thumbnail=False, highlight=False)
        return block, values

    def grab_mouse(self) -> None:
        """Make dragging move the point. Choosing another layer gives the mouse back."""
        if (marks := self.marks.layer) is not None:
            self._workspace.viewer.layers.selection.active, marks.mouse_pan = marks, False

    def _on_drag(self, layer: layers.Points, event: Any) -> Iterator[None]:
        while event.type != "mouse_release" and self._workspace.viewer.dims.ndisplay == 2:
            self.point = to_lps(self._workspace.viewer, event.position, len(self.point))
            self.outdated.emit()
            yield

    def _on_slice(self, _: Any) -> None:
        if self.marks.layer is not None:
            self.outdated.emit()

    def _on_plane(self, _: Any) -> None:
        if self.map.layer is not None:
            self.outdated.emit()

    def _on_deleted(self) -> None:
        self.kind = CostMap.OFF
        self.outdated.emit()
