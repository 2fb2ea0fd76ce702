"""Controls for what the display shows. Any number of them can stand for the same choice."""

from enum import StrEnum
from functools import partial

from matplotlib import colormaps
from matplotlib.colors import to_hex
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QComboBox, QGridLayout, QLabel, QPushButton, QSlider, QVBoxLayout, QWidget

from napari_mmreg.overlays import PLANES
from napari_mmreg.viewer.layers.crosshair import Crosshair
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.state.view import Compare, Lines, Map
from napari_mmreg.viewer.widgets.controls import listen, narrow, push_button, row, text_label

_TIPS: dict[StrEnum, str] = {
    Compare.FUSION: "Fixed in green, moving in magenta. Coloured fringes along an outline mean that it is off.",
    Compare.CHECKERBOARD: "Squares from each image in turn. Outlines should run on across their borders.",
    Compare.BOTH: "Colour fusion in the left half of the picture, and the checkerboard in the right half.",
    Compare.SWIPE: "Fixed to the left of the mouse pointer, moving to its right.",
    Compare.SPYGLASS: "The moving image in a circle around the mouse pointer.",
    Compare.EDGES: "The fixed image's outlines, drawn over the moving image.",
    Compare.SIDE_BY_SIDE: "Fixed and moving next to each other. Other layers are hidden meanwhile.",
    Compare.FIXED: "Only the fixed image.",
    Compare.MOVING: "Only the moving image, as registered.",
    Compare.OFF: "Show your own layers instead.",
    Lines.GRID: "A square grid laid on the moving image and bent with it.",
    Lines.ARROWS: "From where tissue lay to where it lies now, at true length.",
    Map.MAGNITUDE: "How far each part of the moving image was moved, in mm.",
    Map.JACOBIAN: "Where the moving image shrinks or expands to fit (Jacobian determinant).",
    Map.UNCERTAINTY: "How far off the match could be, in mm: large where the images give little to hold on to.",
}


class ViewChoice(QComboBox):
    """Shows and sets one of the view's choices: `lines` or `map`."""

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
        self._view, self.buttons, layout = display.view, dict[Compare, QPushButton](), QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for index, option in enumerate(options):
            text = "Both" if option == Compare.BOTH else option.value
            button = self.buttons[option] = push_button(text, _TIPS[option], partial(self._choose, option))
            button.setCheckable(True)
            layout.addWidget(button, *divmod(index, 3), 1, 3 if option == Compare.OFF else 1)
        self._follow()
        listen(self, display.view.events.compare, self._follow)

    def _follow(self) -> None:
        for option, button in self.buttons.items():
            button.setChecked(option == self._view.compare)

    def _choose(self, option: Compare) -> None:
        self._view.compare = option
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


def tile_slider(display: Display) -> QSlider:
    slider = QSlider(Qt.Orientation.Horizontal)
    slider.setRange(2, 32)
    slider.setValue(display.view.tiles)
    slider.setToolTip("More and smaller squares in the checkerboard, and a smaller spyglass.")
    slider.valueChanged.connect(lambda tiles: setattr(display.view, "tiles", tiles))
    return slider


class ColourBar(QWidget):
    """The legend of the map on display, in plain words."""

    def __init__(self, display: Display) -> None:
        super().__init__()
        self._display, self.title, self._bar = display, text_label(), QLabel()
        self.words = [QLabel() for _ in range(3)]
        self.words[1].setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.words[2].setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self._bar.setFixedHeight(12)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        for widget in (self.title, self._bar, row(*self.words)):
            layout.addWidget(widget)
        listen(self, display.drawn, self._follow)
        self._follow()

    def _follow(self) -> None:
        legend = self._display.legend
        for part in self.findChildren(QWidget):
            part.setHidden(legend is None)
        if legend is None:
            return
        if legend.title != self.title.text():
            stops = ", ".join(f"stop:{n / 10} {to_hex(colormaps[legend.colormap](n / 10))}" for n in range(11))
            self._bar.setStyleSheet(f"background: qlineargradient(x1:0, y1:0, x2:1, y2:0, {stops});")
            self.title.setText(legend.title)
        for label, words in zip(self.words, legend.words, strict=True):
            label.setText(words)
