"""How responsive the viewer is: each overlay's slice time, and the update rate, stalls and Cancel of a live run.

    python benchmarks/viewer.py [FIXED MOVING]

Without files it uses the phantom at 256×256×180. It needs a display (`xvfb-run -a` will do) and a quiet machine.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.components import LayerList
from qtpy.QtCore import QEvent, QEventLoop, QObject, QTimer
from timing import measure, timed

from napari_mmreg import io, overlays, resample
from napari_mmreg.viewer import kernels, launch
from napari_mmreg.viewer.autosave import Autosave
from napari_mmreg.viewer.classes import BACKGROUND_ID
from napari_mmreg.viewer.display import Compare, Lines, Map
from napari_mmreg.viewer.orientation import Orientation
from napari_mmreg.workflows.phantom import phantom
from napari_mmreg.workflows.train import method_named

SHAPE = (180, 256, 256)


def spin(until: Callable[[], bool] = lambda: False, seconds: float = 600) -> None:
    loop, check, deadline = QEventLoop(), QTimer(), time.perf_counter() + seconds
    check.timeout.connect(lambda: loop.quit() if until() or time.perf_counter() > deadline else None)
    check.start(2)
    loop.exec()


class Stalls(QObject):
    """The gaps between the ticks of a timer, with and without the window's painting and napari's adding of layers."""

    def __init__(self, window: QObject) -> None:
        super().__init__()
        self.gaps: list[tuple[float, float]] = []
        self._excused, self._last = 0.0, time.perf_counter()
        self._timer = QTimer()
        self._timer.timeout.connect(self._tick)
        self._timer.start(2)
        window.installEventFilter(self)
        insert = LayerList.insert
        LayerList.insert = lambda *arguments: self._excuse(partial(insert, *arguments))

    def _excuse(self, action: Callable[[], object]) -> None:
        self._excused += timed(action)

    def eventFilter(self, window: QObject, event: QEvent) -> bool:
        if painting := event.type() == QEvent.Type.UpdateRequest:
            self._excuse(partial(window.event, event))
        return painting

    def _tick(self) -> None:
        gap = time.perf_counter() - self._last
        self.gaps.append((gap - self._excused, gap))
        self._excused, self._last = 0.0, self._last + gap


def live_run(register: Any, stalls: Stalls, title: str) -> None:
    updates: list[float] = []

    def note() -> None:
        updates.append(time.perf_counter())

    register.display.drawn.connect(note)
    spin(seconds=0.1)
    stalls.gaps.clear()
    register.register_button.click()
    spin(lambda: not register.runner.busy)
    register.display.drawn.disconnect(note)
    ours, whole = 1000 * np.max(stalls.gaps, axis=0)
    rate = (len(updates) - 1) / (updates[-1] - updates[0])
    print(f"  {title}: {register.runner.message.text()} {rate:.1f} overlay updates a second (target 5);")
    print(
        f"    longest stall {ours:.0f} ms (target 100), or {whole:.0f} ms with napari's painting and adding of layers"
    )


def cancel_delay(register: Any, after_s: float) -> float:
    register.register_button.click()
    spin(seconds=after_s)
    return timed(lambda: (register.runner.cancel_button.click(), spin(lambda: not register.runner.busy)))


def slice_times(viewer: napari.Viewer, review: Any) -> None:
    """Of the arrays that napari asks for, which have several pixels to a voxel where that draws sharper lines."""
    display, times = review.view.display, dict[str, list[float]]()
    for plane, axis in list(overlays.PLANES.items())[: 3 if viewer.dims.ndim == 3 else 1]:
        review.workspace.part(Orientation).show(plane)
        for field, kinds in (("compare", Compare), ("lines", Lines), ("map", Map)):
            for kind in sorted(kinds, key=lambda kind: kind.name == "OFF"):
                setattr(display.view, field, kind)
                spin(lambda: not review.view.runner.busy)
                if (layer := getattr(display, field).layer) is not None:
                    data = layer.data[-1] if layer.multiscale else layer.data
                    key = (slice(None),) * axis + (data.shape[axis] // 2 if layer.ndim == 3 else slice(None),)
                    seconds = statistics.median(timed(partial(data.__getitem__, key)) for _ in range(7))
                    times.setdefault(kind.value, []).append(1000 * seconds)
            display.view.compare = Compare.OFF
    print("  One slice in ms, axial / coronal / sagittal (target 30):")
    for name, values in times.items():
        print(f"    {name:15}", " / ".join(f"{value:4.1f}" for value in values))


def job_of(widget: Any, start: Callable[[], object]) -> str:
    """Wait for the job that `start` gives a widget, and return its message."""
    start()
    spin(lambda: not widget.runner.busy)
    return widget.runner.message.text()


def time_painting(viewer: napari.Viewer, labelled: Path) -> None:
    train = launch.open_widget(viewer, "Train")
    train.add_examples(method_named("segmentation").read(labelled))
    measure("Train, by segmentation", partial(job_of, train, train.train_button.click))
    segment = launch.open_widget(viewer, "Segment")
    job_of(segment, segment.new_button.click)
    strokes = segment.labels_layer()
    for label, share in ((BACKGROUND_ID, 0.1), (1, 0.5)):
        strokes.paint(np.multiply(strokes.data.shape, share), label)
    measure("Segment, from strokes", lambda: (segment.predict_button.click(), spin(lambda: not segment.predicting)))
    segment.workspace.part(Autosave).saved(strokes)  # or the next viewer would offer these strokes back


def time_viewer(paths: list[Path], labelled: Path | None = None) -> None:
    """With a table of `labelled` images, Train and Segment are timed too."""
    viewer = launch.workstation()
    viewer.window.resize(1366, 768)
    load = launch.open_widget(viewer, "Load")
    spin(lambda: kernels.start_compiling().poll() is not None)
    measure("Load", partial(job_of, load, lambda: (viewer.layers.clear(), load.open(paths))))
    register = launch.open_widget(viewer, "Register")
    stalls = Stalls(register.window())
    spin(seconds=0.5)
    live_run(register, stalls, "First run")
    live_run(register, stalls, "Second run")
    seconds = register.workspace.shown.seconds
    delays = [cancel_delay(register, share * seconds) for share in (0.02, 0.1, 0.25, 0.5, 0.75)]
    print(f"  Cancel takes at most {max(delays):.2f} s (target 0.5)")
    review = launch.open_widget(viewer, "Review")
    slice_times(viewer, review)
    for compare in (Compare.OFF, Compare.OFF, Compare.FUSION):  # the first switch also builds napari's shaders
        review.view.display.view.compare = compare
        seconds = timed(partial(setattr, viewer.dims, "ndisplay", 3))
        print(f"  Switching to 3D with the comparison '{compare}': {seconds:.2f} s")
        viewer.dims.ndisplay = 2
    if labelled:
        time_painting(viewer, labelled)
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(path) for path in sys.argv[1:3]] or [Path(folder, "ct.nii"), Path(folder, "mr.nii")]
        if not sys.argv[1:]:
            made = phantom((96, 96, 120))
            for image, path in zip((made.fixed, made.moving), paths, strict=True):
                io.write_image(resample(image, overlays.resized(image.grid, SHAPE)), path)
        time_viewer(paths)
