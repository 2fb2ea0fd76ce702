"""The figures of each structure, narrow enough for the dock."""

import html
from collections.abc import Collection, Sequence

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QTreeWidgetItem

from napari_mmreg.evaluation import Figures, Structure
from napari_mmreg.evaluation.structures import column_title, structure_text, volume_unit
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.widgets.controls import table
from napari_mmreg.workflows.runs.report import misses

_HEADERS = {
    "volume_before": "Before\n{unit}",
    "volume_after": "After\n{unit}",
    "volume_change": "±\n%",
    "dice": "Dice\n",
    "mean_surface_mm": "Mean\nmm",
    "surface_mm": "95%\nmm",
    "jacobian": "Jac.\n",
    "bound_mm": "Bound\nmm",
}
_OUTSIDE, _NAME_PIXELS = QColor("#e6a117"), 56


class StructureTable:
    def __init__(self) -> None:
        self.rows = table("Click on a structure to go there. Amber is outside the report's tolerances.")
        self.rows.setStyleSheet(
            "QTreeWidget, QHeaderView { font-size: 8pt; } QTreeWidget { background: rgba(128, 128, 128, 30); }"
            "QTreeWidget::item, QHeaderView::section { padding: 1px 0; }"
        )
        if header := self.rows.header():
            header.setMinimumSectionSize(10)
        self.labels: list[int] = []

    def fill(self, structures: Sequence[Structure], run: Alignment, figures: Figures, hidden: Collection[str]) -> None:
        """Columns that are `hidden`, or empty, are left out."""
        ndim, rows = run.transform.ndim, self.rows
        keys = [key for key in _HEADERS if key not in hidden and any(getattr(x, key) is not None for x in structures)]
        headers = [_HEADERS[key].format(unit=volume_unit(ndim)).replace("\n", f"{figures.mark(key)}\n") for key in keys]
        rows.clear()
        rows.setColumnCount(len(keys) + 1)
        rows.setHeaderLabels([f"Run {run.number}\n" if run.number else "", *headers])
        if titles := rows.headerItem():
            for column, key in enumerate(keys, 1):
                titles.setToolTip(column, column_title(key, ndim))
        tolerances = run.assessment.tolerances.for_scans(run.fixed.image, run.moving.image)
        for structure in structures:
            name = rows.fontMetrics().elidedText(structure.name, Qt.TextElideMode.ElideMiddle, _NAME_PIXELS)
            item = QTreeWidgetItem(rows, [name, *(structure_text(getattr(structure, key), key) for key in keys)])
            item.setToolTip(0, f"<p>{html.escape(structure.name)}</p>")
            for key in set(misses(structure, tolerances, run.result.situation)).intersection(keys):
                item.setForeground(keys.index(key) + 1, _OUTSIDE)
        self.labels = [structure.label for structure in structures]
        rows.setVisible(bool(structures))
