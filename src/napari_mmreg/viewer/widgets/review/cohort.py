"""Stepping through a batch's cases, the most doubtful first, with one key for each verdict."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from napari import layers
from qtpy.compat import isalive
from qtpy.QtWidgets import QPushButton, QVBoxLayout, QWidget

from napari_mmreg.errors import InputError
from napari_mmreg.viewer.layers.world import look_at
from napari_mmreg.viewer.state import snapshot
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.viewer.storage.reviews import Reviews
from napari_mmreg.viewer.widgets.controls import choice, push_button, row, text_label
from napari_mmreg.viewer.widgets.runner import Job, Runner
from napari_mmreg.workflows.cohorts.outcomes import Outcome
from napari_mmreg.workflows.cohorts.review import Cohort

KEYS = {"accepted": "A", "rejected": "R"}


class CohortBar(QWidget):
    """Hidden until a batch is opened. One case is in memory at a time."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace, self._reviews, self.runner = workspace, workspace.part(Reviews), Runner()
        self._cohort: Cohort | None = None
        self._current: Path | None = None
        self._added: list[layers.Layer] = []
        self.cases, self.count = choice("The batch's cases, the most doubtful first."), text_label()
        self.cases.activated.connect(lambda index: self._attempt(lambda: self._show(self._cases[index].folder)))
        self.verdicts = {
            verdict: self._button(
                f"{verdict.removesuffix('ed').capitalize()} ({key})",
                f"Mark this case as {verdict}, and go on to the next that has no verdict.",
                partial(self._judge, verdict),
            )
            for verdict, key in KEYS.items()
        }
        self.skip_button = self._button("Skip", "Go on without a verdict.", self._go_on)
        self.close_button = self._button("Close", "Stop reviewing the batch. Verdicts are saved.", self._close)
        self._controls = row(self.cases, self.count), row(*self.verdicts.values(), self.skip_button, self.close_button)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (*self._controls, self.runner):
            layout.addWidget(widget)
        for controls in self._controls:
            self.runner.busy_changed.connect(controls.setDisabled)

    @property
    def _cases(self) -> list[Outcome]:
        return self._cohort.cases if self._cohort else []

    def _button(self, text: str, tip: str, action: Callable[[], object]) -> QPushButton:
        return push_button(text, tip, partial(self._attempt, action))

    def _attempt(self, action: Callable[[], object], *_: object) -> None:
        """A key that is pressed while a case opens is dropped: nobody has seen that case yet."""
        if not self.runner.busy:
            with self.runner.guard():
                action()

    def open(self, folder: Path) -> None:
        def work(job: Job) -> Cohort:
            self._reviews.wait()
            if not (cohort := Cohort(folder)).cases:
                raise InputError(f"{folder} has no finished case to review; see its index for what failed.")
            return cohort

        def done(cohort: Cohort) -> None:
            self._cohort = cohort
            for verdict, key in KEYS.items():
                self._workspace.viewer.bind_key(key, partial(self._on_key, verdict), overwrite=True)
            self._show((cohort.after() or cohort.cases[0]).folder)

        self.show()
        self.runner.start(f"Reading {folder.name}", work, done)

    def _on_key(self, verdict: str, _: object) -> None:
        if isalive(self) and not self.isHidden():
            self._attempt(partial(self._judge, verdict))

    def follow(self) -> None:
        """Take in verdicts, wherever they were given."""
        given = {run.folder: run.verdict for run in self._workspace.runs}
        self.cases.clear()
        for case in self._cases:
            if case.record and case.folder in given:
                case.record.verdict = given[case.folder]
            state = case.verdict or "doubtful" * (not case.reliable)
            self.cases.addItem(", ".join(filter(None, [case.folder.name, state])))
            if case.folder == self._current:
                self.cases.setCurrentIndex(self.cases.count() - 1)
        failed = f", {len(self._cohort.failed)} failed" if self._cohort and self._cohort.failed else ""
        self.count.setText(f"{sum(bool(case.verdict) for case in self._cases)} of {len(self._cases)} reviewed{failed}")

    def _judge(self, verdict: str) -> None:
        run = self._workspace.shown
        if run is None or self._current is None or run.folder != self._current:
            raise InputError(
                "The run on display is not the batch's. Choose the case's own run in the list, "
                "or put this one in its place with Export's Save run…"
            )
        self._reviews.change(run, verdict=verdict)
        self._go_on()

    def _go_on(self) -> None:
        if self._cohort and (case := self._cohort.after(self._current)):
            self._show(case.folder)
        else:
            self.runner.say("No other case is without a verdict.")

    def _show(self, folder: Path) -> None:
        def work(job: Job) -> snapshot.Adder:
            self._reviews.wait(folder)
            return snapshot.prepare(snapshot.from_run_folder(folder, job.notify))

        def done(add: snapshot.Adder) -> None:
            workspace, folders = self._workspace, {case.folder for case in self._cases}
            before, stale = (
                set(workspace.viewer.layers),
                [run for run in workspace.runs if run.folder in folders],
            )
            added = add(workspace)
            for run in stale:
                workspace.delete_run(run)
            # Scans with runs of the user's own, such as a correction, stay.
            used = {*added, *(layer for run in workspace.runs for layer in workspace.layers_of(run))}
            used.update(own for layer in [*used] if layer is not None for own in workspace.study.scan(layer).owned)
            for layer in self._added:
                if layer not in used and layer in workspace.viewer.layers:
                    workspace.viewer.layers.remove(layer)
            self._added = [layer for layer in added if layer not in before or layer in self._added]
            look_at(workspace.viewer, workspace.roles["fixed"])

        self._current = folder  # even if it cannot be opened, so that Skip gets past it
        self.follow()
        self.runner.start(f"Opening {folder.name}", work, done)

    def _close(self) -> None:
        for key in KEYS.values():
            self._workspace.viewer.bind_key(key, None, overwrite=True)
        self._cohort, self._current, self._added = None, None, []
        self.hide()
