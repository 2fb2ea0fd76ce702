"""The part of the Segment widget that chooses a scan and the layer that outlines it."""

from collections.abc import Callable, Sequence

import numpy as np
from napari import layers
from napari.components import ViewerModel
from superqt.utils import signals_blocked

from napari_mmreg.errors import InputError
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.layers.images import GUIDED, PREDICTED, LayerData, add_layer, layer_data, snapshot
from napari_mmreg.viewer.layers.world import look_at
from napari_mmreg.viewer.state.classes import BACKGROUND_ID, Classes, Survey
from napari_mmreg.viewer.state.predicting import read_labels
from napari_mmreg.viewer.state.view import Compare
from napari_mmreg.viewer.state.workspace import SIDES
from napari_mmreg.viewer.widgets.controls import LayerChoice, choice
from napari_mmreg.viewer.widgets.panel import Panel
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.viewer.widgets.segment.class_table import ClassTable


class ScanPanel(Panel):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        self.classes = self.workspace.part(Classes)
        self.image = LayerChoice(self.workspace, "The scan to label.", layers.Image)
        self.labels = LayerChoice(self.workspace, "The layer that outlines it.", layers.Labels, empty="(none)")
        self.side = choice("Which of the two modalities this scan is, for training.", *SIDES)
        self.side.setPlaceholderText("(choose)")
        self.table = ClassTable(self.classes, self.attempt)
        self.idle_only.append(self.labels)
        self.image.activated.connect(self.show_alone)
        self.labels.activated.connect(lambda: self.attempt(self._adopt))
        self.side.textActivated.connect(lambda side: self.classes.set_side(self.image_layer(), side))
        self.table.picked.connect(self.load_brush)
        self.table.clicked.connect(self.take_brush)

    def image_layer(self) -> layers.Layer:
        if self.image.layer is None:
            raise InputError("There is no image to label; open one with the Load widget.")
        return self.image.layer

    def labels_layer(self) -> layers.Labels:
        if (layer := self.classes.labels_of(self.image_layer())) is None:
            raise InputError(f"{self.image_layer().name} has no labels yet; click New labels, and paint.")
        return layer

    def show_choice(self) -> None:
        """Set Side and Labels to those of the chosen image."""
        image = self.image.layer
        side = self.classes.side_of(image) if image else None
        self.side.setCurrentIndex(SIDES.index(side) if side else -1)
        self.side.setEnabled(image is not None)
        with signals_blocked(self.labels):
            self.labels.layer = self.classes.labels_of(image)

    def show_alone(self) -> None:
        """Strokes would go astray if another scan, or a registered copy of this one, were seen in its place."""
        image = self.image_layer()
        self.workspace.part(Display).view.show_only(Compare.OFF)
        self.classes.show_alone(image)
        low, high = image.extent.world
        if not ((low <= self.viewer.dims.point[-image.ndim :]) & (self.viewer.dims.point[-image.ndim :] <= high)).all():
            look_at(self.viewer, image)

    def load_brush(self) -> None:
        if (layer := self.classes.labels_of(self.image.layer)) is not None:
            self.classes.pick(layer, self.table.label)

    def take_brush(self) -> None:
        """Back to painting, from whatever the user has looked at since."""
        if (layer := self.classes.labels_of(self.image.layer)) is not None:
            self.show_alone()
            self.load_brush()
            if layer.mode == "pan_zoom":
                layer.mode = "paint"

    def take(self, image: layers.Layer, made: LayerData, *, strokes: bool, predicted: bool = False) -> layers.Labels:
        """Add a labels layer, in place of the one that outlined `image`."""
        layer = add_layer(self.viewer, made)
        layer.opacity = 0.8 if strokes else 0.4
        layer.metadata.update({GUIDED: PREDICTED} if predicted else {})
        self._hide_all_but(image, layer)
        self.classes.attach(image, layer, strokes=strokes)
        self.show_alone()
        return layer

    def _hide_all_but(self, image: layers.Layer, layer: layers.Labels | None) -> None:
        """The scan's other labels would cover these, and the prediction."""
        scan = self.workspace.study.scan(image)
        for other in (scan.strokes, *scan.label_layers, layer):
            if other is not None:
                other.visible = other is layer

    def take_renumbered(
        self, image: layers.Layer, found: Survey, ids: dict[int, int], beneath: Callable[[], Sequence[layers.Labels]]
    ) -> None:
        """`beneath` gives the further layers that go with it, where structures overlap."""

        def work(job: Job) -> LayerData:
            if any(own != ids[own] for own in found.ids):
                job.notify(f"{found.labels.name} numbers its classes in another way, so this is a renumbered copy.")
            return layer_data(found.renumbered(ids))

        def done(made: LayerData) -> None:
            others = tuple(beneath())
            self.take(image, made, strokes=found.strokes and not others, predicted=found.labels.predicted)
            if others:
                self.workspace.study.update(image, beneath=others)

        self.runner.start("Making the layer", work, done)

    def new(self) -> None:
        image = self.image_layer()
        read, blank = snapshot(self.viewer, image), self.classes.blank

        def work(job: Job) -> LayerData:
            scan = read().image
            return layer_data(blank(scan.grid, f"{scan.name} strokes"))

        def done(made: LayerData) -> None:
            self.take(image, made, strokes=True)
            self.take_brush()

        self.runner.start("Making the layer", work, done)

    def _adopt(self) -> None:
        """Use the layer that the user chose. If its ids mean other classes here, use a renumbered copy."""
        image, layer = self.image_layer(), self.labels.layer
        self.show_alone()
        self._hide_all_but(image, layer)
        if layer is None or self.classes.knows(layer):
            self.classes.attach(image, layer)
            return
        read, others = read_labels(self.viewer, layer), self.workspace.study.scan(image).beside(layer)

        def done(found: Survey) -> None:
            ids = found.merged_into(self.classes)
            if all(own == here for own, here in ids.items()) and np.iinfo(layer.data.dtype).max >= BACKGROUND_ID:
                self.classes.attach(image, layer, strokes=found.strokes and not others)
            else:
                self.take_renumbered(image, found, ids, lambda: others)

        self.runner.start("Reading the labels", lambda job: Survey(read()), done, failed=self.show_choice)
