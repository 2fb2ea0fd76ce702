"""Long work on a thread, with its progress bar, curve, Cancel button and message."""

import logging
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

from qtpy.QtCore import QCoreApplication, Qt, QTimer, Signal
from qtpy.QtWidgets import QHBoxLayout, QLabel, QProgressBar, QPushButton, QVBoxLayout, QWidget

from napari_mmreg import parallel
from napari_mmreg.errors import Cancelled, InputError, cause_of
from napari_mmreg.parallel import Progress
from napari_mmreg.registration import RegistrationProgress
from napari_mmreg.viewer.garbage import old_objects_spared
from napari_mmreg.viewer.widgets.curve import ACCENT, Curve

Output = TypeVar("Output")
Tone = Literal["info", "warning", "error"]

_COLOURS = {"info": ACCENT, "warning": "#e6a117", "error": "#e5484d"}
_POLL_MS = 25
_WATCH_S = 0.1
_working: dict["Job", "Runner"] = {}
"""Closing a dock leaves its widget to the garbage collector, which must wait for the job to end."""


class Job:
    """What work gets. It runs inside `parallel.job(cancel)`, so the library's functions watch the token unasked."""

    def __init__(self) -> None:
        self.cancel = threading.Event()
        self.reports: deque[Progress] = deque()
        self.notices: list[str] = []
        self.output: Any = None
        self.failure: tuple[str, Tone] | None = None
        """What to say. The exception itself would keep the work's arrays alive, through its frames."""

    def report(self, progress: Progress) -> None:
        """Cheap enough to call hundreds of times a second."""
        self.reports.append(progress)

    def notify(self, sentence: str) -> None:
        """Something that the user should know, shown when the job ends."""
        self.notices.append(sentence)

    def run(self, work: Callable[["Job"], Any]) -> None:
        try:
            with old_objects_spared(), parallel.job(self.cancel):
                self.output = work(self)
        except Exception as error:
            self.failure = _explain(error)
            error.__traceback__ = None


def _explain(error: Exception) -> tuple[str, Tone]:
    """An exception as one line for the user."""
    if isinstance(error, Cancelled):
        return "Cancelled. Nothing was changed.", "info"
    if isinstance(error, MemoryError):
        return "The computer ran out of memory; close other images, or crop these.", "error"
    if not isinstance(error, InputError | OSError):
        logging.getLogger(__name__).error("Unexpected error", exc_info=error)
    return cause_of(error), "error"


class Runner(QWidget):
    """Runs one job at a time.

    The thread never touches Qt: a timer of this widget looks in on it. So reports are throttled, and nothing can
    arrive after the widget is gone, which also cancels the job.
    """

    busy_changed = Signal(bool)

    def __init__(self, *actions: QWidget) -> None:
        """`actions` stand beside Cancel, and are disabled during a job. Without any, Cancel shows only then."""
        super().__init__()
        self.bar, self.curve, self.message = QProgressBar(), Curve(), QLabel()
        self.cancel_button = QPushButton("Cancel")
        self.cancel_button.setToolTip("Stop. What was there before is kept.")
        self.cancel_button.clicked.connect(lambda: self.cancel())
        self.message.setTextFormat(Qt.TextFormat.PlainText)
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.message.setWordWrap(True)
        self.message.setMinimumWidth(1)  # or a long path would widen the dock
        self._actions, buttons, layout = actions, QHBoxLayout(), QVBoxLayout(self)
        for action in actions:
            buttons.addWidget(action, 2)
        buttons.addWidget(self.cancel_button, 1)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self.curve, self.message, self.bar):
            layout.addWidget(widget)
            widget.hide()
        layout.addLayout(buttons)
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._poll)
        self._jobs: list[Job] = []  # the current job, if any, in a list that outlives this widget
        jobs = self._jobs

        def stop(*_: Any) -> None:
            for job in jobs:
                job.cancel.set()
                _working.pop(job, None)

        self.destroyed.connect(stop)
        weakref.finalize(self, stop)  # which also keeps the collector from emptying `stop` before Qt calls it
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self.cancel)
        self._set_busy(False)

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def start(
        self,
        title: str,
        work: Callable[[Job], Output],
        done: Callable[[Output], object],
        *,
        watch: Callable[[Any], object] | None = None,
        failed: Callable[[], object] | None = None,
    ) -> None:
        """Call `work` on a thread, where it must touch no widget or layer. A job under way is cancelled and forgotten.

        On this thread, `watch` gets the latest report up to ten times a second. Then `done` gets the output or, after
        an error or Cancel, `failed` is called. What they raise becomes the message, too.
        """
        self.cancel()
        job = Job()
        for superseded in self._jobs:
            del _working[superseded]
        self._jobs[:], _working[job] = [job], self
        self._done, self._watch, self._failed = done, watch, failed
        self._unwatched: Progress | None = None
        self._watched_at = 0.0
        self._thread = threading.Thread(target=job.run, args=(work,), name="mmreg job")
        self.curve.clear()
        self.bar.setRange(0, 0)
        self.say(f"{title}…")
        self._set_busy(True)
        self._thread.start()
        self._timer.start(_POLL_MS)

    def cancel(self) -> None:
        for job in self._jobs:
            job.cancel.set()

    def say(self, text: str, tone: Tone = "info") -> None:
        """Show a message as plain text; an empty one hides it."""
        self.message.setText(text)
        self.message.setStyleSheet(f"border-left: 3px solid {_COLOURS[tone]}; padding: 2px 2px 2px 4px;")
        self.message.setVisible(bool(text))

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Show what the block raises as the message."""
        try:
            yield
        except Exception as error:
            self.say(*_explain(error))

    def _set_busy(self, busy: bool) -> None:
        self.bar.setVisible(busy)
        self.cancel_button.setEnabled(busy)
        self.cancel_button.setVisible(busy or bool(self._actions))
        for action in self._actions:
            action.setEnabled(not busy)
        self.busy_changed.emit(busy)

    def _poll(self) -> None:
        job, alive = self._jobs[0], self._thread.is_alive()
        reports = [job.reports.popleft() for _ in range(len(job.reports))]
        for report in reports:
            if report.cost is not None:
                self.curve.add(report.stage, report.cost, comparable=isinstance(report, RegistrationProgress))
        if reports:
            self._unwatched = latest = reports[-1]
            self.bar.setRange(0, 100)
            self.bar.setValue(round(100 * latest.fraction))
            self.message.setText(f"{latest.stage[:1].upper()}{latest.stage[1:]}…")
        if not alive:
            self._finish(job)
        elif (
            self._watch
            and self._unwatched
            and not job.cancel.is_set()
            and time.monotonic() > self._watched_at + _WATCH_S
        ):
            latest, self._unwatched, self._watched_at = self._unwatched, None, time.monotonic()
            with self.guard():
                self._watch(latest)

    def _finish(self, job: Job) -> None:
        done, failed = self._done, self._failed
        del self._done, self._watch, self._failed, self._unwatched  # they may hold large images
        self._timer.stop()
        del _working[self._jobs.pop()]
        self.say("")
        self._set_busy(False)
        with self.guard():
            if job.failure:
                self.curve.clear()
                if failed:
                    failed()
                self.say(*job.failure)
                return
            done(job.output)
            if job.notices and not self.busy:
                self.say("\n".join([self.message.text(), *job.notices]).strip(), "warning")
