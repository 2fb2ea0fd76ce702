"""The shown run as up to three layers: a comparison of the images, a colour map, and lines."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from napari import layers
from psygnal import Signal

from napari_mmreg import overlays
from napari_mmreg.geometry import Grid, Image, LinearTransform, Transform
from napari_mmreg.overlays import Legend, Overlaid
from napari_mmreg.viewer.layers.crosshair import Crosshair
from napari_mmreg.viewer.layers.lazy import Render
from napari_mmreg.viewer.layers.orientation import write_on_canvas
from napari_mmreg.viewer.layers.overlay_layer import OverlayLayer
from napari_mmreg.viewer.layers.side_by_side import SideBySide
from napari_mmreg.viewer.layers.world import plane_axes
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.view import Compare, Lines, Map, View
from napari_mmreg.viewer.state.workspace import Workspace

_PICTURE_PIXELS, _LINE_PIXELS = 320, 520
_CAPTIONS = {
    Compare.FUSION: "fixed is green, moving is magenta",
    Compare.BOTH: "fixed is green, moving is magenta",
    Compare.SWIPE: "fixed on the left, moving on the right",
    Compare.SPYGLASS: "moving is inside the circle",
    Compare.EDGES: "fixed outlines on the moving image",
    Compare.SIDE_BY_SIDE: "fixed on the left, moving on the right",
    Compare.FIXED: "fixed image",
    Compare.MOVING: "moving image",
}


class Display:
    """Keeps the layers true to the workspace's shown run, the `view`, the plane and the user's windows."""

    drawn = Signal()

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.view = workspace, View()
        self.legend: Legend | None = None
        self._uncertainty: tuple[Transform, Image] | None = None
        self._followed: list[layers.Layer] = []
        self._side_by_side = SideBySide()
        self._last = workspace.shown
        self._cursor: np.ndarray | None = None
        smooth, off = {"interpolation2d": "linear"}, partial(partial, setattr, self.view)
        self.compare = OverlayLayer(workspace, 3, off("compare", Compare.OFF), **smooth)
        self.map = OverlayLayer(workspace, 0, off("map", Map.OFF), opacity=0.6, **smooth)
        self.lines = OverlayLayer(workspace, 4, off("lines", Lines.OFF), **smooth)
        viewer = workspace.viewer
        self.view.events.connect(self._on_view)
        workspace.shown_changed.connect(self._on_shown)
        viewer.dims.events.order.connect(self.update)
        workspace.part(Crosshair).hovered.connect(self._on_hover)
        self.update()

    @property
    def uncertainty(self) -> Image | None:
        """The shown transform's map, once a widget has computed and set it."""
        shown = self._workspace.shown
        return self._uncertainty[1] if self._uncertainty and shown and self._uncertainty[0] is shown.transform else None

    def set_uncertainty(self, transform: Transform, map_mm: Image) -> None:
        self._uncertainty = transform, map_mm
        self.update()

    def update(self, _: Any = None) -> None:
        self._draw(self.compare, self.map, self.lines)

    def _on_shown(self) -> None:
        run, last = self._workspace.shown, self._last
        self._last = run
        if run and last and (run.number, run.transform, run.fixed) == (last.number, last.transform, last.fixed):
            return  # as at each letter of a note
        self.update()
        if run and run.number and not (last and last.fixed is run.fixed) and self.view.compare == Compare.OFF:
            self.view.compare = Compare.BOTH  # or opening or choosing a run would show nothing

    def _on_view(self, change: Any) -> None:
        alone = {"compare": self.compare, "tiles": self.compare, "map": self.map, "lines": self.lines}
        overlay = alone.get(change.signal.name)
        if overlay is None or self._side_by_side.is_on or self.view.compare == Compare.SIDE_BY_SIDE:
            self.update()
            return
        self._draw(overlay)
        if overlay.layer is not None:
            overlay.layer.visible = True

    def _on_hover(self, point: np.ndarray) -> None:
        if self.view.compare in (Compare.SWIPE, Compare.SPYGLASS) and (pair := self._workspace.pair):
            self._cursor = point[: pair.fixed.ndim]
            self._draw(self.compare)

    def _draw(self, *wanted: OverlayLayer) -> None:
        run, pair, view = self._workspace.shown, self._workspace.pair, self.view
        self._follow(run)
        if run is None or pair is None:
            for overlay in wanted:
                overlay.remove()
            self.legend = None
        else:
            pair = self._as_viewed(run, pair)
            if self.compare in wanted:
                self._draw_comparison(run, pair)
            if self.map in wanted:
                self._draw_map(pair)
            if self.lines in wanted:
                self._draw_lines(pair)
        if run and view.compare == Compare.SIDE_BY_SIDE:
            self._side_by_side.show(self._workspace.viewer, (run.fixed.layer(), self.compare.layer))
        else:
            self._side_by_side.end(self._workspace.viewer)
        write_on_canvas(self._workspace.viewer, "top_left", self._caption(run), font_size=9)
        self.drawn.emit()

    def _caption(self, run: Alignment | None) -> str:
        if run is None or self.compare.layer is None:
            return ""
        state = f"Run {run.number}" if run.number else "Registering" if run.is_live else "Not registered"
        return f"{'BEFORE registration' if self.view.before else state}\n{_CAPTIONS.get(self.view.compare, '')}".strip()

    def _follow(self, run: Alignment | None) -> None:
        """Redraw when the user changes the window of one of the run's layers."""
        both = [run.fixed.layer(), run.moving.layer()] if run else []
        inputs = [layer for layer in both if isinstance(layer, layers.Image)]
        if inputs != self._followed:
            for layer in self._followed:
                layer.events.contrast_limits.disconnect(self.update)
            for layer in inputs:
                layer.events.contrast_limits.connect(self.update)
            self._followed = inputs

    def _as_viewed(self, run: Alignment, pair: Overlaid) -> Overlaid:
        fixed = getattr(run.fixed.layer(), "contrast_limits", pair.fixed_window)
        moving = getattr(run.moving.layer(), "contrast_limits", pair.moving_window)
        transform = LinearTransform.identity(pair.fixed.ndim) if self.view.before else pair.transform
        return replace(pair, transform=transform, fixed_window=fixed, moving_window=moving)

    def _deformation(self, pair: Overlaid) -> Overlaid:
        return pair if self.view.with_pose else overlays.without_pose(pair)

    def _sharp(self, grid: Grid, pixels: int) -> Grid:
        """Finer only within the plane on show, so that the slider keeps its step."""
        return overlays.refined(grid, plane_axes(self._workspace.viewer, grid.ndim), pixels)

    def _capped(self, grid: Grid, pair: Overlaid) -> Grid:
        """For a deformation, which is smooth, and for a run under way, which is drawn several times a second."""
        return overlays.no_finer(grid, plane_axes(self._workspace.viewer, grid.ndim), pair.extent_mm / _LINE_PIXELS)

    def _draw_comparison(self, run: Alignment, pair: Overlaid) -> None:
        view = self.view
        if view.compare == Compare.OFF:
            self.compare.remove()
            return
        cursor = (
            pair.fixed.grid.centre if self._cursor is None or len(self._cursor) != pair.fixed.ndim else self._cursor
        )
        pictures: dict[Compare, Callable[..., np.ndarray]] = {
            Compare.FUSION: overlays.fusion,
            Compare.CHECKERBOARD: partial(overlays.checkerboard, tiles=view.tiles),
            Compare.BOTH: partial(overlays.fusion_and_checkerboard, tiles=view.tiles),
            Compare.SWIPE: partial(overlays.swipe, cursor=cursor),
            Compare.SPYGLASS: partial(overlays.spyglass, cursor=cursor, radius_mm=pair.extent_mm / view.tiles),
            Compare.EDGES: overlays.edges,
            Compare.FIXED: overlays.fixed_alone,
        }
        first, second = pair.fixed.grid, pair.moving.grid
        if view.compare == Compare.MOVING and not run.number and not run.is_live:
            first, second = second, first  # it may lie far from the fixed image
        render = partial(pictures.get(view.compare, overlays.moving_alone), pair)
        above = self.lines.layer if self.map.layer is None else self.map.layer
        grid = overlays.grown_over(first, second)  # to hide the other image, whose layer lies beneath
        grid = self._sharp(grid, _PICTURE_PIXELS)
        self.compare.draw(view.compare.value, self._capped(grid, pair) if run.is_live else grid, render, below=above)

    def _draw_map(self, pair: Overlaid) -> None:
        render: Render
        kind, uncertainty = Map.OFF if self.view.compare == Compare.SIDE_BY_SIDE else self.view.map, self.uncertainty
        if kind == Map.MAGNITUDE:
            pair = self._deformation(pair)
            render, self.legend = partial(overlays.magnitude, pair), overlays.magnitude_legend(pair)
        elif kind == Map.JACOBIAN:
            render, self.legend = partial(overlays.jacobian, pair), overlays.jacobian_legend(pair)
        elif kind == Map.UNCERTAINTY and uncertainty:
            render, self.legend = (
                partial(overlays.uncertainty, uncertainty),
                overlays.uncertainty_legend(uncertainty.array),
            )
        else:
            self.legend = None
            self.map.remove()
            return
        grid = self._capped(overlays.aligned_grid(pair.fixed.grid), pair)
        self.map.draw(kind.value, grid, render, below=self.lines.layer)
        self.map.colour(self.legend.colormap, self.legend.limits)

    def _draw_lines(self, pair: Overlaid) -> None:
        view, grid = self.view, self._sharp(overlays.aligned_grid(pair.fixed.grid), _LINE_PIXELS)
        if view.lines == Lines.OFF or view.compare == Compare.SIDE_BY_SIDE:
            self.lines.remove()
            return
        picture, pair = overlays.deformed_grid if view.lines == Lines.GRID else overlays.arrows, self._deformation(pair)

        def render(block: Grid) -> np.ndarray:
            is_volume = block.ndim == 3 and min(block.shape) > 1  # lines belong to a slice
            return np.zeros((*block.shape, 4), np.uint8) if is_volume else picture(pair, block)

        self.lines.draw(view.lines.value, self._capped(grid, pair), render)
