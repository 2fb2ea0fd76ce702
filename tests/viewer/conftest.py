import gc
from types import SimpleNamespace

import napari
import pytest
from napari.components import ViewerModel
from napari.layers import Layer
from napari.settings import get_settings
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_mmreg import RegistrationSettings, Result
from napari_mmreg.overlays import Overlaid
from napari_mmreg.viewer import kernels
from napari_mmreg.viewer.garbage import old_objects_spared
from napari_mmreg.viewer.layers.images import add_image
from napari_mmreg.viewer.state.alignment import Alignment
from napari_mmreg.viewer.state.workspace import SIDES, workspace_of
from napari_mmreg.viewer.storage import autosave
from napari_mmreg.viewer.widgets import dialogs
from napari_mmreg.viewer.widgets.runner import Job
from napari_mmreg.workflows.demo import phantom_case


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """Keeps autosaves and napari's settings out of the user's folders, and compiles kernels in this process."""
    monkeypatch.setattr(autosave, "folder", lambda: tmp_path / "autosave")
    monkeypatch.setattr(get_settings(), "config_path", None, raising=False)
    monkeypatch.setattr(kernels, "_process", lambda module: SimpleNamespace(poll=lambda: 0))


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """napari collects garbage for each layer that goes, which would take most of these tests' time."""
    gc.collect()
    with old_objects_spared():
        yield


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
def outliving(qtbot):
    """Deletes a workspace's runs and layers, and lists what is still in memory. Ask for it before the workspace."""

    def alive():
        gc.collect()
        return {x for x in gc.get_objects() if issubclass(type(x), Alignment | Overlaid | Job | Layer)}

    def after_deleting(workspace, settle=lambda: qtbot.wait(1)):
        while workspace.runs:
            workspace.delete_run(workspace.runs[-1])
        workspace.viewer.layers.clear()
        workspace.viewer.layers.selection._current = None  # napari keeps the last one that was selected
        settle()
        return [type(x).__name__ for x in alive() - earlier]

    earlier = alive()
    return after_deleting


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
        monkeypatch.setattr(dialogs.FolderDialog, "ask", lambda _: pending.pop(0))
        monkeypatch.setattr(dialogs, "confirm", lambda *_: agree)

    return set_answers


@pytest.fixture
def pair_2d(model, phantom_2d):
    """The workspace of a windowless viewer with the 2D phantom and its organs, and the truth as run 1."""
    return _with_true_run(model, phantom_2d)


@pytest.fixture
def pair_3d(viewer, phantom_3d):
    """The same in 3D, in a real viewer."""
    return _with_true_run(viewer, phantom_3d)


def _with_true_run(viewer, phantom):
    workspace, case = workspace_of(viewer), phantom_case(phantom)
    for role in ("fixed", "moving", "fixed_labels", "moving_labels"):
        workspace.assign(role, add_image(viewer, getattr(case, role), visible=role in SIDES))
    run = workspace.unregistered()()
    workspace.add_run(run.with_result(Result(phantom.transform, phantom.fixed.grid, RegistrationSettings(), 1.0)))
    return workspace
