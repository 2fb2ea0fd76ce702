"""Which situation a run took and why, with a button for each of the others."""

from collections.abc import Callable
from functools import partial

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_mmreg.registration import SITUATIONS
from napari_mmreg.viewer.state.alignment import situation_words
from napari_mmreg.viewer.widgets.controls import listen, row, text_label
from napari_mmreg.viewer.widgets.panel import Panel


class SituationTaken(QWidget):
    """Hidden for a run that took none, such as another tool's."""

    def __init__(self, panel: Panel, again: Callable[[str], object]) -> None:
        super().__init__()
        self._workspace, self.text = panel.workspace, text_label()
        self.buttons = {
            name: panel.button(
                f"Try: {situation_words(name)}",
                f"Register again as '{label}'. Both runs are kept.",
                partial(again, name),
            )
            for name, label in SITUATIONS.items()
            if name != "auto"
        }
        self._parts = self.text, row(*self.buttons.values())
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for part in self._parts:
            layout.addWidget(part)
        listen(self, self._workspace.shown_changed, self._follow)
        self._follow()

    def _follow(self) -> None:
        run = self._workspace.shown
        taken = run.result.situation if run and run.number else None
        if run and taken:
            self.text.setText(f"{SITUATIONS[taken]}. {run.result.reason}".strip())
            for name, button in self.buttons.items():
                button.setHidden(name == taken)
        for part in self._parts:  # last, or Qt would keep the width of all three buttons, which is over the dock's
            part.setHidden(taken is None)
