"""Whether the run on display can be trusted, in the same words in Register and in Review."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel

from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.viewer.widgets.controls import listen
from napari_mmreg.workflows.runs.facts import verdict_text

_RELIABLE, _DOUBTFUL, _UNKNOWN = "#46a758", "#e6a117", "#8b8d98"


def _words(run: Alignment) -> tuple[str, str]:
    if not run.is_judged:
        return "This run has not been checked against the scans.", _UNKNOWN
    return " ".join([f"{verdict_text(run.warnings)}.", *run.warnings]), _DOUBTFUL if run.warnings else _RELIABLE


class VerdictLabel(QLabel):
    """The program's verdict and notes, as against the reviewer's. Empty without a finished run."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        self.setMinimumWidth(1)
        self.setToolTip("From evidence that the registration did not fit. It does not replace looking at the images.")
        listen(self, workspace.shown_changed, self._follow)
        self._follow()

    def _follow(self) -> None:
        run, text, style = self._workspace.shown, "", ""
        if run and run.number:
            verdict, colour = _words(run)
            text = "\n".join([verdict, *run.result.notes])
            style = f"QLabel {{ border-left: 3px solid {colour}; padding: 2px 2px 2px 4px; }}"
        if text != self.text():
            self.setText(text)
            self.setStyleSheet(style)
