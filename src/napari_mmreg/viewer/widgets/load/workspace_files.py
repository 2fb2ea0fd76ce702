"""The Load widget's controls for workspace files."""

from collections.abc import Callable
from pathlib import Path

from napari_mmreg.viewer.state import snapshot
from napari_mmreg.viewer.storage.autosave import Autosave
from napari_mmreg.viewer.storage.workspace_file import SUFFIX, MissingFiles, read_snapshot, write_snapshot
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.controls import row
from napari_mmreg.viewer.widgets.panel import Panel
from napari_mmreg.viewer.widgets.runner import Job

_KINDS = {"Workspace": (SUFFIX,)}


class WorkspaceFiles:
    """`add` gets what was opened. `ways_on` shows only if the workspace's images have moved."""

    _path: Path
    _look_in: list[Path]

    def __init__(self, panel: Panel, add: Callable[[snapshot.Adder], object]) -> None:
        self._panel, self._add, button = panel, add, panel.button
        self.open_button = button("Open…", "Add a saved workspace to this viewer.", self._ask)
        self.save_button = button("Save…", "Image locations, painted labels, points, models and runs.", self._save)
        self.locate_button = button("Locate…", "Choose the folder that holds the images now.", self._locate)
        self.without_button = button(
            "Open without", "Open the rest, painted labels included.", lambda: self._read(skip_missing=True)
        )
        self.ways_on = row(self.locate_button, self.without_button)
        self.ways_on.hide()

    def open(self, path: Path) -> None:
        self._path, self._look_in = path, []
        self._read()

    def _ask(self) -> None:
        if path := dialogs.ask_file(self._panel, "Open a workspace", _KINDS):
            self.open(path)

    def _locate(self) -> None:
        if folder := dialogs.ask_folder(self._panel, "Where are the images now?"):
            self._look_in.append(folder)
            self._read()

    def _read(self, *, skip_missing: bool = False) -> None:
        path, look_in = self._path, list(self._look_in)

        def work(job: Job) -> snapshot.Adder | MissingFiles:
            try:
                return snapshot.prepare(read_snapshot(path, job.notify, look_in=look_in, skip_missing=skip_missing))
            except MissingFiles as error:
                return error

        def done(found: snapshot.Adder | MissingFiles) -> None:
            self.ways_on.setVisible(isinstance(found, MissingFiles))
            if isinstance(found, MissingFiles):
                raise found
            self._add(found)

        self._panel.runner.start(f"Opening {path.name}", work, done)

    def _save(self) -> None:
        workspace = self._panel.workspace
        read, saved = snapshot.capture(workspace), workspace.part(Autosave).saving(*workspace.viewer.layers)
        self._panel.save(
            "Save the workspace", f"workspace{SUFFIX}", _KINDS, lambda to: write_snapshot(read(), to), saved
        )
