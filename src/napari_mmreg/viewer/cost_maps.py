"""The distance map and the mismatch map as layers, and the point that the user drags over them."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any

import numpy as np
from napari import layers
from napari.utils.colormaps import Colormap, ensure_colormap
from psygnal import Signal

from napari_mmreg import overlays
from napari_mmreg.geometry import Grid, Transform
from napari_mmreg.similarity.comparison import Comparison
from napari_mmreg.viewer.layers import OVERLAY
from napari_mmreg.viewer.overlay_layer import OverlayLayer, add_quietly
from napari_mmreg.viewer.workspace import Workspace
from napari_mmreg.viewer.world import placement, to_lps

_PROFILE_STEPS = np.arange(-74, 75) / 2  # in voxels
_MARKS_ACROSS = 40
_MISMATCH_COLOURS = ensure_colormap("inferno")
_DISTANCE_COLOURS = Colormap(ensure_colormap("viridis").colors[::-1], name="reversed viridis")


class CostMap(StrEnum):
    OFF = "No map"
    DISTANCE = "Distance map"
    MISMATCH = "Mismatch map"


class CostMaps:
    """Both maps lie in the fixed image's space, over the moving image as the shown alignment places it."""

    dragged = Signal()
    """The user moved `point`."""
    deleted = Signal()
    _grid: Grid

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.kind = CostMap.OFF
        self.comparison: Comparison | None = None
        self.limits = (0.0, 1.0)
        self.point = np.empty(0)
        self.best: np.ndarray | None = None
        """Where the point's best match is drawn; None if the point lies outside the fixed image."""
        self.marks: layers.Points | None = None
        self.map = OverlayLayer(workspace, 0, self._on_deleted, opacity=0.75)
        workspace.viewer.layers.events.removed.connect(self._on_removed)

    def draw(self) -> None:
        run, comparison = self._workspace.shown, self.comparison
        if self.kind != CostMap.DISTANCE or run is None or comparison is None:
            self._remove_marks()
        if self.kind == CostMap.OFF or run is None or comparison is None:
            self.map.remove()
            return
        grid, transform = overlays.aligned_grid(run.fixed.image.grid), run.transform
        point = self._mark(grid, comparison, transform) if self.kind == CostMap.DISTANCE else None
        low, high = self.limits

        def render(block: Grid) -> np.ndarray:
            points = block.points()
            costs = comparison.costs(points if point is None else point, transform.map_points(points))
            return np.nan_to_num((costs - low) / (high - low), nan=float(point is not None))

        layer = self.map.draw(self.kind.value, grid, render, below=self.marks)
        colours = _MISMATCH_COLOURS if point is None else _DISTANCE_COLOURS
        if layer.colormap.name != colours.name:
            layer.colormap, layer.contrast_limits = colours, (0, 1)
            layer.contrast_limits_range, layer.colorbar.visible = (0, 1), True

    def profile(self) -> tuple[np.ndarray, float]:
        """The distances along the screen's horizontal through the point, and how far they reach each way in mm."""
        run, dims = self._workspace.shown, self._workspace.viewer.dims
        assert run is not None and self.comparison is not None, "only a drawn map has a profile"
        along = np.eye(len(self.point))[min(dims.ndim - 1 - dims.displayed[-1], len(self.point) - 1)]
        steps_mm = _PROFILE_STEPS * self.comparison.fixed.spacing_mm
        costs = self.comparison.costs(self.point, run.transform.map_points(self.point + steps_mm[:, None] * along))
        return np.nan_to_num(costs, nan=np.nanmax(costs, initial=self.limits[0])), float(steps_mm[-1])

    def _mark(self, grid: Grid, comparison: Comparison, transform: Transform) -> np.ndarray:
        viewer = self._workspace.viewer
        if self.marks is not None and (self._grid.shape, self._grid.affine.tolist()) != (
            grid.shape,
            grid.affine.tolist(),
        ):
            self._remove_marks()
        if self.marks is None:
            centre = np.array(viewer.dims.point)
            hidden = np.isin(viewer.dims.ndim - 1 - np.arange(grid.ndim), viewer.dims.not_displayed)
            self._grid, self.point = grid, np.where(hidden, to_lps(viewer, centre, grid.ndim), grid.centre)
            self.marks = layers.Points(
                np.zeros((2, grid.ndim)),
                name="Point and best match",
                symbol=["ring", "cross"],
                face_color=["white", "#ff3050"],
                size=np.array([1.5, 1]) * (grid.spacing_mm * grid.shape).max() / grid.spacing_mm[-1] / _MARKS_ACROSS,
                border_width=0,
                blending="translucent_no_depth",
                metadata={OVERLAY: True},
                **placement(grid, viewer),
            )
            self.marks.mouse_drag_callbacks.append(self._on_drag)
            add_quietly(self._workspace, self.marks)
            self.grab_mouse()
        match = comparison.nearest(self.point)
        self.best = None if match is None else transform.inverse().map_points(match)
        best = self.point if self.best is None else self.best
        # In place, because assigning the data makes napari recompute every layer's extent.
        self.marks.data[:] = np.clip(grid.to_index(np.array([self.point, best])), 0, np.array(grid.shape) - 1)
        self.marks.refresh(extent=False, thumbnail=False, highlight=False)
        return self.point

    def grab_mouse(self) -> None:
        """Make dragging move the point. Choosing another layer gives the mouse back."""
        if self.marks is not None:
            self._workspace.viewer.layers.selection.active = self.marks
            self.marks.mouse_pan = False

    def _on_drag(self, layer: layers.Points, event: Any) -> Iterator[None]:
        while event.type != "mouse_release" and self._workspace.viewer.dims.ndisplay == 2:
            self.point = to_lps(self._workspace.viewer, event.position, len(self.point))
            self.dragged.emit()
            yield

    def _remove_marks(self) -> None:
        marks, self.marks = self.marks, None
        if marks is not None:
            self._workspace.viewer.layers.remove(marks)

    def _on_removed(self, event: Any) -> None:
        if event.value is self.marks:
            self.marks = None
            self._on_deleted()

    def _on_deleted(self) -> None:
        self.kind = CostMap.OFF
        self.deleted.emit()
