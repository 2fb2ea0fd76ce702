"""Painting that is not saved yet, kept on disk until it is, and offered back by the next viewer."""

import logging
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
import platformdirs
import psutil
from napari import layers
from psygnal import Signal
from qtpy.QtCore import QCoreApplication, QTimer

from napari_mmreg.viewer.layers.images import origin_of
from napari_mmreg.viewer.state.snapshot import Snapshot, capture
from napari_mmreg.viewer.state.workspace import SIDES, Workspace, is_input
from napari_mmreg.viewer.storage.workspace_file import SUFFIX, write_snapshot

_DELAY_MS = 2000
_writer = ThreadPoolExecutor(1, "mmreg autosave")  # one thread, so that writing and deleting keep their order
_open_layers: WeakSet[layers.Layer] = WeakSet()


def folder() -> Path:
    return platformdirs.user_state_path("napari-mmreg") / "autosave"


def _path(layer: layers.Layer) -> Path:
    return folder() / f"{os.getpid()}_{layer.unique_id}{SUFFIX}"


def _is_abandoned(path: Path) -> bool:
    process = path.name.partition("_")[0]
    if process == str(os.getpid()):
        return path not in map(_path, _open_layers)
    return not (process.isdigit() and psutil.pid_exists(int(process)))


def _log_failure(future: Future[Any]) -> None:
    if error := future.exception():
        logging.getLogger(__name__).warning("Painting could not be autosaved: %s", error)


class Autosave:
    """Each painted layer gets a workspace file of its own, which also locates its scan and the chosen pair."""

    offer_changed = Signal()

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._pending: list[layers.Layer] = []
        self._strokes: dict[Any, int] = {}
        """How often each layer was painted, by its `unique_id`."""
        self.abandoned = sorted(path for path in folder().glob(f"*{SUFFIX}") if _is_abandoned(path))
        """Files that another viewer left behind."""
        self._timer = QTimer()
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self.flush)
        if application := QCoreApplication.instance():
            application.aboutToQuit.connect(self.flush)
        listed = workspace.viewer.layers
        listed.events.inserted.connect(self._on_inserted)
        listed.events.removing.connect(self._on_removing)
        for layer in listed:
            self._watch(layer)

    def painted(self, layer: layers.Layer) -> None:
        """Keep a layer from now on. napari's own tools need not say so."""
        self._strokes[layer.unique_id] = self._strokes.get(layer.unique_id, 0) + 1
        if layer not in self._pending:
            self._pending.append(layer)
        if not self._timer.isActive():
            self._timer.start(_DELAY_MS)

    def saved(self, layer: layers.Layer) -> None:
        """Keep the layer no longer, until it is painted again."""
        self._pending = [other for other in self._pending if other is not layer]
        _writer.submit(_path(layer).unlink, missing_ok=True)

    def saving(self, *kept: layers.Layer) -> Callable[[], None]:
        """The function to call once these layers, as they are now, are in a file of the user's."""
        strokes = dict(self._strokes)

        def done() -> None:
            for layer in kept:
                if strokes.get(layer.unique_id) == self._strokes.get(layer.unique_id):
                    self.saved(layer)

        return done

    def flush(self) -> Future[Any]:
        """Write what is pending. The future is done when all of it is on disk."""
        pending, self._pending = self._pending, []
        self._timer.stop()
        for layer in pending:
            owner = self._workspace.study.owner_of(layer)
            images = dict.fromkeys([*(self._workspace.roles[side] for side in SIDES), owner and owner.layer])
            located = [x for x in images if isinstance(x, layers.Image) and (origin := origin_of(x)) and origin.source]
            read = capture(self._workspace, [*located, layer])
            _writer.submit(self._write, read, _path(layer)).add_done_callback(_log_failure)
        return _writer.submit(int)

    def recovered(self, path: Path, added: list[layers.Layer]) -> None:
        """Take over the layers of an abandoned file, and delete it once they are on disk again."""
        painted = [layer for layer in added if isinstance(layer, layers.Labels)]
        for layer in painted:
            self.painted(layer)
        self.flush()
        copies = [_path(layer) for layer in painted]

        def delete() -> None:
            if all(map(Path.exists, copies)):
                path.unlink(missing_ok=True)

        _writer.submit(delete)
        self.abandoned = [other for other in self.abandoned if other != path]
        self.offer_changed.emit()

    def discard(self) -> None:
        for path in self.abandoned:
            path.unlink(missing_ok=True)
        self.abandoned = []
        self.offer_changed.emit()

    @staticmethod
    def _write(read: Callable[[], Snapshot], path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_snapshot(read(), path)

    def _watch(self, layer: layers.Layer) -> None:
        if isinstance(layer, layers.Labels):
            _open_layers.add(layer)
            layer.events.paint.connect(self._on_painted)
            layer.events.data.connect(self._on_painted)

    def _on_inserted(self, event: Any) -> None:
        self._watch(event.value)

    def _on_painted(self, event: Any) -> None:
        if is_input(event.source) and isinstance(event.source.data, np.ndarray):  # zarr saves its own strokes
            self.painted(event.source)

    def _on_removing(self, event: Any) -> None:
        """Closing a viewer removes its layers, so a removed layer's file stays."""
        self.flush()
        _open_layers.discard(self._workspace.viewer.layers[event.index])
