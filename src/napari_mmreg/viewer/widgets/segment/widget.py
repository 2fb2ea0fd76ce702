"""The Segment widget."""

from collections.abc import Callable

import numpy as np
from napari import layers
from napari.components import ViewerModel
from superqt.utils import signals_blocked

from napari_mmreg.errors import InputError
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.layers.images import LayerData, add_layer, layer_data, snapshot
from napari_mmreg.viewer.layers.world import axis_across, look_at
from napari_mmreg.viewer.state.classes import BACKGROUND_ID, Classes, Survey
from napari_mmreg.viewer.state.view import Compare
from napari_mmreg.viewer.state.workspace import SIDES
from napari_mmreg.viewer.storage.autosave import Autosave
from napari_mmreg.viewer.widgets.controls import LayerChoice, choice, form, heading, listen, row, text_label
from napari_mmreg.viewer.widgets.panel import Panel, column
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.viewer.widgets.segment import files as segment_files
from napari_mmreg.viewer.widgets.segment.class_table import ClassTable
from napari_mmreg.viewer.widgets.segment.prediction import PredictionBox
from napari_mmreg.workflows.training import painting
from napari_mmreg.workflows.training.labelled import as_labels
from napari_mmreg.workflows.training.painting import fill_between
from napari_mmreg.workflows.training.prediction import Prediction

_BRUSHES_ACROSS = 32


class Segment(Panel):
    """Paint a few strokes, and watch a classifier label the rest."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        kernels.start_compiling(painting)
        self.classes = self.workspace.part(Classes)
        self._painted: layers.Labels | None = None
        self._undo: Callable[[], object] | None = None

        self.image = LayerChoice(self.workspace, "The scan to label.", layers.Image)
        self.labels = LayerChoice(self.workspace, "The layer that outlines it.", layers.Labels, empty="(none)")
        self.side = choice("Which of the two modalities this scan is, for training.", *SIDES)
        self.side.setPlaceholderText("(choose)")
        self.table = ClassTable(self.classes, self.attempt)
        self.idle_only.append(self.labels)
        self.hint = text_label()
        button = self.button
        self.new_button = button("New labels", "Add an empty layer over the scan, and pick up the brush.", self.new)
        self.load_button = button("Load…", "Open labels for this scan.", lambda: segment_files.load(self))
        self.save_button = button("Save…", "Save the labels on the scan's own grid.", lambda: segment_files.save(self))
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
        self.undo_button = button("Undo", "Take back the last Accept or Fill.", self.undo, starts_job=False)
        self.train_button = button(
            "Send to Train", "Train a similarity on every labelled scan.", lambda: segment_files.send(self)
        )
        self.predictions = PredictionBox(self.workspace, self.table, self.predict_button)
        body = column(
            form({"Image": self.image, "Side": self.side, "Labels": self.labels}),
            row(self.new_button, self.load_button, self.save_button),
            heading("Classes"),
            self.table,
            row(self.add_button, colour, self.remove_button),
            self.hint,
            heading("Prediction"),
            self.predictions,
            row(self.fill_button, self.accept_button, self.undo_button),
            self.predictions.runner,
        )
        self.lay_out(body, self.train_button)

        self.image.activated.connect(self._show_alone)
        self.image.currentIndexChanged.connect(self._follow)
        self.labels.activated.connect(lambda: self.attempt(self._adopt))
        self.side.textActivated.connect(lambda side: self.classes.set_side(self.image_layer(), side))
        self.table.picked.connect(self._on_picked)
        self.table.clicked.connect(self._take_brush)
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

    def image_layer(self) -> layers.Layer:
        if self.image.layer is None:
            raise InputError("There is no image to label; open one with the Load widget.")
        return self.image.layer

    def labels_layer(self) -> layers.Labels:
        if (layer := self.classes.labels_of(self.image_layer())) is None:
            raise InputError(f"{self.image_layer().name} has no labels yet; click New labels, and paint.")
        return layer

    def _follow(self) -> None:
        """Show the chosen image's labels layer, and listen to its strokes."""
        image, layer = self.image.layer, self.classes.labels_of(self.image.layer)
        side = self.classes.side_of(image) if image else None
        self.side.setCurrentIndex(SIDES.index(side) if side else -1)
        self.side.setEnabled(image is not None)
        with signals_blocked(self.labels):
            self.labels.layer = layer
        if layer is None:
            self.hint.setText(
                "Click New labels to start painting. To go on with earlier labels, choose their layer or Load… them."
            )
        elif self.classes.holds_strokes(layer):
            self.hint.setText("Paint strokes in each organ and in the background. Unpainted means unknown.")
        else:
            self.hint.setText("These labels are complete: unpainted means background, and the background erases.")
        if layer is not self._painted:
            self._painted = layer
            self._offer_undo(None)
            self.predictions.follow(image, layer)
            self._on_picked()

    def _show_alone(self) -> None:
        """Strokes would go astray if another scan, or a registered copy of this one, were seen in its place."""
        image = self.image_layer()
        self.workspace.part(Display).view.show_only(Compare.OFF)
        self.classes.show_alone(image)
        low, high = image.extent.world
        if not ((low <= self.viewer.dims.point[-image.ndim :]) & (self.viewer.dims.point[-image.ndim :] <= high)).all():
            look_at(self.viewer, image)

    def _add_class(self) -> None:
        self.table.label = self.classes.add()

    def _on_picked(self) -> None:
        if self._painted is not None:
            self.classes.pick(self._painted, self.table.label)

    def _take_brush(self) -> None:
        """Back to painting, from whatever the user has looked at since."""
        if (layer := self._painted) is not None:
            self._show_alone()
            self._on_picked()
            if layer.mode == "pan_zoom":
                layer.mode = "paint"

    def take(self, image: layers.Layer, made: LayerData, *, strokes: bool) -> layers.Labels:
        """Add a labels layer, in place of the one that outlined `image`, which is hidden."""
        earlier, layer = self.classes.labels_of(image), add_layer(self.viewer, made)
        if earlier is not None:
            earlier.visible = False
        layer.opacity, layer.brush_size = 0.8 if strokes else 0.4, max(max(layer.data.shape) // _BRUSHES_ACROSS, 1)
        self.classes.attach(image, layer, strokes=strokes)
        self._show_alone()
        return layer

    def take_renumbered(self, image: layers.Layer, found: Survey, ids: dict[int, int]) -> None:
        def work(job: Job) -> LayerData:
            if any(own != ids[own] for own in found.ids):
                job.notify(f"{found.labels.name} numbers its classes in another way, so this is a renumbered copy.")
            return layer_data(found.renumbered(ids))

        self.runner.start("Making the layer", work, lambda made: self.take(image, made, strokes=found.strokes))

    def new(self) -> None:
        image = self.image_layer()
        read, blank = snapshot(self.viewer, image), self.classes.blank

        def work(job: Job) -> LayerData:
            scan = read().image
            return layer_data(blank(scan.grid, f"{scan.name} strokes"))

        def done(made: LayerData) -> None:
            self.take(image, made, strokes=True)
            self._take_brush()

        self.runner.start("Making the layer", work, done)

    def _adopt(self) -> None:
        """Use the layer that the user chose. If its ids mean other classes here, use a renumbered copy."""
        image, layer = self.image_layer(), self.labels.layer
        self._show_alone()
        if layer is not None:
            layer.visible = True
        if layer is None or self.classes.knows(layer):
            self.classes.attach(image, layer)
            return
        read = snapshot(self.viewer, layer)

        def done(found: Survey) -> None:
            ids = self.classes.merge(found)
            if all(own == here for own, here in ids.items()) and np.iinfo(layer.data.dtype).max >= BACKGROUND_ID:
                self.classes.attach(image, layer, strokes=found.strokes)
            else:
                self.take_renumbered(image, found, ids)

        self.runner.start("Reading the labels", lambda job: Survey(as_labels(read().image)), done, failed=self._follow)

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
        read, autosave = snapshot(self.viewer, layer), self.workspace.part(Autosave)

        def done(made: LayerData) -> None:
            accepted = self.take(image, made, strokes=False)
            autosave.painted(accepted)
            self._take_brush()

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
        self.runner.start(
            "Accepting", lambda job: layer_data(prediction.under(as_labels(read().image)), name=name), done
        )

    def _offer_undo(self, undo: Callable[[], object] | None) -> None:
        """Until the next stroke."""
        self._undo = undo
        self.undo_button.setEnabled(undo is not None)

    def undo(self) -> None:
        if undo := self._undo:
            self._offer_undo(None)
            undo()
