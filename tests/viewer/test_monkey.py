"""Random use of every widget must raise nothing, and leave no thread behind."""

import logging
import random
import threading

import pytest
from napari.layers import Labels, Points
from npe2 import PluginManager
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QAbstractButton, QColorDialog, QComboBox, QTabWidget

from napari_mmreg import overlays
from napari_mmreg.viewer import contributions
from napari_mmreg.viewer.orientation import Orientation
from napari_mmreg.workflows import open_data

ACTIONS = 120


@pytest.mark.parametrize("seed", [0])
def test_random_actions(viewer, pair_3d, dock, answer, qtbot, phantom_3d, monkeypatch, tmp_path, caplog, seed):
    answer(*[""] * ACTIONS, agree=True)
    monkeypatch.setattr(contributions, "phantom", lambda shape: phantom_3d)
    monkeypatch.setattr(open_data, "fetch_sample", lambda *_: tmp_path / "absent.nii.gz")
    monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor("red"))
    manifest = PluginManager.instance().get_manifest("napari-mmreg")
    widgets, pick = [dock(widget.display_name) for widget in manifest.contributions.widgets], random.Random(seed).choice

    def reachable(kind):
        return [x for w in widgets for x in w.findChildren(kind) if x.isEnabled() and x.isVisibleTo(w)]

    def click():
        pick([button for button in reachable(QAbstractButton) if button.text()]).click()

    def choose(kind):
        box = pick([box for box in reachable(kind) if box.count()])
        box.setCurrentIndex(pick(range(box.count())))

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

    others = [
        delete,
        rename,
        lambda: pair_3d.part(Orientation).show(pick(list(overlays.PLANES))),
        lambda: setattr(viewer.dims, "ndisplay", pick((2, 2, 3))),
        widgets[0].phantom_button.click,
    ]
    for _ in range(ACTIONS):
        pick([*[click] * 24, *[lambda: choose(QComboBox), lambda: choose(QTabWidget)] * 4, *[edit] * 4, *others])()
        qtbot.wait(5)
    viewer.close()
    qtbot.waitUntil(lambda: all(thread.name != "mmreg job" for thread in threading.enumerate()), timeout=120_000)
    assert not [record.exc_info for record in caplog.records if record.levelno >= logging.ERROR]
