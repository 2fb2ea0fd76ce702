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
    """Stages that differ by a number share a caption. Each has its own scale, unless their costs are `comparable`."""

    def __init__(self) -> None:
        super().__init__()
        self.stages: list[tuple[str, list[float]]] = []
        self.comparable = False
        self.setFixedHeight(72)

    def clear(self) -> None:
        self.stages = []
        self.hide()

    def add(self, stage: str, cost: float, *, comparable: bool = False) -> None:
        if not np.isfinite(cost):
            return
        if not self.stages or self.stages[-1][0] != stage:
            self.stages.append((stage, []))
            self.comparable = comparable
            scales = "The mismatch of the images: lower is better." if comparable else "Each has its own scale."
            self.setToolTip(f"How the job is converging, stage by stage. {scales}")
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
        line: list[QPointF] = []
        painter.setPen(QPen(QColor(ACCENT), 1.6))
        every = np.concatenate([[], *(costs for _, costs in self.stages)])
        for index, (_, costs) in enumerate(self.stages):
            box = QRectF(index * width + 1, 0, width - 2, top)
            kept = np.array(costs)[np.linspace(0, len(costs) - 1, np.clip(len(costs), 2, _MOST_POINTS)).astype(int)]
            scale = every if self.comparable else kept
            heights = (kept - scale.min()) / np.ptp(scale) if np.ptp(scale) else np.full(len(kept), 0.5)
            xs = np.linspace(box.left() + 3, box.right() - 3, len(kept))
            ys = box.bottom() - 3 - heights * (box.height() - 6)
            line = line[-1:] * self.comparable + [QPointF(x, y) for x, y in zip(xs, ys, strict=True)]
            painter.drawPolyline(QPolygonF(line))
        painter.end()
