"""Small controls that the widgets share."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from napari import layers
from qtpy.compat import isalive
from qtpy.QtCore import QModelIndex, QObject, QSize, Qt, QTimer
from qtpy.QtGui import QKeyEvent
from qtpy.QtWidgets import (
    QComboBox,
    QFormLayout,
    QHBoxLayout,
    QHeaderView,
    QLabel,
    QLayout,
    QPushButton,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTreeWidget,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible
from superqt.utils import signals_blocked

from napari_mmreg.errors import InputError
from napari_mmreg.viewer.layers.images import OVERLAY
from napari_mmreg.viewer.state.workspace import SIDES, Workspace

ROLE_TIPS = {
    "fixed": "The image that stays in place. The result is on its grid.",
    "moving": "The image that is turned, shifted and bent to fit the fixed one. Its own layer is not changed.",
    "fixed_mask": "Match only where this layer is not 0, for instance to leave out a tumour or the table.",
    "moving_mask": "Match only where this layer is not 0, as drawn on the moving image.",
    "fixed_labels": "Structures outlined on the fixed image. They are only measured.",
    "moving_labels": "The same structures, with the same numbers, outlined on the moving image.",
}


def listen(owner: QObject, signal: Any, method: Callable[[], object]) -> None:
    """Call a method of `owner`, with no arguments, on a workspace signal or napari event, until Qt deletes `owner`."""
    reference, widget = weakref.WeakMethod(method), weakref.ref(owner)

    def call(*_: Any) -> None:
        if (alive := reference()) is not None and isalive(widget()):
            alive()
        else:  # later, because an older psygnal skips the next listener if its list changes now
            QTimer.singleShot(0, lambda: signal.disconnect(call))

    signal.connect(call)


def one_shot(owner: QObject, action: Callable[[], object], delay_ms: int = 0) -> QTimer:
    """A timer that calls `action` once, however often it was started meanwhile."""
    timer = QTimer(owner)
    timer.setSingleShot(True)
    timer.setInterval(delay_ms)
    timer.timeout.connect(action)
    return timer


def push_button(text: str, tip: str, action: Callable[[], object]) -> QPushButton:
    button = QPushButton(text)
    button.setToolTip(tip)
    button.clicked.connect(lambda: action())
    return button


def text_label(text: str = "") -> QLabel:
    """A label that wraps, and never reads a name as HTML."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setMinimumWidth(1)
    label.setText(text)
    return label


def heading(text: str) -> QLabel:
    label = text_label(text)
    label.setStyleSheet("font-weight: bold; padding-top: 6px;")
    return label


def _boxed(layout: QLayout, widgets: Sequence[QWidget]) -> QWidget:
    box = QWidget()
    box.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return box


def row(*widgets: QWidget) -> QWidget:
    return _boxed(QHBoxLayout(), widgets)


def stack(*widgets: QWidget) -> QWidget:
    return _boxed(QVBoxLayout(), widgets)


def form(rows: Mapping[str, QWidget]) -> QWidget:
    """Labelled rows. Each label has its control's tooltip."""
    box = QWidget()
    layout = QFormLayout(box)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    layout.setRowWrapPolicy(QFormLayout.RowWrapPolicy.WrapLongRows)
    for text, widget in rows.items():
        label = QLabel(text)
        label.setToolTip(widget.toolTip())
        layout.addRow(label, widget)
    return box


def folded(title: str, content: QWidget, tip: str) -> QCollapsible:
    """A section that is closed until the user opens it."""
    section = QCollapsible(title)
    section.setDuration(0)
    section.toggleButton().setToolTip(tip)
    for layout in section.findChildren(QLayout):
        layout.setContentsMargins(0, 0, 0, 0)
    section.addWidget(content)
    section.collapse(animate=False)
    return section


def narrow(box: QComboBox) -> QComboBox:
    """Keep long entries from widening the dock."""
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(8)
    return box


def choice(tip: str, *texts: str) -> QComboBox:
    box = narrow(QComboBox())
    box.addItems(texts)
    box.setToolTip(tip)
    return box


def refill(box: QComboBox, texts: Iterable[str]) -> None:
    """List other entries, silently, and keep the chosen one if it is among them."""
    chosen = box.currentText()
    with signals_blocked(box):
        box.clear()
        box.addItems(list(dict.fromkeys(texts)))
        box.setCurrentText(chosen)


class _Rows(QTreeWidget):
    """Letters are left to the viewer's shortcuts, where Qt would search the rows for them."""

    def keyPressEvent(self, event: QKeyEvent | None) -> None:
        if event and event.text().isprintable() and event.text():
            event.ignore()
        else:
            super().keyPressEvent(event)


def table(tip: str, *headers: str) -> QTreeWidget:
    """Rows of plain text, of which the user can choose one."""
    rows = _Rows()
    rows.setHeaderLabels(headers)
    rows.setRootIsDecorated(False)
    rows.setToolTip(tip)
    rows.setStyleSheet("QTreeWidget { background: rgba(128, 128, 128, 30); } QTreeWidget::item { padding: 1px 4px; }")
    if header := rows.header():
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
    return rows


class _Wrapping(QStyledItemDelegate):
    """A tree measures its rows without regard to a column's width."""

    def __init__(self, rows: QTreeWidget) -> None:
        super().__init__(rows)
        self._rows = rows

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        width = self._rows.columnWidth(index.column()) - 16  # less its padding
        text = option.fontMetrics.boundingRect(0, 0, width, 0, Qt.TextFlag.TextWordWrap, index.data() or "")
        return QSize(width, text.height() + 2)


def wrap_column(rows: QTreeWidget, column: int, resized: Callable[[], object]) -> None:
    """Let one column of a `table` take the spare width, and break its lines. `resized` hears of new heights."""
    rows.setWordWrap(True)
    rows.setTextElideMode(Qt.TextElideMode.ElideMiddle)
    rows.setItemDelegateForColumn(column, _Wrapping(rows))
    timer = one_shot(rows, rows.doItemsLayout)  # type: ignore[attr-defined]
    timer.timeout.connect(resized)
    if header := rows.header():
        header.setStretchLastSection(False)
        header.setSectionResizeMode(column, QHeaderView.ResizeMode.Stretch)
        header.sectionResized.connect(lambda *_: timer.start())


def fit_rows(rows: QTreeWidget, fewest: int, most: int) -> None:
    """Make a `table` as high as its rows, within limits that count lines of text."""
    line, header = rows.fontMetrics().height() + 2, rows.header()
    needed = sum(max(rows.sizeHintForRow(index), line) for index in range(rows.topLevelItemCount()))
    top = header.sizeHint().height() if header and not rows.isHeaderHidden() else 0
    rows.setFixedHeight(top + min(max(needed, fewest * line), most * line) + 2 * rows.frameWidth() + 2)


def highlighted(rows: QTreeWidget, kind: str) -> int:
    """The index of the row that the user chose in a `table`."""
    if (index := rows.indexOfTopLevelItem(rows.currentItem())) < 0:
        raise InputError(f"No {kind} is highlighted; click on one in the list.")
    return index


class LayerChoice(QComboBox):
    """The viewer's input layers of some kinds, kept up to date. With `empty`, that text stands for no layer."""

    def __init__(self, workspace: Workspace, tip: str, *kinds: type[layers.Layer], empty: str | None = None) -> None:
        super().__init__()
        self._workspace, self._kinds, self._empty = workspace, kinds or (layers.Image, layers.Labels), empty
        self._layers: list[layers.Layer | None] = []
        narrow(self).setToolTip(tip)
        listen(self, workspace.layers_changed, self.refresh)
        self.refresh()

    @property
    def layer(self) -> layers.Layer | None:
        return self._layers[self.currentIndex()] if self.currentIndex() >= 0 else None

    @layer.setter
    def layer(self, layer: layers.Layer | None) -> None:
        self.setCurrentIndex(self._layers.index(layer) if layer in self._layers else min(0, self.count() - 1))

    def refresh(self) -> None:
        """List the layers again. `currentIndexChanged` is emitted only if another layer ends up chosen."""
        before = self.layer
        offered = [layer for layer in self._workspace.viewer.layers if isinstance(layer, self._kinds)]
        with signals_blocked(self):
            self.clear()
            self._layers = [None] * (self._empty is not None) + [
                layer for layer in offered if OVERLAY not in layer.metadata
            ]
            self.addItems([self._empty or "" if layer is None else layer.name for layer in self._layers])
            self.layer = self._wanted(before)
        if self.layer is not before:
            self.currentIndexChanged.emit(self.currentIndex())

    def _wanted(self, before: layers.Layer | None) -> layers.Layer | None:
        return before


class RoleChoice(LayerChoice):
    """Shows and sets the layer that has a role in the workspace."""

    def __init__(self, workspace: Workspace, role: str) -> None:
        self._role = role
        kinds = (layers.Labels,) if role.endswith("labels") else ()
        super().__init__(workspace, ROLE_TIPS[role], *kinds, empty="(choose)" if role in SIDES else "(none)")
        self.currentIndexChanged.connect(self._assign)

    def _wanted(self, before: layers.Layer | None) -> layers.Layer | None:
        return self._workspace.roles[self._role]

    def _assign(self) -> None:
        self._workspace.assign(self._role, self.layer)
