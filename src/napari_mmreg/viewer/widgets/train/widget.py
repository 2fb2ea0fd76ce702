"""The Train widget."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari import layers
from napari.components import ViewerModel
from qtpy.QtWidgets import QLineEdit, QTreeWidgetItem

from napari_mmreg import io
from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Image
from napari_mmreg.similarity.models.model import Model
from napari_mmreg.similarity.models.verdict import comparison, doubts
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.images import snapshot
from napari_mmreg.viewer.state.workspace import SIDES, Workspace
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.controls import (
    LayerChoice,
    choice,
    folded,
    form,
    heading,
    highlighted,
    listen,
    one_shot,
    row,
    stack,
    table,
    text_label,
)
from napari_mmreg.viewer.widgets.panel import Panel, column
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.viewer.widgets.settings_form import SettingsForm
from napari_mmreg.viewer.widgets.train.models import Models
from napari_mmreg.workflows.training.methods import METHODS, method_named, train

_IMAGES = {"Images": io.IMAGE_SUFFIXES}
_LAYOUT_MS = 50  # for Qt to lay out the scores and the message


@dataclass(frozen=True, eq=False)
class Entry:
    """One example: the names to list, and the function that gives it to a worker."""

    names: tuple[str, ...]
    read: Callable[[], Any]
    columns: tuple[str, ...] = SIDES
    """Of the methods that can use it."""

    @classmethod
    def of(cls, example: Sequence[Any]) -> "Entry":
        names = tuple(part.name if isinstance(part, Image | Path) else str(part) for part in example)
        method = "embedding" if len(example) == len(SIDES) else "segmentation" if example[2] in SIDES else "organs"
        return cls(names, lambda: example, method_named(method).columns)


class Examples(list[Entry]):
    """The examples of every kind, which outlive the widget."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()


class Train(Panel):
    """Learns a similarity from examples, and offers it to Register."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        kernels.start_compiling()
        self.examples = self.workspace.part(Examples)
        self.method, self.summary = choice("How to learn.", *METHODS), text_label()
        self.name = QLineEdit()
        self.name.setToolTip("What the model is called in Register. A number is added if the name is taken.")
        self.table = table("What the model learns from. Some are held out to validate it.")
        self.table.setFixedHeight(112)
        self.fixed = LayerChoice(self.workspace, "A scan in the modality of your fixed images.", layers.Image)
        self.moving = LayerChoice(self.workspace, "The same person in the other modality, aligned.", layers.Image)
        self._proposed: list[layers.Layer | None] = []
        self.layers_button = self.button("Add layers", "Add the two layers as a pair, as they lie.", self._add_layers)
        self.files_button = self.button("Add files…", "A fixed image, then its moving partner.", self._add_files)
        self.table_button = self.button("Add table…", "A CSV file with one example a row.", self._add_table)
        self.remove_button = self.button("Remove", "Take the highlighted example off the list.", self._remove)
        self.train_button = self.button("Train", "Learn a similarity from the examples.", self.train)
        self._for_pairs = stack(
            form({"Fixed": self.fixed, "Moving": self.moving}), row(self.layers_button, self.files_button)
        )
        self.forms = {name: SettingsForm(method_named(name).settings) for name in METHODS}
        self._settings = {name: form(settings.rows(others=True)) for name, settings in self.forms.items()}
        self.advanced = folded("Advanced", stack(*self._settings.values()), "The method's settings.")
        self.models = Models(self)
        body = column(
            form({"Method": self.method, "Name": self.name}),
            self.summary,
            self.advanced,
            heading("Examples"),
            self.table,
            row(self.table_button, self.remove_button),
            self._for_pairs,
            heading("Models"),
            self.models,
        )
        self.lay_out(body, self.train_button)
        self._scroll_to_scores = one_shot(self, lambda: body.ensureWidgetVisible(self.models, 0, 0), _LAYOUT_MS)
        self.models.offered.connect(self._scroll_to_scores.start)
        self.method.currentTextChanged.connect(self._show)
        listen(self, self.workspace.layers_changed, self._propose_pair)
        self._propose_pair()
        self._show()

    def _propose_pair(self) -> None:
        """The fixed and the moving image, whenever those change."""
        if (pair := [self.workspace.roles[side] for side in SIDES]) != self._proposed:
            self.fixed.layer, self.moving.layer = self._proposed = pair

    def _listed(self) -> list[Entry]:
        """The examples that the chosen method can use."""
        columns = method_named(self.method.currentText()).columns
        return [entry for entry in self.examples if entry.columns == columns]

    def _show(self) -> None:
        name = self.method.currentText()
        method = method_named(name)
        self.summary.setText(method.summary)
        self.name.setPlaceholderText(name)
        self._for_pairs.setVisible(method.columns == SIDES)
        for other, settings in self._settings.items():
            settings.setVisible(other == name)
        self.table.clear()
        self.table.setColumnCount(1 + len(method.columns))
        self.table.setHeaderLabels(["No.", *(title.capitalize() for title in method.columns)])
        for number, entry in enumerate(self._listed(), 1):
            QTreeWidgetItem(self.table, [str(number), *entry.names])

    def add_examples(self, examples: Sequence[Sequence[Any]]) -> None:
        """List pairs, or (image, labels, side) triples, and choose a method for them.

        A triple replaces an earlier one of the same image, so labels can be sent again after more painting.
        """
        for example in examples:
            entry = Entry.of(example)
            if "side" in entry.columns and isinstance(example[0], Image):
                self.examples[:] = [
                    old for old in self.examples if old.names[::2] != entry.names[::2] or old.columns != entry.columns
                ]
            self.examples.append(entry)
        fitting = [name for name in METHODS if examples and method_named(name).columns == Entry.of(examples[0]).columns]
        if fitting and self.method.currentText() not in fitting:
            self.method.setCurrentText(fitting[0])
        self._show()

    def _add_layers(self) -> None:
        if (first := self.fixed.layer) is None or (second := self.moving.layer) is None or first is second:
            raise InputError("Choose two different layers of one person, one in each modality; Load opens them.")
        fixed, moving = snapshot(self.viewer, first), snapshot(self.viewer, second)
        self.examples.append(Entry((first.name, second.name), lambda: (fixed().image, moving().image)))
        self._show()

    def _add_files(self) -> None:
        fixed = dialogs.ask_file(self, "The fixed image", _IMAGES)
        if fixed and (moving := dialogs.ask_file(self, f"The moving image that goes with {fixed.name}", _IMAGES)):
            self.add_examples([(fixed, moving)])

    def _add_table(self) -> None:
        if path := dialogs.ask_file(self, "A table of examples", {"Tables": (".csv", ".tsv", ".txt")}):
            read = method_named(self.method.currentText()).read
            self.runner.start("Reading the table", lambda job: read(path), self.add_examples)

    def _remove(self) -> None:
        self.examples.remove(self._listed()[highlighted(self.table, "example")])
        self._show()

    def train(self) -> None:
        method, entries = self.method.currentText(), self._listed()
        name, settings = self.name.text().strip() or method, self.forms[method].settings().model_dump()
        if not entries:
            source = "layers, files or a table" if method_named(method).columns == SIDES else "a table, or from Segment"
            raise InputError(f"There is nothing to learn from; add examples from {source}.")

        def work(job: Job) -> Model:
            kernels.wait_until_compiled(job.report)
            return train(method, [entry.read() for entry in entries], progress=job.report, **settings)

        def done(model: Model) -> None:
            offered = self.models.offer(replace(model, name=name))
            warnings = doubts(model, [entry.names for entry in entries])
            lines = [
                f"{offered} is now in Register's list of similarities. Save it to keep it.",
                comparison(model.info),
            ]
            self.runner.say("\n".join(filter(None, lines + warnings)), "warning" if warnings else "info")

        self.runner.start("Training", work, done)
