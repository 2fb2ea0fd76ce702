"""The shown run as layers: a comparison of the images, a colour map, lines, and contours."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from napari import layers
from psygnal import Signal

from napari_mmreg import overlays
from napari_mmreg.geometry import Grid, Image, LinearTransform, Transform
from napari_mmreg.overlays import Legend, Overlaid
from napari_mmreg.viewer.layers import resolution
from napari_mmreg.viewer.layers.captions import caption
from napari_mmreg.viewer.layers.contours import Contours
from napari_mmreg.viewer.layers.cover import Cover
from napari_mmreg.viewer.layers.crosshair import Crosshair
from napari_mmreg.viewer.layers.images import Input
from napari_mmreg.viewer.layers.lazy import Render
from napari_mmreg.viewer.layers.orientation import write_on_canvas
from napari_mmreg.viewer.layers.overlay_layer import OverlayLayer
from napari_mmreg.viewer.layers.side_by_side import SideBySide
from napari_mmreg.viewer.layers.volumes import Volumes
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.chains import others_of
from napari_mmreg.viewer.state.view import Colours, Compare, Lines, Map, View
from napari_mmreg.viewer.state.workspace import Workspace, is_input

_PARTS = ("compare", "map", "lines", "contours")
_AFFECTED = {"tiles": "compare", "blend": "compare", "colours": "compare", "map": "map", "lines": "lines"}
"""The one part that each of these choices changes."""
_HOT = {Colours.COMPLEMENTARY: (False, False), Colours.MOVING_HOT: (False, True), Colours.FIXED_HOT: (True, False)}


class Display:
    """Keeps the layers true to the workspace's shown run, the `view`, the plane and the user's windows."""

    drawn = Signal()

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self.view = workspace, View()
        self.legend: Legend | None = None
        self.arrows_legend: Legend | None = None
        self.pair: Overlaid | None = None
        """What is drawn: with the user's windows and colours, and any further scans."""
        self._bounds: dict[Transform, Image] = {}
        self._scans: list[Input] = []
        self._followed: list[layers.Layer] = []
        self._side_by_side, self._cover = SideBySide(), Cover(workspace)
        self._last, self._is_drawing = workspace.shown, False
        self._cursor = np.empty(0)
        smooth, off = {"interpolation2d": "linear"}, partial(partial, setattr, self.view)
        self.compare = OverlayLayer(workspace, 3, off("compare", Compare.OFF), **smooth)
        self.volumes = Volumes(workspace, off("compare", Compare.OFF))
        self.map = OverlayLayer(workspace, 0, off("map", Map.OFF), **smooth)
        self.unknown = OverlayLayer(workspace, 4, off("map", Map.OFF), **smooth)
        self.lines = OverlayLayer(workspace, 4, off("lines", Lines.OFF), **smooth)
        self.contours = Contours(workspace, off("contours", False))
        viewer = workspace.viewer
        self.view.events.connect(self._on_view)
        self.contours.outdated.connect(partial(self._draw, "contours"))
        workspace.shown_changed.connect(self._on_shown)
        workspace.runs_changed.connect(self._on_study)
        workspace.study.changed.connect(self._on_study)
        workspace.part(Crosshair).hovered.connect(self._on_hover)
        viewer.dims.events.order.connect(self.update)
        viewer.dims.events.ndisplay.connect(self.update)
        viewer.layers.events.connect(self._on_layers)
        self.update()

    @property
    def uncertainty(self) -> Image | None:
        """The shown transform's error bound, once a widget has computed and set it."""
        return self._bounds.get(self._workspace.shown.transform) if self._workspace.shown else None

    def set_uncertainty(self, transform: Transform, map_mm: Image) -> None:
        listed = {run.transform for run in self._workspace.runs}
        self._bounds = {key: known for key, known in self._bounds.items() if key in listed} | {transform: map_mm}
        self._draw("map")

    def update(self, _: Any = None) -> None:
        self._draw(*_PARTS)

    def to_front(self) -> None:
        """Hide any scan that was added or shown over the comparison since."""
        self._cover_scans(anew=True)
        self._write_caption()

    @contextmanager
    def unnamed(self) -> Iterator[None]:
        """For a picture that is kept: a caption without the layers' names, which may tell of the patient."""
        self._write_caption(named=False)
        try:
            yield
        finally:
            self._write_caption()

    def _on_shown(self) -> None:
        run, last = self._workspace.shown, self._last
        self._last = run
        if run and last and (run.number, run.transform, run.fixed) == (last.number, last.transform, last.fixed):
            return  # as at each letter of a note
        self.update()
        if run and run.number and not (last and last.fixed is run.fixed) and self.view.compare == Compare.OFF:
            self.view.compare = Compare.FUSION  # or opening or choosing a run would show nothing
        self.to_front()

    def _on_study(self) -> None:
        """Redraw if there are other scans to fuse, or other labels to outline."""
        run = self._workspace.shown
        if run is None or self.pair is None:
            return
        others = [(layer, other.transform) for layer, other in self._others(run)]
        drawn = [(x.layer(), y.transform) for x, y in zip(self._scans[2:], self.pair.others, strict=True)]
        if others != drawn:
            self.update()
        elif [x for scan in self._scans for x in self.contours.labels_of(scan.layer())] != self.contours.outlined:
            self._draw("contours")

    def _on_layers(self, event: Any) -> None:
        if event.type in ("visible", "inserted", "removed", "reordered") and not self._is_drawing:
            if event.type == "visible" and event.source is self.compare.layer:
                self._cover_scans()
            self._write_caption()

    def _on_view(self, change: Any) -> None:
        name = change.signal.name
        self._draw(*([_AFFECTED[name]] if name in _AFFECTED else _PARTS))
        if name in ("compare", "map", "lines") and (layer := getattr(self, name).layer) is not None:
            layer.visible = True
        if name == "compare":
            self.to_front()

    def _on_hover(self, point: np.ndarray) -> None:
        if self.view.compare in (Compare.SWIPE, Compare.SPYGLASS) and self.pair:
            self._cursor = point[: self.pair.fixed.ndim]
            self._draw("compare")

    def _draw(self, *parts: str) -> None:
        viewer, run, pair = self._workspace.viewer, self._workspace.shown, self._workspace.pair
        was_drawing, self._is_drawing = self._is_drawing, True
        try:
            self._scans, self.pair = self._as_viewed(run, pair) if run and pair else ([], None)
            self._follow()
            for part in parts:
                getattr(self, f"_draw_{part}")(self.pair)
            if run and self.view.compare == Compare.SIDE_BY_SIDE and self.compare.layer is not None:
                self._cover.lift()
                self._side_by_side.show(viewer, (run.fixed.layer(), self.compare.layer))
            else:
                self._side_by_side.end(viewer)
                self._cover_scans()
        finally:
            self._is_drawing = was_drawing
        self._write_caption()
        self.drawn.emit()

    def _picture(self) -> layers.Layer | None:
        """The comparison's layer, if it can be seen."""
        own = (overlay.layer for overlay in (self.compare, *self.volumes.overlays))
        return next((layer for layer in own if layer is not None and layer.visible), None)

    def _cover_scans(self, *, anew: bool = False) -> None:
        if self._picture() is None or self._side_by_side.is_on:
            self._cover.lift()
        else:
            self._cover.put_on(anew=anew)

    def _write_caption(self, *, named: bool = True) -> None:
        viewer, run, picture, text = self._workspace.viewer, self._workspace.shown, self._picture(), ""
        if run and self.pair and picture is not None and picture in viewer.layers:
            above = [x for x in viewer.layers[viewer.layers.index(picture) :] if x.visible and is_input(x)]
            if not any(isinstance(layer, layers.Image) for layer in above):
                unwarped = [layer.name if named else "A layer" for layer in above if self._cover.unwarped(layer)]
                view = self.view.model_copy(update={"compare": Compare.FUSION}) if self._is_3d_fusion() else self.view
                names = [getattr(scan.layer(), "name", scan.image.name) for scan in self._scans]
                if not named:
                    names = ["fixed", "moving", *(f"scan {number + 1}" for number in range(2, len(names)))]
                text = caption(run, view, self.pair, names, self.contours.colours, unwarped)
        write_on_canvas(viewer, "top_left", text, font_size=8)

    def _is_3d_fusion(self) -> bool:
        return all(overlay.layer is not None for overlay in self.volumes.overlays)

    def _follow(self) -> None:
        """Redraw when the user changes the window of one of the scans' layers."""
        inputs = [layer for scan in self._scans if isinstance(layer := scan.layer(), layers.Image)]
        if inputs != self._followed:
            for layer in self._followed:
                layer.events.contrast_limits.disconnect(self._on_window)
            for layer in inputs:
                layer.events.contrast_limits.connect(self._on_window)
            self._followed = inputs

    def _on_window(self, _: Any) -> None:
        self._draw("compare")

    def _others(self, run: Alignment) -> list[tuple[layers.Layer, Overlaid]]:
        view = self.view
        is_fused = view.others and view.compare == Compare.FUSION and self._workspace.viewer.dims.ndisplay == 2
        return others_of(self._workspace, run) if is_fused else []

    def _as_viewed(self, run: Alignment, pair: Overlaid) -> tuple[list[Input], Overlaid]:
        def viewed(pair: Overlaid, layer: layers.Layer | None) -> Overlaid:
            transform = LinearTransform.identity(pair.fixed.ndim) if self.view.before else pair.transform
            window = getattr(layer, "contrast_limits", pair.moving_window)
            return replace(pair, transform=transform, moving_window=window)

        others = self._others(run)
        return [run.fixed, run.moving, *(Input(other.moving).in_layer(layer) for layer, other in others)], replace(
            viewed(pair, run.moving.layer()),
            fixed_window=getattr(run.fixed.layer(), "contrast_limits", pair.fixed_window),
            hot=_HOT.get(self.view.colours, pair.hot),
            others=tuple(viewed(other, layer).scans[1] for layer, other in others),
        )

    def _deformation(self, pair: Overlaid) -> Overlaid:
        return pair if self.view.with_pose else overlays.without_pose(pair)

    def _line_grid(self, pair: Overlaid) -> Grid:
        return resolution.for_lines(self._workspace.viewer, pair.fixed.grid)

    def _is_3d(self, pair: Overlaid) -> bool:
        return self._workspace.viewer.dims.ndisplay == pair.fixed.ndim == 3

    def _lowest_of(self, *own: OverlayLayer) -> layers.Layer | None:
        listed = self._workspace.viewer.layers
        return min((x.layer for x in own if x.layer is not None and x.layer in listed), key=listed.index, default=None)

    def _draw_compare(self, pair: Overlaid | None) -> None:
        viewer, view, run = self._workspace.viewer, self.view, self._workspace.shown
        if run is None or pair is None or view.compare == Compare.OFF:
            self.compare.remove()
            self.volumes.remove()
            return
        if self._is_3d(pair):
            self.compare.remove()
            self.volumes.draw(pair, {Compare.FIXED: [0], Compare.MOVING: [1]}.get(view.compare, [0, 1]))
            return
        self.volumes.remove()
        cursor, blend = (
            self._cursor if len(self._cursor) == pair.fixed.ndim else pair.fixed.grid.centre,
            view.blend / 100,
        )
        pictures: dict[Compare, Callable[..., np.ndarray]] = {
            Compare.FUSION: partial(overlays.fusion, blend=blend),
            Compare.CHECKERBOARD: partial(overlays.checkerboard, tiles=view.tiles),
            Compare.BOTH: partial(overlays.fusion_and_checkerboard, tiles=view.tiles, blend=blend),
            Compare.SWIPE: partial(overlays.swipe, cursor=cursor),
            Compare.SPYGLASS: partial(overlays.spyglass, cursor=cursor, radius_mm=pair.extent_mm / view.tiles),
            Compare.EDGES: overlays.edges,
            Compare.SUBTRACTION: overlays.subtraction,
            Compare.FIXED: overlays.fixed_alone,
        }
        first, second = pair.fixed.grid, pair.moving.grid
        if view.compare == Compare.MOVING and not run.number and not run.is_live:
            first, second = second, first  # it may lie far from the fixed image
        render = partial(pictures.get(view.compare, overlays.moving_alone), pair)
        grid = resolution.sharp(viewer, overlays.grown_over(first, second))
        grid = resolution.capped(viewer, grid) if run.is_live else grid
        above = self._lowest_of(self.map, self.unknown, self.lines, self.contours.overlay)
        self.compare.draw(view.compare.value, grid, render, below=above)

    def _draw_map(self, pair: Overlaid | None) -> None:
        values: Render
        kind, bound = Map.OFF if self.view.compare == Compare.SIDE_BY_SIDE else self.view.map, self.uncertainty
        if pair and kind == Map.UNCERTAINTY and bound and not self.view.before:
            values, self.legend = partial(overlays.uncertainty, bound), overlays.uncertainty_legend(bound.array)
            self.unknown.draw_lines("Bound unknown", self._line_grid(pair), partial(overlays.unknown, bound, pair))
        else:
            self.unknown.remove()
            if pair and kind == Map.MAGNITUDE:
                pair = self._deformation(pair)
                values, self.legend = partial(overlays.magnitude, pair), overlays.magnitude_legend(pair)
            elif pair and kind == Map.JACOBIAN:
                values, self.legend = partial(overlays.jacobian, pair), overlays.jacobian_legend()
            else:
                self.legend = None
                self.map.remove()
                return
        grid = resolution.capped(self._workspace.viewer, overlays.aligned_grid(pair.fixed.grid))
        above = self._lowest_of(self.unknown, self.lines, self.contours.overlay)
        self.map.colour_by(self.legend)
        self.map.draw(kind.value, grid, lambda block: overlays.within_body(pair, block, values(block)), below=above)

    def _draw_lines(self, pair: Overlaid | None) -> None:
        kind = Lines.OFF if self.view.compare == Compare.SIDE_BY_SIDE else self.view.lines
        if pair is None or kind == Lines.OFF:
            self.arrows_legend = None
            self.lines.remove()
            return
        picture, pair = overlays.deformed_grid if kind == Lines.GRID else overlays.arrows, self._deformation(pair)
        self.arrows_legend = overlays.arrows_legend(pair) if kind == Lines.ARROWS else None
        self.lines.draw_lines(kind.value, self._line_grid(pair), partial(picture, pair))

    def _draw_contours(self, pair: Overlaid | None) -> None:
        if pair and self.view.contours and self.view.compare not in (Compare.OFF, Compare.SIDE_BY_SIDE):
            scans = [(scan, drawn.transform) for scan, drawn in zip(self._scans, pair.scans, strict=True)]
            self.contours.draw(scans, self._line_grid(pair))
        else:
            self.contours.remove()
