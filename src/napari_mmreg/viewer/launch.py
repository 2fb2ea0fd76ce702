"""The windows of `mmreg view` and `mmreg demo`. napari is imported only when one opens."""

import importlib.util
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from napari_mmreg.viewer.garbage import old_objects_spared

PLUGIN = "napari-mmreg"
_ROOMY = (1366, 768)  # a window that leaves the canvas room between the docks


def has_display() -> bool:
    """Whether a window can open: Qt aborts the process if it cannot."""
    if not any(importlib.util.find_spec(binding) for binding in ("PyQt6", "PySide6", "PyQt5")):
        return False
    if os.environ.get("QT_QPA_PLATFORM") == "offscreen":  # which has no OpenGL
        return False
    return sys.platform in ("darwin", "win32") or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def open_widget(viewer: Any, name: str) -> Any:
    """Open one of the plugin's widgets, or bring it to the front."""
    dock, widget = viewer.window.add_plugin_dock_widget(PLUGIN, name)
    dock.setWindowTitle(name)  # on its tab, which has no room for the plugin's name
    dock.show()
    dock.raise_()
    return widget


def show_scale_bar(viewer: Any) -> None:
    """Except while the fixed image has no pixel size, when the bar would call its pixels millimetres."""
    from napari_mmreg.viewer.layers.images import origin_of
    from napari_mmreg.viewer.state.workspace import workspace_of

    workspace, bar = workspace_of(viewer), viewer.canvas.overlays["scale_bar"]

    def follow() -> None:
        origin = None if (fixed := workspace.roles["fixed"]) is None else origin_of(fixed)
        bar.visible = origin is None or origin.image.calibrated

    workspace.pair_changed.connect(follow)
    follow()


@contextmanager
def workstation(widgets: Sequence[str] = ("Load", "Register", "Review")) -> Iterator[Any]:
    """A viewer with these widgets as tabs, to use within the block."""
    import napari
    from qtpy.QtWidgets import QApplication

    viewer = napari.Viewer(title="mmreg")
    show_scale_bar(viewer)
    with old_objects_spared():  # before the widgets, since one that is closed must be collected
        for name in widgets:
            open_widget(viewer, name)
        _make_room(viewer)
        QApplication.processEvents()  # so that the first layer is fitted to the canvas as it will be
        yield viewer


def _make_room(viewer: Any) -> None:
    from qtpy.QtWidgets import QApplication

    _, _, width, height = viewer.window.geometry()
    if width < _ROOMY[0] and (screen := QApplication.primaryScreen()):  # as at napari's first start
        free = screen.availableGeometry()
        width, height = min(_ROOMY[0], free.width()), min(max(_ROOMY[1], height), free.height())
        viewer.window.set_geometry(
            free.center().x() + 1 - width // 2, free.center().y() + 1 - height // 2, width, height
        )


def view(paths: Sequence[Path]) -> None:
    """Open image files, DICOM folders, run folders or a workspace, and return when the window closes."""
    import napari

    with workstation(("Load", "Segment", "Train", "Register", "Review")) as viewer:
        load = open_widget(viewer, "Load")
        if paths:
            load.open(paths, in_order=len(paths) > 1)
        napari.run()


def demo() -> None:
    """Register the phantom live, and return when the window closes."""
    import napari

    with workstation() as viewer:
        viewer.open_sample(PLUGIN, "phantom")
        open_widget(viewer, "Register").register_button.click()
        napari.run()
