"""The list of classes, with their colours and volumes."""

from collections.abc import Callable, Mapping

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import QAbstractItemView, QColorDialog, QHeaderView, QTableWidget, QTableWidgetItem
from superqt.utils import signals_blocked

from napari_mmreg.viewer.state.classes import BACKGROUND_ID, Classes
from napari_mmreg.viewer.widgets.controls import listen

_VISIBLE_ROWS = 7


class ClassTable(QTableWidget):
    """`attempt` runs an edit, and shows why if it is refused."""

    picked = Signal()

    def __init__(self, classes: Classes, attempt: Callable[[Callable[[], object]], None]) -> None:
        super().__init__(0, 3)
        self._classes, self._attempt = classes, attempt
        self._ids: list[int] = []
        self.setToolTip("Click a class to paint it. Double-click its name to change it.")
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setEditTriggers(QAbstractItemView.EditTrigger.DoubleClicked | QAbstractItemView.EditTrigger.EditKeyPressed)
        header, numbers = self.horizontalHeader(), self.verticalHeader()
        assert header is not None and numbers is not None
        numbers.hide()
        numbers.setDefaultSectionSize(24)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.itemChanged.connect(self._on_edited)
        self.itemSelectionChanged.connect(self.picked)
        listen(self, classes.changed, self._list)
        self._list()
        self.show_volumes({}, {})

    @property
    def label(self) -> int:
        """The chosen class."""
        return self._ids[max(self.currentRow(), 0)]

    @label.setter
    def label(self, label: int) -> None:
        self.setCurrentCell(self._ids.index(label), 0)

    def _cell(self, row: int, column: int) -> QTableWidgetItem:
        if (item := self.item(row, column)) is None:
            self.setItem(row, column, item := QTableWidgetItem())
            if column or self._ids[row] == BACKGROUND_ID:
                item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsEditable)
            if column:
                item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        return item

    def _list(self) -> None:
        before, names = self.label if self._ids else None, self._classes.names
        with signals_blocked(self):
            if self._ids != list(names):
                self._ids = list(names)
                self.clearContents()
                self.setRowCount(len(names))
            for row, (label, name) in enumerate(names.items()):
                swatch = QPixmap(14, 14)
                swatch.fill(QColor.fromRgbF(*self._classes.colours[label]))
                self._cell(row, 0).setText(name)
                self._cell(row, 0).setIcon(QIcon(swatch))
            self.label = before if before in names else self._ids[-1]
        self.setFixedHeight(36 + 24 * min(len(names), _VISIBLE_ROWS))
        if self.label != before:
            self.picked.emit()

    def show_volumes(self, painted: Mapping[int, float], predicted: Mapping[int, float], unit: str = "ml") -> None:
        self.setHorizontalHeaderLabels(["Class", f"Painted {unit}", f"Predicted {unit}"])
        with signals_blocked(self):
            for row, label in enumerate(self._ids):
                for column, volumes in enumerate((painted, predicted), 1):
                    volume = volumes.get(label)
                    self._cell(row, column).setText(
                        "" if volume is None else f"{volume:.1f}" if volume >= 1 else f"{volume:.2g}"
                    )

    def _on_edited(self, item: QTableWidgetItem) -> None:
        self._attempt(lambda: self._classes.rename(self._ids[item.row()], item.text()))
        self._list()

    def ask_colour(self) -> None:
        colour = QColorDialog.getColor(QColor.fromRgbF(*self._classes.colours[self.label]), self, "Colour of the class")
        if colour.isValid():
            self._classes.recolour(self.label, (colour.redF(), colour.greenF(), colour.blueF()))
