"""The Register widget."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from napari.components import ViewerModel

from napari_mmreg import io, similarity
from napari_mmreg.errors import InputError
from napari_mmreg.registration import SITUATIONS, RegistrationSettings
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.predicting import with_outlines
from napari_mmreg.viewer.state.view import Compare
from napari_mmreg.viewer.state.workspace import SIDES
from napari_mmreg.viewer.widgets import dialogs, exporting
from napari_mmreg.viewer.widgets.controls import RoleChoice, choice, folded, form, listen, row, stack
from napari_mmreg.viewer.widgets.panel import Panel, column
from napari_mmreg.viewer.widgets.register.all_scans import AllScans
from napari_mmreg.viewer.widgets.register.running import Start, from_points, start_run, summary
from napari_mmreg.viewer.widgets.register.situation import SituationTaken
from napari_mmreg.viewer.widgets.settings_form import SettingsForm
from napari_mmreg.viewer.widgets.verdict import VerdictLabel
from napari_mmreg.viewer.widgets.view_controls import ViewButtons, ViewChoice, blend_slider
from napari_mmreg.workflows.adaptive import ADAPTIVE

_BASIC = ("similarity", "smoothness")
_AS_SEEN, _SHOWN_RUN, _FILE = "Where the images lie", "The run on display", "A transform file…"


class Register(Panel):
    """Registers the moving image to the fixed one, live."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        kernels.start_compiling()
        self.display = self.workspace.part(Display)
        self.fixed, self.moving = RoleChoice(self.workspace, "fixed"), RoleChoice(self.workspace, "moving")
        self.fixed_mask, self.moving_mask = (RoleChoice(self.workspace, f"{x}_mask") for x in ("fixed", "moving"))
        self.form = SettingsForm(RegistrationSettings, {"similarity": similarity.NAMES, "situation": SITUATIONS})
        self.start_from = choice("The alignment that the search starts from.", _AS_SEEN, _SHOWN_RUN, _FILE)
        self.start_from.textActivated.connect(self._on_start_chosen)
        self._start_file: Path | None = None
        self.register_button = self.button("Register", "Align the moving image to the fixed one.", self.register)
        self.all_button = self.button(
            "Register all", "Align every scan in Load's list to the reference, with these settings.", self.register_all
        )
        self.save_button = self.button(
            "Save transform…", "For 3D Slicer, SimpleITK or ANTs.", lambda: exporting.save_transform(self)
        )
        self.keep_button = self.button(
            "Add as layer", "Add the registered moving image as a new layer.", lambda: exporting.add_warped(self)
        )
        self.views = ViewButtons(self.display, Compare.FUSION, Compare.CHECKERBOARD, Compare.BOTH, Compare.OFF)
        lines = ViewChoice(self.display, "lines", "Draw the deformation over the images.")
        self.verdict, self.situation = VerdictLabel(self.workspace), SituationTaken(self, self._again)
        saving = row(self.save_button, self.keep_button)
        self._outcome = stack(
            self.verdict,
            self.situation,
            self.views,
            form({"Blend": blend_slider(self.display), "Lines": lines}),
            saving,
        )
        advanced = {"Fixed mask": self.fixed_mask, "Moving mask": self.moving_mask, "Start from": self.start_from}
        self.advanced = folded(
            "Advanced",
            form(advanced | self.form.rows("situation", *_BASIC, others=True)),
            "Masks, a starting point and more.",
        )
        basic = form(
            self.form.rows("situation") | {"Fixed": self.fixed, "Moving": self.moving} | self.form.rows(*_BASIC)
        )
        self.lay_out(column(basic, self.advanced, self._outcome), self.register_button, self.all_button)
        listen(self, self.workspace.models_changed, self._list_models)
        listen(self, self.workspace.shown_changed, self._on_shown)
        listen(self, self.workspace.layers_changed, self._on_layers)
        listen(self, self.workspace.smoothness_picked, self._take_smoothness)
        self._list_models()
        self._on_shown()
        self._on_layers()
        self._take_smoothness()

    def register(self) -> None:
        start_run(self, self.form.settings(), self._initial(), self._tell)

    def register_outlined(self) -> None:
        """Guided by both scans' strokes or labels, which take the place of a learned similarity."""
        with self.runner.guard():
            settings = self.form.settings()
            if settings.similarity in (ADAPTIVE, *self.workspace.models):
                settings = settings.model_copy(update={"similarity": "auto"})
            start_run(self, settings, self._initial(), self._tell, prepared=with_outlines(self.workspace))

    def register_all(self) -> None:
        AllScans(self, self.form.settings()).go_on()

    def _again(self, situation: str) -> None:
        """Repeat the run on display in another situation. The form stays as it is, for the next pair."""
        run = exporting.finished_run(self)
        if None in (pair := self.workspace.layers_of(run)):
            raise InputError(f"A scan of run {run.number} was deleted; open it again.")
        self.workspace.choose(*pair)
        asked = run.result.settings.model_copy(update={"situation": situation, "stages": None})
        settings = RegistrationSettings(**asked.model_dump(exclude={*asked.unused()}))
        start_run(self, settings, lambda _: run.initial, self._tell, prepared=partial(replace, outlines=run.outlines))

    def _tell(self, run: Alignment) -> None:
        self.runner.say(summary(self.workspace, run), "warning" if run.warnings else "info")

    def _initial(self) -> Start:
        points, chosen, path = self.workspace.points_for("start"), self.start_from.currentText(), self._start_file
        if chosen == _AS_SEEN:
            return from_points(self.workspace)
        if points:
            raise InputError(f"Starting points are placed; remove them in Review, or set Start from to '{_AS_SEEN}'.")
        if chosen != _SHOWN_RUN and path:
            return lambda run: run.with_transform_from(path).transform
        shown = exporting.finished_run(self)
        if not self.workspace.is_current(shown):
            raise InputError(f"Run {shown.number} is of other images; set Start from to '{_AS_SEEN}'.")
        return lambda run: shown.transform

    def _on_start_chosen(self, text: str) -> None:
        if text not in (_AS_SEEN, _SHOWN_RUN):
            self._start_file = dialogs.ask_file(self, "Start from", {"Transforms": (*io.TRANSFORM_SUFFIXES, ".dcm")})
            self.start_from.setItemText(2, self._start_file.name if self._start_file else _FILE)
            self.start_from.setCurrentIndex(2 if self._start_file else 0)

    def _list_models(self) -> None:
        self.form.controls["similarity"].choices = list(dict.fromkeys([*similarity.NAMES, *self.workspace.models]))

    def _take_smoothness(self) -> None:
        if self.workspace.smoothness:
            self.form.controls["smoothness"].value = self.workspace.smoothness

    def _on_shown(self) -> None:
        self._outcome.setHidden(self.workspace.shown is None)

    def _on_layers(self) -> None:
        if not self.viewer.layers:  # as when the viewer closes
            self.runner.cancel()
        self.all_button.setHidden(len(self.workspace.study.scans) <= len(SIDES))
