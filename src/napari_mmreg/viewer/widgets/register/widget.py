"""The Register widget."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from napari import layers
from napari.components import ViewerModel
from qtpy.QtCore import QTimer

from napari_mmreg import io, similarity
from napari_mmreg.errors import InputError
from napari_mmreg.geometry import Transform
from napari_mmreg.overlays import Overlaid
from napari_mmreg.parallel import Progress, check_cancelled
from napari_mmreg.registration import RegistrationProgress, RegistrationSettings
from napari_mmreg.similarity.models.model import Model
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.layers.cost_maps import CostMap, CostMaps
from napari_mmreg.viewer.layers.display import Display
from napari_mmreg.viewer.state import chains
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.classes import Classes
from napari_mmreg.viewer.state.matching_points import fitted_pose
from napari_mmreg.viewer.state.proposing import FUNCTIONAL
from napari_mmreg.viewer.state.view import Compare, Map
from napari_mmreg.viewer.state.workspace import SIDES
from napari_mmreg.viewer.widgets import dialogs, exporting
from napari_mmreg.viewer.widgets.controls import RoleChoice, choice, folded, form, heading, listen, row, stack
from napari_mmreg.viewer.widgets.panel import Panel, column
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.viewer.widgets.settings_form import SettingsForm
from napari_mmreg.viewer.widgets.view_controls import ViewButtons, ViewChoice

_BASIC = ("stages", "similarity", "smoothness")
_AS_SEEN, _SHOWN_RUN, _FILE = "Where the images lie", "The run on display", "A transform file…"


def _wait_briefly(event: threading.Event) -> None:
    """For two seconds at most."""
    for _ in range(40):
        event.wait(0.05)
        check_cancelled()


class Register(Panel):
    """Registers the moving image to the fixed one, live."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer)
        kernels.start_compiling()
        self.display = self.workspace.part(Display)
        self.fixed, self.moving = RoleChoice(self.workspace, "fixed"), RoleChoice(self.workspace, "moving")
        self.fixed_mask, self.moving_mask = (RoleChoice(self.workspace, f"{x}_mask") for x in ("fixed", "moving"))
        self.form = SettingsForm(RegistrationSettings, {"similarity": similarity.NAMES})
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
        self._outcome = stack(heading("Result"), self.views, lines, row(self.save_button, self.keep_button))
        advanced = {"Fixed mask": self.fixed_mask, "Moving mask": self.moving_mask, "Start from": self.start_from}
        self.advanced = folded(
            "Advanced", form(advanced | self.form.rows(*_BASIC, others=True)), "Masks, a starting point and more."
        )
        basic = form({"Fixed": self.fixed, "Moving": self.moving} | self.form.rows(*_BASIC))
        self.lay_out(column(basic, self.advanced, self._outcome), self.register_button, self.all_button)
        listen(self, self.workspace.models_changed, self._list_models)
        listen(self, self.workspace.shown_changed, self._on_shown)
        listen(self, self.workspace.layers_changed, self._on_layers)
        listen(self, self.workspace.smoothness_picked, self._take_smoothness)
        self._list_models()
        self._on_shown()
        self._take_smoothness()

    def register(self) -> None:
        self._start(self.form.settings(), self._initial(), lambda run, lines: self._tell(lines, bool(run.warnings)))

    def register_all(self) -> None:
        """Register each scan to its target in turn, and list the chains. One that fails does not stop the others."""
        workspace, settings, lines = self.workspace, self.form.settings(), dict[str, bool]()
        if not (waiting := chains.to_register(workspace)):
            raise InputError("There is nothing to register; open a reference and at least one other scan.")

        def go_on() -> None:
            while waiting:
                scan = waiting.pop(0)
                if scan not in self.viewer.layers or (target := workspace.study.target_of(scan)) is None:
                    continue
                if any(run.verdict == "accepted" for run in chains.runs_between(workspace, target, scan)):
                    lines[f"{scan.name} keeps its accepted run."] = False
                    continue
                workspace.choose(target, scan)
                self._start(settings, self._from_points(), partial(done, scan), partial(refused, scan))
                return
            self._list_chains(partial(self._tell, list(lines), any(lines.values())))

        def done(scan: layers.Layer, run: Alignment, said: list[str]) -> None:
            lines[f"{scan.name}: {' '.join(said)}"] = bool(run.warnings)
            go_on()

        def refused(scan: layers.Layer, error: InputError) -> None:
            lines[f"{scan.name} was not registered: {error}"] = True
            go_on()

        go_on()

    def _list_chains(self, then: Callable[[], object]) -> None:
        """Make a run of each chain, so that it can be reviewed, and end on a run of the reference."""
        workspace, pair_of = self.workspace, self.workspace.pairing()
        unlisted = [run for run in chains.alignments(workspace) if not run.number]

        def done(pairs: list[Overlaid]) -> None:
            for run, pair in zip(unlisted, pairs, strict=True):
                workspace.add_run(run, pair, show=False)
            if listed := [run for run in chains.alignments(workspace) if run.number]:
                workspace.restore_run(min(listed, key=lambda run: run.moving.image.modality in FUNCTIONAL))
            then()

        if unlisted:
            self.runner.start("Joining the chains", lambda job: [pair_of(run) for run in unlisted], done)
        else:
            done([])

    def _tell(self, lines: list[str], doubtful: bool) -> None:
        self.runner.say("\n".join(lines), "warning" if doubtful else "info")

    def _start(
        self,
        settings: RegistrationSettings,
        initial: Callable[[Alignment], Transform | None],
        then: Callable[[Alignment, list[str]], object],
        refused: Callable[[InputError], object] | None = None,
    ) -> None:
        """Register the chosen pair. `then` gets the listed run, with what there is to say of it."""
        workspace = self.workspace
        read, masks = workspace.unregistered(), workspace.owned([workspace.roles[side] for side in SIDES], "mask")
        measure = workspace.models.get(settings.similarity, settings.similarity)
        landmarks = workspace.points_for("constraint")
        previous, pair_of, begun = workspace.shown, workspace.pairing(), list[tuple[Alignment, Overlaid]]()
        drawn, needs_layers = threading.Event(), self.display.compare.layer is None

        def work(job: Job) -> Alignment:
            run = replace(read(), similarity=measure, settings=settings, landmarks=landmarks)
            run = replace(run, masks=masks(run), initial=initial(run))
            kernels.wait_until_compiled(job.report)
            begun.append((run, pair_of(run)))
            job.report(RegistrationProgress("preparing the images", 0, transform=run.initial or run.transform))
            if needs_layers:  # napari takes so long to add and first paint them that half of a run would go unseen
                _wait_briefly(drawn)
            options = settings.model_dump() | {"similarity": measure}
            return run.with_result(run.case().register(progress=job.report, **options))

        def tried(job: Job) -> Alignment | InputError:
            try:
                return work(job)
            except InputError as error:
                if refused is None:
                    raise
                return error.with_traceback(None)

        def done(run: Alignment | InputError) -> None:
            if isinstance(run, Alignment):
                then(*self._list(run, begun[0][1], measure))
            elif refused:
                failed()
                refused(run)

        def watch(progress: Progress) -> None:
            if transform := getattr(progress, "transform", None):
                workspace.show(replace(begun[0][0], transform=transform), begun[0][1])
                QTimer.singleShot(20, drawn.set)

        def failed() -> None:
            if workspace.shown and not workspace.shown.number and workspace.shown is not previous:
                kept = {run.number: run for run in workspace.runs}
                workspace.show(kept.get(previous.number) if previous and previous.number else previous)

        self._prepare_view()
        self.runner.start("Reading the images", tried, done, watch=watch, failed=failed)

    def _prepare_view(self) -> None:
        view = self.display.view
        view.before = False
        if (labels := self.workspace.part(Classes).labels_of(self.moving.layer)) is not None:
            labels.visible = False  # they would stay behind, and invite strokes in the wrong place
        if view.map != Map.OFF or self.workspace.part(CostMaps).kind != CostMap.OFF:
            return  # the user wants to watch that map
        if view.compare in (Compare.OFF, Compare.FIXED):
            view.compare = Compare.FUSION

    def _list(self, run: Alignment, pair: Overlaid, asked_for: object) -> tuple[Alignment, list[str]]:
        run = self.workspace.add_run(run, pair)
        lines = [f"Run {run.number} took {run.seconds:.1f} s.", *run.warnings]
        if isinstance(run.similarity, Model) and run.similarity is not asked_for:
            name = f"learned in run {run.number}"
            self.workspace.add_model(name, replace(run.similarity, name=name))
            lines.insert(1, f"Its similarity is now listed as '{name}'; the Train widget can save it.")
        return run, lines

    def _from_points(self) -> Callable[[Alignment], Transform | None]:
        points = self.workspace.points_for("start")
        return lambda run: fitted_pose(*points) if points else None

    def _initial(self) -> Callable[[Alignment], Transform | None]:
        points, chosen, path = self.workspace.points_for("start"), self.start_from.currentText(), self._start_file
        if chosen == _AS_SEEN:
            return self._from_points()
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
            self._start_file = dialogs.ask_file(self, "Start from", {"Transforms": io.TRANSFORM_SUFFIXES})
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
