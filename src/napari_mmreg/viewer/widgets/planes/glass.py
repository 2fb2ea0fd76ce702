"""The crosshair and its position, drawn over napari's canvas. napari's own crosshair follows the pointer."""

import numpy as np
from qtpy.QtCore import QEvent, QObject, QRectF, Qt
from qtpy.QtGui import QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_mmreg.viewer.layers.crosshair import Crosshair
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.layers.world import axis_across, mm_per_unit, plane_axes
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.viewer.widgets.planes.viewport import PLANE_COLOURS, Viewport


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

    def redraw(self) -> None:
        self.update()
