"""What the reviewer says of a run, kept in the workspace and written at once to the run's folder."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from psygnal import Signal
from qtpy.QtCore import QTimer

from napari_mmreg.errors import cause_of
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.workspace import Workspace
from napari_mmreg.workflows.cohorts.review import record_review
from napari_mmreg.workflows.runs.facts import Assessment

_POLL_MS = 100
_writer = ThreadPoolExecutor(1, "mmreg reviews")  # Python waits for it before it exits


class Reviews:
    """Writing renews the run's report, so it has a thread, which passes over all but the latest state of a run."""

    written = Signal()
    """All is on disk, but for what `failures` says."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.reviewer = ""
        """The name that was last given."""
        self.failures: dict[Path, str] = {}
        self._unwritten: dict[Path, Alignment] = {}
        self._writes: dict[Path, Future[None]] = {}
        self._timer = QTimer()
        self._timer.timeout.connect(self._poll)

    def change(self, run: Alignment, **changes: Any) -> None:
        """Set `verdict`, `note` or fields of the run's `Assessment`. A verdict or a level is signed and dated."""
        self.reviewer = changes.get("reviewer", self.reviewer)
        own = {name: changes.pop(name) for name in ("verdict", "note") if name in changes}
        if "verdict" in own or "level" in changes:
            is_given = own.get("verdict", run.verdict) or changes.get("level", run.assessment.level) is not None
            changes |= {
                "date": date.today() if is_given else None,
                "reviewer": self.reviewer or run.assessment.reviewer,
            }
        run = replace(run, assessment=Assessment(**dict(run.assessment) | changes), **own)
        self._workspace.update_run(run)
        if run.folder:
            self._unwritten[run.folder] = run
            self._writes[run.folder] = _writer.submit(self._write, run.folder)
            self._timer.start(_POLL_MS)

    def wait(self, folder: Path | None = None) -> None:
        """Until a folder's review, or every one, is written. It is for a worker that will read or replace it."""
        wait([write for other, write in dict(self._writes).items() if folder in (None, other)])

    def _write(self, folder: Path) -> None:
        if run := self._unwritten.pop(folder, None):
            try:
                record_review(folder, run.verdict, run.note, run.assessment, of=run.file_result.transform)
                self.failures.pop(folder, None)
            except Exception as error:
                self.failures[folder] = f"Your review is not saved in {folder}: {cause_of(error)}"

    def _poll(self) -> None:
        if all(write.done() for write in self._writes.values()):
            self._timer.stop()
            self.written.emit()
