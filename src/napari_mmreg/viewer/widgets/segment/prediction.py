"""The Segment widget's prediction, which follows the strokes."""

from dataclasses import replace

import numpy as np
from napari import layers
from qtpy.QtWidgets import QCheckBox, QVBoxLayout, QWidget

from napari_mmreg.errors import InputError
from napari_mmreg.viewer.layers.prediction_layer import PredictionLayer
from napari_mmreg.viewer.layers.world import axis_across, from_lps
from napari_mmreg.viewer.state.classes import BACKGROUND_ID, Classes
from napari_mmreg.viewer.state.predicting import Findings, Predictor
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.viewer.widgets.controls import choice, form, listen, one_shot, push_button, row
from napari_mmreg.viewer.widgets.runner import Runner
from napari_mmreg.viewer.widgets.segment.class_table import ClassTable

LABELS, PROBABILITY, NOTHING = "Predicted labels", "Probability of the chosen class", "Nothing"


class PredictionBox(QWidget):
    """It has a runner of its own, so that a stroke never cancels saving."""

    def __init__(self, workspace: Workspace, table: ClassTable, predict_button: QWidget) -> None:
        super().__init__()
        self._viewer, self._table, self._classes = workspace.viewer, table, workspace.part(Classes)
        self.findings, self._predictor = Findings(), Predictor()
        self._followed: tuple[layers.Layer, layers.Labels] | None = None
        self.live = QCheckBox("After each stroke")
        self.live.setToolTip("Predict again whenever a stroke ends, or is undone.")
        self.live.setChecked(True)
        self.shown, self.runner = choice("What to draw over the scan.", LABELS, PROBABILITY, NOTHING), Runner()
        self._overlay = PredictionLayer(workspace, lambda: self.shown.setCurrentText(NOTHING))
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        self.doubt_button = push_button(
            "Go to the least certain slice",
            "A stroke helps most there. Click again for the next one.",
            self.go_to_doubt,
        )
        self._visited: list[np.ndarray] = []
        for widget in (form({"Show": self.shown}), row(self.live, predict_button), self.doubt_button):
            layout.addWidget(widget)
        # napari announces some edits before it makes them, and a layer must not be removed while another is.
        self._soon, self._redraw = one_shot(self, self.learn), one_shot(self, self._draw)
        self.shown.currentIndexChanged.connect(self._draw)
        table.picked.connect(self._redraw.start)
        listen(self, self._classes.changed, self._draw)

    @property
    def busy(self) -> bool:
        return self.runner.busy or self._soon.isActive()

    def follow(self, image: layers.Layer | None, layer: layers.Labels | None) -> None:
        """Turn to another labels layer, or to none."""
        self._followed, self.findings = None if layer is None else (image, layer), Findings()
        if layer is None:
            self._predictor = Predictor()  # which frees the scan's features
        self._visited.clear()
        self.runner.cancel()
        self._table.show_volumes({}, {})
        self._redraw.start()
        self.learn()

    def learn_soon(self) -> None:
        self._soon.start()

    def learn(self, *, asked: bool = False) -> None:
        """Measure the labels and, if wanted, learn from them. A later stroke supersedes this."""
        if (followed := self._followed) is None:
            return

        proposal, strokes = self._classes.proposals.get(followed[1]), self._classes.holds_strokes(followed[1])
        # A proposal shows at once, even where strokes are not followed.
        predict = asked or (
            strokes and (self.live.isChecked() or (proposal is not None and not self.findings.prediction))
        )

        def done(found: Findings) -> None:
            if followed is not self._followed:
                return
            self.runner.say(found.refusal if asked or found.painted else "", "warning")
            if not predict and self.findings.prediction is not None:  # it stays, to be corrected
                found = replace(self.findings, painted=found.painted)
                self.runner.say("Click Predict to learn from your latest strokes.")
            self._table.show_volumes(found.painted, found.predicted, found.unit)
            self.findings = found
            self._draw()

        with self.runner.guard():
            work = self._predictor.work(self._viewer, *followed, proposal, predict=predict)
            self.runner.start("Learning" if predict else "Measuring", lambda job: work(job.report), done)

    def go_to_doubt(self) -> None:
        """In the plane on show. After the last doubtful slice, it starts again."""
        with self.runner.guard():
            prediction, axis = self.findings.prediction, axis_across(self._viewer)
            if prediction is None:
                raise InputError("There is no prediction yet; paint an organ and the background, then click Predict.")
            if prediction.grid.ndim != 3 or axis is None:
                raise InputError("This needs a 3D scan, seen slice by slice.")
            if (point := prediction.least_certain(axis, self._visited)) is None:
                self._visited.clear()
                self.runner.say("No further slice is in doubt.")
                return
            self._visited.append(point)
            self._viewer.dims.set_point(axis - 3, from_lps(self._viewer, point)[axis])

    def _draw(self) -> None:
        shown, prediction, grid = self.shown.currentText(), self.findings.prediction, self.findings.grid
        if prediction is None or grid is None or self._followed is None or shown == NOTHING:
            self._overlay.remove()
        elif shown == LABELS:
            self._overlay.show_labels(prediction, grid, dict(self._classes.colours), self._followed[1])
        else:
            label = 0 if self._table.label == BACKGROUND_ID else self._table.label
            self._overlay.show_probability(prediction, grid, label, self._followed[1])
