"""A trained model's proposal for the chosen scan, which strokes then correct."""

from collections.abc import Callable
from dataclasses import replace

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_mmreg.similarity.interface import Side
from napari_mmreg.similarity.models.model import SIDES
from napari_mmreg.similarity.models.segmentation import SegmentationModel
from napari_mmreg.viewer.layers.images import LayerData, layer_data, snapshot
from napari_mmreg.viewer.widgets.controls import choice, form, listen, refill, row
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.viewer.widgets.segment.scan import ScanPanel
from napari_mmreg.workflows.training.prediction import Prediction

_Proposed = tuple[Prediction, Side, LayerData, dict[int, float]]


class ProposalBox(QWidget):
    """It shows once there is a segmentation model. `proposed` gets the function that takes a proposal back."""

    def __init__(self, panel: ScanPanel, proposed: Callable[[Callable[[], object]], object]) -> None:
        super().__init__(panel)
        self._panel, self._proposed = panel, proposed
        self.model = choice("A segmentation model from the Train widget.")
        self.button = panel.button(
            "Propose", "Let the model label this scan; then correct it by strokes.", self.propose
        )
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(form({"Model": row(self.model, self.button)}))
        listen(self, panel.workspace.models_changed, self._list)
        self._list()

    def _models(self) -> dict[str, SegmentationModel]:
        return {name: x for name, x in self._panel.workspace.models.items() if isinstance(x, SegmentationModel)}

    def _list(self) -> None:
        """The newest is chosen, since it has learned the most."""
        refill(self.model, self._models())
        self.model.setCurrentIndex(self.model.count() - 1)
        self.setVisible(self.model.count() > 0)

    def propose(self) -> None:
        panel, model = self._panel, self._models()[self.model.currentText()]
        image, classes, study = panel.image_layer(), panel.classes, panel.workspace.study
        read, legend = snapshot(panel.viewer, image), model.parameters
        said = next((side for side in SIDES if side == study.scan(image).side), None)

        def work(job: Job) -> _Proposed:
            scan = read().image
            found = model.classify(scan, said)
            blank = layer_data(classes.blank(scan.grid, f"{scan.name} corrections"))
            proposal = Prediction.proposed(legend.ids, found)
            return proposal, found.side, blank, proposal.volumes_ml()

        def done(made: _Proposed) -> None:
            proposal, side, blank, volumes = made
            if image not in panel.viewer.layers:
                return
            ids = classes.merge(model.name, {x: legend.names.get(x, "") for x in legend.ids if x}, legend.colours)
            layer = classes.labels_of(image)
            if layer is None or not classes.holds_strokes(layer):
                layer = panel.take(image, blank, strokes=True)
            earlier = classes.proposals.get(layer)
            classes.proposals[layer] = replace(proposal, ids=[ids.get(label, 0) for label in proposal.ids])
            classes.set_side(image, side)
            panel.image.layer = image
            panel.take_brush()
            self._proposed(
                lambda: classes.proposals.update({layer: earlier}) if earlier else classes.proposals.pop(layer)
            )
            if absent := [classes.names[ids[x]] for x in ids if x not in volumes]:
                panel.runner.say(f"Not found in this scan: {', '.join(absent)}.")

        panel.runner.start("Proposing", work, done)
