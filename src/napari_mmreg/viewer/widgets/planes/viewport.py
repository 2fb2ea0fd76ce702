"""Where a plane lies on screen, and the crosshair drawn in it."""

from dataclasses import dataclass

import numpy as np
from qtpy.QtCore import QLineF, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPen

from napari_mmreg.geometry import Grid
from napari_mmreg.viewer.layers.crosshair import GAP_PIXELS

PLANE_COLOURS = ("#f2594b", "#6ec25a", "#edd54c")
"""Axial, coronal and sagittal, in the hues that 3D Slicer's users know."""


@dataclass(frozen=True)
class Viewport:
    box: QRectF
    rows: int
    """Which of (z, y, x) runs down the screen."""
    columns: int
    centre: np.ndarray
    """The LPS point at the middle of the box."""
    pixels_per_mm: float
    rows_up: bool = False
    columns_left: bool = False

    @property
    def across(self) -> int:
        return 3 - self.rows - self.columns

    @property
    def _steps(self) -> np.ndarray:
        """From an LPS offset to one in pixels, right and down."""
        signs = np.where([self.columns_left, self.rows_up], -1, 1)
        return np.eye(3)[[2 - self.columns, 2 - self.rows]] * signs[:, None] * self.pixels_per_mm

    def to_screen(self, point: np.ndarray) -> QPointF:
        return self.box.center() + QPointF(*self._steps @ (point - self.centre))

    def to_lps(self, pixel: QPointF) -> np.ndarray:
        offset = pixel - self.box.center()
        return self.centre + np.array([offset.x(), offset.y()]) @ self._steps / self.pixels_per_mm**2

    def box_of(self, block: Grid) -> QRectF:
        return QRectF(*map(self.to_screen, block.corners(0.5)[[0, -1]])).normalized()

    def grid(self) -> Grid:
        """The slice on screen, with a voxel for each pixel."""
        shape = np.ones(3, int)
        shape[[self.rows, self.columns]] = np.maximum([self.box.height(), self.box.width()], 2)
        return Grid.aligned(
            tuple(shape), 1 / self.pixels_per_mm, self.centre - (shape[::-1] - 1) / 2 / self.pixels_per_mm
        )

    def draw_crosshair(self, painter: QPainter, point: np.ndarray) -> None:
        """Each line has the colour of the plane that cuts there."""
        at, box = self.to_screen(point), self.box
        for axis, way, reach in (
            (self.rows, QPointF(1, 0), abs(at.x() - box.center().x()) + box.width()),
            (self.columns, QPointF(0, 1), abs(at.y() - box.center().y()) + box.height()),
        ):
            colour = QColor(PLANE_COLOURS[axis])
            colour.setAlpha(170)
            painter.setPen(QPen(colour, 1))
            for sign in (1, -1):
                painter.drawLine(QLineF(at + way * sign * GAP_PIXELS, at + way * sign * reach))

    def write(self, painter: QPainter, text: str, where: Qt.AlignmentFlag, colour: str = "white") -> None:
        """At one side or corner, on a dark plate."""
        plate = painter.boundingRect(self.box.adjusted(5, 3, -5, -3), where, text)
        painter.fillRect(plate.adjusted(-3, -1, 3, 1), QColor(0, 0, 0, 150))
        painter.setPen(QColor(colour))
        painter.drawText(plate, where, text)
