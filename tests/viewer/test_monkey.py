"""Random use of every widget must raise nothing, and keep no image once its layers and runs are deleted.

Jobs and timers go in step with the actions, so a seed always takes the same path. MONKEY_SEED and MONKEY_ACTIONS choose
another, or a longer, one.
"""

import gc
import importlib
import logging
import os
import pkgutil
import random
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from napari.layers import Labels, Points
from npe2 import PluginManager
from numba.core.dispatcher import Dispatcher
from qtpy.QtCore import QEvent, QPoint, Qt, QTimer
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QApplication,
    QColorDialog,
    QComboBox,
    QLineEdit,
    QSlider,
    QTabWidget,
    QTreeWidget,
)

import napari_mmreg
from napari_mmreg import overlays
from napari_mmreg.viewer import contributions
from napari_mmreg.viewer.layers.images import add_image
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.widgets import runner
from napari_mmreg.viewer.widgets.planes.dock import ThreePlanes
from napari_mmreg.viewer.widgets.register import running
from napari_mmreg.viewer.widgets.review import maps
from napari_mmreg.workflows import open_data

SEED, ACTIONS = int(os.environ.get("MONKEY_SEED", 0)), int(os.environ.get("MONKEY_ACTIONS", 150))


class Lockstep:
    """A job waits at its start, and when it first shows a transform, until `step` lets it go on."""

    def __init__(self, monkeypatch):
        self.widgets, self.waiting, self.stopped = [], {}, threading.Semaphore(0)
        start, run, report = runner.Runner.start, runner.Job.run, runner.Job.report

        def start_and_wait(*arguments, **options):
            start(*arguments, **options)
            self.stopped.acquire()

        def run_in_step(job, work):
            job.is_live = False
            self.wait(job)
            run(job, work)
            self.stopped.release()

        def report_in_step(job, progress):
            report(job, progress)
            if getattr(progress, "transform", None) and not job.is_live:
                job.is_live = True
                self.wait(job)

        monkeypatch.setattr(runner.Runner, "start", start_and_wait)
        monkeypatch.setattr(runner.Job, "run", run_in_step)
        monkeypatch.setattr(runner.Job, "report", report_in_step)
        monkeypatch.setattr(runner, "_WATCH_S", -1)
        monkeypatch.setattr(maps, "_REFIT_S", 0)
        monkeypatch.setattr(running, "_wait_briefly", lambda event: None)

    def wait(self, job):
        go = threading.Event()
        self.waiting[job] = go, threading.current_thread()
        self.stopped.release()
        go.wait()

    def step(self):
        """Let the job that has waited longest go on to its next stop."""
        for job in list(self.waiting)[:1]:
            go, thread = self.waiting.pop(job)
            go.set()
            self.stopped.acquire()
            if job not in self.waiting:
                thread.join()
            if job in runner._working:
                runner._working[job]._poll()
        self.settle()

    def settle(self):
        """Whatever a timer would do sooner or later is done now."""
        timers = [timer for widget in self.widgets for timer in widget.findChildren(QTimer) if timer.isSingleShot()]
        for _ in range(2):
            while due := next((timer for timer in timers if timer.isActive()), None):
                due.stop()
                due.timeout.emit()
            QApplication.processEvents()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)

    def finish(self):
        self.settle()
        while self.waiting:
            self.step()


@pytest.fixture
def lockstep(viewer, monkeypatch):
    yield (lockstep := Lockstep(monkeypatch))
    lockstep.finish()


def test_random_actions(
    outliving, viewer, pair_3d, dock, lockstep, answer, qtbot, phantom_3d, brief_learning, monkeypatch, caplog
):
    answer(*[""] * ACTIONS, agree=True)
    monkeypatch.setattr(contributions, "phantom", lambda shape: phantom_3d)
    monkeypatch.setattr(open_data, "fetch_sample", lambda *_: Path("absent.nii.gz"))
    monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor("red"))
    manifest = PluginManager.instance().get_manifest("napari-mmreg")
    widgets, pick = [dock(widget.display_name) for widget in manifest.contributions.widgets], random.Random(SEED).choice

    lockstep.widgets = widgets

    def reachable(kind):
        return [x for w in widgets for x in w.findChildren(kind) if x.isEnabled() and x.isVisibleTo(w)]

    def click():
        pick([button for button in reachable(QAbstractButton) if button.text()]).click()

    def choose(kind):
        box = pick([box for box in reachable(kind) if box.count()])
        box.setCurrentIndex(index := pick(range(box.count())))
        if kind is QComboBox:  # as for a choice by mouse
            text = box.itemText(index)
            box.activated.emit(index)
            box.textActivated.emit(text)

    def click_row():
        if filled := [rows for rows in reachable(QTreeWidget) if rows.topLevelItemCount()]:
            rows = pick(filled)
            rows.setCurrentItem(rows.topLevelItem(pick(range(rows.topLevelItemCount()))))
            if item := rows.currentItem():
                rows.itemClicked.emit(item, 0)

    def enter():
        control = pick([*reachable(QSlider), *reachable(QAbstractSpinBox), *reachable(QLineEdit)])
        if isinstance(control, QSlider):
            control.setValue(pick(range(control.minimum(), control.maximum() + 1)))
        elif isinstance(control, QAbstractSpinBox):
            control.stepBy(pick((-1, 1, 5)))
        else:
            qtbot.keyClicks(control, pick(("2", "<i>", "-")))

    def press():
        if keys := list(viewer.keymap.values()):
            pick(keys)(viewer)

    def drag():
        panes = [pane for pane in pair_3d.part(ThreePlanes).panes.panes if not pane.isHidden()]
        target, spot = pick(panes), lambda: QPoint(pick(range(100)), pick(range(100)))
        qtbot.mousePress(target, Qt.MouseButton.LeftButton, pos=spot())
        qtbot.mouseMove(target, spot())
        qtbot.mouseRelease(target, Qt.MouseButton.LeftButton, pos=spot())

    def add_scan():
        add_image(viewer, replace(phantom_3d.moving, modality=pick(("PT", "MR"))))

    def edit():
        for layer in list(viewer.layers):
            if isinstance(layer, Labels) and layer.visible and viewer.dims.ndisplay == 2:
                layer.paint((20, pick(range(40)), 25), pick((1, 2)))
            elif isinstance(layer, Points):
                layer.add((20, pick(range(15, 25)), 25))

    def delete():
        viewer.layers.selection = {pick(viewer.layers) for _ in viewer.layers[:2]}
        viewer.layers.remove_selected()

    def rename():
        for layer in viewer.layers[-1:]:
            layer.name = pick(("<b>x</b>", "é & ü", ""))

    def close_and_reopen():
        index = pick(range(len(widgets)))
        viewer.window.remove_dock_widget(widgets[index])
        widgets[index] = dock(manifest.contributions.widgets[index].display_name)
        gc.collect()  # until when the closed one still listens

    others = [
        delete,
        add_scan,
        *[click_row, enter, press, drag] * 3,
        rename,
        lambda: pair_3d.part(Orientation).show(pick(list(overlays.PLANES))),
        lambda: setattr(viewer.dims, "ndisplay", pick((2, 2, 3))),
        close_and_reopen,
    ]
    for _ in range(ACTIONS):
        pick([*[click] * 24, *[lambda: choose(QComboBox), lambda: choose(QTabWidget)] * 4, *[edit] * 4, *others])()
        pick((lockstep.step, lockstep.settle))()
    lockstep.finish()
    assert not outliving(pair_3d, lockstep.finish)
    assert not [record.exc_info for record in caplog.records if record.levelno >= logging.ERROR]


def test_no_kernel_is_parallel():
    """napari has such kernels for labels, and under numba's workqueue layer two at once abort the process."""
    modules = [importlib.import_module(x.name) for x in pkgutil.walk_packages(napari_mmreg.__path__, "napari_mmreg.")]
    kernels = [x for module in modules for x in vars(module).values() if isinstance(x, Dispatcher)]
    assert len(kernels) > 30 and not [kernel for kernel in kernels if kernel.targetoptions.get("parallel")]
