"""The matching points as a napari layer, in which the user adds, drags and deletes them."""

from dataclasses import replace
from typing import Any

import numpy as np
from napari import layers
from psygnal import Signal

from napari_mmreg import overlays
from napari_mmreg.geometry import Grid, LinearTransform, Transform
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.layers.overlay_layer import MarksLayer, mark_size
from napari_mmreg.viewer.state.study import PointPair, Use
from napari_mmreg.viewer.state.workspace import SIDES, Workspace

_COLOURS, _SYMBOLS = ("yellow", "cyan"), ("ring", "cross")


class Markers:
    """Marks alternate between fixed and moving. A moving one is drawn where the shown alignment has brought it."""

    edited = Signal()
    _grid: Grid

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._view = workspace, workspace.part(Display).view
        self._own = MarksLayer(workspace, self._on_deleted)
        self._drawn: tuple[Any, ...] = ()
        self._deleted_by_user = self._adding = False
        workspace.points_changed.connect(self._on_points)
        for signal in (workspace.shown_changed, self._view.events.before):
            signal.connect(self._on_shown)
        self.draw()

    @property
    def layer(self) -> layers.Points | None:
        return self._own.layer

    def _on_points(self) -> None:
        self._deleted_by_user = False
        if self.layer is not None and any(self._workspace.roles[side] is None for side in SIDES):
            self.layer.visible = False  # napari may be in the midst of deleting several layers, this one among them
        else:
            self.draw()

    def _on_shown(self, _: Any = None) -> None:
        run = self._workspace.shown
        if self.layer is not None:
            self.layer.editable = not (run and run.is_live)
        if not (run and run.is_live) and self._drawn != (run and run.transform, self._view.before):
            self.draw()

    def draw(self) -> None:
        """Make the layer show the workspace's points."""
        workspace, run = self._workspace, self._workspace.shown
        self._pairs, self._drawn = workspace.points, (run and run.transform, self._view.before)
        if run is None or not workspace.is_current(run) or self._deleted_by_user or not (self._pairs or self._adding):
            self._own.remove()
            return
        self._grid = grid = overlays.aligned_grid(run.fixed.image.grid)
        ndim, count, size = grid.ndim, len(self._pairs), mark_size(grid)
        layer = self._own.on(
            grid, lambda made: made.events.data.connect(self._on_data), name="Matching points", border_color="black"
        )
        self._transform: Transform = LinearTransform.identity(ndim) if self._view.before else run.transform
        fixed, moving = workspace.points_for("constraint", "start", "check") or np.empty((2, 0, ndim))
        marks = np.stack([fixed, self._transform.inverse().map_points(moving)], 1).reshape(-1, ndim)
        self._marks, self._origins = grid.to_index(marks), list(range(len(marks)))
        with layer.events.data.blocker(self._on_data):
            layer.selected_data = set()
            layer.data = self._marks.copy()
        if count:
            layer.face_color, layer.symbol = list(_COLOURS * count), list(_SYMBOLS * count)
            layer.size = [1.5 * size, size] * count
        layer.current_face_color, layer.current_symbol, layer.current_size = _COLOURS[0], _SYMBOLS[0], size

    def start_adding(self) -> None:
        self._adding, self._deleted_by_user = True, False
        self.draw()
        if self.layer is not None:
            self._workspace.viewer.layers.selection.active = self.layer
            self.layer.visible, self.layer.mode = True, "add"

    def stop_adding(self) -> None:
        """Drop a mark that has no partner, and let the user drag the others."""
        self._adding = False
        if self.layer is not None:
            self.layer.mode = "select"
            if len(self._origins) % 2:
                self.draw()

    def read(self, use: Use) -> tuple[tuple[PointPair, ...], np.ndarray | None]:
        """The pairs as the user left them, new ones with `use`, and a last fixed point that has no partner yet."""
        if self.layer is None:
            return self._workspace.points, None
        marks = dict(zip(self._origins, np.asarray(self.layer.data), strict=True))
        pairs = []
        for index in sorted({origin // 2 for origin in marks if origin ^ 1 in marks}):
            both = np.array([marks[2 * index], marks[2 * index + 1]])
            fixed, moving = self._grid.to_world(both)
            pair = PointPair(fixed, self._transform.map_points(moving), use)
            if index < len(self._pairs):
                kept = np.array_equal(both, self._marks[2 * index : 2 * index + 2])
                pair = self._pairs[index] if kept else replace(self._pairs[index], fixed=fixed, moving=pair.moving)
            pairs.append(pair)
        last = max(marks, default=-1)
        waiting = last >= len(self._marks) and last % 2 == 0
        return tuple(pairs), self._grid.to_world(marks[last]) if waiting else None

    def _on_data(self, event: Any) -> None:
        if event.action == "removed":
            self._origins = np.delete(self._origins, list(event.data_indices)).tolist()
        if event.action in ("added", "changed", "removed"):
            count, first = len(event.value), max([len(self._marks) - 1, *self._origins]) + 1
            self._origins = [*self._origins, *range(first, first + count)][:count]
            self.edited.emit()

    def _on_deleted(self) -> None:
        self._deleted_by_user = True
