"""A job's curve, drawn as it grows."""

from itertools import groupby

import numpy as np
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from qtpy.QtWidgets import QWidget

ACCENT = "#2e9be6"
"""A colour that stands out in both of napari's themes."""
_MOST_POINTS = 150


class Curve(QWidget):
    """Costs compare only within a stage, so each has its own scale. Those that differ by a number share a caption."""

    def __init__(self) -> None:
        super().__init__()
        self.stages: list[tuple[str, list[float]]] = []
        self.setFixedHeight(72)
        self.setToolTip("How the job is converging, stage by stage. Each stage has its own scale.")

    def clear(self) -> None:
        self.stages = []
        self.hide()

    def add(self, stage: str, cost: float) -> None:
        if not np.isfinite(cost):
            return
        if not self.stages or self.stages[-1][0] != stage:
            self.stages.append((stage, []))
            self.show()
        self.stages[-1][1].append(cost)
        self.update()

    def paintEvent(self, event: QPaintEvent | None) -> None:
        painter, ink = QPainter(self), self.palette().windowText().color()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        width, caption = self.width() / max(len(self.stages), 1), self.fontMetrics().height()
        left, top = 0.0, self.height() - caption
        for name, group in groupby(stage.rstrip("0123456789/ ") for stage, _ in self.stages):
            box = QRectF(left + 1, 0, width * len(list(group)) - 2, top)
            left = box.right() + 1
            painter.fillRect(box, QColor(128, 128, 128, 40))
            painter.setPen(ink)
            text = self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideRight, int(box.width()))
            painter.drawText(QRectF(box.left(), top, box.width(), caption), Qt.AlignmentFlag.AlignCenter, text)
        for index, (_, costs) in enumerate(self.stages):
            box = QRectF(index * width + 1, 0, width - 2, top)
            kept = np.array(costs)[np.linspace(0, len(costs) - 1, np.clip(len(costs), 2, _MOST_POINTS)).astype(int)]
            heights = (kept - kept.min()) / np.ptp(kept) if np.ptp(kept) else np.full(len(kept), 0.5)
            xs = np.linspace(box.left() + 3, box.right() - 3, len(kept))
            ys = box.bottom() - 3 - heights * (box.height() - 6)
            painter.setPen(QPen(QColor(ACCENT), 1.6))
            painter.drawPolyline(QPolygonF([QPointF(x, y) for x, y in zip(xs, ys, strict=True)]))
        painter.end()
