"""Random use of every widget must raise nothing, and leave neither a thread nor its images behind.

MONKEY_SEED and MONKEY_ACTIONS choose another, or a longer, run.
"""

import gc
import logging
import os
import random
import subprocess
import sys
import threading
from dataclasses import replace

import psutil
from napari.layers import Labels, Points
from npe2 import PluginManager
from qtpy.QtCore import QPoint, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import (
    QAbstractButton,
    QAbstractSpinBox,
    QColorDialog,
    QComboBox,
    QLineEdit,
    QSlider,
    QTabWidget,
    QTreeWidget,
)

from napari_mmreg import overlays
from napari_mmreg.viewer import contributions
from napari_mmreg.viewer.layers.images import add_image
from napari_mmreg.viewer.layers.orientation import Orientation
from napari_mmreg.viewer.widgets.planes.dock import ThreePlanes
from napari_mmreg.workflows import open_data

SEED, ACTIONS = int(os.environ.get("MONKEY_SEED", 0)), int(os.environ.get("MONKEY_ACTIONS", 200))


def resident_mb():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def test_random_actions(viewer, pair_3d, dock, answer, qtbot, phantom_3d, monkeypatch, tmp_path, caplog):
    answer(*[""] * ACTIONS, agree=True)
    monkeypatch.setattr(contributions, "phantom", lambda shape: phantom_3d)
    monkeypatch.setattr(open_data, "fetch_sample", lambda *_: tmp_path / "absent.nii.gz")
    monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor("red"))
    manifest = PluginManager.instance().get_manifest("napari-mmreg")
    widgets, pick = [dock(widget.display_name) for widget in manifest.contributions.widgets], random.Random(SEED).choice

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

    others = [
        delete,
        add_scan,
        *[click_row, enter, press, drag] * 3,
        rename,
        lambda: pair_3d.part(Orientation).show(pick(list(overlays.PLANES))),
        lambda: setattr(viewer.dims, "ndisplay", pick((2, 2, 3))),
        lambda: widgets[0].phantom_button.click(),
        close_and_reopen,
    ]
    for action in range(ACTIONS):
        if action == ACTIONS // 2:
            halfway_mb = resident_mb()
        pick([*[click] * 24, *[lambda: choose(QComboBox), lambda: choose(QTabWidget)] * 4, *[edit] * 4, *others])()
        qtbot.wait(5)
    viewer.close()
    qtbot.waitUntil(lambda: all(thread.name != "mmreg job" for thread in threading.enumerate()), timeout=120_000)
    assert resident_mb() < halfway_mb + 400  # kernels and shaders are still being loaded
    assert not [record.exc_info for record in caplog.records if record.levelno >= logging.ERROR]


def test_random_actions_under_the_threading_layer_that_aborts_on_concurrent_parallel_kernels():
    changed = {"NUMBA_THREADING_LAYER": "workqueue", "MONKEY_SEED": str(SEED + 1)}
    words = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"{__file__}::test_random_actions"]
    ended = subprocess.run(words, env=os.environ | changed, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
