"""Controls for what the display shows. Any number of them can stand for the same choice."""

from collections.abc import Callable
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QComboBox, QGridLayout, QLabel, QPushButton, QSlider, QVBoxLayout, QWidget

from napari_mmreg.overlays import PLANES, Legend
from napari_mmreg.viewer.layers.crosshair import Crosshair
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.state.view import Colours, Compare, Lines, Map
from napari_mmreg.viewer.widgets.controls import listen, narrow, push_button, row, text_label

_TIPS: dict[StrEnum, str] = {
    Compare.FUSION: "Both in colours that suit them. Coloured fringes along an outline mean that it is off.",
    Compare.CHECKERBOARD: "Squares from each image in turn. Outlines should run on across their borders.",
    Compare.BOTH: "Colour fusion in the left half of the picture, and the checkerboard in the right half.",
    Compare.SWIPE: "Fixed to the left of the mouse pointer, moving to its right.",
    Compare.SPYGLASS: "The moving image in a circle around the mouse pointer.",
    Compare.EDGES: "The fixed image's outlines, drawn over the moving image.",
    Compare.SUBTRACTION: "Moving less fixed, for two scans of one kind. Mid grey is no difference.",
    Compare.SIDE_BY_SIDE: "Fixed and moving next to each other. Other layers are hidden meanwhile.",
    Compare.FIXED: "Only the fixed image.",
    Compare.MOVING: "Only the moving image, as registered.",
    Compare.OFF: "Show your own layers instead.",
    Lines.GRID: "A square grid laid on the moving image and bent with it.",
    Colours.AUTOMATIC: "PET and SPECT hot on grey; other scans in green and magenta.",
    Lines.ARROWS: "Which way the tissue was moved, coloured by how far.",
    Map.MAGNITUDE: "How far each part of the moving image was moved, in mm.",
    Map.JACOBIAN: "Where the moving image shrinks or expands to fit (Jacobian determinant).",
    Map.UNCERTAINTY: "The distance in mm that the true error stays below, at 9 points of 10.",
}


class ViewChoice(QComboBox):
    """Shows and sets one of the view's choices: `colours`, `lines` or `map`."""

    def __init__(self, display: Display, field: str, tip: str) -> None:
        super().__init__()
        self._view, self._field = display.view, field
        options: type[StrEnum] = type(getattr(display.view, field))
        for index, option in enumerate(options):
            self.addItem(option.value)
            self.setItemData(index, _TIPS.get(option), Qt.ItemDataRole.ToolTipRole)
        narrow(self).setToolTip(tip)
        self._follow()
        listen(self, display.view.events[field], self._follow)
        self.currentTextChanged.connect(self._choose)

    def _follow(self) -> None:
        self.setCurrentText(getattr(self._view, self._field).value)

    def _choose(self, text: str) -> None:
        setattr(self._view, self._field, text)


class ViewButtons(QWidget):
    """A button for each of some ways to compare the images, three to a row."""

    def __init__(self, display: Display, *options: Compare) -> None:
        super().__init__()
        self._display = display
        self._view, self.buttons, layout = display.view, dict[Compare, QPushButton](), QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for index, option in enumerate(options):
            text = "Both" if option == Compare.BOTH else option.value
            button = self.buttons[option] = push_button(text, _TIPS[option], partial(self._choose, option))
            button.setCheckable(True)
            layout.addWidget(button, *divmod(index, 3), 1, 3 - index % 3 if option == Compare.OFF else 1)
        self._follow()
        listen(self, display.view.events.compare, self._follow)

    def _follow(self) -> None:
        for option, button in self.buttons.items():
            button.setChecked(option == self._view.compare)

    def _choose(self, option: Compare) -> None:
        self._view.compare = option
        self._display.to_front()
        self._follow()


class ThreePlanesButton(QPushButton):
    def __init__(self, crosshair: Crosshair) -> None:
        super().__init__("All three")
        self._crosshair = crosshair
        self.setCheckable(True)
        self.setToolTip("Show the other two planes of a volume beneath the picture, linked by a crosshair.")
        self._follow()
        listen(self, crosshair.changed, self._follow)
        self.clicked.connect(lambda on: setattr(crosshair, "three_planes", on))

    def _follow(self) -> None:
        self.setChecked(self._crosshair.three_planes)


def plane_buttons(orientation: Orientation) -> QWidget:
    buttons = []
    for plane in PLANES:
        seen = "from the patient's left" if plane == "sagittal" else "with the patient's right on your left"
        tip = f"Show {plane} slices in the large view, {seen}."
        buttons.append(push_button(plane.capitalize(), tip, partial(orientation.show, plane)))
    return row(*buttons, ThreePlanesButton(orientation.crosshair))


class ViewSwitch(QCheckBox):
    def __init__(self, display: Display, field: str, text: str, tip: str) -> None:
        super().__init__(text)
        self._view, self._field = display.view, field
        self.setToolTip(tip)
        self._follow()
        listen(self, display.view.events[field], self._follow)
        self.toggled.connect(lambda on: setattr(display.view, field, on))

    def _follow(self) -> None:
        self.setChecked(getattr(self._view, self._field))


class ViewSlider(QSlider):
    def __init__(self, display: Display, field: str, limits: tuple[int, int], tip: str) -> None:
        super().__init__(Qt.Orientation.Horizontal)
        self._view, self._field = display.view, field
        self.setRange(*limits)
        self.setToolTip(tip)
        self._follow()
        listen(self, display.view.events[field], self._follow)
        self.valueChanged.connect(lambda value: setattr(display.view, field, value))

    def _follow(self) -> None:
        self.setValue(getattr(self._view, self._field))


def blend_slider(display: Display) -> QSlider:
    return ViewSlider(display, "blend", (0, 100), "From the fixed scan alone, through the fusion, to the moving one.")


class ColourBar(QWidget):
    """The `legend` of what is on display, in plain words. It is asked for again at each `signal`."""

    def __init__(self, legend: Callable[[], Legend | None], signal: Any = None) -> None:
        super().__init__()
        self._legend, self.title, self._bar = legend, text_label(), QLabel()
        self.words = [QLabel() for _ in range(3)]
        self.words[1].setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.words[2].setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self._bar.setFixedHeight(10)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        self._parts = self.title, self._bar, row(*self.words)
        for widget in self._parts:
            layout.addWidget(widget)
        if signal is not None:
            listen(self, signal, self.follow)
        self.follow()

    def follow(self) -> None:
        legend = self._legend()
        for part in self._parts:
            part.setHidden(legend is None)
        if legend is None:
            return
        if legend.title != self.title.text():
            shares = np.linspace(0, 1, 13)
            colours = legend.colours(shares)
            on_tissue = np.rint(255 * (colours[:, :3] * colours[:, 3:] + 0.5 * (1 - colours[:, 3:]))).astype(int)
            stops = ", ".join(
                f"stop:{at:.3f} rgb({r},{g},{b})" for at, (r, g, b) in zip(shares, on_tissue, strict=True)
            )
            self._bar.setStyleSheet(f"background: qlineargradient(x1:0, y1:0, x2:1, y2:0, {stops});")
            self.title.setText(legend.title)
        for label, words in zip(self.words, legend.words, strict=True):
            label.setText(words)
