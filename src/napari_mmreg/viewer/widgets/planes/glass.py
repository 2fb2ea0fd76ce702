"""The crosshair and its position, or 3D's letters, over napari's canvas. Its own crosshair follows the pointer."""

import numpy as np
from qtpy.QtCore import QEvent, QObject, QPointF, QRectF, Qt
from qtpy.QtGui import QFont, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_mmreg.viewer.layers.crosshair import Crosshair
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.layers.world import axis_across, mm_per_unit, plane_axes
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.viewer.widgets.planes.viewport import PLANE_COLOURS, Viewport

_END_ON = 0.3


class Glass(QWidget):
    """It covers the canvas, and lets the mouse through."""

    def __init__(self, workspace: Workspace, canvas: QWidget) -> None:
        super().__init__(canvas)
        self._workspace = workspace
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent;")
        self.resize(canvas.size())
        canvas.installEventFilter(self)
        self.show()

    def eventFilter(self, canvas: QObject | None, event: QEvent | None) -> bool:
        if event and event.type() == QEvent.Type.Resize and isinstance(canvas, QWidget):
            self.resize(canvas.size())
        return False

    def viewports(self) -> list[Viewport]:
        """One or, in napari's grid mode, one for each cell; none if the canvas shows no slice of a volume."""
        viewer = self._workspace.viewer
        if axis_across(viewer) is None:
            return []
        camera, (rows, columns), per_unit = viewer.scene.camera, plane_axes(viewer, 3), mm_per_unit(viewer)
        centre = self._workspace.part(Crosshair).point
        centre[[2 - rows, 2 - columns]] = np.array(camera.center[-2:]) * per_unit
        shape, size = (
            viewer.canvas.grid.actual_shape(viewer.layers),
            np.array(viewer.canvas.viewbox_size(viewer.layers)),
        )
        pitch = (np.array([self.height(), self.width()]) - size) / np.maximum(np.array(shape) - 1, 1)
        flipped = camera.orientation2d[0] == "up", camera.orientation2d[1] == "left"
        boxes = (QRectF(*(pitch * cell)[::-1], *map(float, size[::-1])) for cell in np.ndindex(shape))
        return [Viewport(box, rows, columns, centre, camera.zoom / per_unit, *flipped) for box in boxes]

    def paintEvent(self, event: QPaintEvent | None) -> None:
        crosshair, orientation = self._workspace.part(Crosshair), self._workspace.part(Orientation)
        if not (viewports := self.viewports()):
            self._draw_compass(orientation.compass())
            return
        with QPainter(self) as painter:
            first = viewports[0]
            for viewport in viewports * crosshair.is_shown:
                painter.setClipRect(viewport.box)
                viewport.draw_crosshair(painter, crosshair.point)
            painter.setClipping(False)
            axes = range(3) if crosshair.is_shown else [first.across]
            text = f"{orientation.plane_name(first.across)}\n{orientation.position_text(crosshair.point, axes)}"
            first.write(
                painter, text, Qt.AlignmentFlag.AlignBottom | Qt.AlignmentFlag.AlignLeft, PLANE_COLOURS[first.across]
            )

    def _draw_compass(self, ways: dict[str, np.ndarray]) -> None:
        """Letters that turn with the volume. One that points at the viewer or away is left out."""
        with QPainter(self) as painter:
            painter.setFont(QFont(self.font().family(), 13, QFont.Weight.Bold))
            painter.setPen(Qt.GlobalColor.yellow)
            for letter, way in ways.items():
                if np.linalg.norm(way) > _END_ON:
                    at = QRectF(self.rect()).center() + QPointF(*way * (min(self.width(), self.height()) / 2 - 14))
                    painter.drawText(QRectF(at.x() - 12, at.y() - 12, 24, 24), Qt.AlignmentFlag.AlignCenter, letter)

    def redraw(self) -> None:
        self.update()
