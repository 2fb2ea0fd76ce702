"""The offer to bring back painting that was never saved."""

from datetime import datetime
from pathlib import Path

from qtpy.QtWidgets import QVBoxLayout, QWidget

from napari_mmreg.errors import InputError
from napari_mmreg.viewer.state.snapshot import Adder, prepare
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.viewer.storage.autosave import Autosave
from napari_mmreg.viewer.storage.workspace_file import read_snapshot
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.controls import listen, push_button, row, text_label
from napari_mmreg.viewer.widgets.runner import Job, Runner


class RecoveryOffer(QWidget):
    """Hidden unless there is something to offer."""

    def __init__(self, workspace: Workspace, runner: Runner) -> None:
        super().__init__()
        self._workspace, self._runner, self._autosave = workspace, runner, workspace.part(Autosave)
        self.text = text_label()
        self.restore_button = push_button("Restore", "Open the painting, with its images.", self._restore)
        self.discard_button = push_button("Discard", "Delete the autosaved painting.", self._discard)
        runner.busy_changed.connect(self.setDisabled)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(2, 4, 2, 4)
        layout.addWidget(self.text)
        layout.addWidget(row(self.restore_button, self.discard_button))
        listen(self, self._autosave.offer_changed, self._follow)
        self._follow()

    def _follow(self) -> None:
        times = [path.stat().st_mtime for path in self._autosave.abandoned if path.exists()]
        if times:
            self.text.setText(f"Painting from {datetime.fromtimestamp(max(times)):%d %b %Y, %H:%M} was never saved.")
        else:
            self.hide()

    def _restore(self) -> None:
        paths = list(self._autosave.abandoned)

        def work(job: Job) -> dict[Path, Adder]:
            found = {}
            for path in paths:
                try:
                    found[path] = prepare(read_snapshot(path, job.notify, skip_missing=True))
                except InputError as error:
                    job.notify(str(error))
            return found

        def done(found: dict[Path, Adder]) -> None:
            for path, add in found.items():
                self._autosave.recovered(path, add(self._workspace))

        self._runner.start("Restoring", work, done)

    def _discard(self) -> None:
        if dialogs.confirm(self, "Discard?", "Delete the painting that was never saved?"):
            self._autosave.discard()
