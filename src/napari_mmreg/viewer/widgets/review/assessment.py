"""The reviewer's part of a run: the verdict, and what a report after AAPM TG-132 asks for."""

from typing import Any

from qtpy.QtWidgets import QLineEdit, QPushButton, QVBoxLayout, QWidget

from napari_mmreg.errors import InputError
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.layers.world import to_lps
from napari_mmreg.viewer.state.workspace import SIDES
from napari_mmreg.viewer.storage.reviews import Reviews
from napari_mmreg.viewer.widgets.controls import choice, folded, form, listen, row, stack, text_label
from napari_mmreg.viewer.widgets.exporting import finished_run
from napari_mmreg.viewer.widgets.panel import Panel
from napari_mmreg.viewer.widgets.planes.dock import three_planes_picture
from napari_mmreg.viewer.widgets.settings_form import SettingsForm
from napari_mmreg.workflows.runs.facts import LEVELS, MOST_PICTURES, Picture, Tolerances


def _field(hint: str, tip: str) -> QLineEdit:
    field = QLineEdit()
    field.setPlaceholderText(hint)
    field.setToolTip(tip)
    return field


class AssessmentForm(QWidget):
    def __init__(self, panel: Panel) -> None:
        super().__init__()
        self._panel, self._workspace = panel, panel.workspace
        self._reviews = panel.workspace.part(Reviews)
        self.verdicts = {"accepted": QPushButton("Accept"), "rejected": QPushButton("Reject")}
        for verdict, switch in self.verdicts.items():
            switch.setCheckable(True)
            switch.setToolTip(f"Mark the run as {verdict}, here and in its report. Click again to take it back.")
            switch.clicked.connect(lambda on, verdict=verdict: self._change(verdict=verdict if on else None))
        levels = (f"{level}: {words}" for level, words in LEVELS.items())
        self.level = choice("The accuracy level of AAPM TG-132.", "Level…", *levels)
        self.level.activated.connect(lambda index: self._change(level=index - 1 if index else None))
        self.note = _field("Note for the report; leave out names", "Why you accept or reject the run.")
        self.note.textEdited.connect(lambda text: self._change(note=text))
        self.reviewer = _field("Your name", "It is in the report, with the date, and is kept for further runs.")
        self.reviewer.textEdited.connect(lambda text: self._change(reviewer=text))
        self.names = {side: _field("Its file's name", f"What the report calls the {side} scan.") for side in SIDES}
        for field in self.names.values():
            field.textEdited.connect(lambda _: self._change(names=tuple(x.text() for x in self.names.values())))
        self.tolerances = SettingsForm(Tolerances)
        for control in self.tolerances.controls.values():
            control.changed.connect(self._on_tolerance)
        self.picture_button = panel.button(
            "Add snapshot", "Put the picture, as it is now, into the report.", self._add_picture, starts_job=False
        )
        self.drop_button = panel.button("Remove last", "Remove the last snapshot.", self._drop, starts_job=False)
        self.pictures = text_label()
        names = {f"{side.capitalize()} scan": field for side, field in self.names.items()}
        details = form({"Reviewer": self.reviewer, **names, **self.tolerances.rows(others=True)})
        self.details = folded("Reviewer, names and tolerances", details, "For the report.")
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        pictures = row(self.picture_button, self.drop_button, self.pictures)
        layout.addWidget(stack(row(*self.verdicts.values(), self.level), self.note, pictures, self.details))
        self._number, self._following = 0, False
        listen(self, self._workspace.shown_changed, self._follow)
        self._follow()

    def _follow(self) -> None:
        run = self._workspace.shown
        self.setEnabled(bool(run and run.number))
        if run is None or not run.number:
            return
        assessment = run.assessment
        for verdict, button in self.verdicts.items():
            button.setChecked(run.verdict == verdict)
        self.level.setCurrentIndex(0 if assessment.level is None else assessment.level + 1)
        texts = run.note, assessment.reviewer or self._reviews.reviewer, *assessment.names
        for field, text in zip((self.note, self.reviewer, *self.names.values()), texts, strict=True):
            if field.text() != text:
                field.setText(text)
        self.pictures.setText(f"{len(assessment.pictures) or 'None'} so far")
        self.drop_button.setEnabled(bool(assessment.pictures))
        if run.number != self._number:  # or it would rewrite a number as it is typed
            self._number, self._following = run.number, True
            for name, control in self.tolerances.controls.items():
                control.value = getattr(assessment.tolerances, name)
            self._following = False

    def _change(self, **changes: Any) -> None:
        self._panel.attempt(lambda: self._reviews.change(finished_run(self._panel), **changes))
        self._follow()

    def _on_tolerance(self) -> None:
        if not self._following:
            self._panel.runner.say("")
            self._panel.attempt(lambda: self._change(tolerances=self.tolerances.settings()))

    def _add_picture(self) -> None:
        run, display = finished_run(self._panel), self._workspace.part(Display)
        if len(run.assessment.pictures) >= MOST_PICTURES:
            raise InputError(f"A report takes {MOST_PICTURES} snapshots; remove one first.")
        at = ", ".join(
            f"{x:.0f}" for x in to_lps(self._workspace.viewer, self._workspace.viewer.dims.point, run.fixed.image.ndim)
        )
        caption = f"{display.view.compare.value}{', before registration' * display.view.before}"
        with display.unnamed():
            colours = three_planes_picture(self._workspace)
        picture = Picture.of(colours, caption + f", at ({at}) mm LPS" * (run.fixed.image.ndim == 3))
        self._change(pictures=(*run.assessment.pictures, picture))

    def _drop(self) -> None:
        self._change(pictures=finished_run(self._panel).assessment.pictures[:-1])
