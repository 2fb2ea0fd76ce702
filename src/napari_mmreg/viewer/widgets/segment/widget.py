"""The Segment widget."""

from collections.abc import Callable

import numpy as np
from napari import layers
from napari.components import ViewerModel

from napari_mmreg.errors import InputError
from napari_mmreg.viewer import kernels, launch
from napari_mmreg.viewer.layers.images import LayerData, layer_data
from napari_mmreg.viewer.layers.world import axis_across
from napari_mmreg.viewer.state.predicting import read_labels
from napari_mmreg.viewer.storage.autosave import Autosave
from napari_mmreg.viewer.widgets import dicom
from napari_mmreg.viewer.widgets.controls import form, heading, listen, row, text_label
from napari_mmreg.viewer.widgets.panel import column
from napari_mmreg.viewer.widgets.segment import files as segment_files
from napari_mmreg.viewer.widgets.segment.prediction import PredictionBox
from napari_mmreg.viewer.widgets.segment.proposal import ProposalBox
from napari_mmreg.viewer.widgets.segment.scan import ScanPanel
from napari_mmreg.workflows.training import painting
from napari_mmreg.workflows.training.painting import fill_between
from napari_mmreg.workflows.training.prediction import Prediction


class Segment(ScanPanel):
    """Paint a few strokes, and watch the organs fill."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        kernels.start_compiling(painting)
        self._painted: layers.Labels | None = None
        self._undo: Callable[[], object] | None = None
        self.hint = text_label()
        button = self.button
        self.new_button = button("New labels", "Add an empty layer over the scan, and pick up the brush.", self.new)
        self.load_button = button("Load…", "Open labels for this scan.", lambda: segment_files.load(self))
        self.save_button = button("Save…", "Save the labels on the scan's own grid.", lambda: segment_files.save(self))
        tip = f"Save them as an RT structure set and a DICOM segmentation. {dicom.TIP}"
        self.dicom_button = button("DICOM…", tip, lambda: segment_files.save_as_dicom(self))
        self.add_button = button("Add class", "Classes are shared by all scans.", self._add_class)
        colour = button("Colour…", "Change the chosen class's colour.", self.table.ask_colour)
        self.remove_button = button(
            "Remove", "Remove a class that is painted nowhere.", lambda: self.classes.remove(self.table.label)
        )
        self.predict_button = button("Predict", "Learn from the strokes now.", self.predict)
        self.fill_button = button("Fill between slices", "Join the chosen class's painted slices.", self.fill)
        self.accept_button = button(
            "Accept", "Copy the strokes and the prediction into a new layer to edit.", self.accept
        )
        self.undo_button = button("Undo", "Take back the last Accept, Fill or Propose.", self.undo, starts_job=False)
        self.train_button = button(
            "Send to Train",
            "Add every labelled scan to the training set, as it is now.",
            lambda: segment_files.send(self),
        )
        self.register_button = button(
            "Register with these outlines",
            "Align the moving scan to the fixed one by their strokes or labels, with no training.",
            lambda: launch.open_widget(self.viewer, "Register").register_outlined(),
        )
        self.predictions = PredictionBox(self.workspace, self.table, self.predict_button)
        self.proposals = ProposalBox(self, self._on_proposed)
        body = column(
            form({"Image": self.image, "Side": self.side, "Labels": self.labels}),
            row(self.new_button, self.load_button, self.save_button, self.dicom_button),
            self.proposals,
            heading("Classes"),
            self.table,
            row(self.add_button, colour, self.remove_button),
            self.hint,
            heading("Prediction"),
            self.predictions,
            row(self.fill_button, self.accept_button, self.undo_button),
            self.predictions.runner,
            self.register_button,
        )
        self.lay_out(body, self.train_button)

        self.image.currentIndexChanged.connect(self._follow)
        listen(self, self.classes.changed, self._follow)
        listen(self, self.workspace.layers_changed, self._follow)
        listen(self, self.classes.painted, self._on_stroke)
        self._offer_undo(None)
        self._follow()

    @property
    def predicting(self) -> bool:
        return self.predictions.busy

    @property
    def prediction(self) -> Prediction | None:
        return self.predictions.findings.prediction

    def _follow(self) -> None:
        """Show the chosen image's labels layer, and listen to its strokes."""
        image, layer = self.image.layer, self.classes.labels_of(self.image.layer)
        self.show_choice()
        if layer is None:
            self.hint.setText(
                "Click New labels to start painting. To go on with earlier labels, choose their layer or Load… them."
            )
        elif layer in self.classes.proposals:
            self.hint.setText("Paint a stroke wherever the proposal is wrong. A longer stroke mends more.")
        elif self.classes.holds_strokes(layer):
            self.hint.setText("Paint strokes in each organ and in the background. Unpainted means unknown.")
        else:
            self.hint.setText("These labels are complete: unpainted means background, and the background erases.")
        if layer is not self._painted:
            self._painted = layer
            self._offer_undo(None)
            self.predictions.follow(image, layer)
            self.load_brush()

    def _add_class(self) -> None:
        self.table.label = self.classes.add()

    def _on_proposed(self, undo: Callable[[], object]) -> None:
        def undone() -> None:
            undo()
            self._follow()
            self.predictions.follow(self.image.layer, self._painted)

        self._follow()
        self.predictions.learn(asked=True)
        self._offer_undo(undone)

    def _on_stroke(self) -> None:
        if self.classes.last_painted is self._painted:
            self._offer_undo(None)
            self.predictions.learn_soon()

    def predict(self) -> None:
        self.labels_layer()
        self.predictions.learn(asked=True)

    def fill(self) -> None:
        layer, label, axis = self.labels_layer(), self.table.label, axis_across(self.viewer)
        if layer.ndim != 3 or axis is None:
            raise InputError("Filling needs a 3D scan, seen in the plane that its slices were painted in.")
        before, name = np.array(layer.data), self.classes.names[label]

        def done(indices: tuple[np.ndarray, ...]) -> None:
            free = layer.data[indices] == 0  # the user may have painted meanwhile
            if not free.any():
                raise InputError(f"There is no gap to fill; paint {name} on two slices in this plane, some way apart.")
            indices = tuple(index[free] for index in indices)
            layer.data_setitem(indices, label)
            self._offer_undo(lambda: self._unfill(layer, indices, label))

        self.runner.start("Filling", lambda job: fill_between(before, label, axis), done)

    def _unfill(self, layer: layers.Labels, indices: tuple[np.ndarray, ...], label: int) -> None:
        still = layer.data[indices] == label
        layer.data_setitem(tuple(index[still] for index in indices), 0)

    def accept(self) -> None:
        image, layer, prediction = self.image_layer(), self.labels_layer(), self.prediction
        if self.predicting:
            raise InputError("The prediction is not finished; accept it in a moment.")
        if prediction is None:
            raise InputError("There is no prediction yet; paint an organ and the background, then click Predict.")
        read, autosave = read_labels(self.viewer, layer), self.workspace.part(Autosave)

        def done(made: LayerData) -> None:
            accepted = self.take(image, made, strokes=False, predicted=True)
            autosave.painted(accepted)
            self.take_brush()

            def undo() -> None:
                autosave.saved(accepted)
                self.viewer.layers.remove(accepted)
                self.runner.say("")
                if layer in self.viewer.layers:
                    layer.visible = True
                    self.classes.attach(image, layer)

            self._offer_undo(undo)
            self.runner.say(f"Edit {accepted.name} with the brush. {layer.name} is kept as it was, hidden.")

        name = f"{image.name} labels"
        self.runner.start("Accepting", lambda job: layer_data(prediction.under(read()), name=name), done)

    def _offer_undo(self, undo: Callable[[], object] | None) -> None:
        """Until the next stroke."""
        self._undo = undo
        self.undo_button.setEnabled(undo is not None)

    def undo(self) -> None:
        if undo := self._undo:
            self._offer_undo(None)
            undo()
