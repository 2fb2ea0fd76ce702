"""The Train widget's list of models: their scores, their sides, saving and loading."""

from dataclasses import replace
from itertools import count

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QVBoxLayout, QWidget
from superqt.utils import signals_blocked

from napari_mmreg import similarity
from napari_mmreg.errors import InputError
from napari_mmreg.similarity.models.model import SUFFIX, Model, load_model
from napari_mmreg.similarity.models.regression import RegressionModel
from napari_mmreg.similarity.models.verdict import doubts
from napari_mmreg.viewer.layers.images import add_layer, layer_data
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.controls import choice, form, listen, refill, row, stack, text_label
from napari_mmreg.viewer.widgets.panel import Panel

_KINDS = {"Models": (SUFFIX,)}
_SIDES = {"Tell from the images": None, "As in training": False, "The other way round": True}


class Models(QWidget):
    offered = Signal()

    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel, self._workspace = panel, panel.workspace
        self.chosen = choice("The models that Register offers.")
        self.sides = choice("Which of the model's two modalities the fixed image is in.", *_SIDES)
        self.insist = QCheckBox("Never step aside")
        self.insist.setToolTip("Use the model even on scans unlike its own, or if it lost to auto on held-out scans.")
        self.scores = text_label()
        self.scores.setToolTip("The equal error rate is how often a match and a near miss are confused; 50% is chance.")
        self.load_button = panel.button("Load…", "Open a model file.", self._load)
        self.save_button = panel.button("Save…", "Write the chosen model to a file.", self._save)
        self.simulate_button = panel.button(
            "Simulate", "Add a layer that shows the fixed or moving image in the other modality.", self._simulate
        )
        self._details = stack(form({"Model": self.chosen, "Sides": self.sides}), self.insist, self.scores)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(row(self.load_button, self.save_button, self.simulate_button))
        layout.addWidget(self._details)
        self.chosen.currentTextChanged.connect(self._describe)
        self.sides.currentTextChanged.connect(self._set_sides)
        self.insist.clicked.connect(self._set_insisting)
        listen(self, self._workspace.models_changed, self._list)
        self._list()

    def offer(self, model: Model) -> str:
        """Add a model under a name that no other similarity has, and return the name."""
        taken = {name.lower() for name in (*similarity.NAMES, *self._workspace.models)}
        names = (f"{model.name} {number}" if number > 1 else model.name for number in count(1))
        name = next(name for name in names if name.lower() not in taken)
        self._workspace.add_model(name, replace(model, name=name))
        self.chosen.setCurrentText(name)
        self.offered.emit()
        return name

    def _model(self) -> Model:
        model = self._workspace.models.get(self.chosen.currentText())
        if not isinstance(model, Model):
            raise InputError("There is no model yet; train or load one.")
        return model

    def _list(self) -> None:
        refill(self.chosen, [name for name, model in self._workspace.models.items() if isinstance(model, Model)])
        self._describe()

    def _describe(self) -> None:
        model = self._model() if self.chosen.count() else None
        self._details.setVisible(model is not None)
        self.simulate_button.setVisible(isinstance(model, RegressionModel))
        if model is None:
            return
        with signals_blocked(self.sides):
            self.sides.setCurrentIndex(list(_SIDES.values()).index(model.swapped))
        info = model.info
        self.insist.setChecked(info.insists)
        lines = [
            f"{info.method.capitalize()}, {info.ndim}D, at {info.spacing_mm:.3g} mm, smoothness {info.smoothness:g}."
        ]
        lines += [f"{title}: {value:.3g}" for title, value in info.scores.items()]
        lines += [f"Measured on {info.validated_on}."] * bool(info.scores)
        self.scores.setText("\n".join(lines + doubts(model)))

    def _set_insisting(self, insists: bool) -> None:
        self._workspace.add_model(self.chosen.currentText(), self._model().insisting(insists))

    def _set_sides(self, text: str) -> None:
        self._workspace.add_model(self.chosen.currentText(), self._model().with_sides(swapped=_SIDES[text]))

    def _load(self) -> None:
        runner = self._panel.runner
        if path := dialogs.ask_file(self, "Load a model", _KINDS):
            runner.start(
                "Loading", lambda job: load_model(path), lambda model: runner.say(f"Loaded {self.offer(model)}.")
            )

    def _save(self) -> None:
        model = self._model()
        self._panel.save("Save the model", model.name, _KINDS, model.save)

    def _simulate(self) -> None:
        model, fixed, moving = self._model(), *map(self._workspace.snapshot, ("fixed", "moving"))
        assert isinstance(model, RegressionModel), "only such a model shows the button"
        self._panel.runner.start(
            "Simulating",
            lambda job: layer_data(model.simulate(model.source_of(fixed().image, moving().image))),
            lambda made: add_layer(self._panel.viewer, made),
        )
