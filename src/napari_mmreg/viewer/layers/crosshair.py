"""The one place that all planes cut through, and what the mouse does in any of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari import layers
from psygnal import Signal

from napari_mmreg.viewer.layers.world import axis_across, from_lps, mm_per_unit, to_lps
from napari_mmreg.viewer.state.workspace import Workspace

GAP_PIXELS = 12
"""The radius of the crosshair's open centre, by which it can be dragged."""
_CLICK_PIXELS = 4


@dataclass(frozen=True)
class Press:
    """Where a drag began."""

    point: np.ndarray
    """In LPS millimetres; it has two coordinates in a 2D viewer."""
    across: int
    """Which of (z, y, x) that plane cuts across."""
    with_control: bool = False


Drag = Callable[[np.ndarray], object]
"""It gets each place that the pointer reaches, starting with that of the press."""
Tool = Callable[[Press], Drag]


class Crosshair:
    """Its place is where napari's sliders stand, also on the axes that are in view, so every plane keeps it."""

    changed = Signal()
    """It moved, or `three_planes` or `tool` changed."""
    hovered = Signal(np.ndarray)
    """The pointer is over this LPS point, in any plane."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._three_planes = workspace, True
        self._tool: Tool | None = None
        self._pointed: int | None = None
        viewer = workspace.viewer
        viewer.dims.events.point.connect(self._on_point)
        viewer.mouse_drag_callbacks.append(self._on_drag)
        viewer.mouse_move_callbacks.append(self._on_move)

    @property
    def three_planes(self) -> bool:
        """Whether a volume is shown in all three."""
        return self._three_planes

    @three_planes.setter
    def three_planes(self, wanted: bool) -> None:
        self._three_planes = wanted
        self.changed.emit()

    @property
    def tool(self) -> Tool | None:
        """What a drag does instead of moving the crosshair or the picture."""
        return self._tool

    @tool.setter
    def tool(self, tool: Tool | None) -> None:
        self._tool, active = tool, self._workspace.viewer.layers.selection.active
        if tool and active is not None:
            active.mode, active.mouse_pan = "pan_zoom", True  # or the same drag would paint, or move a point
        self.changed.emit()

    @property
    def is_shown(self) -> bool:
        scans = (layer for layer in self._workspace.viewer.layers if isinstance(layer, layers.Image))
        return self._three_planes and any(layer.ndim >= 3 and min(layer.level_shapes[0][-3:]) > 1 for layer in scans)

    @property
    def point(self) -> np.ndarray:
        return self._in_lps(self._workspace.viewer.dims.point)

    @point.setter
    def point(self, point: np.ndarray) -> None:
        viewer = self._workspace.viewer
        wanted = zip(from_lps(viewer, point), viewer.dims.range[-len(point) :], strict=True)
        # On the sliders' steps, or they would round it, and napari would slice every layer a second time.
        rounded = (steps.start + round((at - steps.start) / (steps.step or 1)) * steps.step for at, steps in wanted)
        viewer.dims.point = (*viewer.dims.point[: -len(point)], *rounded)

    @property
    def pointed_plane(self) -> int:
        """Which of (z, y, x) the plane cuts across that the pointer was last over."""
        return (
            (axis_across(self._workspace.viewer) or 0) if self._pointed is None or not self.is_shown else self._pointed
        )

    def hover(self, point: np.ndarray, across: int | None = None) -> None:
        """The pointer is over a further plane or, by default, over napari's canvas."""
        self._pointed = across
        self.hovered.emit(point)

    def step(self, across: int, slices: int) -> None:
        """Go some slices along one of (z, y, x), in steps of the fixed image's if there is one."""
        viewer, point, fixed = self._workspace.viewer, self.point, self._workspace.roles["fixed"]
        steps = fixed.extent.step if fixed is not None and fixed.ndim >= 3 else [x.step for x in viewer.dims.range]
        point[2 - across] += slices * steps[across - 3] * mm_per_unit(viewer)
        self.point = point

    def _in_lps(self, position: Any) -> np.ndarray:
        viewer = self._workspace.viewer
        return to_lps(viewer, position, min(viewer.dims.ndim, 3))

    def _on_point(self, _: Any) -> None:
        self.changed.emit()

    def _on_move(self, viewer: Any, event: Any) -> None:
        if viewer.dims.ndisplay == 2:
            if self.is_shown and "Shift" in event.modifiers and self._mouse_is_free():
                self.point = self._in_lps(event.position)
            self.hover(self._in_lps(event.position))

    def _mouse_is_free(self) -> bool:
        active = self._workspace.viewer.layers.selection.active
        return active is None or (active.mode == "pan_zoom" and active.mouse_pan)

    def _on_drag(self, viewer: Any, event: Any) -> Iterator[None]:
        """On napari's canvas a plain drag pans, so there the crosshair takes a click, or a drag from its centre."""
        if event.button != 1 or "Alt" in event.modifiers or viewer.dims.ndisplay == 3 or not self._mouse_is_free():
            return
        start, first = self._in_lps(event.position), np.array(event.pos)
        pixels_away = np.linalg.norm(start - self.point) * viewer.scene.camera.zoom / mm_per_unit(viewer)
        drag: Drag
        if self._tool:
            drag = self._tool(Press(start, axis_across(viewer) or 0, "Control" in event.modifiers))
        elif not self.is_shown:
            return
        elif pixels_away < GAP_PIXELS or "Shift" in event.modifiers:
            drag = self.move_to
        else:
            while event.type != "mouse_release":
                yield
                if np.linalg.norm(event.pos - first) > _CLICK_PIXELS:
                    return
            self.point = start
            return
        while event.type != "mouse_release":
            event.handled = True
            drag(self._in_lps(event.position))
            yield

    def move_to(self, point: np.ndarray) -> None:
        self.point = point
