import napari
import pytest
from napari.components import ViewerModel
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_mmreg.viewer.widgets import dialogs


@pytest.fixture
def model():
    """A viewer without a window."""
    return ViewerModel()


@pytest.fixture
def viewer(qtbot):
    """A real viewer, hidden."""
    viewer = napari.Viewer(show=False)
    yield viewer
    viewer.close()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def dock(viewer):
    """Opens one of the plugin's widgets by name."""
    return lambda name: viewer.window.add_plugin_dock_widget("napari-mmreg", name)[1]


@pytest.fixture
def finish(qtbot):
    """Waits for a widget's job, which may have to compile kernels, and returns its message."""

    def wait(widget):
        qtbot.waitUntil(lambda: not widget.runner.busy, timeout=300_000)
        return widget.runner.message.text()

    return wait


@pytest.fixture
def answer(monkeypatch):
    """Sets what the next file dialogs return, in turn, and the answer to any question."""

    def set_answers(*paths, agree=False):
        pending = [str(path) for path in paths]
        monkeypatch.setattr(QFileDialog, "getOpenFileNames", lambda *_: (pending, ""))
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (pending.pop(0), ""))
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, **__: (pending.pop(0), ""))
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: pending.pop(0))
        monkeypatch.setattr(dialogs, "confirm", lambda *_: agree)

    return set_answers
