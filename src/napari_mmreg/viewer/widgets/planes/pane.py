"""One further plane, which shows the layers of napari's canvas and takes the same clicks."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from napari import layers
from qtpy.QtCore import QEvent, QLineF, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QMouseEvent, QPainter, QPaintEvent, QPen, QWheelEvent
from qtpy.QtWidgets import QWidget

from napari_mmreg import overlays
from napari_mmreg.geometry import Grid
from napari_mmreg.viewer.layers import slices
from napari_mmreg.viewer.layers.crosshair import Crosshair, Drag, Press
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.viewer.widgets.planes.viewport import PLANE_COLOURS, Viewport

_AT = Qt.AlignmentFlag
_SIDES = {
    "top": _AT.AlignTop | _AT.AlignHCenter,
    "bottom": _AT.AlignBottom | _AT.AlignHCenter,
    "left": _AT.AlignLeft | _AT.AlignVCenter,
    "right": _AT.AlignRight | _AT.AlignVCenter,
}
_MODES = QPainter.CompositionMode
_BLENDING = {"additive": _MODES.CompositionMode_Plus, "minimum": _MODES.CompositionMode_Darken}
_NOTCH, _ZOOM_PER_NOTCH = 120, 1.15


class Pane(QWidget):
    """It is magnified as much as napari's canvas, and keeps the crosshair in view."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self.across = workspace, 1
        self._crosshair, self._orientation = workspace.part(Crosshair), workspace.part(Orientation)
        self._centre, self._magnified = np.zeros(3), 0.0
        self._drag: Callable[[QPointF], object] | None = None
        self._stroke, self._scrolled = ExitStack(), 0
        self._pointer: QPointF | None = None
        self.setMouseTracking(True)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)  # the dock hands its keys to the viewer
        self.setMinimumSize(120, 100)
        self.setCursor(Qt.CursorShape.CrossCursor)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setStatusTip("Drag: crosshair. Right drag: pan. Ctrl+wheel: slices. Double click: the large view.")

    def cells(self) -> list[tuple[Viewport, list[Any]]]:
        """Each part of the pane with its layers: one or, in napari's grid mode, one for each layer."""
        viewer, point = self._workspace.viewer, self._crosshair.point
        shown = [layer for layer in viewer.layers if layer.visible and layer.ndim >= 3]
        groups = [[layer] for layer in shown] if shown and viewer.canvas.grid.enabled else [shown]
        rows, columns = (axis for axis in range(3) if axis != self.across)
        (low, high), in_plane = self._orientation.bounds(), [2 - columns, 2 - rows]
        size = np.array([self.width() / len(groups), self.height()])
        magnified = max(self._orientation.magnification(), 1)
        pixels_per_mm = magnified * (size / (high - low)[in_plane]).min()
        half = np.zeros(3)
        half[in_plane] = size / 2 / pixels_per_mm
        if abs(magnified - self._magnified) > 1e-6:
            self._centre, self._magnified, self._followed = point, magnified, point
        if self._drag is None:
            is_lost = (np.abs(point - self._centre) > 0.9 * half) & (point != self._followed)
            self._centre = np.where(is_lost, point, self._centre)
        self._followed, middle = point, (low + high) / 2
        self._centre = np.clip(self._centre, np.minimum(low + half, middle), np.maximum(high - half, middle))
        self._centre[2 - self.across] = point[2 - self.across]
        rows_up = rows == 0 and self._orientation.is_anatomical
        first = Viewport(QRectF(0, 0, *size), rows, columns, self._centre, pixels_per_mm, rows_up)
        return [(replace(first, box=first.box.translated(n * size[0], 0)), group) for n, group in enumerate(groups)]

    def paintEvent(self, event: QPaintEvent | None) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), Qt.GlobalColor.black)
            if not self._crosshair.is_shown:
                return
            cells = self.cells()
            for viewport, shown in cells:
                painter.setClipRect(viewport.box)
                for layer in shown:
                    painter.save()
                    self._draw_layer(painter, viewport, layer)
                    painter.restore()
                viewport.draw_crosshair(painter, self._crosshair.point)
            painter.setClipping(False)
            self._annotate(painter, replace(cells[0][0], box=QRectF(self.rect())))

    def _draw_layer(self, painter: QPainter, viewport: Viewport, layer: layers.Layer) -> None:
        viewer = self._workspace.viewer
        if isinstance(layer, layers.Points):
            for mark in slices.points_in(viewer, layer, self.across, self._crosshair.point):
                _draw_mark(painter, viewport, *mark)
        elif isinstance(layer, layers.Image | layers.Labels):
            if not slices.is_in_memory(layer):
                viewport.write(painter, "A layer that is not in memory is left out.", _SIDES["bottom"])
            elif drawn := slices.picture(viewer, layer, viewport.grid()):
                painter.setOpacity(1 if layer.blending == "opaque" else layer.opacity)
                painter.setCompositionMode(_BLENDING.get(layer.blending, _MODES.CompositionMode_SourceOver))
                is_smooth = getattr(layer, "interpolation2d", "nearest") != "nearest"
                painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, is_smooth)
                _draw_picture(painter, viewport, *drawn)

    def _annotate(self, painter: QPainter, viewport: Viewport) -> None:
        if self._orientation.is_anatomical:
            for side, letter in overlays.marks(viewport.rows, viewport.columns, rows_up=viewport.rows_up).items():
                viewport.write(painter, letter, _SIDES[side])
        name = self._orientation.plane_name(self.across)
        viewport.write(painter, name, _AT.AlignTop | _AT.AlignLeft, PLANE_COLOURS[self.across])
        layer = self._painted()
        if layer is not None and self._pointer is not None and layer.mode in ("paint", "erase"):
            radius = slices.brush_radius_mm(self._workspace.viewer, layer, self.across) * viewport.pixels_per_mm
            painter.setPen(QColor("white"))
            painter.drawEllipse(self._pointer, radius, radius)

    def _painted(self) -> layers.Labels | None:
        layer = self._workspace.viewer.layers.selection.active
        if not isinstance(layer, layers.Labels) or layer.ndim < 3 or not isinstance(layer.data, np.ndarray):
            return None
        return layer if layer.mode in slices.PAINTING and layer.editable and layer.visible else None

    def _viewport_at(self, pixel: QPointF) -> Viewport:
        viewports = [viewport for viewport, _ in self.cells()]
        return next((viewport for viewport in viewports if pixel.x() < viewport.box.right()), viewports[-1])

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        if event is None or not self._crosshair.is_shown or self._drag:
            return
        viewport = self._viewport_at(event.position())
        start = viewport.to_lps(event.position())
        if event.button() == Qt.MouseButton.LeftButton:
            with_control = bool(event.modifiers() & Qt.KeyboardModifier.ControlModifier)
            drag = self._begin(Press(start, self.across, with_control))
        else:

            def drag(point: np.ndarray) -> None:
                self._centre = viewport.centre + start - point

        self._drag = lambda pixel: drag(viewport.to_lps(pixel))
        self.mouseMoveEvent(event)

    def _begin(self, press: Press) -> Drag:
        viewer, layer = self._workspace.viewer, self._painted()
        active = viewer.layers.selection.active
        if layer is not None:
            return self._stroke.enter_context(slices.stroke(viewer, layer, self.across))
        if isinstance(active, layers.Points) and active.mode == "add" and active.ndim >= 3:
            self._crosshair.point = press.point
            active.add(slices.index_at(viewer, active, press.point))
            return lambda point: None
        return self._crosshair.tool(press) if self._crosshair.tool else self._crosshair.move_to

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        if event is None or not self._crosshair.is_shown:
            return
        self._pointer = event.position()
        if self._drag:
            self._drag(self._pointer)
        else:
            point = self._viewport_at(self._pointer).to_lps(self._pointer)
            if event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
                self._crosshair.point = point
            self._crosshair.hover(point, self.across)
        if self._drag or self._painted() is not None:
            self.update()

    def mouseReleaseEvent(self, event: QMouseEvent | None) -> None:
        self._drag = None
        self._stroke.close()

    def mouseDoubleClickEvent(self, event: QMouseEvent | None) -> None:
        active = self._workspace.viewer.layers.selection.active
        if self._crosshair.tool or (active is not None and active.mode != "pan_zoom"):
            self.mousePressEvent(event)
        else:
            self._orientation.show(list(overlays.PLANES)[self.across])

    def leaveEvent(self, event: QEvent | None) -> None:
        self._pointer = None
        self.update()

    def wheelEvent(self, event: QWheelEvent | None) -> None:
        if event is None or not self._crosshair.is_shown:
            return
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self._scrolled += event.angleDelta().y()  # a touchpad sends parts of a notch
            notches = int(self._scrolled / _NOTCH)
            self._scrolled -= notches * _NOTCH
            self._crosshair.step(self.across, -notches)
        else:
            self._orientation.magnify(self._magnified * _ZOOM_PER_NOTCH ** (event.angleDelta().y() / _NOTCH))


def _draw_picture(painter: QPainter, viewport: Viewport, colours: np.ndarray, block: Grid) -> None:
    pixels = np.ascontiguousarray(colours.squeeze(viewport.across)[:: -1 if viewport.rows_up else 1])
    height, width, channels = pixels.shape
    kind = QImage.Format.Format_RGB888 if channels == 3 else QImage.Format.Format_RGBA8888
    data = pixels.tobytes()
    painter.drawImage(viewport.box_of(block), QImage(data, width, height, width * channels, kind))


def _draw_mark(
    painter: QPainter, viewport: Viewport, point: np.ndarray, width_mm: float, colour: np.ndarray, symbol: str
) -> None:
    at, radius = viewport.to_screen(point), max(width_mm * viewport.pixels_per_mm / 2, 3)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(QPen(QColor.fromRgbF(*colour), 2))
    if symbol == "cross":
        for arm in (QPointF(radius, 0), QPointF(0, radius)):
            painter.drawLine(QLineF(at - arm, at + arm))
    else:
        painter.drawEllipse(at, radius, radius)
